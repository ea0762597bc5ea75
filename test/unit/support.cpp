#include "test/unit/support.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <new>

#include "runtime/programs.h"
#include "support/text.h"

namespace {

thread_local size_t allocations = 0;

void setVariable(const char* name, const std::optional<std::string>& value) {
  value ? setenv(name, value->c_str(), 1) : unsetenv(name);
}

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* address = std::malloc(std::max<size_t>(bytes, 1))) return address;
  throw std::bad_alloc();
}

void operator delete(void* address) noexcept { std::free(address); }
void operator delete(void* address, size_t) noexcept { std::free(address); }

namespace rnnc::test {

namespace fs = std::filesystem;

std::string errorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

std::string whyNoGpu() {
  const GpuStatus gpu = probeGpu();
  EXPECT_TRUE(gpu.usable || !std::getenv("RNNC_TEST_NEEDS_GPU")) << gpu.whyNot;
  return gpu.whyNot;
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "rnnc-test-XXXXXX";
  if (!mkdtemp(pattern.data())) fail("cannot make {}", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TemporaryFolder::write(const std::string& name, const std::string& bytes) const {
  fs::path path = path_ / name;
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string TemporaryFolder::read(const std::string& name) const {
  std::ifstream file(path_ / name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> TemporaryFolder::names() const {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

ScopedVariable::ScopedVariable(const char* name, const std::optional<std::string>& value) : name_(name) {
  if (const char* old = std::getenv(name)) old_ = old;
  setVariable(name, value);
}

ScopedVariable::~ScopedVariable() { setVariable(name_, old_); }

bool succeedsInChild(const std::function<bool()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    bool succeeded = false;
    errorOf([&] { succeeded = action(); });
    _exit(succeeded ? 0 : 1);
  }
  int status = 1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

size_t allocationCount() { return allocations; }

std::vector<float> floatsOf(const Tensor& tensor) { return {tensor.floats().begin(), tensor.floats().end()}; }

std::string dump(const Tensors& tensors) {
  std::string text;
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format("{} {}: ", name, toString(tensor.shape()));
    text += tensor.dtype() == DType::F32 ? fmt::format("{}\n", fmt::join(tensor.floats(), " "))
                                         : fmt::format("int {}\n", fmt::join(tensor.integers(), " "));
  }
  return text;
}

}  // namespace rnnc::test

int main(int argc, char** argv) {
  const rnnc::test::TemporaryFolder cache;
  const rnnc::test::ScopedVariable cacheFolder("RNNC_CACHE_DIR", cache.path());
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

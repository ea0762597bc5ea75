#include "test/gpusim/tests/harness.h"

#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>

#include "test/gpusim/base/environment.h"

namespace gpusim::test {
namespace {

struct DriverError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Diverts one of the launcher's journals to a file of its own.
class Diversion {
 public:
  explicit Diversion(const char* variable)
      : variable_(variable), path_(testing::TempDir() + variable + std::to_string(getpid())) {
    if (const char* original = std::getenv(variable)) original_ = original;
    const std::ofstream empty(path_);
    setenv(variable, path_.c_str(), 1);
  }
  Diversion(const Diversion&) = delete;
  Diversion& operator=(const Diversion&) = delete;

  ~Diversion() {
    original_ ? setenv(variable_, original_->c_str(), 1) : unsetenv(variable_);
    unlink(path_.c_str());
  }

  std::string text() const {
    std::ifstream file(path_);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  const char* variable_;
  std::string path_;
  std::optional<std::string> original_;
};

void openContext() {
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize getSize, Get get) {
  size_t size = 0;
  getSize(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

}  // namespace

void check(CUresult result) {
  const char* name = "an unknown error";
  if (result == CUDA_SUCCESS) return;
  cuGetErrorName(result, &name);
  throw DriverError(name);
}

int deviceSm() {
  int major = 0;
  int minor = 0;
  check(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  check(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  return 10 * major + minor;
}

void GpuTest::SetUp() { openContext(); }
void GpuTest::TearDown() { check(cuDevicePrimaryCtxRelease(0)); }

std::string faultsOf(const std::function<void()>& action) {
  const Diversion faults(kFaultsVariable);
  testing::internal::CaptureStderr();  // planted faults would look like failures in the log
  try {
    action();
    check(cuCtxSynchronize());
  } catch (const DriverError& error) {
    EXPECT_NE(faults.text(), "") << error.what() << " came without a fault";
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  testing::internal::GetCapturedStderr();
  check(cuDevicePrimaryCtxRelease(0));
  openContext();
  return faults.text();
}

nlohmann::json countsOf(const std::function<void()>& action) {
  const Diversion counts(kCountsVariable);
  action();
  check(cuCtxSynchronize());
  return nlohmann::json::parse(counts.text())["counts"];
}

std::string compile(const std::string& source, std::vector<std::string> options, Image image) {
  if (std::ranges::none_of(options, [](const std::string& option) { return option.starts_with("-arch"); })) {
    options.push_back((image == Image::Cubin ? "-arch=sm_" : "-arch=compute_") + std::to_string(deviceSm()));
    options.emplace_back("-lineinfo");
  }
  options.insert(options.end(), {"-std=c++17", "-w", "-I" GPUSIM_CUDA_INCLUDE_DIR, "-I" GPUSIM_CCCL_INCLUDE_DIR});
  const std::vector<const char*> words = tabulate(options.size(), [&](int i) { return options[i].c_str(); });
  const std::string text = "#define KERNEL extern \"C\" __global__ void\n" + source;

  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, text.c_str(), "test.cu", 0, nullptr, nullptr);
  const bool compiled = nvrtcCompileProgram(program, words.size(), words.data()) == NVRTC_SUCCESS;
  const std::string result = !compiled               ? fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog)
                             : image == Image::Cubin ? fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                                                     : fetch(program, nvrtcGetPTXSize, nvrtcGetPTX);
  nvrtcDestroyProgram(&program);
  if (!compiled) throw std::runtime_error(result);
  return result;
}

CUfunction Module::function(const std::string& name) const {
  CUfunction function = nullptr;
  check(cuModuleGetFunction(&function, module_, name.c_str()));
  return function;
}

}  // namespace gpusim::test

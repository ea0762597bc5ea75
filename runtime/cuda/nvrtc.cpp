#include "runtime/cuda/nvrtc.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvrtc.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/cuda/library.h"
#include "runtime/programs.h"
#include "support/cache.h"
#include "support/text.h"
#include "support/trace.h"

namespace rnnc::cuda {
namespace {

class Nvrtc : Library, public NvrtcFacts {
 public:
  Nvrtc() : Library(openToolkitLibrary("libnvrtc", "NVRTC"), "NVRTC") {
    path = file();
    check(nvrtcVersion(&majorVersion, &minorVersion));
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    archs.resize(count);
    check(nvrtcGetSupportedArchs(archs.data()));
    std::ranges::sort(archs);

    // NVRTC opens its builtins by name alone, which fails if its folder is not on the loader's path.
    const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", majorVersion, minorVersion);
    dlopen((path.parent_path() / builtins).c_str(), RTLD_NOW);
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  RNNC_FUNCTION(nvrtcVersion);
  RNNC_FUNCTION(nvrtcGetErrorString);
  RNNC_FUNCTION(nvrtcGetNumSupportedArchs);
  RNNC_FUNCTION(nvrtcGetSupportedArchs);
  RNNC_FUNCTION(nvrtcCreateProgram);
  RNNC_FUNCTION(nvrtcDestroyProgram);
  RNNC_FUNCTION(nvrtcCompileProgram);
  RNNC_FUNCTION(nvrtcGetProgramLogSize);
  RNNC_FUNCTION(nvrtcGetProgramLog);
  RNNC_FUNCTION(nvrtcGetPTXSize);
  RNNC_FUNCTION(nvrtcGetPTX);
  RNNC_FUNCTION(nvrtcGetCUBINSize);
  RNNC_FUNCTION(nvrtcGetCUBIN);
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

class Compilation {
 public:
  explicit Compilation(const std::string& source) {
    nvrtc().check(nvrtc().nvrtcCreateProgram(&program_, source.c_str(), "model.cu", 0, nullptr, nullptr));
  }
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { nvrtc().nvrtcDestroyProgram(&program_); }

  void compile(const std::vector<std::string>& options) {
    const trace::Span span("NVRTC");
    std::vector<const char*> pointers(options.size());
    std::ranges::transform(options, pointers.begin(), [](const std::string& option) { return option.c_str(); });
    const nvrtcResult result = nvrtc().nvrtcCompileProgram(program_, std::ssize(pointers), pointers.data());
    if (result != NVRTC_SUCCESS) {
      fail("NVRTC cannot compile the model ({}):\n{}", nvrtc().nvrtcGetErrorString(result), log());
    }
  }

  std::string log() const { return text(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog); }
  std::string ptx() const { return text(nvrtc().nvrtcGetPTXSize, nvrtc().nvrtcGetPTX); }
  std::string cubin() const { return bytes(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN); }

 private:
  using GetSize = nvrtcResult (*)(nvrtcProgram, size_t*);
  using Get = nvrtcResult (*)(nvrtcProgram, char*);

  std::string bytes(GetSize getSize, Get get) const {
    size_t size = 0;
    nvrtc().check(getSize(program_, &size));
    std::string result(size, '\0');
    nvrtc().check(get(program_, result.data()));
    return result;
  }

  std::string text(GetSize getSize, Get get) const {
    std::string result = bytes(getSize, get);
    result.resize(std::min(result.size(), result.find('\0')));
    return result;
  }

  nvrtcProgram program_ = nullptr;
};

std::vector<std::string> optionsFor(int arch, CudaOutput output) {
  std::vector<std::string> options{"--std=c++17"};
  options.push_back(fmt::format("--gpu-architecture={}_{}", output == CudaOutput::Ptx ? "compute" : "sm", arch));
  // Profilers then show the source. It does not change the code.
  if (output == CudaOutput::Cubin) options.emplace_back("-lineinfo");
  if (output == CudaOutput::Cubin) options.emplace_back("--ptxas-options=-v");
  // NVRTC's own cache starts the driver, and a hit in it has no log.
  if (nvrtc().majorVersion >= 13) options.emplace_back("--no-cache");
  return options;
}

/// The last few results, for when the cache on disk cannot be used.
class RecentResults {
 public:
  std::optional<std::string> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(results_, key, &Result::first);
    return found == results_.end() ? std::nullopt : std::optional(found->second);
  }

  void add(const std::string& key, const std::string& entry) {
    constexpr size_t kMostResults = 4;
    const std::lock_guard lock(mutex_);
    if (results_.size() == kMostResults) results_.pop_front();
    results_.emplace_back(key, entry);
  }

 private:
  using Result = std::pair<std::string, std::string>;

  std::mutex mutex_;
  std::deque<Result> results_;
};

/// Returns the log, a zero byte, and the code.
std::string findOrCompile(std::string_view source, int arch, CudaOutput output) {
  static RecentResults recent;
  const std::vector<std::string> options = optionsFor(arch, output);
  const std::string key = fmt::format("log and code of NVRTC {}.{} {} {}\n{}", nvrtc().majorVersion,
                                      nvrtc().minorVersion, nvrtc().path.string(), fmt::join(options, " "), source);
  if (auto stored = cacheLoad(key)) return std::move(*stored);
  std::optional<std::string> entry = recent.find(key);
  if (!entry) {
    Compilation compilation{std::string(source)};
    compilation.compile(options);
    entry = compilation.log() + '\0' + (output == CudaOutput::Ptx ? compilation.ptx() : compilation.cubin());
    recent.add(key, *entry);
  }
  cacheStore(key, *entry);
  return std::move(*entry);
}

int newestArchUpTo(int arch) {
  const auto above = std::ranges::upper_bound(nvrtc().archs, arch);
  if (above == nvrtc().archs.begin()) fail("NVRTC {} no longer compiles for sm_{}", nvrtc().majorVersion, arch);
  return above[-1];
}

}  // namespace

const NvrtcFacts& findNvrtc() { return nvrtc(); }

void requireCompiler(int arch) { newestArchUpTo(arch); }

std::string compileForDevice(std::string_view source, int arch) {
  const int known = newestArchUpTo(arch);
  return compileCuda(source, known, known == arch ? CudaOutput::Cubin : CudaOutput::Ptx);
}

}  // namespace rnnc::cuda

std::string rnnc::compileCuda(std::string_view source, int arch, CudaOutput output, std::string* ptxasLog) {
  const cuda::Nvrtc& nvrtc = cuda::nvrtc();
  if (!std::ranges::binary_search(nvrtc.archs, arch)) {
    fail("NVRTC {}.{} cannot compile for sm_{}; it knows sm_{}", nvrtc.majorVersion, nvrtc.minorVersion, arch,
         fmt::join(nvrtc.archs, ", sm_"));
  }
  const std::string entry = cuda::findOrCompile(source, arch, output);
  const size_t logEnd = entry.find('\0');
  if (ptxasLog) *ptxasLog = entry.substr(0, logEnd);
  return entry.substr(logEnd + 1);
}

bool rnnc::hasNvrtc(int arch) noexcept {
  try {
    return std::ranges::binary_search(cuda::nvrtc().archs, arch);
  } catch (const std::exception&) {
    return false;
  }
}

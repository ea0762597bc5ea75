#include "runtime/cuda/nvrtc.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/cuda/library.h"
#include "runtime/programs.h"
#include "runtime/text.h"

namespace rnnc::cuda {
namespace {

class Nvrtc : Library {
 public:
  Nvrtc() : Library(openToolkitLibrary("libnvrtc", "NVRTC"), "NVRTC") {
    check(nvrtcVersion(&majorVersion, &minorVersion));
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    archs.resize(count);
    check(nvrtcGetSupportedArchs(archs.data()));
    std::ranges::sort(archs);

    Dl_info self{};
    if (!dladdr(reinterpret_cast<void*>(nvrtcVersion), &self)) return;
    std::error_code ignored;
    path = std::filesystem::canonical(self.dli_fname, ignored);
    // NVRTC opens its builtins by name alone, which fails if its folder is not on the loader's path.
    const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", majorVersion, minorVersion);
    dlopen((path.parent_path() / builtins).c_str(), RTLD_NOW);
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  int majorVersion = 0, minorVersion = 0;
  std::vector<int> archs;
  std::filesystem::path path;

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
    if (result.ends_with('\0')) result.pop_back();
    return result;
  }

  nvrtcProgram program_ = nullptr;
};

std::vector<std::string> optionsFor(int arch, CudaOutput output, bool wantsLog) {
  std::vector<std::string> options{"--std=c++17"};
  options.push_back(fmt::format("--gpu-architecture={}_{}", output == CudaOutput::Ptx ? "compute" : "sm", arch));
  // Profilers then show the source. It does not change the code.
  if (output == CudaOutput::Cubin) options.emplace_back("-lineinfo");
  if (wantsLog) options.emplace_back("--ptxas-options=-v");
  // NVRTC's own cache starts the driver, and a hit in it has no log.
  if (nvrtc().majorVersion >= 13) options.emplace_back("--no-cache");
  return options;
}

int newestArchUpTo(int arch) {
  const auto above = std::ranges::upper_bound(nvrtc().archs, arch);
  if (above == nvrtc().archs.begin()) fail("NVRTC {} no longer compiles for sm_{}", nvrtc().majorVersion, arch);
  return above[-1];
}

}  // namespace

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
  const std::vector<std::string> options = cuda::optionsFor(arch, output, ptxasLog != nullptr);
  const std::string key = fmt::format("NVRTC {}.{} {} {}\n{}", nvrtc.majorVersion, nvrtc.minorVersion,
                                      nvrtc.path.string(), fmt::join(options, " "), source);
  if (auto cached = ptxasLog ? std::nullopt : cacheLoad(key)) return std::move(*cached);

  cuda::Compilation compilation{std::string(source)};
  compilation.compile(options);
  std::string code = output == CudaOutput::Ptx ? compilation.ptx() : compilation.cubin();
  if (ptxasLog) {
    *ptxasLog = compilation.log();
  } else {
    cacheStore(key, code);
  }
  return code;
}

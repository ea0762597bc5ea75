#include "runtime/cuda/library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <cstdlib>
#include <vector>

#include "runtime/cuda/driver.h"
#include "runtime/text.h"

namespace rnnc::cuda {
namespace {

namespace fs = std::filesystem;

std::vector<int> acceptedMajors() {
  try {
    if (driver().version < 13000) return {12};
  } catch (const Error&) {
    return {13, 12};  // Compiling needs no driver.
  }
  return {13, 12};
}

std::vector<fs::path> toolkitFolders(int major) {
  std::vector<fs::path> folders;
  if (fs::path built = RNNC_CUDA_LIB_DIR; built.is_absolute()) folders.push_back(std::move(built));
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const char* root = std::getenv(variable);
    if (root && *root) folders.insert(folders.end(), {fs::path(root) / "lib64", fs::path(root) / "lib"});
  }
  folders.insert(folders.end(),
                 {"/usr/local/cuda/lib64", fmt::format("/usr/local/cuda-{}/lib64", major), "/opt/cuda/lib64"});
  return folders;
}

std::string fileOf(void* handle) {
  const link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  std::error_code ignored;
  return fs::canonical(map->l_name, ignored);
}

}  // namespace

std::string Library::file() const { return fileOf(handle_); }

void* Library::address(const char* symbol) const {
  void* found = dlsym(handle_, symbol);
  if (!found) fail("{} is too old: it lacks {}", name_, symbol);
  return found;
}

void* openToolkitLibrary(std::string_view stem, std::string_view title) {
  const std::vector<int> majors = acceptedMajors();
  const auto soname = [&](int major) { return fmt::format("{}.so.{}", stem, major); };
  for (int onlyIfLoaded : {RTLD_NOLOAD, 0}) {
    for (int major : majors) {
      if (void* handle = dlopen(soname(major).c_str(), RTLD_NOW | onlyIfLoaded)) return handle;
    }
  }
  std::string broken;
  for (int major : majors) {
    for (const fs::path& folder : toolkitFolders(major)) {
      const fs::path path = folder / soname(major);
      if (std::error_code ignored; !fs::exists(path, ignored)) continue;
      if (void* handle = dlopen(path.c_str(), RTLD_NOW)) return handle;
      broken = dlerror();
    }
  }
  if (!broken.empty()) fail("{} cannot be loaded: {}", title, broken);
  fail(
      "{} ({}.so.{}) was not found{}; add its folder to LD_LIBRARY_PATH, set CUDA_HOME, or with pip install the extra "
      "rnnc[cuda{}]",
      title, stem, fmt::join(majors, " or ."), majors.size() == 1 ? ", and CUDA 13's needs driver 580 or later" : "",
      majors.front());
}

std::string describeDriver() {
  return fmt::format("for CUDA {}.{}, in {}", driver().version / 1000, driver().version % 1000 / 10, driver().file());
}

std::string describeCublas() { return fileOf(openToolkitLibrary("libcublas", "cuBLAS")); }

}  // namespace rnnc::cuda

#include "runtime/cuda/library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "runtime/cuda/driver.h"
#include "support/text.h"

namespace rnnc::cuda {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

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

/// The absolute folders in a variable such as PATH.
std::vector<fs::path> foldersIn(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value ? value : "");
  std::vector<fs::path> folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (folder.starts_with('/')) folders.emplace_back(folder);
  }
  return folders;
}

std::vector<fs::path>& namedPackageFolders() {
  static std::vector<fs::path> folders;
  return folders;
}

/// Where Python's packages may be: the folders that were named, and those of each Python on the path.
std::vector<fs::path> packageFolders() {
  std::vector<fs::path> folders = namedPackageFolders();
  std::ranges::copy(foldersIn("PYTHONPATH"), std::back_inserter(folders));
  std::error_code ignored;
  for (const fs::path& programs : foldersIn("PATH")) {
    if (!fs::exists(programs / "python3", ignored)) continue;
    for (const fs::path& version : fs::directory_iterator(programs / "../lib", ignored)) {
      if (version.filename().string().starts_with("python3")) folders.push_back(version / "site-packages");
    }
  }
  return folders;
}

/// NVIDIA's wheels, which PyTorch installs, share a folder from CUDA 13 on.
std::vector<fs::path> wheelFolders(int major) {
  std::vector<fs::path> folders;
  for (const fs::path& packages : packageFolders()) {
    for (const std::string& wheel : {fmt::format("cu{}", major), "cuda_nvrtc"s, "cublas"s}) {
      folders.push_back(packages / "nvidia" / wheel / "lib");
    }
  }
  return folders;
}

}  // namespace

std::string Library::file() const {
  const link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  std::error_code ignored;
  return fs::canonical(map->l_name, ignored);
}

void* Library::address(const char* symbol) const {
  void* found = dlsym(handle_, symbol);
  if (!found) fail("{} is too old: it lacks {}", name_, symbol);
  return found;
}

void setPackageFolders(std::vector<fs::path> folders) {
  std::erase_if(folders, [](const fs::path& folder) { return !folder.is_absolute(); });
  namedPackageFolders() = std::move(folders);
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
    std::vector<fs::path> folders = toolkitFolders(major);
    std::ranges::copy(wheelFolders(major), std::back_inserter(folders));
    for (const fs::path& folder : folders) {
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

}  // namespace rnnc::cuda

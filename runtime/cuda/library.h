// Opens NVIDIA's libraries at run time, so that rnnc also starts where there are none.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#define RNNC_STRINGIFY(name) #name

/// Declares a member of a Library that points to the function `name`. NVIDIA's headers define the names of revised
/// functions as macros, and `name` is expanded here: cuMemAlloc finds cuMemAlloc_v2, not the legacy call.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator
#define RNNC_FUNCTION(name) decltype(&::name) const name = find<decltype(&::name)>(RNNC_STRINGIFY(name))

namespace rnnc::cuda {

/// It is never closed: its threads and exit handlers outlive our use of it.
class Library {
 public:
  Library(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}

  /// Where the loader found it, with links resolved.
  std::string file() const;

 protected:
  /// Throws if the library lacks the symbol.
  template <class Function>
  Function find(const char* symbol) const {
    return reinterpret_cast<Function>(address(symbol));
  }

 private:
  void* address(const char* symbol) const;

  void* handle_;
  std::string name_;
};

/// The folders of Python's packages in this process. For its start, before any thread opens a library.
void setPackageFolders(std::vector<std::filesystem::path> folders);

/// Opens `stem`.so.13 or .12, but none newer than the driver, if there is one. Takes a copy that is in the process
/// already, such as PyTorch's; else one on the loader's path; else one in a toolkit's folder; else one of NVIDIA's
/// wheels.
void* openToolkitLibrary(std::string_view stem, std::string_view title);

}  // namespace rnnc::cuda

// What the fuzzers share. A reader may accept its input or throw rnnc::Error; all else is a finding.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "rnnc/error.h"

/// Each harness defines it.
void fuzzOne(std::string_view input);

extern "C" [[gnu::used]] inline int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    fuzzOne({data, size});
  } catch (const rnnc::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}

[[noreturn]] inline void finding(std::string_view what) {
  fmt::print(stderr, "finding: {}\n", what);
  std::abort();
}

/// Runs what must not be refused.
template <class Action>
auto mustSucceed(const Action& action) {
  try {
    return action();
  } catch (const rnnc::Error& error) {
    finding(error.what());
  }
}

/// A file in a folder of this process's own, so that a path in the input can lead to nothing else.
inline std::filesystem::path scratchFile(std::string_view name, std::string_view bytes) {
  static const struct Folder {
    std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("rnnc-fuzz-{}", getpid());
    Folder() { std::filesystem::create_directory(path); }
    ~Folder() { std::filesystem::remove_all(path); }
  } folder;
  std::filesystem::path path = folder.path / name;
  std::filesystem::remove(path);  // Some file systems flush a file that is truncated and written again.
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

// Reading and writing files, with errors that name the file and the cause.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace rnnc {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  uint64_t size() const { return size_; }
  /// Whether nobody but this user and root can have written it.
  bool isTrusted() const { return trusted_; }
  void read(uint64_t offset, void* to, size_t bytes);
  std::string read(uint64_t offset, size_t bytes);

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  uint64_t size_ = 0;
  bool trusted_ = false;
};

std::string readFile(const std::filesystem::path& path, uint64_t maxBytes);

enum class FileUse {
  /// Reaches the disk before it replaces the old file, whose permissions it keeps.
  Output,
  /// Private to this user, and may be lost in a power cut.
  Cache,
};

/// Writes the pieces in order. An old file is replaced whole or not at all; a device or a pipe is written in place.
void writeFile(const std::filesystem::path& path, std::span<const std::string_view> pieces,
               FileUse use = FileUse::Output);

inline void writeFile(const std::filesystem::path& path, std::string_view text) {
  writeFile(path, std::span(&text, 1));
}

/// What the name of a file begins with until writeFile has finished it.
inline constexpr std::string_view kPartialFilePrefix = ".rnnc-partial-";

}  // namespace rnnc

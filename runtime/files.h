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

/// A file that is written but not yet in its place. Of several that belong together, make all before committing any.
class PendingFile {
 public:
  /// Writes the pieces in order. A device or a pipe is written in place, at once.
  PendingFile(std::filesystem::path path, std::span<const std::string_view> pieces, FileUse use = FileUse::Output);
  PendingFile(std::filesystem::path path, std::string_view text) : PendingFile(std::move(path), std::span(&text, 1)) {}
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() { discard(); }

  /// An old file is replaced whole or not at all.
  void commit();

 private:
  void discard();

  /// `partial_` is empty if nothing is pending.
  std::filesystem::path path_, target_, partial_;
};

inline void writeFile(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                      FileUse use = FileUse::Output) {
  PendingFile(path, pieces, use).commit();
}

inline void writeFile(const std::filesystem::path& path, std::string_view text) { PendingFile(path, text).commit(); }

/// Refuses, before any long work, an output whose folder cannot take it.
void checkWritable(const std::filesystem::path& path);

/// What the name of a file begins with until it is committed.
inline constexpr std::string_view kPartialFilePrefix = ".rnnc-partial-";

}  // namespace rnnc

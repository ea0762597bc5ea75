// Reading and writing files, with errors that name the file and the cause.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "support/signal_hold.h"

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
/// UTF-8 that rnnc wrote, and an editor may have saved again. It loses a byte-order mark, and its lines end in "\n".
std::string readText(const std::filesystem::path& path, uint64_t maxBytes);

/// Throws for a file that begins so, if it is empty or only a pointer of Git LFS.
void refusePlaceholder(std::string_view start);
inline constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

/// In small letters, with its dot.
std::string extensionOf(const std::filesystem::path& path);

/// The name that writing to `path` makes or replaces.
std::filesystem::path followLinks(std::filesystem::path path);

/// Whether writing to one path would spoil what is at the other, or will be. Neither need exist.
bool isSameFile(const std::filesystem::path& a, const std::filesystem::path& b);

inline constexpr const char* kStandardOutput = "/dev/stdout";

/// Whether it is a device or a pipe, or names a descriptor of this process as kStandardOutput and /dev/fd/3 do.
bool isStream(const std::filesystem::path& path);

enum class FileUse {
  /// Reaches the disk before it replaces the old file, whose permissions it keeps.
  Output,
  /// Private to this user, and may be lost in a power cut.
  Cache,
};

/// A file that is written but not yet in its place. It has no name until then, where the file system allows, so that
/// not even a kill leaves a part of it. Of several that belong together, make all, and commit them in one SignalHold.
class PendingFile {
 public:
  /// Writes the pieces in order. A stream is written in place, at once.
  PendingFile(std::filesystem::path path, std::span<const std::string_view> pieces, FileUse use = FileUse::Output);
  PendingFile(std::filesystem::path path, std::string_view text) : PendingFile(std::move(path), std::span(&text, 1)) {}
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  /// An old file is replaced whole or not at all.
  void commit();

 private:
  /// The name of a file on its way. Signals wait until it is gone.
  struct PartialName {
    explicit PartialName(const std::filesystem::path& folder);
    ~PartialName();

    SignalHold hold;
    std::filesystem::path path;
  };

  std::filesystem::path path_, target_;
  std::optional<PartialName> partial_;
  /// Null if nothing is pending.
  std::unique_ptr<std::FILE, FileCloser> file_;
};

inline void writeFile(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                      FileUse use = FileUse::Output) {
  PendingFile(path, pieces, use).commit();
}

inline void writeFile(const std::filesystem::path& path, std::string_view text) { PendingFile(path, text).commit(); }

/// Refuses, before any long work, an output whose folder cannot take it.
void checkWritable(const std::filesystem::path& path);

/// What the name of a file begins with before it is committed.
inline constexpr std::string_view kPartialFilePrefix = ".rnnc-partial-";

}  // namespace rnnc

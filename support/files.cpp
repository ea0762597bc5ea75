#include "support/files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <random>
#include <system_error>

#include "support/text.h"

namespace rnnc {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDescriptorFolder = "/proc/self/fd";

[[noreturn]] void failWithErrno(std::string_view action, const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot {} '{}': {}", action, path.string(), cause);
}

std::unique_ptr<std::FILE, FileCloser> openFile(const fs::path& path, int flags, mode_t mode = 0) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (descriptor < 0) return nullptr;
  std::unique_ptr<std::FILE, FileCloser> file(fdopen(descriptor, (flags & O_WRONLY) ? "wb" : "rb"));
  if (!file) close(descriptor);
  return file;
}

bool writePieces(int descriptor, std::span<const std::string_view> pieces) {
  constexpr size_t kBytesBetweenChecks = 16 << 20;
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      if (SignalHold::signalWaits()) {
        errno = EINTR;
        return false;
      }
      const ssize_t written = write(descriptor, piece.data(), std::min(piece.size(), kBytesBetweenChecks));
      if (written >= 0) {
        piece.remove_prefix(written);
      } else if (errno == EAGAIN) {  // An inherited pipe or terminal may be one that does not block.
        pollfd wait{descriptor, POLLOUT, 0};
        poll(&wait, 1, -1);
      } else if (errno != EINTR) {
        return false;
      }
    }
  }
  return true;
}

fs::path folderOf(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// Opening such a name again would lose the descriptor's position, and fail for a socket.
std::optional<int> descriptorAt(const fs::path& path) {
  if (path == kStandardOutput) return STDOUT_FILENO;
  if (std::error_code missing; !fs::equivalent(folderOf(path), kDescriptorFolder, missing)) return std::nullopt;
  const std::string name = path.filename();
  int descriptor = -1;
  const char* end = name.data() + name.size();
  return std::from_chars(name.data(), end, descriptor).ptr == end ? descriptor : -1;
}

void writeInPlace(const fs::path& path, std::span<const std::string_view> pieces) {
  if (const std::optional<int> descriptor = descriptorAt(followLinks(path))) {
    if (!writePieces(*descriptor, pieces)) failWithErrno("write", path);
    return;
  }
  const auto file = openFile(path, O_WRONLY);
  if (!file || !writePieces(fileno(file.get()), pieces)) failWithErrno("write", path);
}

}  // namespace

InputFile::InputFile(const fs::path& path) : path_(path) {
  file_ = openFile(path, O_RDONLY | O_NONBLOCK);  // A pipe must not hold up its own refusal.
  struct stat status{};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) failWithErrno("read", path);
  if (!S_ISREG(status.st_mode)) {
    fail("cannot read '{}': it is {}", path.string(), S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = status.st_size;
  trusted_ = (status.st_uid == geteuid() || status.st_uid == 0) && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

void InputFile::read(uint64_t offset, void* to, size_t bytes) {
  if (bytes == 0) return;
  if (fseeko(file_.get(), offset, SEEK_SET) != 0) failWithErrno("read", path_);
  if (std::fread(to, 1, bytes, file_.get()) == bytes) return;
  if (std::ferror(file_.get())) failWithErrno("read", path_);
  fail("cannot read '{}': it ends early", path_.string());
}

std::string InputFile::read(uint64_t offset, size_t bytes) {
  std::string text(bytes, '\0');
  read(offset, text.data(), bytes);
  return text;
}

std::string readFile(const fs::path& path, uint64_t maxBytes) {
  InputFile file(path);
  if (file.size() > maxBytes) fail("'{}' has {} bytes; the limit is {}", path.string(), file.size(), maxBytes);
  return file.read(0, file.size());
}

std::string readText(const fs::path& path, uint64_t maxBytes) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = readFile(path, maxBytes);
  if (text.find('\0') != std::string::npos) {
    fail("'{}' has zero bytes, as UTF-16 does: save it as UTF-8, or have rnnc write it with -o", path.string());
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

void refusePlaceholder(std::string_view start) {
  if (start.empty()) fail("the file is empty");
  if (start.starts_with(kLfsPointerStart)) {
    fail("this is a Git LFS pointer, not the file itself; fetch that with: git lfs pull");
  }
}

std::string extensionOf(const fs::path& path) { return lowered(path.extension().native()); }

fs::path followLinks(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code notALink;
  for (int i = 0; i < kMostLinks; ++i) {
    const fs::path target = fs::read_symlink(path, notALink);
    if (notALink || descriptorAt(path)) break;
    path = path.parent_path() / target;
  }
  return path;
}

bool isSameFile(const fs::path& a, const fs::path& b) {
  if (struct stat first{}, second{}; stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0) {
    // A terminal or /dev/null keeps nothing.
    return first.st_dev == second.st_dev && first.st_ino == second.st_ino && !S_ISCHR(first.st_mode);
  }
  const fs::path first = followLinks(a), second = followLinks(b);
  std::error_code missing;
  return first.filename() == second.filename() && fs::equivalent(folderOf(first), folderOf(second), missing);
}

bool isStream(const fs::path& path) {
  std::error_code missing;
  return fs::is_other(path, missing) || descriptorAt(followLinks(path));
}

PendingFile::PartialName::PartialName(const fs::path& folder)
    : path(folder / fmt::format("{}{}-{:08x}", kPartialFilePrefix, getpid(), std::random_device()())) {}

PendingFile::PartialName::~PartialName() { unlink(path.c_str()); }

PendingFile::PendingFile(fs::path path, std::span<const std::string_view> pieces, FileUse use)
    : path_(std::move(path)) {
  const bool isOutput = use == FileUse::Output;
  if (isOutput && isStream(path_)) {
    writeInPlace(path_, pieces);
    return;
  }
  struct stat old{};
  const bool replacesOutput = isOutput && stat(path_.c_str(), &old) == 0;
  if (replacesOutput && S_ISDIR(old.st_mode)) fail("cannot write '{}': it is a folder", path_.string());
  if (replacesOutput && access(path_.c_str(), W_OK) != 0) failWithErrno("write", path_);

  // Renaming over a link would replace the link, not the file that it names.
  target_ = isOutput ? followLinks(path_) : path_;
  const mode_t mode = isOutput ? 0666 : 0600;
  // Only its descriptor's link can give a name to a file that has none.
  if (access(kDescriptorFolder, X_OK) == 0) file_ = openFile(folderOf(target_), O_WRONLY | O_TMPFILE, mode);
  if (!file_) file_ = openFile(partial_.emplace(folderOf(target_)).path, O_WRONLY | O_CREAT | O_EXCL, mode);
  if (!file_) failWithErrno("write", path_);
  const int descriptor = fileno(file_.get());
  if (replacesOutput) fchmod(descriptor, old.st_mode & 0777);
  const bool mustSync = isOutput && !pieces.empty();
  if (!writePieces(descriptor, pieces) || (mustSync && fsync(descriptor) != 0)) failWithErrno("write", path_);
}

void PendingFile::commit() {
  if (!file_) return;
  if (!partial_) {
    const std::string link = fmt::format("{}/{}", kDescriptorFolder, fileno(file_.get()));
    partial_.emplace(folderOf(target_));
    if (linkat(AT_FDCWD, link.c_str(), AT_FDCWD, partial_->path.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      failWithErrno("write", path_);
    }
  }
  if (std::fclose(file_.release()) != 0 || std::rename(partial_->path.c_str(), target_.c_str()) != 0) {
    failWithErrno("write", path_);
  }
  partial_.reset();
}

void checkWritable(const fs::path& path) {
  if (!isStream(path)) const PendingFile neverCommitted(path, std::span<const std::string_view>());
}

}  // namespace rnnc

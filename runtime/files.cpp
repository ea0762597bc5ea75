#include "runtime/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "runtime/text.h"

namespace rnnc {
namespace {

namespace fs = std::filesystem;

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

bool writePieces(std::FILE* file, std::span<const std::string_view> pieces) {
  for (std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), 1, piece.size(), file) != piece.size()) return false;
  }
  return std::fflush(file) == 0;
}

/// Renaming over a link would replace the link, not the file that it names.
fs::path followLinks(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code notALink;
  for (int i = 0; i < kMostLinks; ++i) {
    const fs::path target = fs::read_symlink(path, notALink);
    if (notALink) break;
    path = path.parent_path() / target;
  }
  return path;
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

PendingFile::PendingFile(fs::path path, std::span<const std::string_view> pieces, FileUse use)
    : path_(std::move(path)) {
  struct stat old{};
  const bool replacesOutput = use == FileUse::Output && stat(path_.c_str(), &old) == 0;
  if (replacesOutput && !S_ISREG(old.st_mode)) {
    const auto file = openFile(path_, O_WRONLY);
    if (!file || !writePieces(file.get(), pieces)) failWithErrno("write", path_);
    return;
  }
  if (replacesOutput && access(path_.c_str(), W_OK) != 0) failWithErrno("write", path_);

  target_ = use == FileUse::Output ? followLinks(path_) : path_;
  partial_ = target_.parent_path() / fmt::format("{}{}-{:08x}", kPartialFilePrefix, getpid(), std::random_device()());
  auto file = openFile(partial_, O_WRONLY | O_CREAT | O_EXCL, use == FileUse::Cache ? 0600 : 0666);
  if (!file) failWithErrno("write", path_);
  if (replacesOutput) fchmod(fileno(file.get()), old.st_mode & 0777);
  const bool done = writePieces(file.get(), pieces) && (use == FileUse::Cache || fsync(fileno(file.get())) == 0) &&
                    std::fclose(file.release()) == 0;
  if (done) return;
  discard();
  failWithErrno("write", path_);
}

void checkWritable(const fs::path& path) {
  if (std::error_code missing; !fs::is_other(path, missing)) const PendingFile neverCommitted(path, "");
}

void PendingFile::commit() {
  if (!partial_.empty() && std::rename(partial_.c_str(), target_.c_str()) != 0) failWithErrno("write", path_);
  partial_.clear();
}

void PendingFile::discard() {
  const int cause = errno;
  if (!partial_.empty()) unlink(partial_.c_str());
  errno = cause;
}

}  // namespace rnnc

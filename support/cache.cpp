// One file for each entry, named by a hash of its key. The file repeats the key and a checksum of the value, so a
// collision or damage is a miss. Entries appear by rename, so processes need no lock.
#include "support/cache.h"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "support/files.h"
#include "support/text.h"

namespace rnnc {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".rnnc-cache";
constexpr uint32_t kDefaultMebibytes = 256;
constexpr size_t kMaxEntries = 2048;  // Each store lists them all.

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

/// Empty if there is none.
fs::path cacheFolder() {
  if (const auto own = environment("RNNC_CACHE_DIR"); !own.empty()) return own;
  if (const auto xdg = environment("XDG_CACHE_HOME"); xdg.starts_with('/')) return fs::path(xdg) / "rnnc";
  if (const auto home = environment("HOME"); !home.empty()) return fs::path(home) / ".cache" / "rnnc";
  return {};
}

uint64_t maxBytes() {
  const std::string_view text = environment("RNNC_CACHE_MB");
  uint32_t mebibytes = kDefaultMebibytes;
  std::from_chars(text.data(), text.data() + text.size(), mebibytes);
  return uint64_t{mebibytes} << 20;
}

uint64_t hash(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

std::string entryName(std::string_view key) { return fmt::format("{:016x}{}", hash(key), kExtension); }

/// Its length is fixed.
std::string entryHeader(std::string_view key, std::string_view value) {
  return fmt::format("rnnc cache 1 {:016x} {:016x} {:016x}\n", key.size(), value.size(), hash(value));
}

/// Removes the entries used longest ago, and what killed processes left. Other files in the folder are not ours.
void trim(const fs::path& folder, uint64_t budget) {
  struct Entry {
    fs::file_time_type used;
    uint64_t bytes;
    fs::path path;
  };
  const auto abandonedBefore = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::vector<Entry> entries;
  std::error_code gone;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    const std::string name = file.path().filename();
    if (name.ends_with(kExtension)) {
      Entry entry{file.last_write_time(gone), file.file_size(gone), file.path()};
      if (!gone) entries.push_back(std::move(entry));
    } else if (name.starts_with(kPartialFilePrefix) && file.last_write_time(gone) < abandonedBefore) {
      fs::remove(file, gone);
    }
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uint64_t total = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    total += entries[i].bytes;
    if (total > budget || i + 1 >= kMaxEntries) fs::remove(entries[i].path, gone);
  }
}

}  // namespace

std::optional<std::string> cacheLoad(std::string_view key) {
  const fs::path folder = cacheFolder();
  if (folder.empty()) return std::nullopt;
  const fs::path path = folder / entryName(key);
  try {
    InputFile file(path);
    const size_t headerBytes = entryHeader({}, {}).size(), valueStart = headerBytes + key.size();
    // A value is code that will run, so another user's is of no use.
    if (!file.isTrusted() || file.size() < valueStart || file.size() > maxBytes()) return std::nullopt;
    std::string value = file.read(valueStart, file.size() - valueStart);
    if (file.read(0, headerBytes) != entryHeader(key, value) || file.read(headerBytes, key.size()) != key) {
      return std::nullopt;
    }
    std::error_code readOnly;
    fs::last_write_time(path, fs::file_time_type::clock::now(), readOnly);
    return value;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void cacheStore(std::string_view key, std::string_view bytes) {
  const fs::path folder = cacheFolder();
  const std::string header = entryHeader(key, bytes);
  const uint64_t limit = maxBytes(), entryBytes = header.size() + key.size() + bytes.size();
  if (folder.empty() || entryBytes > limit) return;
  try {
    fs::create_directories(folder);
    trim(folder, limit - entryBytes);
    writeFile(folder / entryName(key), std::array<std::string_view, 3>{header, key, bytes}, FileUse::Cache);
  } catch (const std::runtime_error&) {
    return;  // Read-only or full: the next run compiles again.
  }
}

}  // namespace rnnc

#include "support/tensors/npz.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "support/files.h"
#include "support/tensors/npy.h"
#include "support/text.h"

namespace rnnc {
namespace {

constexpr std::string_view kSuffix = ".npy";
/// What an archive with no members begins with.
constexpr std::string_view kEmptyArchive = "PK\x05\x06";
constexpr size_t kChunkBytes = 1 << 16;
constexpr size_t kMaxNameBytes = 0xffff;

Tensor readMember(unzFile archive, const unz_file_info64& info, uint64_t fileBytes) {
  constexpr uint64_t kHighestRatio = 1032;  // Of deflate.
  if (info.flag & 1) fail("it is encrypted");
  if (info.compression_method != 0 && info.compression_method != Z_DEFLATED) {
    fail("it is compressed with a method other than deflate");
  }
  if (info.uncompressed_size / kHighestRatio > fileBytes || unzOpenCurrentFile(archive) != UNZ_OK) {
    fail("it is damaged");
  }
  Tensor tensor = readNpy(info.uncompressed_size, [&](size_t count) {
    std::string bytes(count, '\0');
    if (std::cmp_not_equal(unzReadCurrentFile(archive, bytes.data(), count), count)) fail("it is damaged or cut short");
    return bytes;
  });
  if (unzCloseCurrentFile(archive) != UNZ_OK) fail("it is damaged: its checksum is wrong");
  return tensor;
}

bool writeMember(zipFile archive, const std::string& name, const ConstView& view) {
  const std::string header = npyHeader(view);
  const bool needsZip64 = header.size() + view.bytes() >= UINT32_MAX;
  constexpr uLong kNameIsUtf8 = 1 << 11;
  zip_fileinfo info{};
  info.tmz_date.tm_mday = 1;  // Of January 1980, the first date of the format: the same tensors give the same file.
  bool good = zipOpenNewFileInZip4_64(archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, /*method=*/0, 0, 0,
                                      0, 0, 0, nullptr, 0, 0, kNameIsUtf8, needsZip64) == ZIP_OK &&
              zipWriteInFileInZip(archive, header.data(), header.size()) == ZIP_OK;
  for (size_t done = 0; good && done < view.bytes(); done += kChunkBytes) {
    good = zipWriteInFileInZip(archive, static_cast<const char*>(view.data) + done,
                               std::min(kChunkBytes, view.bytes() - done)) == ZIP_OK;
  }
  return good && zipCloseFileInZip(archive) == ZIP_OK;
}

}  // namespace

bool isNpz(std::string_view start) {
  constexpr size_t kNameLengthAt = 26, kNameAt = 30;
  if (start.starts_with(kEmptyArchive)) return true;
  if (!start.starts_with("PK\x03\x04") || start.size() < kNameAt) return false;
  uint16_t nameBytes = 0;
  std::memcpy(&nameBytes, &start[kNameLengthAt], sizeof nameBytes);
  return start.substr(kNameAt, nameBytes).ends_with(kSuffix);
}

Tensors loadNpz(const std::filesystem::path& path) {
  constexpr uint64_t kEmptyArchiveBytes = 22;
  InputFile file(path);
  if (file.size() == kEmptyArchiveBytes && file.read(0, kEmptyArchive.size()) == kEmptyArchive) return {};
  const std::unique_ptr<void, decltype(&unzClose)> archive(unzOpen64(path.c_str()), unzClose);
  unz_global_info64 contents{};
  // minizip reads a count that the end of the file cuts off as 0.
  if (!archive || unzGetGlobalInfo64(archive.get(), &contents) != UNZ_OK || contents.number_entry == 0) {
    fail("the file is cut short or damaged: this .npz has no table of contents");
  }
  Tensors tensors;
  std::string buffer(kMaxNameBytes + 1, '\0');
  for (uint64_t i = 0; i < contents.number_entry; ++i) {
    unz_file_info64 info{};
    if ((i > 0 && unzGoToNextFile(archive.get()) != UNZ_OK) ||
        unzGetCurrentFileInfo64(archive.get(), &info, buffer.data(), buffer.size(), nullptr, 0, nullptr, 0) != UNZ_OK) {
      fail("the table of contents of this .npz is damaged");
    }
    std::string name = buffer.substr(0, info.size_filename);
    if (!name.ends_with(kSuffix)) fail("this .npz holds {}, which is not an array", quote(name));
    name.resize(name.size() - kSuffix.size());
    if (tensors.contains(name)) fail("this .npz holds {} twice", quote(name));
    tensors[name] = inContext("tensor " + quote(name), [&] { return readMember(archive.get(), info, file.size()); });
  }
  return tensors;
}

void saveNpz(const std::filesystem::path& path, const Tensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (name.find('\0') != std::string::npos || name.size() + kSuffix.size() > kMaxNameBytes) {
      fail("cannot write '{}': an .npz cannot hold the name {}", path.string(), quote(name));
    }
  }
  // minizip writes to memory, so that the file on disk can be replaced whole.
  char* bytes = nullptr;
  size_t size = 0;
  zlib_filefunc64_def functions{};
  fill_fopen64_filefunc(&functions);
  functions.opaque = open_memstream(&bytes, &size);
  functions.zopen64_file = [](void* stream, const void*, int) { return stream; };
  zipFile archive = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
  bool good = archive != nullptr;
  for (const auto& [name, tensor] : tensors) good = good && writeMember(archive, name + std::string(kSuffix), tensor);
  good = zipClose(archive, nullptr) == ZIP_OK && good;
  const std::unique_ptr<char, decltype(&std::free)> owner(bytes, std::free);
  if (!good || !bytes) fail("cannot write '{}': out of memory", path.string());
  writeFile(path, std::string_view(bytes, size));
}

}  // namespace rnnc

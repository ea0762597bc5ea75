#include "test/gpusim/ptx/cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "test/gpusim/base/fault.h"

namespace gpusim {
namespace {

/// An entry of .nv.info. In the sized format, `value` bytes follow it.
struct InfoEntry {
  uint8_t format;
  uint8_t attribute;
  uint16_t value;
};

struct KernelCount {
  uint32_t symbol;
  uint32_t count;
};

constexpr uint8_t kSizedFormat = 0x04;
constexpr uint8_t kStackSizeAttribute = 0x12;
constexpr uint8_t kRegisterCountAttribute = 0x2f;
constexpr int kFirstAbiWithShiftedArch = 8;

class ElfImage {
 public:
  explicit ElfImage(const void* image) : bytes_(static_cast<const char*>(image)), header_(read<Elf64_Ehdr>(0)) {}

  const Elf64_Ehdr& header() const { return header_; }
  const char* at(size_t offset) const { return bytes_ + offset; }
  Elf64_Shdr section(size_t index) const { return read<Elf64_Shdr>(header_.e_shoff + index * sizeof(Elf64_Shdr)); }
  std::string_view string(size_t table, size_t offset) const { return at(section(table).sh_offset + offset); }

  template <class T>
  T read(size_t offset) const {
    T value;
    std::memcpy(&value, at(offset), sizeof value);
    return value;
  }

 private:
  const char* bytes_;
  Elf64_Ehdr header_;
};

// NVRTC 12.0 links .nv.info to the wrong section.
Elf64_Shdr symbolsOf(const ElfImage& elf) {
  for (size_t index = 0; index < elf.header().e_shnum; ++index) {
    if (elf.section(index).sh_type == SHT_SYMTAB) return elf.section(index);
  }
  throw Refusal{CUDA_ERROR_INVALID_IMAGE};
}

void readKernelCounts(const ElfImage& elf, const Elf64_Shdr& info, Cubin& cubin) {
  const Elf64_Shdr symbols = symbolsOf(elf);
  for (size_t offset = info.sh_offset; offset < info.sh_offset + info.sh_size;) {
    const auto entry = elf.read<InfoEntry>(offset);
    offset += sizeof entry;
    if (entry.format != kSizedFormat) continue;
    if (entry.attribute == kRegisterCountAttribute || entry.attribute == kStackSizeAttribute) {
      const auto count = elf.read<KernelCount>(offset);
      const auto symbol = elf.read<Elf64_Sym>(symbols.sh_offset + count.symbol * sizeof(Elf64_Sym));
      Cubin::ByKernel& counts = entry.attribute == kStackSizeAttribute ? cubin.stackBytes : cubin.registers;
      counts.emplace(elf.string(symbols.sh_link, symbol.st_name), count.count);
    }
    offset += entry.value;
  }
}

}  // namespace

bool isElf(const void* image) { return std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) == 0; }

Cubin readCubin(const void* image) {
  const ElfImage elf(image);
  const Elf64_Ehdr& header = elf.header();
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA) throw Refusal{CUDA_ERROR_INVALID_IMAGE};

  Cubin cubin;
  cubin.sm = (header.e_flags >> (header.e_ident[EI_ABIVERSION] >= kFirstAbiWithShiftedArch ? 8 : 0)) & 0xff;
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr section = elf.section(index);
    const std::string_view name = elf.string(header.e_shstrndx, section.sh_name);
    if (name == ".nv.info") readKernelCounts(elf, section, cubin);
    if (name == ".nv_debug_ptx_txt") {
      cubin.ptx.assign(elf.at(section.sh_offset), section.sh_size);
      std::ranges::replace(cubin.ptx, '\0', '\n');  // each line is a C string
    }
  }
  return cubin;
}

}  // namespace gpusim

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "test/gpusim/ptx/syntax.h"

namespace gpusim {

struct HistoryPage;

inline constexpr uint64_t kPageBytes = 1024;

/// One allocation or variable, as device code sees it. It owns nothing.
struct Buffer {
  uint64_t begin = 0;
  uint64_t size = 0;
  Space space = Space::Global;
  std::string_view name;  // empty for an allocation
  std::byte* data = nullptr;
  /// One bit for each byte, from the start of the first page. Null where all memory counts as written.
  uint64_t* written = nullptr;
  /// Who accessed what in the running kernel, from the first page. Null where there can be no race.
  HistoryPage* history = nullptr;

  bool contains(uint64_t address, uint64_t bytes) const {
    return address - begin <= size && bytes <= size - (address - begin);
  }
  std::byte* at(uint64_t address) const { return data + (address - begin); }
  /// The distance from the start of the first page, which indexes `written` and `history`.
  uint64_t shadowOffset(uint64_t address) const { return address - (begin & ~(kPageBytes - 1)); }
  uint64_t pageCount() const { return shadowOffset(begin + size) / kPageBytes + 1; }
  uint64_t writtenWordCount() const { return pageCount() * kPageBytes / 64; }

  void markWritten(uint64_t address, uint64_t bytes, bool value = true) const;
  /// How many of these bytes, from the first on, are in the state `value`.
  uint64_t writtenRun(uint64_t address, uint64_t bytes, bool value = true) const;
  /// Faults, naming `what` reads them, unless all these bytes were written.
  void requireWritten(uint64_t address, uint64_t bytes, std::string_view what) const;
  /// Such as "offset 16 of shared variable 'tile' (64 bytes)".
  std::string describe(uint64_t address) const;
};

}  // namespace gpusim

#include "codegen/cpu/amx_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "llvm/Support/ErrorHandling.h"

namespace rnnc::cpu {
namespace {

constexpr size_t kTiles = 8, kMostRows = 16, kMostWords = 16;

struct Tile {
  size_t rows = 0, words = 0;
  std::array<std::array<uint32_t, kMostWords>, kMostRows> data = {};
};

/// Empty unless they are configured.
thread_local std::vector<Tile> tiles;

void require(bool isMet, const char* fault) {
  if (!isMet) llvm::report_fatal_error(fault);
}

Tile& tileOf(uint8_t number) {
  require(number < tiles.size() && tiles[number].rows > 0, "AMX: the tile is not configured");
  return tiles[number];
}

void configure(const uint8_t* bytes) {
  const auto areZeros = [&](size_t begin, size_t end) {
    return std::ranges::all_of(bytes + begin, bytes + end, std::logical_not());
  };
  require(bytes[0] == 1 && areZeros(1, 16) && areZeros(32, 48) && areZeros(56, 64), "AMX: no such configuration");
  tiles.assign(kTiles, {});
  for (size_t i = 0; i < kTiles; ++i) {
    const size_t rowBytes = bytes[16 + 2 * i] + size_t{256} * bytes[17 + 2 * i];
    tiles[i] = {bytes[48 + i], rowBytes / 4};
    require(tiles[i].rows <= kMostRows && tiles[i].words <= kMostWords && rowBytes % 4 == 0, "AMX: no such tile");
  }
}

void release() { tiles.clear(); }

void zero(uint8_t number) { tileOf(number).data = {}; }

void load(uint8_t number, const char* address, int64_t pitch) {
  Tile& tile = tileOf(number);
  for (size_t row = 0; row < tile.rows; ++row, address += pitch)
    std::memcpy(tile.data[row].data(), address, 4 * tile.words);
}

void store(uint8_t number, char* address, int64_t pitch) {
  const Tile& tile = tileOf(number);
  for (size_t row = 0; row < tile.rows; ++row, address += pitch)
    std::memcpy(address, tile.data[row].data(), 4 * tile.words);
}

float flushed(float number) { return std::fpclassify(number) == FP_SUBNORMAL ? std::copysign(0.0F, number) : number; }

/// Even and odd elements have sums of their own, which join the tile's at the end.
struct Bf16Sum {
  void add(uint32_t left, uint32_t right) {
    const auto floatOf = [](uint32_t bits) { return flushed(std::bit_cast<float>(bits & 0xffff0000)); };
    even = flushed(std::fma(floatOf(left << 16), floatOf(right << 16), even));
    odd = flushed(std::fma(floatOf(left), floatOf(right), odd));
  }
  uint32_t plus(uint32_t old) const {
    return std::bit_cast<uint32_t>(flushed(flushed(std::bit_cast<float>(old)) + flushed(even + odd)));
  }

  float even = 0, odd = 0;
};

struct SignedByUnsignedSum {
  void add(uint32_t left, uint32_t right) {
    for (int bit = 0; bit < 32; bit += 8) sum += static_cast<int8_t>(left >> bit) * static_cast<uint8_t>(right >> bit);
  }
  uint32_t plus(uint32_t old) const { return old + static_cast<uint32_t>(sum); }

  int32_t sum = 0;
};

template <typename Sum>
void multiply(uint8_t to, uint8_t first, uint8_t second) {
  Tile& sums = tileOf(to);
  const Tile &left = tileOf(first), &right = tileOf(second);
  require(to != first && to != second && first != second, "AMX: a product needs three tiles");
  require(sums.rows == left.rows && sums.words == right.words && left.words == right.rows, "AMX: the shapes differ");
  for (size_t m = 0; m < sums.rows; ++m) {
    for (size_t n = 0; n < sums.words; ++n) {
      Sum sum;
      for (size_t k = 0; k < left.words; ++k) sum.add(left.data[m][k], right.data[k][n]);
      sums.data[m][n] = sum.plus(sums.data[m][n]);
    }
  }
}

}  // namespace

std::map<std::string_view, void*> amxModel() {
  const auto address = [](auto* function) { return reinterpret_cast<void*>(function); };
  return {{"ldtilecfg", address(configure)},
          {"tilerelease", address(release)},
          {"tilezero", address(zero)},
          {"tileloadd64", address(load)},
          {"tilestored64", address(store)},
          {"tdpbf16ps", address(multiply<Bf16Sum>)},
          {"tdpbsud", address(multiply<SignedByUnsignedSum>)}};
}

}  // namespace rnnc::cpu

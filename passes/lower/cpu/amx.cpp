#include "passes/lower/cpu/amx.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// The first four tiles hold sums.
constexpr int64_t kLeftTiles = 4, kRightTiles = 6;
constexpr int64_t kRowBytes = 64;

int64_t sumsOf(int64_t half, int64_t column) { return 2 * half + column; }

}  // namespace

Int addressOf(Emitter& emit, Value words, Int index) {
  return emit.wrap(words.getDefiningOp<ViewOp>().getAddress()) + index * 4;
}

AmxProduct::AmxProduct(Emitter& emit, Factors factors, int64_t halves, int64_t columns)
    : emit_(emit), factors_(factors), halves_(halves), columns_(columns) {
  assert(halves <= 2 && columns <= 2);
  for (int64_t half = 0; half < halves; ++half) {
    for (int64_t column = 0; column < columns; ++column) AmxZeroOp::create(emit, sumsOf(half, column));
  }
}

// Each load comes just before its first use, so that it overlaps the products before it.
void AmxProduct::addStep(Int left, int64_t leftPitch, int64_t leftHalf, Int right, int64_t rightPitch) const {
  auto load = [&](int64_t tile, Int address, int64_t pitch) {
    AmxLoadOp::create(emit_, tile, emit_.valueOf(address), emit_.valueOf(pitch));
  };
  for (int64_t half = 0; half < halves_; ++half) {
    load(kLeftTiles + half, left + half * leftHalf, leftPitch);
    for (int64_t column = 0; column < columns_; ++column) {
      if (half == 0) load(kRightTiles + column, right + column * kRowBytes, rightPitch);
      AmxDotOp::create(emit_, factors_, sumsOf(half, column), kLeftTiles + half, kRightTiles + column);
    }
  }
}

void AmxProduct::store(int64_t pitch, function_ref<Int(int64_t, int64_t)> addressOf) const {
  for (int64_t half = 0; half < halves_; ++half) {
    for (int64_t column = 0; column < columns_; ++column)
      AmxStoreOp::create(emit_, sumsOf(half, column), emit_.valueOf(addressOf(half, column)), emit_.valueOf(pitch));
  }
}

}  // namespace rnnc::lower

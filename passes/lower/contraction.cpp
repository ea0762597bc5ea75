#include "passes/lower/contraction.h"

using namespace mlir;

namespace rnnc::lower {

SmallVector<Int> placeOfElement(const rnn::Contraction& contraction, Int element) {
  SmallVector<Int> place(contraction.axes.size());
  for (size_t axis = contraction.kept; axis-- > 0; element = element / contraction.axes[axis]) {
    place[axis] = axis > 0 ? element % contraction.axes[axis] : element;
  }
  return place;
}

Int numeratorOf(const rnn::Coordinate& coordinate, ArrayRef<Int> place) {
  Int sum = coordinate.offset;
  for (const auto& [axis, step] : coordinate.steps)
    sum = step < 0 ? sum - place[axis] * -step : place[axis] * step + sum;
  return sum;
}

Value hasTerm(Emitter& emit, const rnn::Contraction& contraction, ArrayRef<Int> place) {
  Value exists;
  for (const rnn::Access& access : contraction.accesses) {
    for (const rnn::Coordinate& coordinate : access) {
      if (!contraction.hasGaps(coordinate)) continue;
      const auto [least, greatest] = contraction.rangeOf(coordinate);
      const Int at = numeratorOf(coordinate, place);
      const int64_t end = coordinate.size * coordinate.divisor;
      if (least < 0) exists = emit.both(exists, emit.less(-1, at));
      if (greatest >= end) exists = emit.both(exists, emit.less(at, end));
      exists = emit.both(exists, emit.equal(at % coordinate.divisor, 0));
    }
  }
  return exists;
}

Int indexOfTerm(const rnn::Access& access, ArrayRef<Int> place) {
  Int index = 0;
  for (const rnn::Coordinate& coordinate : access) {
    index = index * coordinate.size + numeratorOf(coordinate, place) / coordinate.divisor;
  }
  return index;
}

double identityOf(const rnn::Contraction& contraction) {
  if (contraction.kind == rnn::Reduction::Max) return -HUGE_VAL;
  return contraction.hasGaps() ? 0.0 : -0.0;
}

kernel::Precision precisionOf(const rnn::Contraction& contraction, kernel::TargetAttr target) {
  const bool rounds = contraction.rounds && target.getPrecision() != kernel::Precision::Int8;
  return rounds ? target.getPrecision() : kernel::Precision::F32;
}

}  // namespace rnnc::lower

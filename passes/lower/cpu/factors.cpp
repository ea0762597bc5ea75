// The lanes' elements lie at constant distances from each other. So a few loads of neighbouring elements cover them,
// and constant shuffles put them in place, whether they are a run, a stride, a broadcast or an interleave.
#include "passes/lower/cpu/factors.h"

#include <bit>
#include <numeric>

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/registers.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

/// Neighbouring elements that one load takes, and the lanes that need them.
struct Window {
  int64_t first, size;
  SmallVector<int64_t> lanes = {};
};

/// Each lane's numerator, less that of the place.
SmallVector<int64_t> movesOf(const rnn::Coordinate& coordinate, const Lanes& lanes) {
  SmallVector<int64_t> sums(lanes.count);
  for (const auto& [axis, moves] : lanes.moves) {
    if (!coordinate.steps.contains(axis)) continue;
    for (auto [sum, move] : llvm::zip(sums, moves)) sum += coordinate.steps.at(axis) * move;
  }
  return sums;
}

/// Whether a coordinate can leave out the terms of some lanes and not of others.
bool dividesLanes(const rnn::Coordinate& coordinate, const Lanes& lanes) {
  if (llvm::none_of(lanes.moves, [&](const auto& move) { return coordinate.steps.contains(move.first); })) return false;
  const bool isShifted =
      coordinate.steps.size() == 1 && coordinate.steps.begin()->second == 1 && coordinate.divisor == 1;
  return !isShifted || std::gcd(lanes.grain, std::gcd(coordinate.offset, coordinate.size)) < lanes.reach;
}

// Where d divides n + m, the quotient is n / d rounded up, plus m / d rounded down.
SmallVector<int64_t> offsetsOf(const rnn::Access& access, const Lanes& lanes) {
  SmallVector<int64_t> offsets(lanes.count);
  for (const rnn::Coordinate& coordinate : access) {
    for (auto [offset, move] : llvm::zip(offsets, movesOf(coordinate, lanes))) {
      offset = offset * coordinate.size + llvm::divideFloorSigned(move, coordinate.divisor);
    }
  }
  return offsets;
}

bool isRun(ArrayRef<int64_t> offsets) {
  return llvm::equal(offsets, progression(std::ssize(offsets), offsets.front()));
}

/// None reaches before the least offset or past the greatest.
SmallVector<Window> windowsOf(ArrayRef<int64_t> offsets, int64_t longest) {
  SmallVector<int64_t> order = progression(std::ssize(offsets));
  if (isRun(offsets)) return {{offsets.front(), std::ssize(offsets), order}};
  llvm::sort(order, [&](int64_t a, int64_t b) { return std::pair(offsets[a], a) < std::pair(offsets[b], b); });
  SmallVector<Window> windows;
  for (const int64_t lane : order) {
    if (windows.empty() || offsets[lane] >= windows.back().first + longest) windows.push_back({offsets[lane], 1});
    windows.back().size = static_cast<int64_t>(std::bit_ceil<uint64_t>(offsets[lane] - windows.back().first + 1));
    windows.back().lanes.push_back(lane);
  }
  const int64_t begin = offsets[order.front()], end = offsets[order.back()] + 1;
  for (Window& window : windows) {
    window.size = std::min(window.size, end - begin);
    window.first = std::min(window.first, end - window.size);
  }
  return windows;
}

/// The elements of a window that some wanted lane reads.
Value maskOf(Emitter& emit, const Window& window, ArrayRef<int64_t> offsets, Value wanted) {
  const Value none = arith::ConstantOp::create(emit, emit.getZeroAttr(wanted.getType()));
  Value mask;
  for (SmallVector<int64_t> pending = window.lanes; !pending.empty();) {
    SmallVector<int64_t> readers(window.size, std::ssize(offsets));
    for (const int64_t lane : std::exchange(pending, {})) {
      int64_t& reader = readers[offsets[lane] - window.first];
      reader == std::ssize(offsets) ? void(reader = lane) : pending.push_back(lane);
    }
    const Value some = vector::ShuffleOp::create(emit, wanted, none, readers);
    mask = mask ? arith::OrIOp::create(emit, mask, some) : some;
  }
  return mask;
}

}  // namespace

Lanes Lanes::along(size_t axis, int64_t count) { return {count, {{axis, progression(count)}}}; }

int64_t strideOf(const rnn::Access& access, size_t axis) {
  int64_t stride = 0;
  for (const rnn::Coordinate& each : access)
    stride = stride * each.size + (each.steps.contains(axis) ? each.steps.at(axis) : 0);
  return stride;
}

Value hasSharedTerm(Emitter& emit, rnn::Contraction contraction, ArrayRef<Int> place, const Lanes& lanes) {
  for (rnn::Access& access : contraction.accesses) {
    llvm::erase_if(access, [&](const rnn::Coordinate& each) { return dividesLanes(each, lanes); });
  }
  return hasTerm(emit, contraction, place);
}

int64_t loadCostOf(const rnn::Access& access, const Lanes& lanes, TargetAttr target) {
  const SmallVector<int64_t> offsets = offsetsOf(access, lanes);
  const int64_t vectors = ceilDiv(lanes.count, target.getLanes());
  if (llvm::all_equal(offsets)) return 1;
  return isRun(offsets) ? vectors : std::max(vectors, 2 * std::ssize(windowsOf(offsets, target.getLanes())));
}

Factor::Factor(JobView& view, ContractOp op, const rnn::Contraction& contraction, size_t input, const Span& span)
    : emit_(view.emitter()),
      target_(view.target()),
      contraction_(contraction),
      access_(contraction.accesses[input]),
      memory_(view.viewOf(op.getInputs()[input])),
      first_(view.indexIn(op.getInputs()[input], span, false) + offsetOf(op.startOf(input), view.group())) {}

Value Factor::inside(ArrayRef<Int> place, const Lanes& lanes) const {
  Value mask;
  for (const rnn::Coordinate& coordinate : access_) {
    if (!dividesLanes(coordinate, lanes) || !contraction_.hasGaps(coordinate)) continue;
    const Value at = lanesFrom(emit_, numeratorOf(coordinate, place), movesOf(coordinate, lanes));
    mask = emit_.both(mask, lanesBelow(emit_, at, coordinate.size * coordinate.divisor));
    if (coordinate.divisor == 1) continue;
    const Value divisor = integers(emit_, at.getType(), static_cast<int32_t>(coordinate.divisor));
    mask = emit_.both(mask, lanesBelow(emit_, arith::RemUIOp::create(emit_, at, divisor), 1));
  }
  return mask;
}

Int Factor::indexOf(ArrayRef<Int> place, const Lanes& lanes) const {
  Int index = 0;
  for (const rnn::Coordinate& coordinate : access_) {
    Int at = numeratorOf(coordinate, place);
    if (const int64_t divisor = coordinate.divisor; divisor > 1) {
      // It can be negative, and more so where the first lanes lie before the start of their axis.
      const int64_t lift =
          std::abs(contraction_.rangeOf(coordinate).first) + std::abs(movesOf(coordinate, lanes).back());
      at = (at + (lift * divisor + divisor - 1)) / divisor - lift;
    }
    index = index * coordinate.size + at;
  }
  return first_ + index;
}

// Masks for scattered elements are slow, and needed only near the ends of the operand.
Value Factor::load(ArrayRef<Int> place, const Lanes& lanes, Value wanted) const {
  const SmallVector<int64_t> offsets = offsetsOf(access_, lanes);
  if (!wanted || windowsOf(offsets, target_.getLanes()).size() == 1) return loadWindows(place, lanes, wanted);
  const auto [least, greatest] = std::ranges::minmax(offsets);
  const Int index = indexOf(place, lanes) - first_;
  const Value isInside = emit_.both(emit_.less(-1 - least, index), emit_.less(index, elementsOf(access_) - greatest));
  if (!isInside) return loadWindows(place, lanes, nullptr);
  auto branch = scf::IfOp::create(emit_, VectorType::get({lanes.count}, emit_.getF32Type()), isInside, true);
  const OpBuilder::InsertionGuard guard(emit_);
  for (const auto& [block, mask] : {std::pair(branch.thenBlock(), Value()), std::pair(branch.elseBlock(), wanted)}) {
    emit_.setInsertionPointToStart(block);
    scf::YieldOp::create(emit_, loadWindows(place, lanes, mask));
  }
  return branch.getResult(0);
}

Value Factor::loadWindows(ArrayRef<Int> place, const Lanes& lanes, Value wanted) const {
  const SmallVector<int64_t> offsets = offsetsOf(access_, lanes);
  const Int index = indexOf(place, lanes);
  const Precision precision = precisionOf(contraction_, target_);
  const auto type = VectorType::get({lanes.count}, emit_.getF32Type());
  const SmallVector<Window> windows = windowsOf(offsets, target_.getLanes());
  Value result = emit_.number(0, type);
  for (const Window& window : windows) {
    const Value mask = wanted ? maskOf(emit_, window, offsets, wanted) : nullptr;
    Int at = index + window.first;
    Value placed;
    if (window.size == 1) {
      if (mask) at = emit_.select(vector::ExtractOp::create(emit_, mask, 0), at, first_);
      const Value element = emit_.load(memory_, at);
      if (windows.size() == 1) return vector::BroadcastOp::create(emit_, type, emitRound(emit_, precision, element));
      if (window.lanes.size() == 1) {
        result = vector::InsertOp::create(emit_, element, result, window.lanes.front());
        continue;
      }
      placed = vector::BroadcastOp::create(emit_, type, element);
    } else {
      const auto part = VectorType::get({window.size}, emit_.getF32Type());
      const Value address = emit_.valueOf(at);
      placed = mask ? vector::MaskedLoadOp::create(emit_, part, memory_, address, mask, emit_.number(0, part))
                    : Value(vector::LoadOp::create(emit_, part, memory_, address));
      SmallVector<int64_t> sources(lanes.count, vector::ShuffleOp::kPoisonIndex);
      for (const int64_t lane : window.lanes) sources[lane] = offsets[lane] - window.first;
      placed = vector::ShuffleOp::create(emit_, placed, placed, sources);
    }
    result = blendLanes(emit_, result, placed, window.lanes);
  }
  return emitRound(emit_, precision, result);
}

}  // namespace rnnc::lower

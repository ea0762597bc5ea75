#include "passes/schedule/tiled_contraction.h"

#include <numeric>

using namespace mlir;

namespace rnnc::schedule {
namespace {

// With less, copying one operand and storing the sums cost more than sharing loads saves.
constexpr int64_t kLeastRows = 4, kLeastColumns = 4, kLeastDepth = 6, kLeastWork = 2048;
// Each has its own code.
constexpr int64_t kMostPhases = 9, kMostTaps = 9;
// Smaller padded lines fill no register tile, and their masks are constants anyway.
constexpr int64_t kLeastPaddedLine = 16, kLeastPaddedTile = 64;

int64_t usesOf(const rnn::Access& access, size_t axis) {
  return llvm::count_if(access, [&](const rnn::Coordinate& each) { return each.steps.contains(axis); });
}

/// Of an operand's last coordinate, along the result's last axis.
int64_t stepOnLastAxis(const rnn::Contraction& contraction, const rnn::Access& access) {
  const auto step = access.back().steps.find(contraction.kept - 1);
  return step == access.back().steps.end() ? 0 : step->second;
}

std::optional<TiledContraction> withRowsOf(const rnn::Contraction& contraction, size_t operand) {
  const rnn::Access &ofRows = contraction.accesses[operand], &ofColumns = contraction.accesses[1 - operand];
  size_t firstColumnAxis = contraction.kept;
  while (firstColumnAxis > 0 && usesOf(ofRows, firstColumnAxis - 1) == 0) --firstColumnAxis;
  std::optional<size_t> rowAxis;
  for (size_t axis = 0; axis < firstColumnAxis; ++axis) {
    if (usesOf(ofColumns, axis) == 0 && (!rowAxis || contraction.axes[axis] >= contraction.axes[*rowAxis]))
      rowAxis = axis;
  }
  if (!rowAxis || contraction.hasGaps(ofRows)) return std::nullopt;
  TiledContraction tiled{contraction, operand, 1 - operand, *rowAxis, firstColumnAxis};
  for (size_t axis = 0; axis < contraction.kept; ++axis)
    tiled.strides.push_back(tiled.size(axis + 1, contraction.kept));
  // Phases leave out the holes between terms, and taps the masks at a line's ends, which pays for any number of rows.
  const bool hasRows = tiled.rows() >= kLeastRows || tiled.phases().size() > 1;
  const bool isPaddedLine = firstColumnAxis + 1 == contraction.kept && tiled.columns() >= kLeastPaddedLine &&
                            tiled.rows() * tiled.columns() >= kLeastPaddedTile && contraction.hasGaps() &&
                            tiled.depth() > 1 && tiled.taps() &&
                            llvm::is_contained({1, 2}, stepOnLastAxis(contraction, ofColumns));
  const bool gains = isPaddedLine ? llvm::product_of(contraction.axes) >= kLeastWork
                                  : hasRows && tiled.columns() >= kLeastColumns && tiled.depth() >= kLeastDepth &&
                                        tiled.rows() * tiled.columns() * tiled.depth() >= kLeastWork;
  return gains ? std::optional(tiled) : std::nullopt;
}

/// Folds over the coordinates of one operand that have gaps, each in place of a folded axis. The other operand
/// then has the gaps, but not the holes that a divisor leaves.
rnn::Contraction withGapsMoved(rnn::Contraction contraction, size_t operand) {
  for (rnn::Coordinate& gapped : contraction.accesses[operand]) {
    if (!contraction.hasGaps(gapped)) continue;
    for (rnn::Coordinate& plain : contraction.accesses[1 - operand]) {
      if (!contraction.isPlain(plain)) continue;
      const size_t axis = plain.steps.begin()->first;
      if (axis < contraction.kept || !gapped.steps.contains(axis) || gapped.steps.at(axis) != 1 ||
          usesOf(contraction.accesses[0], axis) + usesOf(contraction.accesses[1], axis) > 2) {
        continue;
      }
      for (const auto& [other, step] : gapped.steps) plain.steps[other] = other == axis ? gapped.divisor : -step;
      plain.offset = -gapped.offset;
      contraction.axes[axis] = gapped.size;
      gapped = {gapped.size, {{axis, 1}}};
      break;
    }
  }
  return contraction;
}

/// With a new first axis of length 1, which that operand has.
rnn::Contraction withOneRow(rnn::Contraction contraction, size_t operand) {
  for (rnn::Access& access : contraction.accesses) {
    for (rnn::Coordinate& coordinate : access) {
      for (const auto& [axis, step] : std::exchange(coordinate.steps, {})) coordinate.steps[axis + 1] = step;
    }
  }
  contraction.axes.insert(contraction.axes.begin(), 1);
  contraction.accesses[operand].push_back({1, {{0, 1}}});
  ++contraction.kept;
  return contraction;
}

/// Leaves an axis only every `step`th place from `first` on.
void thin(rnn::Contraction& contraction, size_t axis, int64_t first, int64_t step) {
  contraction.axes[axis] = kernel::ceilDiv(contraction.axes[axis] - first, step);
  for (rnn::Access& access : contraction.accesses) {
    for (rnn::Coordinate& coordinate : access) {
      if (!coordinate.steps.contains(axis)) continue;
      coordinate.offset += coordinate.steps[axis] * first;
      coordinate.steps[axis] *= step;
    }
  }
}

/// For a coordinate of the columns that has one column axis and one folded axis.
TiledContraction phaseOf(TiledContraction tiled, size_t number, int64_t phase) {
  rnn::Coordinate& coordinate = tiled.contraction.accesses[tiled.ofColumns][number];
  const size_t column = coordinate.steps.begin()->first;
  const auto [folded, step] = *coordinate.steps.rbegin();
  const int64_t divisor = coordinate.divisor, terms = tiled.contraction.axes[folded];
  thin(tiled.contraction, column, phase, divisor);
  tiled.offset += phase * tiled.strides[column];
  tiled.strides[column] *= divisor;
  for (int64_t first = 0; first < std::min(divisor, terms); ++first) {
    if ((coordinate.offset + step * first) % divisor != 0) continue;
    thin(tiled.contraction, folded, first, divisor / std::gcd(step, divisor));
    for (auto& [axis, each] : coordinate.steps) each /= divisor;
    coordinate.offset /= divisor;
    coordinate.divisor = 1;
    return tiled;
  }
  // These columns meet no term. One that is left out gives them their zeros.
  tiled.contraction.axes[folded] = 1;
  return tiled;
}

}  // namespace

std::vector<TiledContraction> TiledContraction::phases() const {
  std::vector<TiledContraction> phases{*this};
  const rnn::Access& access = contraction.accesses[ofColumns];
  for (const auto [number, coordinate] : llvm::enumerate(access)) {
    if (coordinate.divisor == 1 || coordinate.steps.size() != 2) continue;
    const size_t column = coordinate.steps.begin()->first, folded = coordinate.steps.rbegin()->first;
    const int64_t count = std::min(coordinate.divisor, contraction.axes[column]);
    if (column < firstColumnAxis || column >= contraction.kept || folded < contraction.kept ||
        usesOf(access, column) + usesOf(access, folded) > 2 || count * std::ssize(phases) > kMostPhases) {
      continue;
    }
    for (const TiledContraction& whole : std::exchange(phases, {})) {
      for (int64_t phase = 0; phase < count; ++phase) phases.push_back(phaseOf(whole, number, phase));
    }
  }
  return phases;
}

std::optional<SmallVector<size_t>> TiledContraction::taps() const {
  SetVector<size_t> taps;
  int64_t count = 1;
  for (const rnn::Coordinate& coordinate : contraction.accesses[ofColumns]) {
    if (coordinate.divisor > 1) return std::nullopt;
    if (!contraction.hasGaps(coordinate)) continue;
    for (const auto& [axis, step] : coordinate.steps) {
      if (axis + 1 < contraction.kept) return std::nullopt;
      if (axis >= contraction.kept && taps.insert(axis)) count *= contraction.axes[axis];
    }
  }
  return count <= kMostTaps ? std::optional(SmallVector<size_t>(taps.getArrayRef())) : std::nullopt;
}

std::optional<TiledContraction> TiledContraction::of(rnn::ContractionAttr attribute) {
  if (attribute.getKind() != rnn::Reduction::Sum || attribute.getAccesses().size() != 2) return std::nullopt;
  const auto given = rnn::Contraction::of(attribute);
  // The multiply-adds that are made, if a vector is left partly empty.
  auto cost = [](const TiledContraction& tiled) {
    constexpr int64_t kUsualLanes = 8;
    return llvm::product_of(tiled.contraction.axes) / tiled.columns() * (tiled.columns() + kUsualLanes);
  };
  std::optional<TiledContraction> best;
  for (const size_t operand : {0, 1}) {
    for (const auto& tiled : {withRowsOf(given, operand), withRowsOf(withGapsMoved(given, operand), operand)}) {
      if (tiled && (!best || cost(*tiled) < cost(*best))) best = tiled;
    }
  }
  for (size_t operand = 0; operand < 2 && !best && given.hasGaps(); ++operand)
    best = withRowsOf(withOneRow(given, operand), operand);
  return best;
}

std::optional<TiledContraction> TiledContraction::in(kernel::TasksOp tasks) {
  Block& body = *tasks.getBody();
  if (!llvm::hasNItems(body, 2)) return std::nullopt;
  auto op = dyn_cast<kernel::ContractOp>(body.front());
  auto write = dyn_cast<kernel::WriteOp>(body.back());
  if (!op || !write || op.getUniform() || write.getOnly() ||
      llvm::product_of(op.getContraction().getAxes().asArrayRef()) != tasks.getWidth()) {
    return std::nullopt;
  }
  // The sums are added up where they are stored, so that must hold floats as they are.
  auto buffer = write.getMemory().getDefiningOp<kernel::BufferOp>();
  if (buffer ? buffer.getDepth().has_value() : write.getMemory().getDefiningOp<kernel::ArrayOp>().getToken()) {
    return std::nullopt;
  }
  return of(op.getContraction());
}

}  // namespace rnnc::schedule

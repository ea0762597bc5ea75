#include "passes/schedule/tiled_contraction.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

// With less, copying one operand and storing the sums cost more than sharing loads saves.
constexpr int64_t kLeastRows = 4, kLeastColumns = 4, kLeastDepth = 6, kLeastWork = 2048;

int64_t usesOf(const rnn::Access& access, size_t axis) {
  return llvm::count_if(access, [&](const rnn::Coordinate& each) { return each.steps.contains(axis); });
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
  const TiledContraction tiled{contraction, operand, 1 - operand, *rowAxis, firstColumnAxis};
  const bool gains = tiled.rows() >= kLeastRows && tiled.columns() >= kLeastColumns && tiled.depth() >= kLeastDepth &&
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

}  // namespace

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

#include "passes/schedule/gpu/chunks/matrix_shape.h"

#include "ir/rnn/contraction.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

// Of all the products of a thread's tasks.
constexpr int64_t kMostSums = 32;

bool variesAlong(const rnn::Access& access, size_t axis) {
  return llvm::any_of(access, [&](const rnn::Coordinate& each) { return each.steps.contains(axis); });
}

bool hasGapsAlong(const rnn::Contraction& contraction, size_t axis) {
  return llvm::any_of(
      llvm::concat<const rnn::Coordinate>(contraction.accesses[0], contraction.accesses[1]),
      [&](const rnn::Coordinate& each) { return each.steps.contains(axis) && contraction.hasGaps(each); });
}

/// The longest run of axes that one operand has to itself.
Side sideOf(const rnn::Contraction& contraction, size_t operand) {
  Side longest, run;
  for (size_t axis = contraction.kept; axis-- > 0;) {
    run.size *= contraction.axes[axis];
    if (variesAlong(contraction.accesses[1 - operand], axis) || hasGapsAlong(contraction, axis))
      run = {1, run.size * run.stride};
    if (run.size > longest.size) longest = run;
  }
  return longest;
}

}  // namespace

std::optional<MatrixProduct> MatrixProduct::of(ContractOp op) {
  if (op.getInputs().size() < 2 || op.terms() < kMmaDepth || op.getUniform()) return std::nullopt;
  const auto contraction = rnn::Contraction::of(op.getContraction());
  const int64_t width = llvm::product_of(op.getContraction().getAxes().asArrayRef());
  const auto hasGaps = [&](size_t axis) { return hasGapsAlong(contraction, axis); };
  if (contraction.kind != rnn::Reduction::Sum || width != op->getParentOfType<TasksOp>().getWidth() ||
      llvm::any_of(llvm::seq(contraction.kept, contraction.axes.size()), hasGaps)) {
    return std::nullopt;
  }
  const std::array<Side, 2> sides = {sideOf(contraction, 0), sideOf(contraction, 1)};
  if (std::min(sides[0].size, sides[1].size) < kMmaColumns) return std::nullopt;
  // Eight lanes have neighbouring rows, so rows that lie together are stored in whole sectors.
  const auto rank = [&](size_t rows) {
    return std::pair(roundUp(sides[rows].size, kMmaRows) * roundUp(sides[1 - rows].size, kMmaColumns),
                     sides[rows].stride);
  };
  const size_t ofRows = rank(0) < rank(1) ? 0 : 1;
  return MatrixProduct{op, {sides[ofRows], sides[1 - ofRows]}, ofRows};
}

SmallVector<MatrixProduct, 2> MatrixProduct::allIn(TasksOp tasks) {
  SmallVector<MatrixProduct, 2> products;
  for (ContractOp op : tasks.getOps<ContractOp>()) {
    if (const std::optional<MatrixProduct> product = of(op)) products.push_back(*product);
  }
  return products;
}

// Loads bind, and a larger tile needs fewer of them for each `mma`, until it leaves warps idle.
WarpShare::WarpShare(TasksOp tasks, int64_t warps) {
  const auto products = MatrixProduct::allIn(tasks);
  const MatrixShape shape = products.front().shape;
  int64_t fewest = INT64_MAX;
  for (const int64_t rows : {1, 2}) {
    for (const int64_t columns : {1, 2, 4}) {
      if (rows * columns > 1 && 4 * rows * columns * std::ssize(products) > kMostSums) continue;
      const int64_t high = ceilDiv(shape.rows.size, rows * kMmaRows),
                    wide = ceilDiv(shape.columns.size, columns * kMmaColumns),
                    all = high * wide * tasks.getWidth() / shape.area();
      const int64_t loads = ceilDiv(all, warps) * (4 * rows + 2 * columns);
      if (loads < fewest)
        std::tie(fewest, down, across, tilesDown, tilesAcross, tiles) =
            std::tuple(loads, rows, columns, high, wide, all);
    }
  }
}

}  // namespace rnnc::schedule

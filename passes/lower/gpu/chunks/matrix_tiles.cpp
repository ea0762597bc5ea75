// Operands stay f32 in memory, so that element-wise work and products of any orientation can read the same buffer, and
// become tf32 as they are loaded.
//
// A lane has columns 2 n and 2 n + 1 of an `mma`'s result. Those stand for columns n and n + 4 of the product, so that
// results reach memory in the same two patterns as operands leave it.
#include "passes/lower/gpu/chunks/matrix_tiles.h"

#include "passes/lower/contraction.h"
#include "passes/lower/gpu/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;
using schedule::kMmaColumns;
using schedule::kMmaDepth;
using schedule::kMmaRows;

namespace {

constexpr int64_t kQuad = 4, kSumsPerMma = 4;
// Unrolled, the addresses of a loop over K are constants.
constexpr int64_t kLongestUnrolled = 128;

}  // namespace

MatrixTiles::MatrixTiles(KernelWriter& kernel, TasksOp tasks, Int thread)
    : emit_(kernel.emit()),
      target_(kernel.target()),
      products_(schedule::MatrixProduct::allIn(tasks)),
      shape_(products_.front().shape),
      warps_(tasks->getParentOfType<JobOp>().getWarps()),
      share_(tasks, warps_),
      warp_(thread / kWarpSize),
      quad_(emit_.named(thread % kWarpSize / kQuad, "quad")),
      inQuad_(emit_.named(thread % kQuad, "in_quad")) {}

MatrixTiles::Tile MatrixTiles::tileAt(Int number) const {
  const auto [inner, outer] =
      std::minmax(shape_.rows, shape_.columns, [](const auto& a, const auto& b) { return a.stride < b.stride; });
  Int first = 0;
  if (share_.tiles > share_.tilesDown * share_.tilesAcross) {
    const Int product = number / (share_.tilesDown * share_.tilesAcross);
    const int64_t between = outer.stride / (inner.stride * inner.size);
    first = product % inner.stride + product / inner.stride % between * (inner.stride * inner.size) +
            product / (inner.stride * between) * (outer.stride * outer.size);
  }
  return {emit_.named(first, "first_unit"), emit_.named(number % share_.tilesDown * (share_.down * kMmaRows), "row"),
          emit_.named(number / share_.tilesDown % share_.tilesAcross * (share_.across * kMmaColumns), "column")};
}

// A tile that passes an edge repeats the last row or column.
Int MatrixTiles::unitAt(const Tile& tile, Int row, Int column) const {
  if (shape_.rows.size % (share_.down * kMmaRows) != 0) row = min(row, shape_.rows.size - 1);
  if (shape_.columns.size % (share_.across * kMmaColumns) != 0) column = min(column, shape_.columns.size - 1);
  return tile.first + row * shape_.rows.stride + column * shape_.columns.stride;
}

// Tensor cores ignore the bits that tf32 lacks. Dropping them errs less than bf16's rounding, and only in a low part's
// last place.
MatrixTiles::Fragment MatrixTiles::fragmentOf(ArrayRef<Value> values) {
  const auto joined = [&](ArrayRef<Value> words) {
    return emit_.named(FragmentOp::create(emit_, VectorType::get(std::ssize(words), emit_.getI32Type()), words),
                       "fragment");
  };
  if (target_.productPrecision() == Precision::Bf16) return {joined(values), nullptr};
  SmallVector<Value, 4> highs, lows;
  for (const Value value : values) {
    highs.push_back(RoundOp::create(emit_, emit_.getF32Type(), Precision::Tf32, value));
    lows.push_back(apply(emit_, rnn::Function::Sub, {value, highs.back()}));
  }
  return {joined(highs), schedule::splitsOperands(target_) ? joined(lows) : nullptr};
}

Value MatrixTiles::multiply(const schedule::MatrixProduct& product, const Tile& tile, Reader read) {
  ContractOp op = product.op;
  const auto contraction = rnn::Contraction::of(op.getContraction());
  const Precision precision = precisionOf(contraction, target_);
  const int64_t depth = op.terms();
  const auto load = [&](size_t operand, Int unit, Int k) {
    SmallVector<Int> place = placeOfElement(contraction, unit);
    Int rest = depth % kMmaDepth != 0 ? min(k, depth - 1) : k;
    for (size_t axis = place.size(); axis-- > contraction.kept; rest = rest / contraction.axes[axis])
      place[axis] = axis > contraction.kept ? rest % contraction.axes[axis] : rest;
    Value value = read(op, operand, indexOfTerm(contraction.accesses[operand], place));
    if (precision != Precision::F32) value = RoundOp::create(emit_, emit_.getF32Type(), precision, value);
    return depth % kMmaDepth != 0 ? emit_.select(emit_.less(k, depth), value, emit_.number(0)) : value;
  };
  const Value sums = emit_.local("sums", emit_.getF32Type(), share_.down * share_.across * kSumsPerMma);
  const auto step = [&](Int number) {
    const Int k = number * kMmaDepth + inQuad_;
    SmallVector<Fragment, 4> rows, columns;
    for (int64_t i = 0; i < share_.down; ++i) {
      const Int row = tile.row + i * kMmaRows + quad_;
      const Int upper = unitAt(tile, row, 0), lower = unitAt(tile, row + kMmaRows / 2, 0);
      const size_t operand = product.ofRows;
      rows.push_back(fragmentOf({load(operand, upper, k), load(operand, lower, k), load(operand, upper, k + kQuad),
                                 load(operand, lower, k + kQuad)}));
    }
    for (int64_t j = 0; j < share_.across; ++j) {
      const Int unit = unitAt(tile, 0, tile.column + j * kMmaColumns + quad_ / 2 + quad_ % 2 * kQuad);
      columns.push_back(fragmentOf({load(1 - product.ofRows, unit, k), load(1 - product.ofRows, unit, k + kQuad)}));
    }
    // One sum's passes lie far apart, so that none waits for the last.
    for (const auto& [left, right] : {std::pair(&Fragment::low, &Fragment::high),
                                      {&Fragment::high, &Fragment::low},
                                      {&Fragment::high, &Fragment::high}}) {
      for (int64_t at = 0; at < share_.down * share_.across; ++at) {
        const Value a = rows[at / share_.across].*left, b = columns[at % share_.across].*right;
        if (a && b) MmaOp::create(emit_, Precision::Tf32, sums, emit_.valueOf(at * kSumsPerMma), a, b);
      }
    }
  };
  emit_.when(hasTerm(emit_, contraction, placeOfElement(contraction, tile.first)), [&] {
    const int64_t steps = ceilDiv(depth, kMmaDepth);
    depth <= kLongestUnrolled ? emit_.unrolled("k", 0, steps, step) : void(emit_.loop("k", 0, steps, 1, step));
  });
  return sums;
}

void MatrixTiles::write(Reader read, function_ref<void(ArrayRef<TileUnit>)> finish) {
  const auto writeTile = [&](Int number) {
    const Tile tile = tileAt(emit_.named(number, "tile"));
    const auto sums =
        llvm::map_to_vector(products_, [&](const auto& product) { return multiply(product, tile, read); });
    emit_.unrolled("part", 0, share_.down * share_.across, [&](Int part) {
      std::array<TileUnit, kSumsPerMma> units;
      for (auto [number, unit] : llvm::enumerate(units)) {
        const auto e = static_cast<int64_t>(number);
        const Int row = tile.row + part / share_.across * kMmaRows + e / 2 * (kMmaRows / 2) + quad_;
        const Int column = tile.column + part % share_.across * kMmaColumns + e % 2 * kQuad + inQuad_;
        unit.column = emit_.named(unitAt(tile, row, column), "unit");
        if (shape_.rows.size % (share_.down * kMmaRows) != 0) unit.ownsColumn = emit_.less(row, shape_.rows.size);
        if (shape_.columns.size % (share_.across * kMmaColumns) != 0)
          unit.ownsColumn = emit_.both(unit.ownsColumn, emit_.less(column, shape_.columns.size));
        for (auto [product, own] : llvm::zip(products_, sums))
          unit.sums.map(product.op.getResult(), emit_.load(own, part * kSumsPerMma + e));
      }
      finish(units);
    });
  };
  emit_.loop("turn", 0, ceilDiv(share_.tiles, warps_), 1, [&](Int turn) {
    const Int number = turn * warps_ + warp_;
    emit_.when(share_.tiles % warps_ != 0 ? emit_.less(number, share_.tiles) : nullptr, [&] { writeTile(number); });
  });
}

}  // namespace rnnc::lower

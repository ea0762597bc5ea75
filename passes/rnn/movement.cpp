#include "passes/rnn/movement.h"

#include <numeric>

#include "ir/rnn/contraction.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

constexpr size_t kMostPieces = 32;

/// Elements of one value, evenly spaced along each axis. The last axis is listed first.
struct Piece {
  Element first;
  Shape counts = {}, strides = {};
};

using Pieces = SmallVector<Piece, 4>;

/// Cuts a list into the longest pieces, or gives nothing if that makes more than `most`.
std::optional<Pieces> piecesOf(int64_t length, function_ref<Element(int64_t)> at, size_t most) {
  Pieces pieces;
  for (int64_t start = 0, size = 1; start < length; start += std::exchange(size, 1)) {
    if (pieces.size() == most) return std::nullopt;
    Piece& piece = pieces.emplace_back(Piece{at(start)});
    while (start + size < length) {
      const int64_t stride = at(start + size).index - piece.first.index;
      int64_t end = start + size;
      while (end < length && at(end).value == piece.first.value && at(end).index == at(end - size).index + stride)
        ++end;
      const int64_t count = (end - start) / size;
      if (count == 1) break;
      piece.counts.push_back(count);
      piece.strides.push_back(stride);
      size *= count;
    }
  }
  return pieces;
}

/// Sees the value with as many axes as the strides allow, since a coordinate of several axes has a gradient that folds.
Access accessOf(const Piece& piece) {
  const int64_t width = widthOf(piece.first.value);
  const auto reachOf = [&](size_t i) { return piece.strides[i] * (piece.counts[i] - 1); };
  const auto axes = llvm::seq(piece.counts.size());
  int64_t least = piece.first.index;
  std::set<int64_t> cuts = {width};
  for (const size_t i : axes) {
    least += std::min<int64_t>(reachOf(i), 0);
    if (piece.strides[i] != 0 && width % piece.strides[i] == 0) cuts.insert(std::abs(piece.strides[i]));
  }
  Access access;
  int64_t base = 1;
  for (const int64_t cut : cuts) {
    Coordinate coordinate{cut / base, {}, least % cut / base};
    int64_t greatest = least % cut;
    bool divides = true;
    for (const size_t i : axes) {
      const int64_t distance = std::abs(piece.strides[i]);
      if (distance >= cut) divides &= distance % cut == 0;
      if (distance >= cut) continue;
      greatest += std::abs(reachOf(i));
      if (distance < base) continue;
      coordinate.steps[axes.size() - 1 - i] = piece.strides[i] / base;
      coordinate.offset -= std::min<int64_t>(reachOf(i), 0) / base;
    }
    if (!divides || greatest >= cut) continue;
    access.insert(access.begin(), coordinate);
    base = cut;
  }
  return access;
}

Value write(Algebra& algebra, const Piece& piece) {
  if (!piece.first.value) return algebra.filled(0, llvm::product_of(piece.counts));
  return contract(algebra, {Shape(llvm::reverse(piece.counts)), piece.counts.size(), {accessOf(piece)}},
                  piece.first.value);
}

Value write(Algebra& algebra, const Pieces& pieces) {
  return algebra.concat(llvm::map_to_vector(pieces, [&](const Piece& piece) { return write(algebra, piece); }));
}

/// The longest runs of neighbours into which the list falls evenly.
int64_t commonRunOf(ArrayRef<Element> elements) {
  int64_t run = std::ssize(elements);
  for (int64_t i = 1; i < std::ssize(elements) && run > 1; ++i) {
    const Element &before = elements[i - 1], &element = elements[i];
    if (element.value != before.value || (element.value && element.index != before.index + 1)) run = std::gcd(run, i);
  }
  return run;
}

}  // namespace

bool onlyMoves(Operation* op) {
  auto contraction = dyn_cast<ContractOp>(op);
  if (!contraction) return isa<SliceOp, ConcatOp, RepeatOp>(op);
  return op->getNumOperands() == 1 && !contraction.folds() && !contraction.getContraction().getRounds();
}

bool onlyPermutes(Operation* op) {
  auto view = dyn_cast<ContractOp>(op);
  if (!view || !onlyMoves(op) || widthOf(view) != widthOf(op->getOperand(0))) return false;
  const Contraction contraction = Contraction::of(view.getContraction());
  return llvm::all_of(contraction.accesses.front(), [&](const Coordinate& each) { return contraction.isPlain(each); });
}

ArrayRef<Element> Tracer::sourcesOf(Value wanted) {
  for (SmallVector<Value> pending = {wanted}; !sources_.contains(wanted);) {
    const Value value = pending.back();
    Operation* op = value.getDefiningOp();
    const bool follows = onlyMoves(op) && follows_(op);
    if (follows) {
      for (const Value operand : op->getOperands()) {
        if (!sources_.contains(operand)) pending.push_back(operand);
      }
      if (pending.back() != value) continue;
    }
    pending.pop_back();
    if (sources_.contains(value)) continue;
    Elements sources = follows ? move(op) : Elements();
    for (int64_t index = 0; !follows && index < widthOf(value); ++index) sources.push_back({value, index});
    sources_[value] = std::move(sources);
  }
  return sources_.at(wanted);
}

Elements Tracer::move(Operation* op) const {
  const ArrayRef<Element> input = sources_.at(op->getOperand(0));
  if (auto slice = dyn_cast<SliceOp>(op)) return input.slice(slice.getOffset(), slice.getWidth()).vec();
  Elements result(isa<ConcatOp>(op) ? 0 : widthOf(op->getResult(0)), input.front());
  if (isa<ConcatOp>(op)) {
    for (const Value part : op->getOperands()) llvm::append_range(result, sources_.at(part));
  } else if (auto view = dyn_cast<ContractOp>(op)) {
    const Contraction contraction = Contraction::of(view.getContraction());
    Shape place(contraction.axes.size());
    for (Element& element : result) {
      int64_t index = 0;
      bool exists = true;
      for (const auto& [size, steps, offset, divisor] : contraction.accesses.front()) {
        int64_t at = offset;
        for (const auto& [axis, step] : steps) at += step * place[axis];
        exists &= at >= 0 && at < size * divisor && at % divisor == 0;
        index = index * size + at / divisor;
      }
      element = exists ? input[index] : Element();
      for (auto [at, length] : llvm::reverse(llvm::zip(place, contraction.axes))) {
        if (++at < length) break;
        at = 0;
      }
    }
  }
  return result;
}

// Values that were joined along an inner axis take turns in the list. Seen as [rows, columns, run], such a list is a
// few pieces column by column.
Value gather(Algebra& algebra, ArrayRef<Element> elements) {
  const int64_t length = std::ssize(elements), run = commonRunOf(elements), runs = length / run;
  std::optional<Pieces> best = piecesOf(length, [&](int64_t i) { return elements[i]; }, kMostPieces);
  int64_t bestRows = 1;
  for (int64_t rows = runs / 2; rows > 1 && (!best || best->size() > 2); --rows) {
    if (runs % rows != 0) continue;
    const auto byColumn = [&](int64_t i) {
      return elements[i / run % rows * (length / rows) + i / run / rows * run + i % run];
    };
    if (auto pieces = piecesOf(length, byColumn, best ? best->size() - (bestRows > 1 ? 1 : 2) : kMostPieces)) {
      best = std::move(pieces);
      bestRows = rows;
    }
  }
  if (!best) return nullptr;
  const Value joined = write(algebra, *best);
  Contraction byRow{{bestRows, runs / bestRows, run}, 3, {wholeOf({bestRows, runs / bestRows, run})}};
  std::swap(byRow.accesses[0][0], byRow.accesses[0][1]);
  return bestRows == 1 ? joined : contract(algebra, byRow, joined);
}

Value gatherInOrder(Algebra& algebra, ArrayRef<Element> elements) {
  const auto pieces = piecesOf(std::ssize(elements), [&](int64_t i) { return elements[i]; }, kMostPieces);
  return pieces ? write(algebra, *pieces) : nullptr;
}

void sortOperandsFirst(Block& body) {
  DenseSet<Operation*> placed;
  SmallVector<Operation*> order;
  for (Operation& root : body) {
    for (SmallVector<Operation*> pending = {&root}; !pending.empty();) {
      Operation* op = pending.back();
      for (const Value operand : llvm::reverse(op->getOperands())) {
        if (!placed.contains(operand.getDefiningOp())) pending.push_back(operand.getDefiningOp());
      }
      if (pending.back() == op && placed.insert(pending.pop_back_val()).second) order.push_back(op);
    }
  }
  for (Operation* op : order) op->moveBefore(&body, body.end());
}

}  // namespace rnnc::rnn

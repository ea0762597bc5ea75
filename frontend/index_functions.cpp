// The built-in functions that pick parts of an axis, by fixed or computed indices.
#include "frontend/call.h"

namespace rnnc::frontend {
namespace {

using enum rnn::Function;

/// Each has its own code. Past this, a fixed list is read as a computed one is.
constexpr size_t kMostRanges = 32;
/// Up to so many rows of a param are looked up one by one, which keeps its gradient sparse.
constexpr int64_t kMostLookups = 16;

Tensor withAxisLast(TensorAlgebra& w, const Tensor& tensor, size_t axis) {
  auto order = llvm::to_vector(llvm::seq(tensor.shape.size()));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return w.permute(tensor, order);
}

Tensor withLastAxisAt(TensorAlgebra& w, const Tensor& tensor, size_t axis) {
  auto order = llvm::to_vector(llvm::seq(tensor.shape.size()));
  std::rotate(order.begin() + axis, order.end() - 1, order.end());
  return w.permute(tensor, order);
}

/// As TensorAlgebra::gather. The loop of an `along` must see which of its parts each element comes from, so there
/// it selects among all the parts of the axis.
Tensor gather(Call& call, Tensor table, Tensor indices, size_t axis) {
  TensorAlgebra& w = call.writer;
  if (call.caller.alongs == 0) return w.gather(table, indices, axis);
  table.shape.insert(table.shape.begin() + axis, 1);
  indices.shape.resize(table.shape.size(), 1);
  Tensor chosen = w.choose(table, indices, axis + 1);
  chosen.shape.erase(chosen.shape.begin() + axis + 1);
  return chosen;
}

/// The places that `placeAt` gives for 0 to `count` - 1, which lie inside the axis.
Tensor takeFixed(Call& call, const Tensor& tensor, size_t axis, int64_t count,
                 llvm::function_ref<int64_t(int64_t)> placeAt) {
  TensorAlgebra& w = call.writer.at(call.expr.span);
  w.checkSize(count);
  llvm::SmallVector<Range> ranges;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = placeAt(i);
    if (!ranges.empty() && ranges.back().count == 1) ranges.back().step = place - ranges.back().begin;
    if (!ranges.empty() && place == ranges.back().begin + ranges.back().count * ranges.back().step) {
      ++ranges.back().count;
    } else {
      ranges.push_back({place, 1});
    }
  }
  if (ranges.size() <= kMostRanges)
    return w.join(llvm::map_to_vector(ranges, [&](const Range& range) { return w.cut(tensor, axis, range); }), axis);
  const auto placesOf = [&](const Range& range) {
    const mlir::Value steps =
        w.apply(Mul, {w.places(range.count, 0, 1).value, w.number(static_cast<double>(range.step))});
    return w.apply(Add, {steps, w.number(static_cast<double>(range.begin))});
  };
  Tensor indices{w.concat(llvm::map_to_vector(ranges, placesOf)), Shape(axis, 1)};
  indices.shape.push_back(count);
  return gather(call, tensor, indices, axis);
}

/// What `read` makes of the indices, counted from 0. It sees 0 in place of one that names nothing, which then gives
/// NaN.
Tensor takeComputed(Call& call, const Tensor& given, int64_t length, llvm::function_ref<Tensor(const Tensor&)> read) {
  TensorAlgebra& w = call.writer.at(call.expr.span);
  const auto number = [&](double value) { return w.scalar(value, given.shape.size()); };
  const Tensor whole = w.call(Floor, given), end = number(static_cast<double>(length)), zero = number(0);
  const Tensor place = w.call(Where, {w.call(Less, {whole, zero}), w.call(Add, {whole, end}), whole});
  Tensor exists = w.call(Mul, {w.call(Equal, {whole, given}),
                               w.call(Mul, {w.call(GreaterEqual, {place, zero}), w.call(Less, {place, end})})});
  const Tensor parts = read(w.call(Where, {exists, place, zero}));
  exists.shape.resize(parts.shape.size(), 1);
  return w.call(Where, {exists, parts, w.scalar(std::numeric_limits<double>::quiet_NaN(), parts.shape.size())});
}

int64_t wrapped(int64_t place, int64_t period) { return (place % period + period) % period; }

}  // namespace

Operands flip(Call& call) {
  const Tensor tensor = call.tensor();
  auto ranges = llvm::map_to_vector(tensor.shape, [](int64_t length) { return Range{0, length}; });
  for (const size_t axis : call.axes()) ranges[axis] = {tensor.shape[axis] - 1, tensor.shape[axis], -1};
  return call.result(call.writer.at(call.expr.span).cut(tensor, ranges));
}

Operands roll(Call& call) {
  const Tensor tensor = call.tensor();
  const size_t axis = call.axis();
  const int64_t length = tensor.shape[axis], shift = wrapped(call.evaluate.integer(call.sizes[0]), length);
  if (shift == 0) return call.result(tensor);
  TensorAlgebra& w = call.writer.at(call.expr.span);
  return call.result(
      w.join({w.cut(tensor, axis, {length - shift, shift}), w.cut(tensor, axis, {0, length - shift})}, axis));
}

Operands pad(Call& call) {
  checkFloats(call.values[0]);
  const Expr *mode = call.keyword("mode"), *value = call.keyword("value");
  const std::string_view name = mode ? mode->text() : "constant";
  if (!llvm::is_contained<std::string_view>({"constant", "reflect", "replicate", "circular"}, name)) {
    throw SourceError(mode->span, "there is no such mode",
                      R"(the modes are "constant", "reflect", "replicate" and "circular")");
  }
  if (value && name != "constant") throw SourceError(value->span, R"(only the mode "constant" takes a value)");
  const int64_t before = call.size(call.sizes[0], 0, "the padding"), after = call.size(call.sizes[1], 0, "the padding");
  if (value) {
    const Operand filler = call.evaluate.value(*value);
    checkFloats(filler);
    if (llvm::product_of(filler.shape) > 1) {
      throw SourceError(value->span, fmt::format("'value' must be one element, but {} has {}", quote(filler.span),
                                                 describe(filler.shape)));
    }
    if (!filler.isNumber() || filler.number != 0) call.values.emplace_back(filler).shape = {1};
  }
  call.writer.at(call.expr.span);
  const auto tensors = call.writer.tensorsOf(call.values);
  const Tensor& tensor = tensors[0];
  const size_t axis = call.axis();
  const int64_t length = tensor.shape[axis], count = before + length + after;
  TensorAlgebra& w = call.writer.at(call.expr.span);
  if (tensors.size() > 1) return call.result(w.pad(tensor, axis, before, after, tensors[1]));
  if (name == "constant") return call.result(w.cut(tensor, axis, {-before, count}));
  return call.result(takeFixed(call, tensor, axis, count, [&](int64_t i) {
    if (name == "circular") return wrapped(i - before, length);
    if (name == "replicate" || length == 1) return std::clamp<int64_t>(i - before, 0, length - 1);
    return length - 1 - std::abs(wrapped(i - before, 2 * (length - 1)) - (length - 1));
  }));
}

Operands take(Call& call) {
  const Operand& table = call.values[0];
  checkFloats(table);
  const size_t depth = depthOf(call.values), axis = call.axis();
  const int64_t length = table.shape[axis - depth];
  if (!call.sizes.empty()) {
    const std::vector<Expr>& items = call.sizes[0].operands;
    if (items.empty()) throw SourceError(call.sizes[0].span, "this list has no index");
    return call.result(takeFixed(call, call.tensor(), axis, std::ssize(items), [&](int64_t i) {
      const int64_t place = call.evaluate.integer(items[i]);
      if (place >= -length && place < length) return wrapped(place, length);
      throw SourceError(
          items[i].span,
          fmt::format("the index {} does not fit on axis {}: {}", place, axis - depth, call.describeValue(0)),
          "an index counts from 0, or from the end if it is negative");
    }));
  }
  const Operand& index = call.values[1];
  if (index.isToken()) index.token->keepBelow(length, call.expr.span);
  ValueWriter& w = call.writer;
  Tensor indices = w.tensorOf(index, depth);
  indices.shape.truncate(depth);
  indices.shape.resize(axis, 1);
  indices.shape.push_back(llvm::product_of(index.shape));
  Tensor parts = takeComputed(call, indices, length, [&](const Tensor& places) {
    const int64_t count = llvm::product_of(places.shape);
    llvm::SmallVector<mlir::Value> rows;
    while (axis == depth && count == places.shape.back() && count <= kMostLookups && std::ssize(rows) < count) {
      const mlir::Value row = w.rowOfParam(table, w.slice(places.value, std::ssize(rows), 1));
      if (!row) break;
      rows.push_back(row);
    }
    if (rows.empty()) return gather(call, w.tensorOf(table, depth), places, axis);
    Tensor joined{w.concat(rows), places.shape};
    llvm::append_range(joined.shape, llvm::drop_begin(table.shape));
    return joined;
  });
  parts.shape.insert(parts.shape.erase(parts.shape.begin() + axis), index.shape.begin(), index.shape.end());
  if (parts.shape.size() == depth) parts.shape.push_back(1);
  return call.result(parts);
}

Operands takeAlongAxis(Call& call) {
  for (const Operand& value : call.values) checkFloats(value);
  const size_t depth = depthOf(call.values), axis = call.axis();
  const Shape &ofTable = call.values[0].shape, &ofIndex = call.values[1].shape;
  const std::string shapes = call.describeValue(0) + ", but " + call.describeValue(1);
  if (ofTable.size() != ofIndex.size())
    call.refuse(shapes, "'take_along_axis' needs equal numbers of axes; 'take' applies one list of indices to all");
  for (size_t other = 0; other < ofTable.size(); ++other) {
    if (other + depth == axis || ofTable[other] == ofIndex[other] || ofTable[other] == 1 || ofIndex[other] == 1)
      continue;
    call.refuse(fmt::format("{}: they disagree on axis {}", shapes, other),
                fmt::format("but for axis {}, they need equal lengths, or a length of 1", axis - depth));
  }
  const auto tensors = call.writer.tensorsOf(call.values);
  TensorAlgebra& w = call.writer.at(call.expr.span);
  const Tensor table = withAxisLast(w, tensors[0], axis);
  const Tensor parts =
      takeComputed(call, withAxisLast(w, tensors[1], axis), table.shape.back(),
                   [&](const Tensor& places) { return gather(call, table, places, table.shape.size() - 1); });
  return call.result(withLastAxisAt(w, parts, axis));
}

}  // namespace rnnc::frontend

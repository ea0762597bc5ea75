#include "frontend/onnx/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "frontend/onnx/moves.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

std::vector<int64_t> stridesOf(const Axes& axes) {
  std::vector<int64_t> strides(axes.size(), 1);
  for (size_t axis = axes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * axes[axis].size;
  return strides;
}

Value strided(const Value& value, const Axes& axes, std::span<const int64_t> strides) {
  Value result = withAxes(value, axes);
  if (std::ranges::equal(strides, stridesOf(axes)) && result.count() == value.count()) return result;
  const auto copy = [&]<class List>(const List& from) {
    List to(result.count());
    std::vector<int64_t> place(axes.size());
    int64_t offset = 0;
    for (auto& element : to) {
      element = from[offset];
      for (size_t axis = axes.size(); axis-- > 0;) {
        offset += strides[axis];
        if (++place[axis] < axes[axis].size) break;
        offset -= strides[axis] * std::exchange(place[axis], 0);
      }
    }
    return std::make_shared<const Elements>(std::move(to));
  };
  result.elements = std::visit(copy, *value.elements);
  return result;
}

/// The elements of the axes from `begin` to `end`.
int64_t countBetween(const Axes& axes, size_t begin, size_t end) {
  return countOf(Axes(axes.begin() + begin, axes.begin() + end));
}

/// The term of a computed value, with this axis and those longer than 1. Returns the place of that axis too.
std::pair<TermId, size_t> termAround(const Value& value, size_t axis) {
  Dims shape;
  size_t place = 0;
  for (size_t at = 0; at < value.axes.size(); ++at) {
    if (at == axis) place = shape.size();
    if (at == axis || value.axes[at].size > 1) shape.push_back(value.axes[at].size);
  }
  return {reshape(*value.cell, value.term, shape), place};
}

Value withTerm(Value value, TermId term) {
  value.term = before(*value.cell, term, Move::Kind::Reshape);
  return value;
}

Value withoutElements(const Value& like, Axes axes) {
  return Value::of(std::move(axes), like.type == Type::Float ? Elements(Floats()) : Integers(), like.type);
}

/// Does to the head what has been done to the steps.
Value withHead(Value value, const Value& old, const std::function<Value(const Value&)>& move) {
  value.head = old.head ? std::make_shared<const Value>(move(*old.head)) : nullptr;
  return value;
}

std::vector<Range> runsOf(std::span<const int64_t> indices) {
  std::vector<Range> runs;
  for (int64_t index : indices) {
    if (!runs.empty() && runs.back().count == 1) runs.back().step = index - runs.back().begin;
    if (runs.empty() || index != runs.back().begin + runs.back().count * runs.back().step) runs.push_back({index, 0});
    ++runs.back().count;
  }
  return runs;
}

TermId picked(CellWriter& cell, TermId term, size_t axis, std::span<const int64_t> indices) {
  constexpr size_t kMaxRuns = 32, kMaxListed = 256;
  Dims shape = cell.shape(term);
  if (const std::vector<Range> runs = runsOf(indices); runs.size() <= kMaxRuns) {
    std::vector<TermId> parts;
    for (const Range& run : runs) {
      shape[axis] = run.count;
      parts.push_back(broadcast(cell, slice(cell, term, axis, run.step == 0 ? Range{run.begin, 1} : run), shape));
    }
    return concat(cell, parts, axis);
  }
  const int64_t count = shape[axis] = std::ssize(indices);
  const std::string along = axisArgument(axis, shape.size());
  if (indices.size() <= kMaxListed)
    return cell.compute(shape, {fmt::format("take($0, [{}]{})", fmt::join(indices, ", "), along)}, {term});
  const Value list = Value::of({{count}}, Floats(indices.begin(), indices.end()), Type::Float);
  const TermId param =
      cell.declare(cell.hint + "_indices", {count}, {"param", ": " + literal(Dims{count}), {}, {{"", list, ""}}});
  return cell.compute(shape, {fmt::format("take($0, $1{})", along)}, {term, param});
}

Value joinedTerms(Value result, Values parts, size_t axis) {
  // What all parts repeat, the result repeats.
  const Axes whole = result.axes;
  for (size_t at = 0; at < whole.size(); ++at) {
    const auto repeats = [&](const Value& part) { return unrepeated(part).axes[at].size == 1; };
    if (at == axis || whole[at].size == 1 || !std::ranges::all_of(parts, repeats)) continue;
    for (Value& part : parts) part = sliced(part, at, 0, 1);
    result.axes[at] = {};
  }
  std::vector<TermId> terms;
  for (const Value& part : parts) terms.push_back(termAround(part, axis).first);
  return repeated(withTerm(result, concat(*result.cell, terms, termAround(parts[0], axis).second)), whole);
}

}  // namespace

Axes fixedAxes(std::span<const int64_t> sizes) {
  Axes axes;
  for (int64_t size : sizes) axes.push_back({size});
  return axes;
}

Dims dimsOf(const Axes& axes) {
  Dims dims;
  for (const Axis& axis : axes) dims.push_back(axis.size);
  return dims;
}

Dims squeezed(Dims dims) {
  std::erase(dims, 1);
  return dims.empty() ? Dims{1} : dims;
}

int64_t countOf(const Axes& axes) { return countOf(dimsOf(axes)); }

int64_t countOf(std::span<const int64_t> dims) {
  constexpr int64_t kMost = int64_t{1} << 48;
  int64_t count = 1;
  for (int64_t size : dims) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > kMost)
      fail("a tensor cannot have the shape [{}]", fmt::join(dims, ", "));
  }
  return count;
}

bool hasRole(const Axes& axes, char role) {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return axis.roles.find(role) != std::string::npos; });
}

std::optional<size_t> timeAxisOf(const Axes& axes) {
  const auto found = std::ranges::find_if(axes, [](const Axis& axis) { return !axis.length.isKnown(); });
  return found == axes.end() ? std::nullopt : std::optional<size_t>(found - axes.begin());
}

Axes spliced(Axes axes, size_t begin, size_t end, const Axes& others) {
  axes.insert(axes.erase(axes.begin() + begin, axes.begin() + end), others.begin(), others.end());
  return axes;
}

std::string toString(const Axes& axes) {
  std::vector<std::string> sizes;
  for (const Axis& axis : axes) {
    std::vector<std::string> factors;
    for (char role : axis.isFixed() ? std::string(1, kFixed) : axis.roles) {
      factors.push_back(role == kFixed  ? std::to_string(axis.fixedFactor())
                        : role == kTime ? toString(axis.length)
                                        : std::string(1, role));
      if (role == kTime && axis.length.offset != 0 && !axis.is(kTime)) factors.back() = "(" + factors.back() + ")";
    }
    sizes.push_back(fmt::format("{}", fmt::join(factors, "*")));
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

Integer Axis::wholeSize() const {
  const Integer frames = length.isKnown() ? Integer{size} : length.times(fixedFactor());
  const std::optional<Integer> whole = roles.find(kBatch) == std::string::npos ? frames : productOf(frames, kSequences);
  if (!whole) fail("its integers overflow");
  return *whole;
}

Order Order::within(const Axes& axes) const {
  Order order = hasRole(axes, kTime) ? *this : Order();
  order.sortedBy = hasRole(axes, kBatch) ? sortedBy : 0;
  return order;
}

Value Value::of(Axes axes, Elements elements, Type type) {
  return {std::move(axes), std::make_shared<const Elements>(std::move(elements)), type};
}

Value Value::of(const Tensor& tensor, Type type) {
  Axes axes = fixedAxes({tensor.shape().begin(), tensor.shape().end()});
  if (tensor.dtype() == DType::F32) {
    return of(std::move(axes), Floats(tensor.floats().begin(), tensor.floats().end()), Type::Float);
  }
  Integers integers;
  integers.reserve(tensor.integers().size());
  for (int64_t number : tensor.integers()) integers.push_back({type == Type::Bool ? number != 0 : number});
  return of(std::move(axes), std::move(integers), type == Type::Bool ? type : Type::Integer);
}

Value Value::list(Integers integers) {
  Axes axes{{std::ssize(integers)}};
  return of(std::move(axes), std::move(integers), Type::Integer);
}

Value Value::sequence(Values items) {
  Value value = of({{0}}, Floats(), items.empty() ? Type::Float : items.front().type);
  value.items = std::make_shared<const Values>(std::move(items));
  return value;
}

bool Value::isUniform() const {
  if (isComputed()) return countOf(cell->shape(before(*cell, term, Move::Kind::Broadcast))) == 1;
  const auto uniform = [](const auto& list) {
    return !list.empty() && std::ranges::adjacent_find(list, std::not_equal_to()) == list.end();
  };
  return std::visit(uniform, *elements);
}

std::optional<double> Value::uniformNumber() const {
  if (isComputed() || rowIndex != RowIndex::None || !isUniform()) return std::nullopt;
  if (floats()) return floats()->front();
  return integers()->front().isKnown() ? std::optional<double>(integers()->front().offset) : std::nullopt;
}

size_t Value::axisAt(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) fail("{}, of shape {}, has no axis {}", quote(name), toString(axes), axis);
  return axis < 0 ? axis + rank() : axis;
}

void checkGrowth(const Axes& axes, int64_t from) {
  // An empty tensor's other axes count too, since ops list the indices along them.
  Axes filled = axes;
  for (Axis& axis : filled) axis.size = std::max<int64_t>(axis.size, 1);
  if (countOf(filled) > std::max(kMaxGrownElements, from)) {
    fail("it makes a tensor of shape {}; the limit is {} elements", toString(axes), kMaxGrownElements);
  }
}

Value withAxes(Value value, Axes axes) {
  value.axes = std::move(axes);
  value.head = nullptr;
  return value;
}

Value transposed(const Value& value, std::span<const size_t> permutation) {
  const std::vector<int64_t> old = stridesOf(value.axes);
  Axes axes;
  std::vector<int64_t> strides;
  // The term leaves out the axes of size 1.
  std::vector<size_t> wide;
  for (size_t axis : permutation) {
    axes.push_back(value.axes[axis]);
    strides.push_back(old[axis]);
    if (axes.back().size > 1)
      wide.push_back(std::count_if(value.axes.begin(), value.axes.begin() + axis, [](auto& a) { return a.size > 1; }));
  }
  Value result = withAxes(value, axes);
  if (!std::ranges::is_sorted(wide) && value.isComputed()) {
    CellWriter& cell = *value.cell;
    result = withTerm(result, transpose(cell, reshape(cell, value.term, squeezed(dimsOf(value.axes))), wide));
  } else if (!std::ranges::is_sorted(wide)) {
    result = strided(value, axes, strides);
  }
  return withHead(result, value, [&](const Value& head) { return transposed(head, permutation); });
}

Value repeated(const Value& value, const Axes& axes) {
  if (value.axes == axes) return value;
  checkGrowth(axes, value.count());
  if (countOf(axes) == 0) return withoutElements(value, axes);
  if (countOf(axes) == value.count()) return withAxes(value, axes);
  if (value.isComputed()) {
    Dims small;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].size > 1) small.push_back(value.axes[axis].size);
    }
    CellWriter& cell = *value.cell;
    return withTerm(withAxes(value, axes), broadcast(cell, reshape(cell, value.term, small), squeezed(dimsOf(axes))));
  }
  std::vector<int64_t> strides = stridesOf(value.axes);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (value.axes[axis].size != axes[axis].size) strides[axis] = 0;
  }
  return strided(value, axes, strides);
}

Value unrepeated(const Value& value) {
  if (!value.isComputed() || value.cell->move(value.term).kind != Move::Kind::Broadcast) return value;
  CellWriter& cell = *value.cell;
  const Dims& small = cell.shape(before(cell, reshape(cell, value.term, dimsOf(value.axes)), Move::Kind::Broadcast));
  Value result = value;
  for (size_t axis = 0; axis < small.size(); ++axis) {
    if (small[axis] == 1 && value.axes[axis].isFixed()) result = sliced(result, axis, 0, 1);
  }
  return result;
}

Value sliced(const Value& value, size_t axis, int64_t begin, int64_t count, int64_t step) {
  if (count == value.axes[axis].size && step == 1) return value;
  if (!value.isComputed() || count == 0) {
    std::vector<int64_t> indices(count);
    for (int64_t i = 0; i < count; ++i) indices[i] = begin + i * step;
    return taken(value, axis, indices);
  }
  const auto [term, place] = termAround(value, axis);
  Value result = withTerm(value, slice(*value.cell, term, place, {begin, count, step}));
  result.axes[axis].size = count;
  return withHead(result, value, [&](const Value& head) { return sliced(head, axis, begin, count, step); });
}

Value taken(const Value& value, size_t axis, std::span<const int64_t> indices) {
  Value result = value;
  result.axes[axis].size = std::ssize(indices);
  checkGrowth(result.axes, value.count());
  if (result.count() == 0) return withoutElements(value, result.axes);
  if (value.isComputed()) {
    const auto [term, place] = termAround(value, axis);
    return withHead(withTerm(result, picked(*value.cell, term, place, indices)), value,
                    [&](const Value& head) { return taken(head, axis, indices); });
  }
  const int64_t inner = countBetween(value.axes, axis + 1, value.axes.size()), block = inner * value.axes[axis].size;
  const auto copy = [&]<class List>(const List& from) {
    List to;
    to.reserve(result.count());
    for (auto begin = from.begin(); begin != from.end(); begin += block) {
      for (int64_t index : indices) to.insert(to.end(), begin + index * inner, begin + (index + 1) * inner);
    }
    return std::make_shared<const Elements>(std::move(to));
  };
  result.elements = std::visit(copy, *value.elements);
  return result;
}

Value joined(const Values& parts, size_t axis) {
  Value result = parts.front();
  result.axes[axis].size = 0;
  result.head = nullptr;
  std::set<const Elements*> seen;
  int64_t distinct = 0;
  for (const Value& part : parts) {
    result.axes[axis].size += part.axes[axis].size;
    if (seen.insert(part.elements.get()).second) distinct += part.count();
    if (part.counted != result.counted) result.counted.reset();
    checkGrowth(result.axes, 2 * distinct);
  }
  if (result.isComputed()) return joinedTerms(result, parts, axis);
  const int64_t outer = result.count() == 0 ? 0 : countBetween(result.axes, 0, axis);
  const auto copy = [&]<class List>(const List&) {
    List to;
    to.reserve(result.count());
    for (int64_t i = 0; i < outer; ++i) {
      for (const Value& part : parts) {
        const List& from = std::get<List>(*part.elements);
        const int64_t block = std::ssize(from) / outer;
        to.insert(to.end(), from.begin() + i * block, from.begin() + (i + 1) * block);
      }
    }
    return std::make_shared<const Elements>(std::move(to));
  };
  result.elements = std::visit(copy, *parts.front().elements);
  return result;
}

}  // namespace rnnc::onnx

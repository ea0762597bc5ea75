#include "ir/rnn/contraction.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// Renumbers the axes in every coordinate, and leaves out those that `numbers` lacks.
void renumber(Contraction& contraction, const std::map<size_t, size_t>& numbers) {
  for (Access& access : contraction.accesses) {
    for (Coordinate& coordinate : access) {
      for (const auto& [axis, step] : std::exchange(coordinate.steps, {})) {
        if (numbers.contains(axis) && step != 0) coordinate.steps[numbers.at(axis)] = step;
      }
    }
  }
}

void dropUnitAxes(Contraction& contraction) {
  std::map<size_t, size_t> numbers;
  for (const auto [axis, size] : llvm::enumerate(contraction.axes)) {
    if (size > 1) numbers.emplace(axis, numbers.size());
  }
  renumber(contraction, numbers);
  contraction.kept -= llvm::count(ArrayRef(contraction.axes).take_front(contraction.kept), 1);
  llvm::erase(contraction.axes, 1);
  for (Access& access : contraction.accesses) {
    llvm::erase_if(access, [&](const Coordinate& each) { return each.size == 1 && !contraction.hasGaps(each); });
  }
}

bool isPlain(const Contraction& contraction, const Access& access) {
  return llvm::all_of(access, [&](const Coordinate& each) { return contraction.isPlain(each); });
}

/// Where the elements begin, if the terms read consecutive ones in their own order.
std::optional<int64_t> startOfRun(const Contraction& contraction) {
  Shape strides(contraction.axes.size());
  int64_t start = 0, stride = 1;
  for (const Coordinate& coordinate : llvm::reverse(contraction.accesses.front())) {
    if (contraction.hasGaps(coordinate)) return std::nullopt;
    for (const auto& [axis, step] : coordinate.steps) strides[axis] += step * stride;
    start += coordinate.offset * stride;
    stride *= coordinate.size;
  }
  for (const auto [axis, found] : llvm::enumerate(strides)) {
    if (found != llvm::product_of(ArrayRef(contraction.axes).drop_front(axis + 1))) return std::nullopt;
  }
  return start;
}

AccessAttr attributeOf(Builder& builder, const Access& access, size_t axes) {
  Shape shape, divisors;
  SmallVector<AffineExpr> results;
  for (const Coordinate& coordinate : access) {
    AffineExpr sum = builder.getAffineConstantExpr(coordinate.offset);
    for (const auto& [axis, step] : coordinate.steps) sum = sum + builder.getAffineDimExpr(axis) * step;
    results.push_back(sum);
    shape.push_back(coordinate.size);
    divisors.push_back(coordinate.divisor);
  }
  return AccessAttr::get(builder.getContext(), builder.getDenseI64ArrayAttr(shape),
                         AffineMapAttr::get(AffineMap::get(axes, 0, results, builder.getContext())),
                         llvm::product_of(divisors) > 1 ? builder.getDenseI64ArrayAttr(divisors) : nullptr);
}

/// Puts `value`, which is not yet divided, in the place of an axis.
void substitute(Coordinate& coordinate, size_t axis, const Coordinate& value) {
  const auto found = coordinate.steps.extract(axis);
  if (!found) return;
  for (auto& [other, step] : coordinate.steps) step *= value.divisor;
  for (const auto& [other, step] : value.steps) coordinate.steps[other] += found.mapped() * step;
  coordinate.offset = coordinate.offset * value.divisor + found.mapped() * value.offset;
  coordinate.divisor *= value.divisor;
}

}  // namespace

Contraction Contraction::of(ContractionAttr attribute) {
  Contraction result{Shape(attribute.getAxes().asArrayRef()),
                     attribute.getAxes().asArrayRef().size(),
                     {},
                     attribute.getKind(),
                     attribute.getRounds()};
  llvm::append_range(result.axes, attribute.getOver().asArrayRef());
  for (const AccessAttr given : attribute.getAccesses()) {
    const AffineMap map = given.getMap().getValue();
    Shape place(result.axes.size());
    Access& access = result.accesses.emplace_back();
    for (const auto [i, offset] : llvm::enumerate(map.compose(place))) {
      access.push_back({given.getShape()[i], {}, offset, given.getDivisors() ? given.getDivisors()[i] : 1});
    }
    for (size_t axis = 0; axis < place.size(); place[axis++] = 0) {
      place[axis] = 1;
      for (auto [coordinate, moved] : llvm::zip(access, map.compose(place))) {
        if (moved != coordinate.offset) coordinate.steps[axis] = moved - coordinate.offset;
      }
    }
  }
  return result;
}

std::pair<int64_t, int64_t> Contraction::rangeOf(const Coordinate& coordinate) const {
  int64_t least = coordinate.offset, greatest = coordinate.offset;
  for (const auto& [axis, step] : coordinate.steps) (step < 0 ? least : greatest) += step * (axes[axis] - 1);
  return {least, greatest};
}

bool Contraction::hasGaps(const Coordinate& coordinate) const {
  const auto [least, greatest] = rangeOf(coordinate);
  return least < 0 || greatest >= coordinate.size || coordinate.divisor > 1;
}

bool Contraction::hasGaps(const Access& access) const {
  return llvm::any_of(access, [&](const Coordinate& each) { return hasGaps(each); });
}

bool Contraction::hasGaps() const {
  return llvm::any_of(accesses, [&](const Access& access) { return hasGaps(access); });
}

ContractionAttr Contraction::attribute(MLIRContext* context) const {
  Builder builder(context);
  return ContractionAttr::get(
      context, kind, builder.getDenseI64ArrayAttr(ArrayRef(axes).take_front(kept)),
      builder.getDenseI64ArrayAttr(ArrayRef(axes).drop_front(kept)), rounds,
      llvm::map_to_vector(accesses, [&](const Access& access) { return attributeOf(builder, access, axes.size()); }));
}

bool Contraction::isPlain(const Coordinate& coordinate) const {
  return coordinate.steps.size() == 1 && !hasGaps(coordinate) && coordinate.steps.begin()->second == 1 &&
         axes[coordinate.steps.begin()->first] == coordinate.size;
}

bool Contraction::runsAlong(size_t axis) const {
  return llvm::all_of(accesses, [&](const Access& access) {
    return llvm::all_of(access, [&](const Coordinate& each) {
      return !each.steps.contains(axis) || (&each == &access.back() && each.steps.at(axis) == 1 && each.divisor == 1);
    });
  });
}

// The operand's coordinates become the result's axes. Each is solved for its first axis, which the others then see as a
// coordinate with gaps. That axis must stand in no other coordinate of the operand. If it is plain nowhere, nothing
// would keep the solution within it, so it is folded, and the equation leaves out all terms but one.
Contraction Contraction::gradientBy(size_t operand) const {
  const Access& target = accesses[operand];
  Contraction result{{}, target.size(), {wholeOf(ArrayRef(axes).take_front(kept))}, Reduction::Sum, rounds};
  if (accesses.size() > 1) result.accesses.push_back(accesses[1 - operand]);
  std::map<size_t, size_t> numbers;
  std::set<size_t> solved;
  const auto isBounded = [&](size_t axis) {
    const auto isOfAxis = [&](const Coordinate& each) { return isPlain(each) && each.steps.contains(axis); };
    return axis < kept || llvm::any_of(accesses, [&](const Access& access) { return llvm::any_of(access, isOfAxis); });
  };
  for (const Coordinate& coordinate : target) {
    const size_t fresh = axes.size() + result.axes.size();
    numbers[fresh] = result.axes.size();
    result.axes.push_back(coordinate.size);
    Coordinate value{1, {{fresh, coordinate.divisor}}, -coordinate.offset};
    if (coordinate.steps.empty() || !isBounded(coordinate.steps.begin()->first)) {
      for (const auto& [axis, step] : coordinate.steps) value.steps[axis] = -step;
      result.accesses.front().insert(result.accesses.front().begin(), value);
      continue;
    }
    const auto [pivot, factor] = *coordinate.steps.begin();
    for (const auto& [axis, step] : llvm::drop_begin(coordinate.steps)) value.steps[axis] = -step;
    if (factor < 0) {
      for (auto& [axis, step] : value.steps) step = -step;
      value.offset = -value.offset;
    }
    value.divisor = std::abs(factor);
    solved.insert(pivot);
    for (Access& access : result.accesses) {
      for (Coordinate& each : access) substitute(each, pivot, value);
    }
  }
  for (const auto [axis, size] : llvm::enumerate(axes)) {
    if (solved.contains(axis)) continue;
    numbers[axis] = result.axes.size();
    result.axes.push_back(size);
  }
  renumber(result, numbers);
  return result;
}

int64_t elementsOf(const Access& access) {
  return llvm::product_of(llvm::map_range(access, [](const Coordinate& each) { return each.size; }));
}

Access wholeOf(ArrayRef<int64_t> shape) {
  Access access;
  for (const auto [axis, size] : llvm::enumerate(shape)) access.push_back({size, {{axis, 1}}});
  return access;
}

// Each of the view's axes must be one of the reader's coordinates, or several neighbouring ones.
void readThroughView(const Contraction& reader, Access& access, Value& operand) {
  auto op = operand.getDefiningOp<ContractOp>();
  if (!op || op.folds() || op.getInputs().size() > 1 || access.empty()) return;
  const Contraction view = Contraction::of(op.getContraction());
  if (!isPlain(view, view.accesses.front())) return;
  // Every coordinate with gaps must remain, and padding is quick only along neighbouring elements.
  const auto keepsGaps = [&] {
    return widthOf(operand) == widthOf(op.getInputs().front()) && access.back().size > 1 && view.kept > 0 &&
           view.accesses.front().back().steps.contains(view.kept - 1);
  };
  if (reader.hasGaps(access) && !keepsGaps()) return;
  const bool isLaidOut = reader.accesses.size() > 1 && rateOf(operand) == Rate::Constant &&
                         widthOf(operand) == widthOf(op.getInputs().front()) &&
                         access.back().steps.contains(reader.kept - 1);
  if (isLaidOut) return;
  SmallVector<ArrayRef<Coordinate>> ofAxis;
  ArrayRef<Coordinate> rest = access;
  for (const int64_t length : view.axes) {
    size_t count = 0;
    int64_t size = 1;
    while (size < length) size *= rest[count++].size;
    if (size != length) return;
    ofAxis.push_back(rest.take_front(count));
    rest = rest.drop_front(count);
  }
  Access composed;
  for (const Coordinate& each : view.accesses.front()) llvm::append_range(composed, ofAxis[each.steps.begin()->first]);
  access = composed;
  operand = op.getInputs().front();
}

Value contract(Algebra& algebra, Contraction contraction, ValueRange given) {
  dropUnitAxes(contraction);
  SmallVector<Value, 2> operands(given);
  // The gradient of a maximum compares it with its operand as that stands.
  if (contraction.kind == Reduction::Sum) {
    for (auto [access, operand] : llvm::zip(contraction.accesses, operands))
      readThroughView(contraction, access, operand);
  }
  const ArrayRef<int64_t> axes(contraction.axes), kept = axes.take_front(contraction.kept),
                                                  over = axes.drop_front(contraction.kept);
  if (operands.size() == 1) {
    const std::optional<int64_t> start = startOfRun(contraction);
    if (start && (kept.empty() || over.empty())) {
      const Value run = algebra.slice(operands.front(), *start, llvm::product_of(axes));
      return over.empty() ? run : ReduceOp::create(algebra, contraction.kind, run);
    }
    if (over.empty() && contraction.accesses.front().empty())
      return algebra.repeat(operands.front(), llvm::product_of(kept));
  }
  return ContractOp::create(algebra, operands, contraction.attribute(algebra.getContext()));
}

}  // namespace rnnc::rnn

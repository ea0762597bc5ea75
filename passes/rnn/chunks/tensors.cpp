#include "passes/rnn/chunks/tensors.h"

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

/// Joins an axis with the next one, if every access has both side by side or neither.
void joinWithNext(Contraction& contraction, size_t axis) {
  Contraction joined = contraction;
  for (Access& access : joined.accesses) {
    const auto find = [&](size_t wanted) {
      return llvm::find_if(access, [&](const Coordinate& each) { return each.steps.contains(wanted); });
    };
    Coordinate *outer = find(axis), *inner = find(axis + 1);
    if (outer != access.end() || inner != access.end()) {
      if (inner == access.end() || outer + 1 != inner || !contraction.isPlain(*outer) || !contraction.isPlain(*inner))
        return;
      outer->size *= inner->size;
      access.erase(inner);
    }
  }
  joined.axes[axis] *= std::exchange(joined.axes[axis + 1], 1);
  contraction = joined;
}

}  // namespace

Axis Axes::add(int64_t size) {
  nodes_.push_back({size});
  return nodes_.size() - 1;
}

Layout Axes::add(ArrayRef<int64_t> sizes) {
  return llvm::map_to_vector<8>(sizes, [&](int64_t size) { return add(size); });
}

Axis Axes::addPinned(int64_t size, int64_t place) {
  nodes_.push_back({size, place});
  return nodes_.size() - 1;
}

int64_t Axes::sizeOf(ArrayRef<Axis> layout) const {
  return llvm::product_of(llvm::map_range(layout, [&](Axis axis) { return nodes_[axis].size; }));
}

Layout Axes::leavesOf(ArrayRef<Axis> layout) const {
  Layout leaves;
  for (Layout pending(llvm::reverse(layout)); !pending.empty();) {
    const Axis axis = pending.pop_back_val();
    llvm::append_range(pending, llvm::reverse(nodes_[axis].parts));
    if (nodes_[axis].parts.empty() && nodes_[axis].size > 1) leaves.push_back(axis);
  }
  return leaves;
}

bool Axes::unify(ArrayRef<Axis> newer, ArrayRef<Axis> older) {
  while (true) {
    const Layout news = leavesOf(newer), olds = leavesOf(older);
    const auto [a, b] = std::ranges::mismatch(news, olds);
    if (a == news.end() || b == olds.end()) return news == olds;
    const auto [shorter, longer] = sizeOf(*a) < sizeOf(*b) ? std::pair(*a, *b) : std::pair(*b, *a);
    if (sizeOf(longer) % sizeOf(shorter) != 0) return false;
    const Axis rest = add(sizeOf(longer) / sizeOf(shorter));
    nodes_[longer].parts = {shorter, rest};
  }
}

Layout Tensors::axesOf(const Tensor& tensor) const {
  return llvm::filter_to_vector<8>(axes.leavesOf(tensor.layout), [&](Axis axis) { return !axes.pinOf(axis); });
}

Layout Tensors::axesOf(ArrayRef<Tensor> tensors, ArrayRef<Axis> more) const {
  SetVector<Axis> found(llvm::from_range, axes.leavesOf(more));
  for (const Tensor& tensor : tensors) found.insert_range(axesOf(tensor));
  Layout sorted = without(found.getArrayRef(), order);
  llvm::append_range(sorted,
                     llvm::make_filter_range(axes.leavesOf(order), [&](Axis axis) { return found.contains(axis); }));
  return sorted;
}

Layout Tensors::without(ArrayRef<Axis> layout, ArrayRef<Axis> others) const {
  const Layout unwanted = axes.leavesOf(others);
  return llvm::filter_to_vector<8>(axes.leavesOf(layout),
                                   [&](Axis axis) { return !llvm::is_contained(unwanted, axis); });
}

bool Tensors::hasAny(const Tensor& tensor, ArrayRef<Axis> some) const {
  return without(some, tensor.layout) != axes.leavesOf(some);
}

Tensor Tensors::apply(Function function, ArrayRef<Tensor> operands) {
  const Layout layout = axesOf(operands);
  const auto values = llvm::map_to_vector(
      operands, [&](const Tensor& each) { return axesOf(each).empty() ? as(each, {}).value : as(each, layout).value; });
  return {algebra.apply(function, values), layout};
}

// The narrowest are multiplied first.
Tensor Tensors::product(ArrayRef<Tensor> factors) {
  std::multimap<int64_t, Tensor> sorted;
  for (const Tensor& factor : factors) {
    if (factor) sorted.emplace(axes.sizeOf(axesOf(factor)), factor);
  }
  Tensor result;
  for (const auto& [size, factor] : sorted) result = result ? apply(Function::Mul, {result, factor}) : factor;
  return result;
}

Tensor Tensors::sum(const Tensor& a, const Tensor& b) { return a && b ? apply(Function::Add, {a, b}) : a ? a : b; }

Tensor Tensors::kept(const Tensor& keep, const Tensor& tensor) {
  return keep && tensor ? apply(Function::Where, {keep, tensor, number(0)}) : tensor;
}

Tensor Tensors::fold(ArrayRef<Tensor> operands, ArrayRef<Axis> over) {
  return contracted(operands, without(axesOf(operands), over), over);
}

Tensor Tensors::placed(const Tensor& tensor, Axis axis, int64_t place) {
  return axes.sizeOf(axis) == 1 ? tensor : contracted(tensor, axesOf(tensor, axis), {}, std::pair(axis, place));
}

Tensor Tensors::at(Tensor tensor, Axis axis, int64_t place) {
  return renamed(std::move(tensor), axis, axes.addPinned(axes.sizeOf(axis), place));
}

Tensor Tensors::renamed(Tensor tensor, ArrayRef<Axis> from, ArrayRef<Axis> to) const {
  tensor.layout = axes.leavesOf(tensor.layout);
  for (Axis& axis : tensor.layout) {
    if (const Axis* found = llvm::find(from, axis); found != from.end()) axis = to[found - from.begin()];
  }
  return tensor;
}

Tensor Tensors::contracted(ArrayRef<Tensor> operands, ArrayRef<Axis> result, ArrayRef<Axis> over,
                           std::optional<std::pair<Axis, int64_t>> only) {
  Layout all = axes.leavesOf(result);
  Contraction contraction{{}, all.size()};
  all.append(axes.leavesOf(over));
  for (const Axis axis : all) contraction.axes.push_back(axes.sizeOf(axis));
  const auto numberOf = [&](Axis axis) { return static_cast<size_t>(llvm::find(all, axis) - all.begin()); };
  for (const Tensor& operand : operands) {
    Access& access = contraction.accesses.emplace_back();
    if (only) access.push_back({1, {{numberOf(only->first), 1}}, -only->second});
    for (const Axis axis : axes.leavesOf(operand.layout)) {
      const std::optional<int64_t> pin = axes.pinOf(axis);
      access.push_back(pin ? Coordinate{axes.sizeOf(axis), {}, *pin}
                           : Coordinate{axes.sizeOf(axis), {{numberOf(axis), 1}}});
    }
  }
  for (size_t axis = all.size(); axis > 1; --axis) {
    if (axis - 1 != contraction.kept) joinWithNext(contraction, axis - 2);
  }
  const auto values = llvm::map_to_vector(operands, [](const Tensor& operand) { return operand.value; });
  return {contract(algebra, contraction, values), Layout(result)};
}

}  // namespace rnnc::rnn::chunks

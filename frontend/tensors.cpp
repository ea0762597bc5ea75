#include "frontend/tensors.h"

#include <fmt/ranges.h>

#include <numeric>

#include "frontend/diagnostic.h"
#include "frontend/limits.h"
#include "ir/rnn/hints.h"

namespace rnnc::frontend {
namespace {

using rnn::Access;
using rnn::Contraction;

/// An axis of length 1 stands for every place.
Access broadcasting(llvm::ArrayRef<int64_t> shape) {
  Access access = rnn::wholeOf(shape);
  for (rnn::Coordinate& coordinate : access) {
    if (coordinate.size == 1) coordinate.steps.clear();
  }
  return access;
}

}  // namespace

Shape broadcastShape(Shape a, llvm::ArrayRef<int64_t> b) {
  for (auto [own, other] : llvm::zip_equal(a, b)) own = std::max(own, other);
  return a;
}

TensorAlgebra& TensorAlgebra::at(Span span) {
  span_ = span;
  if (!span.file->isLibrary()) {
    const Position position = span.position();
    setLoc(mlir::FileLineColLoc::get(getStringAttr(span.file->name()), position.line, position.column));
  }
  return *this;
}

void TensorAlgebra::checkSize(llvm::ArrayRef<int64_t> shape) const {
  double elements = 1;
  for (const int64_t length : shape) elements *= static_cast<double>(length);
  if (elements <= kMaxDimension) return;
  throw SourceError(span_, fmt::format("this value has {} elements, over the limit of {}", elements, kMaxDimension));
}

Tensor TensorAlgebra::write(const Contraction& contraction, mlir::ValueRange operands) {
  const Shape shape(llvm::ArrayRef(contraction.axes).take_front(contraction.kept));
  checkSize(shape);
  return {rnn::contract(*this, contraction, operands), shape};
}

Tensor TensorAlgebra::broadcast(const Tensor& tensor, const Shape& shape) {
  return write({shape, shape.size(), {broadcasting(tensor.shape)}}, tensor.value);
}

Tensor TensorAlgebra::call(rnn::Function function, llvm::ArrayRef<Tensor> operands) {
  Shape shape = operands.front().shape;
  for (const Tensor& operand : operands) shape = broadcastShape(shape, operand.shape);
  const auto inputs = llvm::map_to_vector(operands, [&](const Tensor& operand) {
    return rnn::widthOf(operand.value) == 1 ? operand.value : broadcast(operand, shape).value;
  });
  return {apply(function, inputs), shape};
}

Tensor TensorAlgebra::permute(const Tensor& tensor, llvm::ArrayRef<size_t> order) {
  Contraction contraction{{}, order.size(), {rnn::wholeOf(tensor.shape)}};
  for (const auto [axis, source] : llvm::enumerate(order)) {
    contraction.axes.push_back(tensor.shape[source]);
    contraction.accesses[0][source].steps = {{axis, 1}};
  }
  return write(contraction, tensor.value);
}

Tensor TensorAlgebra::cut(const Tensor& tensor, llvm::ArrayRef<Range> ranges) {
  Contraction contraction{{}, ranges.size(), {{}}};
  for (const auto [axis, range] : llvm::enumerate(ranges)) {
    contraction.axes.push_back(range.count);
    contraction.accesses[0].push_back({tensor.shape[axis], {{axis, range.step}}, range.begin});
  }
  return write(contraction, tensor.value);
}

Tensor TensorAlgebra::cut(const Tensor& tensor, size_t axis, Range range) {
  auto ranges = llvm::map_to_vector(tensor.shape, [](int64_t length) { return Range{0, length}; });
  ranges[axis] = range;
  return cut(tensor, ranges);
}

Tensor TensorAlgebra::join(llvm::ArrayRef<Tensor> given, size_t axis) {
  Shape shape = given.front().shape;
  for (const Tensor& part : given) shape = broadcastShape(shape, part.shape);
  int64_t length = 0;
  const auto parts = llvm::map_to_vector(given, [&](const Tensor& part) {
    length += shape[axis] = part.shape[axis];
    return broadcast(part, shape);
  });
  shape[axis] = length;
  checkSize(shape);
  // Only the first axis joins end to end. So this one goes to the front and back, in the longest runs that fit all
  // parts.
  int64_t run = 0;
  for (const Tensor& part : parts) run = std::gcd(run, part.shape[axis]);
  auto order = llvm::to_vector(llvm::seq(shape.size() + 1));
  const auto inRuns = [&](Shape axes) {
    axes.insert(axes.begin() + axis + 1, run);
    axes[axis] /= run;
    return axes;
  };
  const auto toFront = [&](auto& axes) { std::rotate(axes.begin(), axes.begin() + axis, axes.begin() + axis + 1); };
  auto back = order;
  std::rotate(back.begin(), back.begin() + 1, back.begin() + axis + 1);
  toFront(order);
  const bool isFirst = llvm::product_of(llvm::ArrayRef(shape).take_front(axis)) == 1;
  Tensor joined{concat(llvm::map_to_vector(parts,
                                           [&](const Tensor& part) {
                                             return isFirst ? part.value
                                                            : permute({part.value, inRuns(part.shape)}, order).value;
                                           })),
                inRuns(shape)};
  toFront(joined.shape);
  return {permute(joined, back).value, shape};
}

Tensor TensorAlgebra::pad(const Tensor& tensor, size_t axis, int64_t before, int64_t after, const Tensor& value) {
  const auto repeated = [&](int64_t count) {
    Shape shape = value.shape;
    shape[axis] = count;
    return broadcast(value, shape);
  };
  llvm::SmallVector<Tensor> parts = {tensor};
  if (before > 0) parts.insert(parts.begin(), repeated(before));
  if (after > 0) parts.push_back(repeated(after));
  return join(parts, axis);
}

Tensor TensorAlgebra::fold(rnn::Reduction kind, const Tensor& tensor, llvm::ArrayRef<size_t> axes) {
  // Even one element is reduced, so that a vector's code does not depend on its length.
  if (rnn::widthOf(tensor.value) == 1) return {rnn::ReduceOp::create(*this, kind, tensor.value), tensor.shape};
  // Neighbouring axes are folded as one, which fills vectors better.
  Shape shape = tensor.shape;
  for (const size_t axis : axes) {
    if (llvm::is_contained(axes, axis + 1)) shape[axis + 1] *= std::exchange(shape[axis], 1);
  }
  Contraction contraction{shape, shape.size(), {rnn::wholeOf(shape)}, kind};
  for (const size_t axis : axes) {
    contraction.accesses[0][axis].steps = {{contraction.axes.size(), 1}};
    contraction.axes.push_back(std::exchange(contraction.axes[axis], 1));
  }
  return write(contraction, tensor.value);
}

// Each round adds a few sums of the round before, which lie as far apart as they are long.
Tensor TensorAlgebra::runningSum(const Tensor& tensor, size_t axis) {
  constexpr int64_t kMostTerms = 16;
  const size_t rank = tensor.shape.size();
  Tensor sums = tensor;
  for (int64_t span = 1; span < tensor.shape[axis]; span *= kMostTerms) {
    const int64_t terms = std::min(kMostTerms, llvm::divideCeilSigned(tensor.shape[axis], span));
    Contraction contraction{tensor.shape, rank, {rnn::wholeOf(tensor.shape)}};
    contraction.axes.push_back(terms);
    contraction.accesses[0][axis].steps[rank] = span;
    contraction.accesses[0][axis].offset = (1 - terms) * span;
    sums = write(contraction, sums.value);
  }
  return sums;
}

Tensor TensorAlgebra::places(int64_t length, size_t axis, size_t rank) {
  Shape shape(rank, 1);
  shape[axis] = length;
  return {rnn::IotaOp::create(*this, length), shape};
}

// Several indices choose by selection, so that a NaN in another part stays there.
Tensor TensorAlgebra::choose(const Tensor& table, const Tensor& index, size_t axis) {
  const size_t rank = table.shape.size();
  if (rnn::widthOf(index.value) == 1 && llvm::product_of(llvm::ArrayRef(table.shape).take_front(axis)) == 1) {
    Shape shape = table.shape;
    shape[axis] = 1;
    return {rnn::GatherOp::create(*this, table.value, index.value, llvm::product_of(shape)), shape};
  }
  const Tensor chosen = call(rnn::Function::Equal, {places(table.shape[axis], axis, rank), index});
  return fold(rnn::Reduction::Sum, call(rnn::Function::Where, {chosen, table, scalar(0, rank)}), axis);
}

// The axes up to `axis` become one, on which each index is moved to its own run.
Tensor TensorAlgebra::gather(const Tensor& table, const Tensor& indices, size_t axis) {
  using enum rnn::Function;
  const llvm::ArrayRef<int64_t> own = llvm::ArrayRef(table.shape).take_front(axis + 1),
                                inner = llvm::ArrayRef(table.shape).drop_front(axis + 1);
  checkSize(own);
  Tensor flat = indices;
  if (const int64_t runs = llvm::product_of(own.drop_back()); runs > 1) {
    Tensor starts{apply(Mul, {rnn::IotaOp::create(*this, runs), number(static_cast<double>(own.back()))}), Shape(own)};
    starts.shape.back() = 1;
    flat = call(Add, {starts, indices});
  }
  Shape shape = flat.shape;
  llvm::append_range(shape, inner);
  checkSize(shape);
  auto op = rnn::GatherOp::create(*this, table.value, flat.value, llvm::product_of(inner));
  int64_t batches = 1;
  for (size_t i = 0; i < axis && own[i] == shape[i]; ++i) batches *= own[i];
  if (batches > 1) op->setAttr(rnn::kBatchesHint, getI64IntegerAttr(batches));
  return {op, shape};
}

Tensor TensorAlgebra::dot(const Tensor& a, const Tensor& b, bool rounds) {
  const Shape axes = broadcastShape(a.shape, b.shape);
  return write({axes, axes.size() - 1, {broadcasting(a.shape), broadcasting(b.shape)}, rnn::Reduction::Sum, rounds},
               {a.value, b.value});
}

// The axes are: the lead, the group, the output in it and the result's place; then the input in the group and the tap.
Tensor TensorAlgebra::convolve(const Tensor& image, const Tensor& weights, size_t lead, int64_t groups,
                               llvm::ArrayRef<Window> windows, bool transposed) {
  const auto leadOf = [&](const Tensor& tensor) { return llvm::ArrayRef(tensor.shape).take_front(lead); };
  const int64_t inputs = image.shape[lead] / groups,
                outputs = transposed ? weights.shape[lead + 1] : weights.shape[lead] / groups;
  const size_t group = lead, output = lead + 1, input = lead + 2 + windows.size();
  Contraction contraction{broadcastShape(Shape(leadOf(image)), leadOf(weights)),
                          input,
                          {broadcasting(leadOf(image)), broadcasting(leadOf(weights))},
                          rnn::Reduction::Sum,
                          true};
  Shape shape = contraction.axes;
  shape.push_back(groups * outputs);
  contraction.axes.append({groups, outputs});
  for (const Window& window : windows) {
    contraction.axes.push_back(window.length);
    shape.push_back(window.length);
  }
  contraction.axes.push_back(inputs);
  const rnn::Coordinate ofGroup{groups, {{group, 1}}}, ofInput{inputs, {{input, 1}}}, ofOutput{outputs, {{output, 1}}};
  contraction.accesses[0].append({ofGroup, ofInput});
  contraction.accesses[1].append({ofGroup, transposed ? ofInput : ofOutput, transposed ? ofOutput : ofInput});
  for (const auto [i, window] : llvm::enumerate(windows)) {
    const size_t place = output + 1 + i, tap = input + 1 + i;
    const int64_t length = image.shape[lead + 1 + i], taps = window.taps;
    contraction.axes.push_back(taps);
    contraction.accesses[0].push_back(
        transposed ? rnn::Coordinate{length, {{place, 1}, {tap, -window.dilation}}, window.padding, window.stride}
                   : rnn::Coordinate{length, {{place, window.stride}, {tap, window.dilation}}, -window.padding});
    contraction.accesses[1].push_back({taps, {{tap, 1}}});
  }
  return {write(contraction, {image.value, weights.value}).value, shape};
}

Tensor TensorAlgebra::pool(rnn::Reduction kind, const Tensor& image, llvm::ArrayRef<Window> windows) {
  const size_t rank = image.shape.size();
  Contraction contraction{image.shape, rank, {rnn::wholeOf(image.shape)}, kind};
  for (const auto [i, window] : llvm::enumerate(windows)) {
    const size_t axis = rank - windows.size() + i;
    contraction.axes[axis] = window.length;
    contraction.axes.push_back(window.taps);
    contraction.accesses[0][axis] = {
        image.shape[axis], {{axis, window.stride}, {rank + i, window.dilation}}, -window.padding};
  }
  checkSize(contraction.axes);
  Tensor pooled = write(contraction, image.value);
  if (kind == rnn::Reduction::Max && llvm::product_of(llvm::ArrayRef(contraction.axes).drop_front(rank)) > 1)
    pooled.value.getDefiningOp()->setAttr(rnn::kFirstWinsHint, getUnitAttr());
  return pooled;
}

}  // namespace rnnc::frontend

#include "frontend/onnx/streams.h"

#include <algorithm>
#include <cmath>

#include "support/text.h"

namespace rnnc::onnx {

Tensors fedInputsAfter(const Boundary& boundary, const Tensors& results) {
  Tensors inputs;
  for (const FedState& state : boundary.fedStates) {
    const std::span<const float> numbers = results.at(state.name).floats();
    const Shape shape = dimsOf(state.input.axes);
    if (state.input.type == Type::Float) {
      inputs[state.input.name] = Tensor::ofFloats(shape, {numbers.begin(), numbers.end()});
      continue;
    }
    Tensor& integers = inputs[state.input.name] = Tensor(shape, DType::I64);
    std::ranges::transform(numbers, integers.integers().begin(), [&](float number) {
      if (!(std::abs(number) < kIntegerLimit))
        fail("output {} holds integers, but one is {}", quote(state.output), number);
      return static_cast<int64_t>(number);
    });
  }
  return inputs;
}

Tensors withBlankSteps(const Boundary& boundary, Tensors inputs, int64_t batch) {
  Frame frame = boundary.frame;
  frame.steps = frame.steps.value_or(1);
  frame.batch = frame.batch.value_or(batch);
  for (const Source& source : boundary.sources) {
    if (source.constant || !hasRole(source.axes, kTime)) continue;
    if (inputs.contains(source.name)) fail("a flush takes no more steps, but was given {}", quote(source.name));
    std::vector<int64_t> shape;
    for (const Axis& axis : source.axes) shape.push_back(*frame.sizeOf(axis));
    inputs[source.name] = Tensor(shape, source.type == Type::Float ? DType::F32 : DType::I64);
  }
  return inputs;
}

Tensors joinedInTime(const Boundary& boundary, const Tensors& earlier, Tensors later) {
  for (const Sink& sink : boundary.sinks) {
    if (!hasRole(sink.axes, kTime)) continue;
    const ConstView first = earlier.at(sink.name), second = later.at(sink.name);
    const size_t axis =
        std::ranges::find_if(sink.axes, [](const Axis& one) { return one.is(kTime); }) - sink.axes.begin();
    if (axis == sink.axes.size() || first.shape.rank() != sink.axes.size() || second.shape.rank() != sink.axes.size()) {
      fail("output {} has no axis of time alone, along which its flush could follow", quote(sink.name));
    }
    std::vector<int64_t> shape(first.shape.begin(), first.shape.end());
    shape[axis] += second.shape[axis];
    Tensor whole(shape, first.dtype);
    auto* to = static_cast<std::byte*>(View(whole).data);
    const int64_t rows = Shape(std::span(shape).first(axis)).elements();
    for (int64_t row = 0; row < rows; ++row) {
      for (const ConstView& part : {first, second}) {
        const size_t bytes = part.bytes() / rows;
        to = std::copy_n(static_cast<const std::byte*>(part.data) + row * bytes, bytes, to);
      }
    }
    later.at(sink.name) = std::move(whole);
  }
  return later;
}

}  // namespace rnnc::onnx

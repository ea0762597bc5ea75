#include "frontend/onnx/boundary.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "frontend/onnx/recurrent_cell.h"
#include "support/abi/specs.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

int64_t toInteger(double number) { return static_cast<int64_t>(std::clamp(number, -0x1p62, 0x1p62)); }

/// Where the elements of a graph's tensor lie in its memory.
struct Layout {
  /// `frames` is the size of its time.
  Layout(const Axes& axes, int64_t frames, int64_t batch) : dimensions(axes.size(), 1) {
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      dimensions[axis] = axes[axis].fixedFactor();
      for (char role : axes[axis].roles) dimensions[axis] *= role == kTime ? frames : role == kBatch ? batch : 1;
    }
    shape = dimensions;
    if (shape.elements() == 0) return;
    int64_t stride = 1;
    for (const Axis& axis : std::views::reverse(axes)) {
      const std::string roles = axis.isFixed() ? std::string(1, kFixed) : axis.roles;
      for (char role : std::views::reverse(roles)) {
        if (role == kBatch) rowStride = stride;
        if (role == kFixed) addFixed(axis.fixedFactor(), stride);
        if (role == kTime) {
          frameStride = stride;
          stepStride = stride * axis.length.rate();
          addFixed(axis.length.rate(), stride);
        }
        stride *= role == kTime ? frames : role == kBatch ? batch : axis.fixedFactor();
      }
    }
  }

  void addFixed(int64_t size, int64_t stride) {
    if (stride == run && starts.size() == 1) {
      run *= size;
      return;
    }
    const size_t inner = starts.size();
    for (int64_t index = 1; index < size; ++index) {
      for (size_t i = 0; i < inner; ++i) starts.push_back(starts[i] + index * stride);
    }
  }

  int64_t at(int64_t step, int64_t row, int64_t element) const {
    return step * stepStride + row * rowStride + starts[element / run] + element % run;
  }

  /// The elements of one step of one sequence are runs of one length, which begin at `starts`.
  std::vector<int64_t> dimensions, starts{0};
  int64_t run = 1;
  Shape shape;
  int64_t frameStride = 0, stepStride = 0, rowStride = 0;
};

/// A source with its values, for so many frames.
class Given {
 public:
  Given(const Source& source, const Tensor& tensor, int64_t frames, int64_t batch)
      : source_(source), layout_(source.axes, frames, batch), view_(tensor) {
    if (view_.shape == layout_.shape) return;
    view_ = fitted_ = joinedRange({tensor}, *timeAxisOf(source.axes), 0, frames);
  }
  Given(const Given&) = delete;

  double at(int64_t step, int64_t row, int64_t element) const {
    const int64_t offset = layout_.at(step, row, element);
    if (view_.dtype == DType::F32) {
      const float number = static_cast<const float*>(view_.data)[offset];
      if (source_.wholeNumbers.contains(element) && number != std::trunc(number))
        fail("input {} holds {}, but must hold whole numbers", quote(source_.name), number);
      return number;
    }
    const int64_t number = static_cast<const int64_t*>(view_.data)[offset];
    return source_.type == Type::Bool ? number != 0 : static_cast<double>(number);
  }

  float floatAt(int64_t step, int64_t row, int64_t element) const {
    const double number = at(step, row, element);
    if ((view_.dtype == DType::I64 || source_.wholeNumbers.contains(element)) && std::abs(number) >= kIntegerLimit) {
      fail("input {} holds {}, but rnnc computes only with integers below 2^24", quote(source_.name), number);
    }
    if (const Format& format = source_.format;
        view_.dtype == DType::I64 && (toInteger(number) < format.least || toInteger(number) > format.most)) {
      fail("input {} holds {}, but its type holds only {} to {}", quote(source_.name), number, format.least,
           format.most);
    }
    return static_cast<float>(number);
  }

  /// All the elements of one step of one sequence. Returns their end.
  float* copy(int64_t step, int64_t row, float* to) const {
    const int64_t count = layout_.run * std::ssize(layout_.starts);
    if (view_.dtype != DType::F32 || !source_.wholeNumbers.empty()) {
      for (int64_t element = 0; element < count; ++element) *to++ = floatAt(step, row, element);
      return to;
    }
    const float* from = static_cast<const float*>(view_.data) + layout_.at(step, row, 0);
    for (int64_t start : layout_.starts) to = std::copy_n(from + start, layout_.run, to);
    return to;
  }

  int64_t integerAt(int64_t step, int64_t row, int64_t element) const { return toInteger(at(step, row, element)); }

 private:
  const Source& source_;
  Layout layout_;
  Tensor fitted_;
  ConstView view_;
};

void checkType(const Source& source, const Tensor& tensor) {
  if (tensor.dtype() == DType::I64) {
    if (source.type == Type::Float && source.wholeNumbers.empty()) {
      fail("input {} holds integers, but must hold floats", quote(source.name));
    }
  } else if (source.type != Type::Float) {
    fail("input {} holds floats, but must hold integers", quote(source.name));
  }
}

/// Learns T and B from the first tensor that has them.
void checkShape(const Source& source, const Shape& shape, Frame& frame, const Frame& fixed) {
  const Frame before = frame;
  bool fits = shape.rank() == source.axes.size();
  for (size_t axis = 0; fits && axis < shape.rank(); ++axis) {
    if (source.axes[axis].is(kTime) && !frame.steps) frame.steps = shape[axis];
    if (source.axes[axis].is(kBatch) && !frame.batch) frame.batch = shape[axis];
    fits = frame.sizeOf(source.axes[axis]) == shape[axis];
  }
  if (fits) return;
  Axes expected = source.axes;
  for (Axis& axis : expected) axis = before.sizeOf(axis) ? Axis{*before.sizeOf(axis)} : axis;
  const bool isFixed =
      fixed.mode == Mode::Streaming && (fixed.steps || fixed.batch || !fixed.hasTime || !fixed.hasBatch);
  fail("input {} has shape {}, but the graph needs {}{}", quote(source.name), rnnc::toString(shape), toString(expected),
       isFixed ? "; the graph fixes its steps or its batch, but the cell that 'rnnc import' writes takes any" : "");
}

void refuseUnknownNames(const Boundary& boundary, const Tensors& inputs) {
  std::vector<std::string_view> names;
  for (const Source& source : boundary.sources) {
    if (!source.constant) names.push_back(source.name);
  }
  for (const auto& [name, tensor] : inputs) {
    if (boundary.weights.contains(name))
      fail("{} was given with the weights, and a call cannot change it", quote(name));
    if (boundary.ignored.contains(name) || std::ranges::count(names, name) > 0) continue;
    fail("the graph has no input named {}{}", quote(name), didYouMean(name, names, "it has " + quoteAll(names)));
  }
}

Tensor lengthsOf(const Feed& feed, const Given& given, int64_t steps, int64_t batch) {
  Tensor lengths({batch}, DType::I64);
  for (int64_t row = 0; row < batch; ++row) lengths.integers()[row] = given.integerAt(0, row, feed.elements[0]);
  checkLengths(lengths.integers().data(), steps, batch);
  return lengths;
}

Shape shapeOf(const Feed& feed, int64_t steps, int64_t batch) {
  Dims dimensions = feed.shape;
  dimensions.insert(dimensions.begin(), batch);
  if (feed.perStep) dimensions.insert(dimensions.begin(), steps);
  return dimensions;
}

Tensor tensorFor(const Feed& feed, const Given& given, int64_t steps, int64_t batch) {
  if (feed.kind == Feed::Kind::Lengths) return lengthsOf(feed, given, steps, batch);
  if (feed.kind == Feed::Kind::Mask) lengthsOf(feed, given, steps, batch);
  const bool isToken = feed.kind == Feed::Kind::Token;
  Tensor tensor(shapeOf(feed, steps, batch), isToken ? DType::I64 : DType::F32);
  if (tensor.shape().elements() == 0) return tensor;
  float* floats = isToken ? nullptr : tensor.floats().data();
  for (int64_t step = 0; step < (feed.perStep ? steps : 1); ++step) {
    for (int64_t row = 0; row < batch; ++row) {
      if (isToken) {
        tensor.integers()[step * batch + row] = given.integerAt(step, row, feed.elements[0]);
      } else if (feed.kind == Feed::Kind::Mask) {
        *floats++ = step < given.integerAt(0, row, feed.elements[0]) ? 1 : 0;
      } else if (feed.elements.empty()) {
        floats = given.copy(step, row, floats);
      } else {
        for (int64_t element : feed.elements) *floats++ = given.floatAt(step, row, element);
      }
    }
  }
  return tensor;
}

/// The row of each table that the graph takes for a token. Only in the padding may it count from the end.
int64_t rowOf(const Feed& feed, const Source& source, int64_t token, bool isPadding) {
  std::optional<int64_t> row;
  for (const Lookup& lookup : feed.lookups) {
    int64_t own = toInteger(lookup.index(static_cast<double>(token)));
    if (isPadding && own < 0 && own >= -lookup.rows) own += lookup.rows;
    if (own != row.value_or(own)) {
      fail("input {} holds {}, which is row {} for {} but row {} for {}; rnnc takes the same row of every table",
           quote(source.name), token, *row, feed.lookups.front().node, own, lookup.node);
    }
    row = own;
  }
  return row.value_or(token);
}

/// A cell with a mask has no lengths, and so would refuse a bad token in the padding.
void turnTokensIntoRows(const Boundary& boundary, Boundary::Arguments& arguments) {
  std::vector<const float*> masks;
  const int64_t* lengths = nullptr;
  for (const Feed& feed : boundary.feeds) {
    if (feed.kind == Feed::Kind::Mask) masks.push_back(arguments.tensors.at(feed.name).floats().data());
    if (feed.kind == Feed::Kind::Lengths) lengths = arguments.tensors.at(feed.name).integers().data();
  }
  const auto isPadding = [&](int64_t at) {
    if (lengths) return at / arguments.batch >= lengths[at % arguments.batch];
    return !masks.empty() && std::ranges::all_of(masks, [at](const float* mask) { return mask[at] == 0; });
  };
  for (const Feed& feed : boundary.feeds) {
    if (feed.kind != Feed::Kind::Token) continue;
    const std::span<int64_t> tokens = arguments.tensors.at(feed.name).integers();
    const int64_t rows = std::ranges::min(feed.lookups, {}, &Lookup::rows).rows;
    for (int64_t at = 0; at < std::ssize(tokens); ++at) {
      if (tokens[at] >= 0 && tokens[at] < rows) continue;
      const bool pads = feed.perStep && isPadding(at);
      const bool isRead = !pads || (!lengths && boundary.readsPaddedTokens);
      tokens[at] = isRead ? rowOf(feed, boundary.sources[feed.source], tokens[at], pads) : 0;
    }
  }
}

void refuseLostAxes(const Boundary& boundary, const Frame& call) {
  for (const auto& [axis, squeeze, reader] : boundary.lostAxes) {
    if (call.sizeOf(axis) != 1) continue;
    fail("{} has no axes, so it drops the axis {} when that is 1, and rnnc cannot follow {} then; give it its axes",
         squeeze, toString({axis}), reader);
  }
}

Tensor flushFor(const Feed& feed, int64_t steps, int64_t batch, int64_t frames, int64_t period) {
  Tensor tensor(shapeOf(feed, steps, batch));
  for (int64_t step = frames / period; step < steps; ++step) {
    const auto pastEnd = static_cast<float>(std::min((step + 1) * period - frames, period));
    std::ranges::fill(tensor.floats().subspan(step * batch, batch), pastEnd);
  }
  return tensor;
}

/// Tells the first check that has failed, since those after it may only have seen its NaN.
void refuseFailedChecks(const Names& checks, std::span<const float> failures) {
  for (size_t check = 0; check < checks.size(); ++check) {
    for (size_t at = check; at < failures.size(); at += checks.size()) {
      if (failures[at] != 0) throw Error(checks[check]);
    }
  }
}

Shape shapeOf(const Sink& sink, const Layout& layout) {
  std::vector<int64_t> dimensions;
  for (size_t axis = 0; axis < sink.axes.size(); ++axis) {
    if (!sink.isSqueezed || sink.axes[axis].isFixed() || layout.shape[axis] != 1)
      dimensions.push_back(layout.shape[axis]);
  }
  return dimensions;
}

/// The cell's frames that the inputs' frames add to the sink.
Boundary::FrameRange framesOf(const Sink& sink, const Boundary::Arguments& arguments, const Tensors& results,
                              Boundary::FrameRange given) {
  const Integer& length = sink.axes[*timeAxisOf(sink.axes)].length;
  int64_t begin = length.at(given.begin) - length.offset, end = length.at(given.end) - length.offset;
  if (sink.presence.empty() || arguments.batch == 0) return {begin, end};
  const int64_t rate = length.rate();
  const auto isPresent = [flags = results.at(sink.presence).floats(), rate, &arguments](int64_t frame) {
    return flags[frame / rate * rate * arguments.batch + frame % rate] != 0;
  };
  while (begin < end && !isPresent(begin)) ++begin;
  while (begin < end && !isPresent(end - 1)) --end;
  return {begin, end};
}

void copyFinalStates(const Sink& sink, const Boundary::Arguments& arguments, const Tensors& results,
                     const Layout& layout, float* to) {
  std::vector<std::pair<const float*, int64_t>> parts;
  parts.reserve(sink.results.size());
  for (const Sink::Result& result : sink.results)
    parts.emplace_back(results.at(result.name).floats().data(), countOf(result.shape));
  const auto lengths = arguments.tensors.find(std::string(kLengthsName));
  for (int64_t row = 0; row < (hasRole(sink.axes, kBatch) ? arguments.batch : 1); ++row) {
    // A cell returns the initial state of an empty sequence, where ONNX Runtime returns zeros.
    if ((lengths == arguments.tensors.end() ? arguments.steps : lengths->second.integers()[row]) == 0) continue;
    for (int64_t i = 0; i < std::ssize(sink.elements); ++i) {
      const auto [data, width] = parts[sink.elements[i].first];
      const float number = data[row * width + sink.elements[i].second];
      to[layout.at(0, row, i)] = number == kNotBegun ? 0 : number;
    }
  }
}

/// With all the frames of the cell's steps.
Tensor tensorFor(const Sink& sink, const Boundary::Arguments& arguments, const Tensors& results, const Layout& layout) {
  const int64_t batch = arguments.batch;
  Tensor tensor(shapeOf(sink, layout));
  if (layout.shape.elements() == 0) return tensor;
  if (batch == 0) fail("output {} has no batch axis, so it needs a sequence", quote(sink.name));
  if (sink.isFinalState) {
    copyFinalStates(sink, arguments, results, layout, tensor.floats().data());
    return tensor;
  }
  const Tensor& result = results.at(sink.results[0].name);
  const int64_t width = countOf(sink.axes);
  const int64_t stepStride = result.shape().rank() == sink.results[0].shape.size() + 2 ? batch * width : 0;
  for (int64_t step = 0; step < (hasRole(sink.axes, kTime) ? arguments.steps : 1); ++step) {
    for (int64_t row = 0; row < (hasRole(sink.axes, kBatch) ? batch : 1); ++row) {
      const float* from = result.floats().data() + step * stepStride + row * width;
      float* to = tensor.floats().data() + layout.at(step, row, 0);
      for (int64_t start : layout.starts) std::copy_n(std::exchange(from, from + layout.run), layout.run, to + start);
    }
  }
  return tensor;
}

Tensor tensorFor(const Sink& sink, const Boundary::Arguments& arguments, const Tensors& results,
                 Boundary::FrameRange given) {
  const std::optional<size_t> time = timeAxisOf(sink.axes);
  const int64_t frames = time ? arguments.steps * sink.axes[*time].length.rate() : 1;
  const Layout layout(sink.axes, frames, arguments.batch);
  Tensor whole = tensorFor(sink, arguments, results, layout);
  const auto [begin, end] = time ? framesOf(sink, arguments, results, given) : Boundary::FrameRange{0, frames};
  if (end - begin == frames) return whole;
  Tensor part(shapeOf(sink, Layout(sink.axes, end - begin, arguments.batch)));
  const int64_t run = (end - begin) * layout.frameStride;
  for (int64_t row = 0; row * run < part.shape().elements(); ++row)
    std::copy_n(&whole.floats()[(row * frames + begin) * layout.frameStride], run, &part.floats()[row * run]);
  return part;
}

Tensor asIntegers(std::string_view output, const Shape& shape, std::span<const float> numbers) {
  Tensor integers(shape, DType::I64);
  std::ranges::transform(numbers, integers.integers().begin(), [&](float number) {
    if (!(std::abs(number) < kIntegerLimit)) fail("output {} holds integers, but one is {}", quote(output), number);
    return static_cast<int64_t>(number);
  });
  return integers;
}

const Tensor* find(const Source& source, const Tensors& inputs) {
  const auto found = inputs.find(source.name);
  return source.constant ? &*source.constant : found == inputs.end() ? nullptr : &found->second;
}

}  // namespace

std::optional<int64_t> Frame::sizeOf(const Axis& axis) const { return valueOf(axis.wholeSize()); }

std::optional<int64_t> Frame::valueOf(const Integer& integer) const {
  if ((integer.steps && !steps) || (integer.batch && !batch)) return std::nullopt;
  if (integer.isKnown()) return integer.offset;
  int64_t value = !integer.steps ? 1 : integer.pace ? Integer{0, 1, true, false, 0, integer.pace}.at(*steps) : *steps;
  if (__builtin_mul_overflow(value, integer.scale, &value) || __builtin_add_overflow(value, integer.extra, &value) ||
      __builtin_mul_overflow(value, integer.batch ? *batch : 1, &value) ||
      __builtin_add_overflow(value, integer.offset, &value)) {
    return std::nullopt;
  }
  return value;
}

Tensor joinedRange(std::initializer_list<ConstView> parts, size_t axis, int64_t begin, int64_t count) {
  Dims shape(parts.begin()->shape.begin(), parts.begin()->shape.end());
  shape[axis] = count;
  Tensor range(shape, parts.begin()->dtype);
  const View to = range;
  if (to.bytes() == 0) return range;
  const int64_t rows = countOf(std::span(shape).first(axis)), bytes = static_cast<int64_t>(to.bytes()) / rows / count;
  for (const ConstView& part : parts) {
    const int64_t size = part.shape[axis], first = std::max<int64_t>(begin, 0), end = std::min(begin + count, size);
    for (int64_t row = 0; row < rows && first < end; ++row) {
      std::copy_n(static_cast<const std::byte*>(part.data) + (row * size + first) * bytes, (end - first) * bytes,
                  static_cast<std::byte*>(to.data) + (row * count + first - begin) * bytes);
    }
    begin -= size;
  }
  return range;
}

Frame Boundary::frameOf(const Tensors& inputs) const {
  refuseUnknownNames(*this, inputs);
  Frame call = frame;
  for (const Source& source : sources) {
    const Tensor* tensor = find(source, inputs);
    if (!tensor) continue;
    checkShape(source, tensor->shape(), call, frame);
    checkType(source, *tensor);
  }
  refuseLostAxes(*this, call);
  return call;
}

Boundary::Arguments Boundary::toCell(const Tensors& inputs) const {
  const Frame call = frameOf(inputs);
  return toCell(inputs, call, ceilDivided(call.steps.value_or(1), period()));
}

Boundary::Arguments Boundary::toCell(const Tensors& inputs, const Frame& call, int64_t steps) const {
  const int64_t batch = call.batch.value_or(1);
  Arguments arguments{{}, steps, batch};
  const auto given = [&](size_t index) {
    const Source& source = sources[index];
    const Tensor* tensor = find(source, inputs);
    if (!tensor) fail("input {} is missing; it has shape {}", quote(source.name), toString(source.axes));
    return Given(source, *tensor, steps * period(), batch);
  };
  for (const Feed& feed : feeds) {
    if (feed.kind == Feed::Kind::State && !find(sources[feed.source], inputs)) continue;
    arguments.tensors[feed.name] = feed.hasSource() ? tensorFor(feed, given(feed.source), steps, batch)
                                   : feed.kind == Feed::Kind::Flush
                                       ? flushFor(feed, steps, batch, call.steps.value_or(1), period())
                                       : Tensor(shapeOf(feed, steps, batch));
  }
  turnTokensIntoRows(*this, arguments);
  for (const StepChoice& choice : stepChoices) {
    const Given source = given(choice.source);
    for (int64_t row = 0; row < arguments.batch; ++row) {
      const double step = choice.step(source.at(0, row, choice.element));
      if (step >= 0 && step < static_cast<double>(arguments.steps)) continue;
      fail("input {} picks step {} of sequence {}, but the steps are 0 to {}", quote(sources[choice.source].name), step,
           row, arguments.steps - 1);
    }
  }
  return arguments;
}

void Boundary::checkCarried() const {
  if (!whyStateless.empty()) fail("this model cannot carry a state, since {}", whyStateless);
}

void Boundary::checkCarried(std::string_view state) const {
  for (const auto& [started, node] : startedStates) {
    if (started != state) continue;
    fail(
        "the state {} cannot be given, since {} starts from what the graph computes from its inputs; carry it through "
        "those",
        quote(state), node);
  }
  if (std::ranges::count(statesOfOneCall, state) > 0)
    fail("the state {} cannot be given, since it belongs to one call", quote(state));
}

Tensors Boundary::toGraph(const Arguments& arguments, const Tensors& results, FrameRange frames) const {
  if (!checks.empty()) refuseFailedChecks(checks, results.at(checksOutput).floats());
  Tensors outputs;
  for (const Sink& sink : sinks) {
    Tensor& tensor = outputs[sink.name] = sink.constant ? *sink.constant : tensorFor(sink, arguments, results, frames);
    if (sink.type != Type::Float && !sink.constant) tensor = asIntegers(sink.name, tensor.shape(), tensor.floats());
  }
  return outputs;
}

Tensors Boundary::fedInputsAfter(const Tensors& results) const {
  Tensors inputs;
  for (const FedState& state : fedStates) {
    const std::span<const float> numbers = results.at(state.name).floats();
    const Shape shape = dimsOf(state.input.axes);
    inputs[state.input.name] = state.input.type == Type::Float
                                   ? Tensor::ofFloats(shape, {numbers.begin(), numbers.end()})
                                   : asIntegers(state.output, shape, numbers);
  }
  return inputs;
}

}  // namespace rnnc::onnx

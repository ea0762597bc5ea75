#include "python/native/graph_cell.h"

#include <algorithm>
#include <cstring>

#include "python/native/gil.h"
#include "runtime/core/binding.h"
#include "support/text.h"

namespace rnnc::python {
namespace {

using onnx::Axes;
using onnx::Axis;
using onnx::Feed;
using onnx::kBatch;
using onnx::kTime;
using onnx::Mode;

void requireOnHost(const Argument& argument) {
  if (argument.view.memory == Memory::Host) return;
  fail(
      "{} is on a GPU, but an ONNX model takes arrays in the host's memory; the cell that 'rnnc import' writes takes "
      "both",
      quote(argument.name));
}

Weights packed(const Program& program, Tensors& weights) {
  const WithoutGil released;
  return {program, std::exchange(weights, {})};
}

bool isPlain(const onnx::GraphTensor& tensor) {
  const auto isPlainAxis = [](const Axis& axis) {
    return axis.isFixed() || axis == Axis::of(kTime) || axis == Axis::of(kBatch);
  };
  return tensor.type == onnx::Type::Float && std::ranges::all_of(tensor.axes, isPlainAxis);
}

/// The T and B of a call.
struct Extent {
  int64_t steps, batch;

  int64_t sizeOf(const Axis& axis) const { return axis.isFixed() ? axis.size : axis.is(kTime) ? steps : batch; }

  /// Learns the sizes that are still negative.
  bool fits(const Axes& axes, const Shape& shape) {
    if (shape.rank() != axes.size()) return false;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (sizeOf(axes[i]) < 0) (axes[i].is(kTime) ? steps : batch) = shape[i];
      if (sizeOf(axes[i]) != shape[i]) return false;
    }
    return true;
  }

  /// Whether the axes of more than one element are the cell's T and B, and then only fixed ones.
  bool liesAsInCell(const Axes& axes, const TensorSpec& spec) const {
    bool awaitsTime = spec.perStep && steps > 1, awaitsBatch = batch > 1;
    for (const Axis& axis : axes) {
      if (sizeOf(axis) == 1) continue;
      if (awaitsTime ? !axis.is(kTime) : awaitsBatch ? !axis.is(kBatch) : !axis.isFixed()) return false;
      (awaitsTime ? awaitsTime : awaitsBatch) = false;
    }
    return !awaitsTime && !awaitsBatch;
  }

  Shape shapeOf(const Axes& axes) const {
    std::array<int64_t, Shape::kMaxRank> sizes{};
    std::ranges::transform(axes, sizes.begin(), [&](const Axis& axis) { return sizeOf(axis); });
    return std::span<const int64_t>(sizes.data(), axes.size());
  }
};

nb::handle firstArray(const GraphCall& call) {
  const std::vector<ImportedArray>& arrays = call.inputs.arrays.empty() ? call.states.arrays : call.inputs.arrays;
  return arrays.empty() ? nb::handle() : arrays.front().object();
}

}  // namespace

Tensors copyOf(const CallArguments& arguments) {
  Tensors tensors;
  for (const Argument& argument : arguments.views) {
    requireOnHost(argument);
    const ConstView& view = argument.view;
    const View copy = tensors[std::string(argument.name)] = Tensor(view.shape, view.dtype);
    if (view.bytes() > 0) std::memcpy(copy.data, view.data, view.bytes());
  }
  return tensors;
}

const ConstView* GraphCall::input(std::string_view name) const {
  const auto found = std::ranges::find(inputs.views, name, &Argument::name);
  return found == inputs.views.end() ? nullptr : &found->view;
}

GraphCell::GraphCell(onnx::Imported imported, const Program& program, int threads, const onnx::Names& outputs,
                     nb::object outputsType)
    : imported_(std::move(imported)),
      sessions_(packed(program, imported_.weights), threads),
      outputNames_(outputs),
      states_(findStates()),
      hasPorts_(findPorts()),
      returned_(outputs.size(), stateNames(), std::move(outputsType)) {}

std::vector<GraphCell::State> GraphCell::findStates() const {
  std::vector<State> states;
  if (boundary_.frame.mode == Mode::Whole) return states;
  for (const TensorSpec& spec : sessions_.signature().tensors) {
    if (spec.role != Role::State || std::ranges::count(boundary_.statesOfOneCall, spec.name) > 0) continue;
    const auto fed = std::ranges::find(boundary_.fedStates, spec.name, &onnx::FedState::name);
    if (fed != boundary_.fedStates.end()) {
      states.push_back({fed->input.name, &spec, Shape(onnx::dimsOf(fed->input.axes))});
    } else if (boundary_.frame.mode == Mode::Streaming) {
      states.push_back({spec.name, &spec, std::nullopt});
    }
  }
  for (const std::string& name : onnx::waitingNames(boundary_)) states.push_back({name, nullptr, std::nullopt});
  return states;
}

std::vector<std::string> GraphCell::stateNames() const {
  std::vector<std::string> names;
  names.reserve(states_.size());
  for (const State& state : states_) names.push_back(state.name);
  return names;
}

bool GraphCell::findPorts() {
  if (!imported_.outputLengths.empty()) return false;
  const auto specOf = [&](const std::string& name) { return findTensor(sessions_.signature(), name); };
  const auto isFed = [&](const std::string& name) {
    return std::ranges::count(boundary_.fedStates, name, &onnx::FedState::name) > 0;
  };
  for (const Feed& feed : boundary_.feeds) {
    if (feed.kind == Feed::Kind::State && isFed(feed.name)) continue;
    if ((feed.kind != Feed::Kind::Floats && feed.kind != Feed::Kind::State) || !feed.elements.empty()) return false;
    const onnx::Source& source = boundary_.sources[feed.source];
    if (!isPlain(source) || source.constant || !source.wholeNumbers.empty()) return false;
    inputs_.push_back({&source, specOf(feed.name)});
  }
  for (const std::string& name : outputNames_) {
    const onnx::Sink& sink = *std::ranges::find(boundary_.sinks, name, &onnx::Sink::name);
    if (!isPlain(sink) || sink.axes.size() > Shape::kMaxRank || sink.results.size() != 1 || !sink.elements.empty() ||
        !sink.presence.empty() || sink.isFinalState || sink.isSqueezed) {
      return false;
    }
    const TensorSpec* spec = specOf(sink.results[0].name);
    if (spec->role != Role::Output || std::ranges::count(outputs_, spec, &Port::spec) > 0) return false;
    outputs_.push_back({&sink, spec});
  }
  const auto holdsFloats = [](const onnx::FedState& fed) { return fed.input.type == onnx::Type::Float; };
  return boundary_.stepChoices.empty() && boundary_.lostAxes.empty() && boundary_.checks.empty() &&
         boundary_.latency == 0 && std::ranges::all_of(boundary_.fedStates, holdsFloats);
}

bool GraphCell::suits(const GraphCall& call) const {
  return imported_.suits([&](const std::string& input) {
    const ConstView* view = call.input(input);
    return view ? &view->shape : nullptr;
  });
}

void GraphCell::addStates(const GraphCall& call, std::vector<Argument>& arguments) const {
  if (boundary_.frame.mode != Mode::Step) {
    arguments.insert(arguments.end(), call.states.views.begin(), call.states.views.end());
    return;
  }
  for (size_t i = 0; i < call.states.views.size(); ++i) {
    const auto& [name, view] = call.states.views[i];
    const auto state = i < states_.size() && states_[i].name == name ? states_.begin() + i
                                                                     : std::ranges::find(states_, name, &State::name);
    if (state == states_.end()) {
      const std::vector<std::string> all = stateNames();
      const std::vector<std::string_view> names(all.begin(), all.end());
      fail("the graph has no fed input named {}{}", quote(name), didYouMean(name, names, "it has " + quoteAll(names)));
    }
    if (view.shape != *state->shape) {
      fail("state {} has shape {}, but the graph needs {}", quote(name), toString(view.shape), toString(*state->shape));
    }
    arguments.push_back({state->spec->name, {view.data, view.dtype, shapeOf(*state->spec, 0, 1), view.memory}});
  }
}

bool GraphCell::runInPlace(const GraphCall& call, std::vector<nb::object>& arrays, CallRecord& record) {
  const onnx::Frame& frame = boundary_.frame;
  Extent extent{frame.steps.value_or(frame.hasTime ? -1 : 1), frame.batch.value_or(frame.hasBatch ? -1 : 1)};
  for (const auto& [name, view] : call.inputs.views) {
    const auto port = std::ranges::find_if(inputs_, [&](const Port& one) { return one.tensor->name == name; });
    if (port == inputs_.end() || view.dtype != DType::F32 || view.memory != Memory::Host ||
        !extent.fits(port->tensor->axes, view.shape)) {
      return false;
    }
  }
  if (extent.steps < 1 || extent.batch < 1 || !call.lengths.views.empty()) return false;

  std::vector<Argument> arguments;
  arguments.reserve(inputs_.size() + states_.size());
  for (const auto& [tensor, spec] : inputs_) {
    const ConstView* view = call.input(tensor->name);
    if (!view && spec->role == Role::State) continue;
    if (!view || !extent.liesAsInCell(tensor->axes, *spec)) return false;
    arguments.push_back({spec->name, {view->data, DType::F32, shapeOf(*spec, extent.steps, extent.batch)}});
  }
  for (const auto& [tensor, spec] : outputs_) {
    if (!extent.liesAsInCell(tensor->axes, *spec)) return false;
  }
  addStates(call, arguments);

  std::vector<Result> results;
  results.reserve(outputs_.size() + states_.size());
  arrays.reserve(results.capacity());
  const auto add = [&](const TensorSpec& spec, const std::optional<Shape>& own) {
    const Shape inCell = shapeOf(spec, extent.steps, extent.batch);
    FreshArray array = recycled_.make(results.size(), own.value_or(inCell), dtypeOf(spec));
    results.push_back({spec.name, {array.view.data, array.view.dtype, inCell}});
    arrays.push_back(std::move(array.object));
  };
  for (const auto& [tensor, spec] : outputs_) add(*spec, extent.shapeOf(tensor->axes));
  for (const State& state : states_) add(*state.spec, state.shape);
  record.sliceReport = sessions_.run(arguments, results);
  record.repeated = RepeatedCall::of({sessions_.weights(), sessions_.threads(), arguments, results, arrays, returned_});
  return true;
}

onnx::CellCalls GraphCell::cellCalls(const GraphCall& call, SliceReport& report) {
  onnx::CellCalls cell;
  for (const TensorSpec& spec : sessions_.signature().tensors) {
    if (spec.role == Role::State) cell.states.push_back(spec.name);
  }
  cell.run = [this, &call, &report](const onnx::Boundary::Arguments& converted, const Tensors& states) {
    std::vector<Argument> arguments = toArguments(converted.tensors);
    arguments.insert(arguments.end(), call.lengths.views.begin(), call.lengths.views.end());
    for (const auto& [name, state] : states) arguments.push_back({name, state});
    Tensors results;
    for (const TensorSpec& spec : sessions_.signature().tensors) {
      if (isResult(spec))
        results.try_emplace(spec.name, shapeOf(spec, converted.steps, converted.batch), dtypeOf(spec));
    }
    report = sessions_.run(arguments, toResults(results));
    return results;
  };
  return cell;
}

std::vector<nb::object> GraphCell::runConverted(const GraphCall& call, SliceReport& report) {
  Tensors inputs = copyOf(call.inputs), states = copyOf(call.states);
  if (boundary_.frame.mode == Mode::Step) {
    std::vector<Argument> checked;
    addStates(call, checked);
    inputs.merge(std::exchange(states, {}));
  }
  return arraysOf(onnx::runPiece(boundary_, cellCalls(call, report), std::move(inputs), std::move(states), false));
}

std::vector<nb::object> GraphCell::arraysOf(onnx::Piece piece) const {
  std::vector<nb::object> arrays;
  const nb::dict byName = toNumpy(std::move(piece.outputs));
  for (const std::string& name : outputNames_) {
    const auto length = imported_.outputLengths.find(name);
    nb::list items;
    for (size_t i = 0; length != imported_.outputLengths.end() && i < length->second; ++i) {
      items.append(byName[toPython(onnx::nameOfItem(name, i))]);
    }
    arrays.push_back(length == imported_.outputLengths.end() ? nb::object(byName[toPython(name)]) : items);
  }
  for (const State& state : states_) arrays.push_back(toNumpy(std::move(piece.states.at(state.name))));
  return arrays;
}

nb::tuple GraphCell::run(GraphCall& call, CallRecord& record) {
  if (call.carriesState) boundary_.checkCarried();
  for (const Argument& state : call.states.views) boundary_.checkCarried(state.name);
  if (!call.lengths.views.empty() && (boundary_.frame.mode != Mode::Streaming || boundary_.period() > 1))
    fail("the graph has no input named 'lengths'");
  std::vector<nb::object> arrays;
  if (!hasPorts_ || !runInPlace(call, arrays, record)) arrays = runConverted(call, record.sliceReport);
  return returned_.of(arrays, firstArray(call));
}

nb::tuple GraphCell::flush(GraphCall& call, SliceReport& report) {
  std::vector<nb::object> arrays =
      arraysOf(onnx::runFlush(boundary_, cellCalls(call, report), copyOf(call.inputs), copyOf(call.states)));
  return returned_.of(arrays, firstArray(call));
}

}  // namespace rnnc::python

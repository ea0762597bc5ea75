#include "frontend/onnx/streams.h"

#include <algorithm>
#include <set>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

bool hasFrames(const Source& source) { return !source.constant && hasRole(source.axes, kTime); }

std::string waitingName(const Source& source) { return source.name + ".waiting"; }

/// The inputs whose frames may have to wait.
std::vector<const Source*> waitingSources(const Boundary& boundary) {
  std::vector<const Source*> sources;
  for (const Feed& feed : boundary.feeds) {
    if (boundary.period() > 1 && feed.hasSource() && hasFrames(boundary.sources[feed.source]))
      sources.push_back(&boundary.sources[feed.source]);
  }
  sources.erase(std::ranges::unique(sources).begin(), sources.end());
  return sources;
}

Shape withSize(const Shape& shape, size_t axis, int64_t size) {
  Dims sizes(shape.begin(), shape.end());
  sizes[axis] = size;
  return sizes;
}

/// Moves the waiting frames from the states to the front of the inputs, and returns their number.
int64_t takeWaiting(const Boundary& boundary, Tensors& inputs, Tensors& states) {
  std::set<int64_t> counts;
  for (const Source* source : waitingSources(boundary)) {
    const auto input = inputs.find(source->name);
    if (input == inputs.end()) continue;
    const auto entry = states.extract(waitingName(*source));
    const size_t axis = *timeAxisOf(source->axes);
    const Shape shape = input->second.shape(), given = entry ? entry.mapped().shape() : withSize(shape, axis, 0);
    const int64_t count = given.rank() == shape.rank() ? given[axis] : 0;
    if (given != withSize(shape, axis, count) || count >= boundary.period() ||
        (count > 0 && entry.mapped().dtype() != input->second.dtype())) {
      fail("state {} has shape {}, but must be fewer than {} frames like those of input {}, of shape {}",
           quote(entry.key()), rnnc::toString(given), boundary.period(), quote(source->name), rnnc::toString(shape));
    }
    counts.insert(count);
    if (count > 0) input->second = joinedRange({entry.mapped(), input->second}, axis, 0, count + shape[axis]);
  }
  if (counts.size() > 1) fail("the state has more waiting frames of one input than of another");
  const int64_t count = counts.empty() ? 0 : *counts.begin();
  if (count > 0 && !boundary.statesOfOneCall.empty()) {
    fail(
        "the graph starts each call from its inputs, so each call of a stream but the last must take a multiple of {} "
        "steps",
        boundary.period());
  }
  return count;
}

/// Moves the last step into arguments of its own, which start from the states of the others.
Boundary::Arguments takeLastStep(const Boundary& boundary, Boundary::Arguments& arguments) {
  Boundary::Arguments last{{}, 1, arguments.batch};
  --arguments.steps;
  for (const Feed& feed : boundary.feeds) {
    if (feed.kind == Feed::Kind::State) continue;
    Tensor& tensor = arguments.tensors.at(feed.name);
    last.tensors[feed.name] = feed.perStep ? joinedRange({tensor}, 0, arguments.steps, 1) : tensor;
    if (feed.perStep) tensor = joinedRange({tensor}, 0, 0, arguments.steps);
  }
  return last;
}

/// The results of two calls of the cell as those of one.
Tensors joinedResults(const Boundary& boundary, const Tensors& earlier, Tensors later) {
  std::set<std::string> names;
  for (const Sink& sink : boundary.sinks) {
    if (!sink.presence.empty()) names.insert(sink.presence);
    for (const Sink::Result& result : sink.results) {
      if (later.at(result.name).shape().rank() == result.shape.size() + 2) names.insert(result.name);
    }
  }
  for (const std::string& name : names)
    later.at(name) = joinedRange({earlier.at(name), later.at(name)}, 0, 0, earlier.at(name).shape()[0] + 1);
  return later;
}

Tensors takeStates(const CellCalls& cell, Tensors& results) {
  Tensors states;
  for (const std::string& name : cell.states) states.insert(results.extract(name));
  return states;
}

/// `call` has the frames of the inputs that count.
Piece run(const Boundary& boundary, const CellCalls& cell, Tensors inputs, Tensors states, Frame call,
          bool endsStream) {
  const int64_t period = boundary.period(), waited = takeWaiting(boundary, inputs, states);
  const int64_t frames = *(call.steps = call.steps.value_or(1) + waited), waiting = frames % period;
  // A graph that looks ahead answers only whole steps, until the stream ends.
  const bool lags = boundary.latency > 0, answersAll = !lags && waiting > 0;
  const int64_t steps = frames / period + (answersAll ? 1 : endsStream ? boundary.latency : 0);
  Boundary::Arguments arguments = boundary.toCell(inputs, call, steps);
  Piece piece;
  if (answersAll) {
    const Boundary::Arguments last = takeLastStep(boundary, arguments);
    Tensors earlier = cell.run(arguments, states);
    piece.states = takeStates(cell, earlier);
    ++arguments.steps;
    piece.outputs =
        boundary.toGraph(arguments, joinedResults(boundary, earlier, cell.run(last, piece.states)), {waited, frames});
  } else {
    Tensors results = cell.run(arguments, states);
    piece.outputs = boundary.toGraph(arguments, results, {lags ? 0 : waited, steps * period});
    piece.states = boundary.frame.mode == Mode::Step ? boundary.fedInputsAfter(results) : takeStates(cell, results);
  }
  for (const Source* source : waitingSources(boundary)) {
    piece.states[waitingName(*source)] =
        joinedRange({inputs.at(source->name)}, *timeAxisOf(source->axes), frames - waiting, waiting);
  }
  return piece;
}

int64_t batchOf(const Boundary& boundary, const Tensors& states) {
  for (const Source& source : boundary.sources) {
    const auto waiting = states.find(waitingName(source));
    const size_t axis = std::ranges::find(source.axes, Axis::of(kBatch)) - source.axes.begin();
    if (waiting == states.end()) continue;
    return axis < std::min(source.axes.size(), waiting->second.shape().rank()) ? waiting->second.shape()[axis] : 1;
  }
  const Shape& shape = states.begin()->second.shape();
  return shape.rank() > 0 ? shape[0] : 1;
}

}  // namespace

Names waitingNames(const Boundary& boundary) {
  Names names;
  for (const Source* source : waitingSources(boundary)) names.push_back(waitingName(*source));
  return names;
}

Piece runPiece(const Boundary& boundary, const CellCalls& cell, Tensors inputs, Tensors states, bool endsStream) {
  const Frame call = boundary.frameOf(inputs);
  return run(boundary, cell, std::move(inputs), std::move(states), call, endsStream);
}

Piece runFlush(const Boundary& boundary, const CellCalls& cell, Tensors inputs, Tensors states) {
  if (boundary.frame.mode != Mode::Streaming) fail("this model has no latency, and so no flush");
  if (states.empty()) fail("a flush needs the state that the stream's last call returned");
  Frame call = boundary.frameOf(inputs);
  call.steps = 0;
  call.batch = call.batch.value_or(batchOf(boundary, states));
  for (const Source& source : boundary.sources) {
    if (!hasFrames(source)) continue;
    if (inputs.contains(source.name)) fail("a flush takes no more steps, but was given {}", quote(source.name));
    Dims shape;
    for (const Axis& axis : source.axes) shape.push_back(*call.sizeOf(axis));
    inputs[source.name] = Tensor(shape, source.type == Type::Float ? DType::F32 : DType::I64);
  }
  return run(boundary, cell, std::move(inputs), std::move(states), call, true);
}

}  // namespace rnnc::onnx

// Ends a translation: makes the cell's outputs, settles its names, and says how its tensors differ from the graph's.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/recurrent_cell.h"
#include "frontend/onnx/stages.h"
#include "support/abi/specs.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

Axes cellAxes(bool perStep, std::optional<int64_t> width) {
  Axes axes{Axis::of(kBatch)};
  if (perStep) axes.insert(axes.begin(), Axis::of(kTime));
  if (width) axes.push_back({*width});
  return axes;
}

/// Whether more than axes of size 1 has changed.
bool isTransposed(const Axes& axes) {
  std::string order;
  for (const Axis& axis : axes) order += axis.size > 1 ? "-" : axis.roles;
  return !std::ranges::is_sorted(order, std::greater());  // 'T' > 'B' > '-'
}

class Finisher {
 public:
  explicit Finisher(Translation& translation)
      : translation_(translation), cell_(translation.cell), boundary_(translation.boundary) {}

  Finished finish(const Values& outputs) {
    for (const Value& output : outputs) addSink(output);
    if (std::ranges::all_of(boundary_.sinks, &Sink::isFinalState)) {
      cell_.output("y", translation_.finalStates.at(outputs.back().lanes()->back().vector).call);  // A cell needs one.
    }
    const std::optional<VectorId> checks = translation_.isCalledAsGraph ? outputChecks() : std::nullopt;
    cell_.finish();
    if (checks) boundary_.checksOutput = cell_.name(*checks);
    boundary_.readsPaddedTokens = cell_.neededReads().paddedToken;

    Imported imported;
    noteFixedSizes();
    nameFeeds();
    nameSinks();
    nameStates();
    for (const Weight& weight : cell_.weights()) {
      std::vector<int64_t> sizes;
      for (const Axis& axis : weight.value.axes) sizes.push_back(axis.size);
      imported.weights[weight.suffix] = Tensor::ofFloats(sizes, *weight.value.floats());
      if (weight.origin.empty() || (weight.origin == weight.suffix && weight.change.empty())) continue;
      notes_.push_back(fmt::format("weight {} -> {}{}{}", literalName(weight.origin), weight.suffix,
                                   weight.change.empty() ? "" : ": ", weight.change));
    }
    for (const std::string& name : unlikeInPadding_) {
      if (!translation_.forms.masked)
        notes_.push_back(fmt::format("Past a sequence's length, the cell gives 0 for {}, and the graph may not.",
                                     literalName(name)));
    }
    imported.source = cell_.source();
    imported.notes = std::move(notes_);
    imported.boundary = boundary_;
    return {std::move(imported), needs()};
  }

 private:
  Forms needs() const {
    Forms forms = translation_.forms;
    forms.masked |= (!translation_.lengths.empty() && !canTakeLengths()) ||
                    (translation_.isCalledAsGraph && !unlikeInPadding_.empty());
    for (const auto& [vector, state] : translation_.finalStates)
      forms.returnsC |= !state.isReadable && cell_.isNeeded(vector);
    return forms;
  }

  /// Whether one input gives the lengths of all the layers, and nothing looks past them.
  bool canTakeLengths() const {
    const std::set<Lane>& lengths = translation_.lengths;
    return lengths.size() == 1 && translation_.sourceOf(lengths.begin()->vector) && !translation_.readsAllSteps;
  }

  bool isPerStep(const Axes& axes) const { return hasRole(axes, kTime) || !boundary_.frame.hasTime; }

  void addSink(const Value& given) {
    if (given.rowIndex != RowIndex::None || given.order.sortedBy != 0)
      fail("output {} depends on the order of the sequences in the batch", quote(given.name));
    if (given.order.timeIsFlipped)
      fail("output {} is flipped in time; a cell's outputs are in the order of its inputs", quote(given.name));
    const Value value = translation_.inCell(given);
    const Lanes& lanes = *value.lanes();
    if (lanes.empty()) fail("output {} has no elements", quote(given.name));
    Sink& sink = boundary_.sinks.emplace_back(Sink{{given.name, given.axes, given.type}});
    sink.isSqueezed = given.squeezedBy != nullptr;
    std::vector<VectorId>& vectors = results_.emplace_back();
    sink.isFinalState = !translation_.forms.masked && std::ranges::all_of(lanes, [&](Lane lane) {
      return translation_.finalStates.contains(lane.vector);
    });
    if (!sink.isFinalState) {
      vectors.push_back(cell_.output(given.name, translation_.vectorOf(value)));
      sink.elements = *translation_.valueOf(vectors[0], value.axes).lanes();
      for (Lane& lane : sink.elements) lane.vector = 0;
      Reads& reads = cell_.reads(vectors[0]);
      reads.wholeCall |= reads.total && hasRole(value.axes, kTime);
      const bool isZero =
          std::ranges::all_of(lanes, [&](Lane lane) { return translation_.zeroInPadding.contains(lane.vector); });
      if (!translation_.lengths.empty() && isPerStep(value.axes) && !isZero) unlikeInPadding_.push_back(given.name);
      return;
    }
    for (const Lane& lane : lanes) {
      const auto index = static_cast<VectorId>(std::ranges::find(vectors, lane.vector) - vectors.begin());
      if (index == std::ssize(vectors)) {
        vectors.push_back(lane.vector);
        cell_.keep(translation_.finalStates.at(lane.vector).call);
      }
      sink.elements.push_back({index, lane.index});
    }
  }

  /// An output with an element for each check that the results depend on.
  std::optional<VectorId> outputChecks() {
    Lanes failures;
    for (const Translation::Check& check : translation_.checks) {
      if (!cell_.isNeeded(check.result)) continue;
      failures.push_back({translation_.compute(1, {"amax($0)"}, {check.fails}), 0});
      boundary_.checks.push_back(check.message);
    }
    if (failures.empty()) return std::nullopt;
    return cell_.output("failed_checks",
                        translation_.vectorOf(Value::of({{std::ssize(failures)}}, failures, Type::Bool)));
  }

  /// Carried totals would be those of the whole stream, which fit neither the steps nor the lengths of one piece.
  bool totalsSpanOneCall() const {
    const auto computesWithLengths = [&](const Feed& feed) {
      const auto isRead = [&](Lane lengths) { return translation_.sourceOf(lengths.vector) == feed.source; };
      return feed.kind == Feed::Kind::Floats && std::ranges::any_of(translation_.lengths, isRead);
    };
    return cell_.neededReads().wholeCall || std::ranges::any_of(boundary_.feeds, computesWithLengths);
  }

  void nameStates() {
    const bool spanOneCall = totalsSpanOneCall();
    for (const auto& [layer, states] : translation_.runningLayers) {
      if (!spanOneCall || !cell_.isNeeded(layer)) continue;
      for (const std::string& state : states) boundary_.statesOfOneCall.push_back(cell_.name(layer) + state);
    }
    for (const auto& [layer, node] : translation_.startedLayers) {
      if (!cell_.isNeeded(layer)) continue;
      const std::string& name = cell_.name(layer);
      for (const char* state : {".h", ".c"}) boundary_.startedStates[name + state] = node;
      for (std::string_view state : kClockStates) boundary_.statesOfOneCall.push_back(name + std::string(state));
      notes_.push_back(fmt::format("{} starts from the inputs {}, as in the graph, and not from a carried state.", name,
                                   boundary_.frame.hasTime ? "in each call" : "at each step"));
    }
  }

  void noteFixedSizes() {
    const Frame& frame = boundary_.frame;
    Names fixed;
    if (frame.steps || !frame.hasTime) fixed.push_back(fmt::format("T = {}", frame.steps.value_or(1)));
    if (frame.batch || !frame.hasBatch) fixed.push_back(fmt::format("B = {}", frame.batch.value_or(1)));
    if (!fixed.empty())
      notes_.push_back(
          fmt::format("The graph fixes {}. The cell takes any, and keeps all constants that are not listed here.",
                      fmt::join(fixed, " and ")));
    notes_.insert(notes_.end(), translation_.notes.begin(), translation_.notes.end());
  }

  void noteTensor(std::string_view role, const GraphTensor& tensor, const std::string& name, const Axes& axes,
                  std::string_view change) {
    if (tensor.name == name && tensor.axes == axes) return;
    if (change.empty())
      change = isTransposed(tensor.axes) ? "transposed" : tensor.axes != axes ? "reshaped" : "renamed";
    notes_.push_back(fmt::format("{} {} {} -> {} {}: {}", role, literalName(tensor.name), toString(tensor.axes), name,
                                 toString(axes), change));
  }

  void nameFeeds() {
    for (auto [owner, feed] : translation_.feeds) {
      if (!cell_.isNeeded(owner)) continue;
      feed.name.insert(0, cell_.name(owner));
      boundary_.feeds.push_back(std::move(feed));
    }
    if (std::ranges::none_of(boundary_.feeds, &Feed::perStep)) {
      fail<Misfit>("no output depends on the values of an input that has steps");
    }
    if (canTakeLengths() && !translation_.forms.masked) {
      const Lane lane = *translation_.lengths.begin();
      boundary_.feeds.push_back(
          {Feed::Kind::Lengths, std::string(kLengthsName), *translation_.sourceOf(lane.vector), {lane.index}});
    }
    std::ranges::sort(boundary_.feeds, {},
                      [](const Feed& feed) { return std::tie(feed.source, feed.elements, feed.name); });
    for (const Feed& feed : boundary_.feeds) {
      const Source& source = boundary_.sources[feed.source];
      const bool isInteger = feed.kind == Feed::Kind::Token || feed.kind == Feed::Kind::Lengths;
      const int64_t width = std::ssize(feed.elements);
      std::string change = feed.kind == Feed::Kind::Mask  ? "1 before each sequence's length, and 0 from there on"
                           : width < countOf(source.axes) ? "a part"
                           : !isInteger && source.type != Type::Float ? "as floats"
                                                                      : "";
      if (source.constant) change += fmt::format("{}the caller must give it", change.empty() ? "" : "; ");
      noteTensor(source.constant ? "constant" : "input", source, feed.name,
                 cellAxes(feed.perStep, isInteger ? std::nullopt : std::optional(width)), change);
    }
  }

  void nameSinks() {
    for (size_t i = 0; i < results_.size(); ++i) {
      Sink& sink = boundary_.sinks[i];
      for (VectorId vector : results_[i]) {
        const Translation::FinalState* state = sink.isFinalState ? &translation_.finalStates.at(vector) : nullptr;
        sink.results.push_back(state ? cell_.name(state->layer) + state->suffix : cell_.name(vector));
        noteTensor("output", sink, sink.results.back(), cellAxes(!state && isPerStep(sink.axes), cell_.width(vector)),
                   !state                   ? ""
                   : results_[i].size() > 1 ? "a part, as a final state"
                                            : "a final state");
      }
    }
  }

  Translation& translation_;
  CellWriter& cell_;
  Boundary& boundary_;
  /// For each sink.
  std::vector<std::vector<VectorId>> results_;
  Names unlikeInPadding_, notes_;
};

}  // namespace

Finished finish(Translation& translation, const Values& outputs) { return Finisher(translation).finish(outputs); }

}  // namespace rnnc::onnx

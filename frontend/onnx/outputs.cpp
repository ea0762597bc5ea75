// Ends a translation: makes the cell's outputs, settles its names, and says how its tensors differ from the graph's.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/recurrent_cell.h"
#include "frontend/onnx/stages.h"
#include "support/abi/specs.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

Axes cellAxes(bool perStep, const Dims& shape) {
  Axes axes = fixedAxes(shape);
  axes.insert(axes.begin(), Axis::of(kBatch));
  if (perStep) axes.insert(axes.begin(), Axis::of(kTime));
  return axes;
}

/// Whether more than axes of size 1 has changed.
bool isTransposed(const Axes& axes) {
  std::string order;
  for (const Axis& axis : axes) order += axis.isFixed() ? std::string(axis.size > 1, kFixed) : axis.roles;
  return !std::ranges::is_sorted(order, std::greater());  // 'T' > 'B' > '#'
}

/// What a sink is in the cell.
struct Terms {
  std::vector<TermId> results;
  std::optional<TermId> presence;
};

class Finisher {
 public:
  explicit Finisher(Translation& translation)
      : translation_(translation), cell_(translation.cell), boundary_(translation.boundary) {}

  Finished finish(const Values& outputs) {
    if (boundary_.frame.mode == Mode::Streaming && translation_.recurrences.areWithinStep &&
        !translation_.recurrences.areAlongTime)
      fail<Misfit>("no recurrent node runs along an axis of the inputs that can be kept apart as time");
    setFedStates(outputs);
    for (const Value& output : outputs) {
      if (std::ranges::count(boundary_.fedStates, output.name, &FedState::output) == 0) addSink(output);
    }
    // A cell needs an output and an input.
    if (!hasOutput_) cell_.output("y", spareOutput_.value_or(translation_.number(0)));
    const auto isRead = [&](const auto& owned) { return owned.second.perStep && cell_.isNeeded(owned.first); };
    if (boundary_.frame.mode != Mode::Streaming && std::ranges::none_of(translation_.ports.feeds, isRead)) {
      const TermId input = cell_.declare("unread", {1}, {"input", ": [1]"});
      translation_.addFeed(input, {Feed::Kind::Unread, "", 0, {}, {1}, true});
      cell_.keep(input);
    }
    findWhyStateless();
    const std::optional<TermId> checks = translation_.isCalledAsGraph ? outputChecks() : std::nullopt;
    cell_.finish();
    if (checks) boundary_.checksOutput = cell_.name(*checks);
    boundary_.readsPaddedTokens = cell_.neededReads().paddedToken;

    Imported imported;
    noteFixedSizes();
    nameFeeds();
    nameSinks();
    nameStates();
    noteSteps();
    if (boundary_.frame.mode == Mode::Step) putStepsFirst();
    for (const Weight& weight : cell_.weights()) {
      imported.weights[weight.suffix] = Tensor::ofFloats(dimsOf(weight.value.axes), *weight.value.floats());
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
    forms.masked |= (!translation_.recurrences.lengths.empty() && !canTakeLengths()) ||
                    (translation_.isCalledAsGraph && !unlikeInPadding_.empty());
    for (TermId term : translation_.recurrences.unreadable) forms.returnsC |= cell_.isNeeded(term);
    forms.flushes |= translation_.time.latency > 0;
    return forms;
  }

  /// Whether one input gives the lengths of all the layers, and nothing looks past them.
  bool canTakeLengths() const {
    const std::set<Place>& lengths = translation_.recurrences.lengths;
    return lengths.size() == 1 && translation_.sourceOf(lengths.begin()->term) && !translation_.time.readsAllSteps;
  }

  bool isPerStep(const Axes& axes) const { return hasRole(axes, kTime) || !boundary_.frame.hasTime; }

  void setFedStates(const Values& outputs) {
    for (size_t i = 0; i < boundary_.fedStates.size(); ++i) {
      const FedState& fed = boundary_.fedStates[i];
      const auto next = std::ranges::find(outputs, fed.output, &Value::name);
      if (next == outputs.end()) fail("the graph has no output named {}", quote(fed.output));
      if (next->items || next->axes != fed.input.axes) {
        fail("output {} has shape {}, so it cannot feed input {}, of shape {}", quote(fed.output), toString(next->axes),
             quote(fed.input.name), toString(fed.input.axes));
      }
      spareOutput_ = cell_.setNext(translation_.ports.fedStates[i], translation_.termOf(*next, fed.shape));
    }
    // Only now can what a state reads be followed to the next values of the others.
    for (TermId state : translation_.ports.fedStates) cell_.keep(state);
  }

  void addSink(const Value& given) {
    if (given.items) fail("output {} is a sequence of tensors", quote(given.name));
    if (given.rowIndex != RowIndex::None || given.order.sortedBy != 0)
      fail<Fallback>("output {} depends on the order of the sequences in the batch", quote(given.name));
    if (given.order.timeIsFlipped)
      fail<Fallback>("output {} is flipped in time; a cell's outputs are in the order of its inputs",
                     quote(given.name));
    if (given.axes.size() + (boundary_.frame.mode == Mode::Step) > Shape::kMaxRank)
      fail("output {} has more than {} axes", quote(given.name), Shape::kMaxRank);
    Sink& sink = boundary_.sinks.emplace_back(Sink{{given.name, given.axes, given.type}});
    sink.isSqueezed = given.squeezedBy != nullptr;
    Terms& terms = terms_.emplace_back();
    if (given.count() == 0) return;
    if (!given.isComputed() && boundary_.frame.mode == Mode::Whole && !boundary_.frame.hasBatch) {
      sink.constant = given.floats() ? Tensor::ofFloats(dimsOf(given.axes), *given.floats())
                                     : Tensor::ofIntegers(dimsOf(given.axes), translation_.knownIntegers(given));
      return;
    }
    translation_.order = {};
    const Value value = translation_.inCell(given);
    const std::vector<TermId> origins = originsOf(cell_, value.term);
    const auto isFinalState = [&](TermId term) { return translation_.recurrences.finalStates.contains(term); };
    sink.isFinalState =
        !translation_.forms.masked && !hasRole(value.axes, kTime) && std::ranges::all_of(origins, isFinalState);
    if (sink.isFinalState) return addFinalStates(value, sink, terms);

    addOutput(value, terms);
    const bool isZero = std::ranges::all_of(
        origins, [&](TermId term) { return translation_.recurrences.zeroInPadding.contains(term); });
    if (!translation_.recurrences.lengths.empty() && isPerStep(value.axes) && !isZero)
      unlikeInPadding_.push_back(given.name);
  }

  void addOutput(Value value, Terms& terms) {
    const std::string name = translation_.hint = value.name;
    if (hasRole(value.axes, kTime)) {
      value = withoutHead(translation_, value);
      value.name = name;
      needTail(translation_, value);
      if (const std::optional<Value> presence = presenceOf(translation_, value, End::IsCutOff)) {
        const TermId flags = translation_.termOf(*presence, {presence->count()});
        if (!presences_.contains(flags)) presences_[flags] = cell_.output("ready", flags);
        terms.presence = presences_[flags];
      }
    }
    terms.results = {cell_.output(name, translation_.termOf(value, translation_.portShape(value.axes)))};
    if (const Reads& reads = cell_.reads(value.term); hasRole(value.axes, kTime) && (reads.total || reads.first))
      spanningOutput_ = "output " + quote(name);
    hasOutput_ = true;
  }

  void addFinalStates(const Value& value, Sink& sink, Terms& terms) {
    for (int64_t i = 0; i < value.count(); ++i) {
      const Place place = originOf(cell_, {value.term, i});
      const size_t index = std::ranges::find(terms.results, place.term) - terms.results.begin();
      if (index == terms.results.size()) {
        terms.results.push_back(place.term);
        cell_.keep(*(spareOutput_ = translation_.recurrences.finalStates.at(place.term).call));
      }
      sink.elements.emplace_back(index, place.index);
    }
  }

  /// An output with an element for each check that the results depend on.
  std::optional<TermId> outputChecks() {
    std::vector<TermId> failures;
    for (const Ports::Check& check : translation_.ports.checks) {
      if (!cell_.isNeeded(check.result)) continue;
      const TermId all = reshape(cell_, check.fails, {countOf(cell_.shape(check.fails))});
      failures.push_back(translation_.compute({1}, {"amax($0)"}, {all}));
      boundary_.checks.push_back(check.message);
    }
    if (failures.empty()) return std::nullopt;
    return cell_.output("failed_checks", concat(cell_, failures, 0));
  }

  void findWhyStateless() {
    const Timeline& time = translation_.time;
    if (boundary_.frame.mode != Mode::Streaming) return;
    if (!boundary_.frame.hasTime && !translation_.recurrences.areAlongTime) {
      boundary_.whyStateless =
          "rnnc took no axis of its inputs for time, and each call starts afresh; export it with an open T, or compile "
          "it with stream=True, or with feed if it is one step";
    }
    const auto first =
        std::ranges::find_if(time.spanning, [&](const auto& made) { return cell_.isNeeded(made.first); });
    const std::string place = first != time.spanning.end() ? first->second->describe() : spanningOutput_;
    const bool hasPeriod = translation_.forms.period > 1;
    if (!place.empty()) {
      boundary_.whyStateless = fmt::format(
          "in {} each step reads what only the whole call gives, as in a softmax or a norm over time", place);
      if (time.mayLag || hasPeriod) throw Fallback(boundary_.whyStateless);
    }
    const Reads reads = cell_.neededReads();
    if ((translation_.forms.flushes || hasPeriod) && reads.numberInCall)
      fail<Fallback>("the graph looks ahead or takes strides, and needs all the steps of a call at once");
    if (hasPeriod && reads.first) fail<Fallback>("the graph takes strides, and gives the first step of a call");
  }

  void noteSteps() {
    const int64_t period = translation_.forms.period, latency = boundary_.latency = translation_.time.latency;
    if (period > 1)
      notes_.push_back(fmt::format("The graph has strides: one step of the cell takes {} of its T.", period));
    if (latency == 0) return;
    const std::string flush = translation_.time.flush ? cell_.name(translation_.time.flush->input) : "flush";
    notes_.push_back(fmt::format("The graph looks ahead: the latency is {}. End a stream with {} more, where {} {}.",
                                 rnnc::countOf(latency, "step"), latency, flush,
                                 period == 1 ? "is 1" : "counts those of its T that lie past the end"));
  }

  void putStepsFirst() {
    boundary_.frame.hasTime = true;
    const auto isFed = [&](const Source& source) {
      return std::ranges::any_of(boundary_.fedStates,
                                 [&](const FedState& fed) { return fed.input.name == source.name; });
    };
    for (Source& source : boundary_.sources) {
      if (!isFed(source)) source.axes.insert(source.axes.begin(), Axis::of(kTime));
    }
    for (Sink& sink : boundary_.sinks) sink.axes.insert(sink.axes.begin(), Axis::of(kTime));
  }

  /// Carried totals would be those of the whole stream, which fit neither the steps nor the lengths of one piece.
  bool totalsSpanOneCall() const {
    const auto computesWithLengths = [&](const Feed& feed) {
      const auto isRead = [&](Place lengths) { return translation_.sourceOf(lengths.term) == feed.source; };
      return feed.kind == Feed::Kind::Floats && std::ranges::any_of(translation_.recurrences.lengths, isRead);
    };
    return cell_.neededReads().numberInCall || std::ranges::any_of(boundary_.feeds, computesWithLengths);
  }

  void nameStates() {
    const bool spanOneCall = totalsSpanOneCall();
    for (const auto& [layer, states] : translation_.time.runningLayers) {
      if (!spanOneCall || !cell_.isNeeded(layer)) continue;
      for (const std::string& state : states) boundary_.statesOfOneCall.push_back(cell_.name(layer) + state);
    }
    for (TermId state : translation_.time.statesOfOneCall) {
      if (cell_.isNeeded(state)) boundary_.statesOfOneCall.push_back(cell_.name(state));
    }
    for (size_t i = 0; i < boundary_.fedStates.size(); ++i) {
      FedState& fed = boundary_.fedStates[i];
      fed.name = cell_.name(translation_.ports.fedStates[i]);
      notes_.push_back(fmt::format("output {} feeds input {} -> state {} {}", literalName(fed.output),
                                   literalName(fed.input.name), fed.name, toString(cellAxes(false, fed.shape))));
    }
    for (const auto& [layer, node] : translation_.recurrences.startedLayers) {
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
    if (!fixed.empty() && frame.mode == Mode::Streaming)
      notes_.push_back(
          fmt::format("The graph fixes {}. The cell takes any, and keeps all constants that are not listed here.",
                      fmt::join(fixed, " and ")));
    notes_.insert(notes_.end(), translation_.notes.begin(), translation_.notes.end());
  }

  void noteTensor(std::string_view role, const GraphTensor& tensor, const std::string& name, const Axes& axes,
                  std::string_view change) {
    // Outside of a stream, the cell's T and B come before all of the graph's axes.
    const bool isAsInGraph = boundary_.frame.mode != Mode::Streaming && axes.size() > 2 &&
                             std::ranges::equal(tensor.axes, std::span(axes).subspan(2));
    if (tensor.name == name && (tensor.axes == axes || isAsInGraph)) return;
    if (change.empty())
      change = isTransposed(tensor.axes) ? "transposed" : tensor.axes != axes && !isAsInGraph ? "reshaped" : "renamed";
    notes_.push_back(fmt::format("{} {} {} -> {} {}: {}", role, literalName(tensor.name), toString(tensor.axes), name,
                                 toString(axes), change));
    if (const std::optional<size_t> time = timeAxisOf(tensor.axes); time && tensor.axes[*time].length.rate() > 1)
      notes_.back() += "; a step holds " + literal(squeezed(dimsOf(tensor.axes)));
  }

  void nameFeeds() {
    for (auto [owner, feed] : translation_.ports.feeds) {
      if (!cell_.isNeeded(owner)) continue;
      feed.name.insert(0, cell_.name(owner));
      boundary_.feeds.push_back(std::move(feed));
    }
    if (std::ranges::none_of(boundary_.feeds, &Feed::perStep)) {
      fail<Misfit>("no output depends on the values of an input that has steps");
    }
    if (canTakeLengths() && !translation_.forms.masked) {
      const Place place = *translation_.recurrences.lengths.begin();
      boundary_.feeds.push_back(
          {Feed::Kind::Lengths, std::string(kLengthsName), *translation_.sourceOf(place.term), {place.index}});
    }
    std::ranges::sort(boundary_.feeds, {},
                      [](const Feed& feed) { return std::tie(feed.source, feed.elements, feed.name); });
    for (const Feed& feed : boundary_.feeds) {
      const bool isFed = feed.kind == Feed::Kind::State && boundary_.frame.mode == Mode::Step;
      if (!feed.hasSource() || isFed) continue;
      const Source& source = boundary_.sources[feed.source];
      const bool isInteger = feed.kind == Feed::Kind::Token || feed.kind == Feed::Kind::Lengths;
      const int64_t width = countOf(feed.shape);
      std::string change = feed.kind == Feed::Kind::Mask  ? "1 before each sequence's length, and 0 from there on"
                           : width < countOf(source.axes) ? "a part"
                           : !isInteger && source.type != Type::Float ? "as floats"
                                                                      : "";
      if (source.constant) change += fmt::format("{}the caller must give it", change.empty() ? "" : "; ");
      noteTensor(source.constant ? "constant" : "input", source, feed.name, cellAxes(feed.perStep, feed.shape), change);
    }
  }

  void nameSinks() {
    for (size_t i = 0; i < terms_.size(); ++i) {
      Sink& sink = boundary_.sinks[i];
      for (TermId term : terms_[i].results) {
        const Recurrences::FinalState* state =
            sink.isFinalState ? &translation_.recurrences.finalStates.at(term) : nullptr;
        sink.results.push_back(
            {state ? cell_.name(state->layer) + state->suffix : cell_.name(term), cell_.shape(term)});
        noteTensor("output", sink, sink.results.back().name,
                   cellAxes(!state && isPerStep(sink.axes), cell_.shape(term)),
                   !state                         ? ""
                   : terms_[i].results.size() > 1 ? "a part, as a final state"
                                                  : "a final state");
      }
      if (!terms_[i].presence) continue;
      sink.presence = cell_.name(*terms_[i].presence);
      notes_.push_back(fmt::format("{} counts only at the steps where {} is 1.", sink.results[0].name, sink.presence));
    }
  }

  Translation& translation_;
  CellWriter& cell_;
  Boundary& boundary_;
  /// For each sink.
  std::vector<Terms> terms_;
  std::map<TermId, TermId> presences_;
  std::optional<TermId> spareOutput_;
  /// One whose steps read what only the whole call gives.
  std::string spanningOutput_;
  bool hasOutput_ = false;
  Names unlikeInPadding_, notes_;
};

}  // namespace

Finished finish(Translation& translation, const Values& outputs) { return Finisher(translation).finish(outputs); }

}  // namespace rnnc::onnx

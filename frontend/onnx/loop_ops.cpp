// Loop and Scan. Each becomes a recurrence of the cell. Only a Loop whose rounds differ in shape is written out.
#include <cmath>

#include "frontend/onnx/control_flow.h"
#include "frontend/onnx/loop_body.h"
#include "frontend/onnx/scans.h"
#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

using Kind = LoopBody::Kind;

constexpr int64_t kMaxWrittenRounds = 1 << 12, kEndless = int64_t{1} << 62;
constexpr std::string_view kNeedsCount = "rnnc needs a number of rounds that follows from shapes";

Value truth() { return Value::of({}, Integers{{1}}, Type::Bool); }

/// The one element of a tensor of integers that is known before the model runs.
std::optional<Integer> integerIn(const Value& value) {
  return value.integers() && value.count() == 1 ? std::optional(value.integers()->front()) : std::nullopt;
}

/// The same, or a whole number among floats, as which exporters compare counts.
std::optional<Integer> limitIn(const Value& value) {
  const double number = value.floats() && value.count() == 1 ? value.floats()->front() : 0.5;
  const bool isWhole = number == std::trunc(number) && std::abs(number) < kIntegerLimit;
  return isWhole ? Integer{static_cast<int64_t>(number)} : integerIn(value);
}

/// No parts, each of which would be like this one.
Value noneLike(const Value& part) {
  Axes axes = part.axes;
  axes.insert(axes.begin(), Axis{0});
  return part.type == Type::Float ? Value::of(axes, Floats(), part.type) : Value::of(axes, Integers(), part.type);
}

/// The first results of a body are its states.
Scanned roundOf(const Values& results, size_t states) {
  if (std::ranges::any_of(results, [](const Value& value) { return value.items != nullptr; })) {
    fail("its body gives a sequence where it needs a tensor");
  }
  return {{results.begin(), results.begin() + states}, {results.begin() + states, results.end()}};
}

class Loop {
 public:
  explicit Loop(const Call& call)
      : call_(call),
        frame_(call.translation.frame()),
        body_(subgraph(call, "body")),
        starts_(checkedStarts(call, body_)),
        shape_(body_, starts_.size(), [this](const std::string& tensor) { return known(tensor); }) {
    invariants_[body_.inputs[1]] = truth();
    for (size_t i = 0; i < starts_.size(); ++i) {
      if (shape_.kindOf(i) == Kind::Invariant) invariants_[inputOf(i)] = starts_[i];
    }
  }

  Values results() {
    const std::optional<Integer> rounds = count();
    if (rounds && (!rounds->isKnown() || rounds->offset > 1)) {
      try {
        return asRecurrence(*rounds);
      } catch (const Error& error) {
        if (!rounds->isKnown()) throw Fallback(error.what());
        if (rounds->offset > kMaxWrittenRounds) throw;
      }
    }
    return writtenOut();
  }

 private:
  static Values checkedStarts(const Call& call, const Graph& body) {
    Values starts = ownOperands(call, kCarriedInputs);
    if (call.operands.size() < kCarriedInputs + call.node.captures ||
        body.inputs.size() != kCarriedInputs + starts.size() || body.outputs.size() < kCarriedOutputs + starts.size()) {
      fail("it carries {}, but its body has {} and {}", rnnc::countOf(std::ssize(starts), "tensor"),
           rnnc::countOf(std::ssize(body.inputs), "input"), rnnc::countOf(std::ssize(body.outputs), "output"));
    }
    return starts;
  }

  const std::string& inputOf(size_t carried) const { return body_.inputs[kCarriedInputs + carried]; }
  const std::string& outputOf(size_t carried) const { return body_.outputs[kCarriedOutputs + carried]; }
  std::span<const std::string> gatheredOutputs() const {
    return std::span(body_.outputs).subspan(kCarriedOutputs + starts_.size());
  }

  std::optional<int64_t> known(const std::string& tensor) const {
    const size_t input = std::ranges::find(body_.inputs, tensor) - body_.inputs.begin();
    if (tensor.empty() || input < kCarriedInputs) return std::nullopt;
    const std::optional<Integer> integer =
        integerIn(input < body_.inputs.size() ? starts_[input - kCarriedInputs] : call_.evaluation->valueOf(tensor));
    const bool isSmall = integer && integer->isKnown() && integer->offset > -INT32_MAX && integer->offset < INT32_MAX;
    return isSmall ? std::optional(integer->offset) : std::nullopt;
  }

  Value invariant(const std::string& tensor) const {
    return call_.evaluation->runPart(body_, invariants_, {tensor})[0];
  }

  /// Nothing if only running the rounds can tell.
  std::optional<Integer> count() const {
    const std::optional<std::vector<LoopBody::Bound>> bounds = shape_.bounds();
    const std::optional<Integer> begins = call_.has(1) ? integerIn(call_[1]) : Integer{1};
    if (!bounds || !begins) return std::nullopt;
    if (begins->isKnown() && begins->offset == 0) return Integer{0};
    std::vector<std::optional<Integer>> limits;
    if (call_.has(0)) limits.push_back(integerIn(call_[0]));
    for (const auto& [tensor, extra] : *bounds) {
      std::optional<Integer>& limit = limits.emplace_back(limitIn(invariant(tensor)));
      if (!limit) break;
      limit->offset = std::clamp<int64_t>(limit->offset, -kEndless, kEndless) + extra;
      if (limit->isKnown()) limit->offset = std::max<int64_t>(limit->offset, 1);
    }
    std::optional<Integer> least;
    for (const std::optional<Integer>& limit : limits) {
      if (!limit) return std::nullopt;
      if (limit->isKnown() && limit->offset >= INT32_MAX) continue;
      Integer floor = *limit;
      floor.offset = least.value_or(*limit).offset;
      if (least.value_or(floor) != floor) return std::nullopt;
      if (!least || limit->offset < least->offset) least = limit;
    }
    return least;
  }

  /// What the body picks from, with the axis of the rounds first, and that axis.
  struct Sequences {
    Axis axis;
    std::vector<LoopBody::Pick> picks = {};
    Values values = {};
  };

  Sequences sequencesFor(const Integer& rounds) const {
    const auto fits = [&](const Axis& axis) {
      if (axis.isFixed()) return rounds.isKnown() && axis.size >= rounds.offset;
      return axis.is(kTime) && axis.length.offset == 0 &&
             (rounds == axis.length || (rounds.isKnown() && frame_.sizeOf(axis) == rounds.offset));
    };
    if (!rounds.isKnown() && (!rounds.grows() || rounds.offset != 0)) fail<Fallback>("its rounds are not the steps");
    Sequences sequences{rounds.isKnown() ? Axis{rounds.offset} : Axis::along(rounds)};
    for (LoopBody::Pick pick : shape_.picks()) {
      const Value data = invariant(pick.node->input(0));
      if (data.items && !wholeOf(data)) continue;
      const Value& whole = data.items ? *wholeOf(data) : data;
      pick.axis = static_cast<int64_t>(whole.axisAt(pick.axis));
      const Axis axis = whole.axes[pick.axis];
      if (!fits(axis)) continue;
      if (!axis.isFixed()) sequences.axis = axis;
      Value parts = withAxisMoved(call_, whole, pick.axis, 0);
      if (axis.isFixed()) parts = runOp(call_, "Slice", {parts}, {{"starts", {0}}, {"ends", {rounds.offset}}});
      sequences.picks.push_back(pick);
      sequences.values.push_back(std::move(parts));
    }
    return sequences;
  }

  Value advanced(size_t counter, const Value& by) const {
    Value sum =
        known(inputOf(counter)) == 0 && starts_[counter].rank() == 0 ? by : runOp(call_, "Add", {starts_[counter], by});
    sum.format = starts_[counter].format;
    return sum;
  }

  /// The picked part as the node gives it: a Gather also has the axes of its index, which all have size 1.
  Value picked(const LoopBody::Pick& pick, Value part, const Evaluation::Bindings& given) const {
    int64_t axes = pick.keepsAxis ? 1 : 0;
    if (pick.node->op == "Gather") axes = call_.evaluation->runPart(body_, given, {pick.node->input(1)})[0].rank();
    for (; axes > 0; --axes) part = runOp(call_, "Unsqueeze", {part}, {{"axes", {pick.axis}}});
    return part;
  }

  Values asRecurrence(const Integer& rounds) const {
    const Sequences sequences = sequencesFor(rounds);
    Values firstStates;
    Names states, wanted, lists;
    for (size_t i = 0; i < starts_.size(); ++i) {
      if (shape_.kindOf(i) == Kind::List) lists.push_back(shape_.appended(i));
      if (shape_.kindOf(i) != Kind::State) continue;
      if (starts_[i].items) fail("it carries a sequence that changes");
      firstStates.push_back(starts_[i]);
      states.push_back(inputOf(i));
      wanted.push_back(outputOf(i));
    }
    wanted.insert(wanted.end(), lists.begin(), lists.end());
    wanted.insert(wanted.end(), gatheredOutputs().begin(), gatheredOutputs().end());

    const Round round = [&](const Values& before, const Values& parts, const Value& number) {
      Evaluation::Bindings given = invariants_;
      given[body_.inputs[0]] = number;
      for (size_t i = 0; i < starts_.size(); ++i) {
        if (shape_.kindOf(i) == Kind::Counter) given[inputOf(i)] = advanced(i, number);
      }
      for (size_t i = 0; i < states.size(); ++i) given[states[i]] = before[i];
      for (size_t i = 0; i < parts.size(); ++i) {
        given[sequences.picks[i].node->outputs[0]] = picked(sequences.picks[i], parts[i], given);
      }
      return roundOf(call_.evaluation->runPart(body_, given, wanted), states.size());
    };
    const Scanned scanned = scan(call_.translation, sequences.axis, firstStates, sequences.values, round);

    Values results = starts_;
    auto state = scanned.states.begin(), output = scanned.outputs.begin();
    for (size_t i = 0; i < results.size(); ++i) {
      switch (shape_.kindOf(i)) {
        case Kind::Invariant: break;
        case Kind::State: results[i] = *state++; break;
        case Kind::Counter: results[i] = advanced(i, integerScalar(rounds)); break;
        case Kind::List: results[i] = extended(starts_[i], sequenceOfParts(*output++)); break;
      }
    }
    results.insert(results.end(), output, scanned.outputs.end());
    return results;
  }

  Value extended(const Value& list, const Value& more) const {
    Values items = itemsOf(call_, list);
    if (items.empty()) return more;
    std::ranges::move(itemsOf(call_, more), std::back_inserter(items));
    return Value::sequence(std::move(items));
  }

  /// A count that comes from an open size is known once the sizes are bound.
  int64_t needed(const Value& value, std::string_view what) const {
    const std::optional<Integer> integer = integerIn(value);
    if (integer && integer->isKnown()) return integer->offset;
    const std::string message = fmt::format("its {} is known only at run time; {}", what, kNeedsCount);
    frame_.hasTime || frame_.hasBatch ? throw Fallback(message) : throw Error(message);
  }

  Values writtenOut() const {
    const int64_t most = call_.has(0) ? needed(call_[0], "count") : kEndless;
    bool goesOn = !call_.has(1) || needed(call_[1], "condition") != 0;
    Values carried = starts_;
    const auto runRound = [&](int64_t number) {
      Values inputs{integerScalar({number}), truth()};
      inputs.insert(inputs.end(), carried.begin(), carried.end());
      return call_.evaluation->runSubgraph(body_, inputs);
    };
    const size_t firstGathered = kCarriedOutputs + carried.size();
    std::vector<Values> parts(gatheredOutputs().size());
    for (int64_t number = 0; number < most && goesOn; ++number) {
      if (number == kMaxWrittenRounds) fail("it must be written out, and has more than {} rounds", kMaxWrittenRounds);
      const Values outputs = runRound(number);
      goesOn = number + 1 < most && needed(outputs[0], "condition") != 0;
      std::copy_n(outputs.begin() + kCarriedOutputs, carried.size(), carried.begin());
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(outputs[firstGathered + i]);
    }
    Values results = carried;
    for (size_t i = 0; i < parts.size(); ++i) {
      results.push_back(parts[i].empty() ? noneLike(runRound(0)[firstGathered + i]) : stacked(call_, parts[i]));
    }
    return results;
  }

  const Call& call_;
  const Frame& frame_;
  const Graph& body_;
  const Values starts_;
  const LoopBody shape_;
  Evaluation::Bindings invariants_;
};

/// One of Scan's lists of attributes, which have 0 for each tensor if they are left out.
int64_t settingOf(const Call& call, std::string_view attribute, size_t index) {
  const std::vector<int64_t>& list = call.node.attribute(attribute).integers;
  if (!list.empty() && index >= list.size()) fail("its attribute '{}' is too short", attribute);
  return list.empty() ? 0 : list[index];
}

Value flippedIf(const Call& call, int64_t direction, const Value& value) {
  if (direction == 0) return value;
  const auto list = [](int64_t number) { return Value::list({{number}}); };
  return runOp(call, "Slice", {value, list(-1), list(-INT64_MAX), list(0), list(-1)});
}

const Axis& commonFirstAxis(const Values& sequences) {
  for (const Value& sequence : sequences) {
    if (sequence.items || sequence.axes.empty()) fail("it scans what has no axis");
    const Axis &axis = sequence.axes[0], &first = sequences[0].axes[0];
    if (!axis.isFixed() && !axis.is(kTime)) refuseAcross("scans", sequence, 0);
    if (axis == first) continue;
    const std::string message = fmt::format("it scans axes of {} and {}", toString({first}), toString({axis}));
    axis.isFixed() && first.isFixed() ? throw Error(message) : throw Fallback(message);
  }
  if (sequences[0].axes[0].size == 0) fail("it scans an empty axis");
  return sequences[0].axes[0];
}

Values scanOneSequence(const Call& call, const Values& operands, std::string_view directions) {
  const Graph& body = subgraph(call, "body");
  const int64_t scanned = call.node.integer("num_scan_inputs"), states = std::ssize(operands) - scanned;
  if (scanned < 1 || states < 0 || body.inputs.size() != operands.size() || std::ssize(body.outputs) < states) {
    fail("its inputs do not match its body and 'num_scan_inputs'");
  }
  if (std::ranges::any_of(operands, [](const Value& value) { return value.items != nullptr; })) {
    fail("it is given a sequence where it needs a tensor");
  }
  Values sequences;
  for (int64_t i = 0; i < scanned; ++i) {
    const Value& input = operands[states + i];
    const Value parts = withAxisMoved(call, input, input.axisAt(settingOf(call, "scan_input_axes", i)), 0);
    sequences.push_back(flippedIf(call, settingOf(call, directions, i), parts));
  }
  const Round round = [&](Values inputs, const Values& parts, const Value&) {
    inputs.insert(inputs.end(), parts.begin(), parts.end());
    return roundOf(call.evaluation->runSubgraph(body, inputs), states);
  };
  auto [results, outputs] = scan(call.translation, commonFirstAxis(sequences),
                                 {operands.begin(), operands.begin() + states}, sequences, round);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value output = flippedIf(call, settingOf(call, "scan_output_directions", i), outputs[i]);
    results.push_back(withAxisMoved(call, output, 0, output.axisAt(settingOf(call, "scan_output_axes", i))));
  }
  return results;
}

Values scanOp(const Call& call) {
  if (call.translation.opset > 8) return scanOneSequence(call, ownOperands(call), "scan_input_directions");

  // In opset 8 every tensor has a batch first, and the first input holds lengths.
  if (call.has(0)) fail("rnnc does not read its 'sequence_lens'; a later opset has none");
  const Values operands = ownOperands(call, 1);
  if (operands.empty()) fail("it has no inputs");
  const Axis& batch = commonFirstAxis(operands);
  if (!batch.isFixed()) refuseAcross("has its batch along", operands[0], 0);
  const Round round = [&](const Values&, const Values& parts, const Value&) {
    return Scanned{{}, scanOneSequence(call, parts, "directions")};
  };
  return scan(call.translation, batch, {}, operands, round).outputs;
}

}  // namespace

void addLoopOps(OpTable& table) {
  table["Loop"] = [](const Call& call) { return Loop(call).results(); };
  table["Scan"] = scanOp;
}

}  // namespace rnnc::onnx

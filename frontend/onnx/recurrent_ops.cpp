// RNN, GRU and LSTM. Each direction of a node becomes a layer: along time, or `along` a fixed axis within a step.
// docs/reference/onnx.md says where ONNX Runtime is followed.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "frontend/onnx/ops.h"
#include "frontend/onnx/recurrent_cell.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

using Kind = RecurrentCell::Kind;
using Start = RecurrentCell::Start;

class RecurrentNode {
 public:
  explicit RecurrentNode(const Call& call)
      : call_(call),
        node_(call.node),
        translation_(call.translation),
        kind_(node_.op == "RNN"   ? Kind::Rnn
              : node_.op == "GRU" ? Kind::Gru
                                  : Kind::Lstm) {
    // ONNX's gates are z r n and i o f g. PyTorch's are r z n and i f g o.
    gateOrder_ = kind_ == Kind::Rnn   ? std::vector{0}
                 : kind_ == Kind::Gru ? std::vector{1, 0, 2}
                                      : std::vector{0, 2, 3, 1};
  }

  Values translate() {
    readAttributes();
    readInput();
    checkWeights();
    readLengths();
    std::vector<Values> results(kind_ == Kind::Lstm ? 3 : 2);
    const std::vector<Formula> functions = activations();
    const int index = translation_.recurrences.layersInScope[translation_.hint]++;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const std::string name =
          translation_.hint + (index == 0 ? "" : fmt::format("_l{}", index)) + (direction == 1 ? "_reverse" : "");
      const auto count = std::ssize(functions) / directions_;
      const auto first = functions.begin() + direction * count;
      const Values own = addLayer(name, direction, {first, first + count});
      results[0].push_back(withAxes(own[0], {steps_, {}, rows_, {hidden_}}));
      for (size_t i = 1; i < results.size(); ++i) results[i].push_back(withAxes(own[i], {{}, rows_, {hidden_}}));
    }
    Values outputs{batchFirst_ ? transposed(joined(results[0], 1), std::vector<size_t>{2, 0, 1, 3})
                               : joined(results[0], 1)};
    for (size_t i = 1; i < results.size(); ++i) outputs.push_back(inLayout(joined(results[i], 0)));
    return outputs;
  }

 private:
  /// Turns X or a state from either layout into the other, if the node's layout is 1.
  Value inLayout(const Value& value) const {
    if (value.rank() != 3) fail("{} must have three axes, but has shape {}", quote(value.name), toString(value.axes));
    return batchFirst_ ? transposed(value, std::vector<size_t>{1, 0, 2}) : value;
  }

  void readAttributes() {
    const std::string direction = node_.text("direction", "forward");
    if (direction != "forward" && direction != "reverse" && direction != "bidirectional")
      fail("its direction is {}", quote(direction));
    directions_ = direction == "bidirectional" ? 2 : 1;
    isReverse_ = direction == "reverse";
    const int64_t layout = node_.integer("layout", 0);
    if (layout != 0 && layout != 1) fail("its layout is {}", layout);
    batchFirst_ = layout == 1;
  }

  /// A fixed axis can stand for a role of the same size, along which the tensor repeats or is a constant.
  void giveRole(size_t at, char role) {
    Axes axes = x_.axes;
    axes[at] = role == kTime ? Axis::along(translation_.paces().steps()) : Axis::of(role);
    if (!x_.axes[at].isFixed() || hasRole(x_.axes, role) || translation_.frame().sizeOf(axes[at]) != x_.axes[at].size)
      return;
    if (!x_.isComputed() || unrepeated(x_).axes[at].size == 1) x_ = translation_.conform(x_, axes);
  }

  void readInput() {
    const Frame& frame = translation_.frame();
    x_ = inLayout(call_[kX]);
    if (x_.count() == 0) fail("{} has no elements", quote(x_.name));
    if (frame.hasTime) giveRole(0, kTime);
    if (frame.hasBatch) giveRole(1, kBatch);
    steps_ = x_.axes[0];
    rows_ = x_.axes[1];
    inputs_ = x_.axes[2].size;
    // A graph with no time is one step of a stream.
    isInStep_ = !steps_.is(kTime) && !(frame.mode == Mode::Streaming && !frame.hasTime && steps_ == Axis());
    const bool hasRows = isInStep_ || hasRole({rows_}, kBatch) == frame.hasBatch;
    if (!(steps_.isFixed() || steps_.is(kTime)) || !hasRows || !x_.axes[2].isFixed()) {
      fail<Misfit>("its input {}, of shape {}, does not have the steps and the sequences as its first two axes",
                   quote(x_.name), toString(call_[kX].axes));
    }
    (isInStep_ ? translation_.recurrences.areWithinStep : translation_.recurrences.areAlongTime) = true;
    if (isInStep_) return;
    translation_.recurrences.nodesAlongTime.push_back(&node_);
    needOutsideOfLoops(translation_, x_);
    if (!steps_.is(kTime)) return;
    x_ = withoutHead(translation_, translation_.inCell(x_));
    const bool givesFinalState =
        std::ranges::any_of(node_.outputs | std::views::drop(1), [](const std::string& name) { return !name.empty(); });
    presence_ = presenceOf(translation_, x_, givesFinalState ? End::Counts : End::IsCutOff);
    if (givesFinalState) needTail(translation_, x_);
  }

  /// The layer then runs along the frames of a step, and the cell hands its states to the next.
  bool hasFrames() const { return steps_.is(kTime) && steps_.size > 1; }

  /// Of an argument or a result of the layer.
  Dims shapeOf(int64_t width, bool withSteps) const {
    Dims shape{width};
    if (rows_.size > 1) shape.insert(shape.begin(), rows_.size);
    if (withSteps && steps_.size > 1) shape.insert(shape.begin(), steps_.size);
    return shape;
  }

  void checkWeights() {
    hidden_ = node_.integer("hidden_size", call_[kR].axes[call_[kR].axisAt(-1)].size);
    if (hidden_ < 1 || hidden_ > kMaxGrownElements) fail("its hidden_size is {}", hidden_);
    const int64_t rows = std::ssize(gateOrder_) * hidden_;
    const std::tuple<RecurrentInput, const char*, Axes> expected[] = {
        {kW, "W", {{directions_}, {rows}, {inputs_}}},
        {kR, "R", {{directions_}, {rows}, {hidden_}}},
        {kBias, "B", {{directions_}, {2 * rows}}},
        {kPeepholes, "P", {{directions_}, {3 * hidden_}}}};
    for (const auto& [input, role, axes] : expected) {
      if (input > kR && !call_.has(input)) continue;
      const Value& weight = call_[input];
      if (!weight.floats())
        fail("its {}, {}, must hold floats that are known before the model runs", role, quote(weight.name));
      if (weight.axes != axes)
        fail("its {}, {}, has shape {}, but needs {}", role, quote(weight.name), toString(weight.axes), toString(axes));
    }
    if (kind_ != Kind::Lstm && call_.operands.size() > kInitialC) fail("it has too many inputs");
  }

  /// The element that holds each sequence's length.
  Place placeOfLengths(const Value& lengths) {
    CellWriter& cell = translation_.cell;
    if (lengths.isComputed()) {
      // Floats are cut to whole numbers by the boundary, if they are an input as they stand.
      const Place uncut = originOf(cell, {translation_.beforeConversion(lengths).term, 0});
      const std::optional<size_t> source = translation_.sourceOf(uncut.term);
      const bool isCut = source && translation_.boundary.sources[*source].wholeNumbers.contains(uncut.index);
      return isCut ? uncut : originOf(cell, {lengths.term, 0});
    }
    const Source fixed{{lengths.name, {Axis()}, Type::Integer},
                       Tensor::ofIntegers({1}, {translation_.known(lengths.integers()->front())})};
    return Place{translation_.addSource(fixed).term, 0};
  }

  bool areAllSteps(const Value& lengths) const {
    if (!lengths.integers() || !lengths.isUniform()) return false;
    const Integer length = lengths.integers()->front();
    const std::optional<int64_t> size = translation_.frame().sizeOf(steps_);
    return length == steps_.wholeSize() || (size && translation_.frame().valueOf(length) == size);
  }

  /// The boundary checks only the lengths along time.
  void checkLengthsInStep() {
    const Value isOutside =
        apply(translation_, "Or",
              {apply(translation_, "Greater", {*lengths_, Value::scalar(static_cast<float>(steps_.size))}),
               apply(translation_, "Less", {*lengths_, Value::scalar(0)})});
    lengths_ = translation_.checked(*lengths_, isOutside, node_,
                                    fmt::format("its sequence_lens must be from 0 to {}", steps_.size));
  }

  void readLengths() {
    if (call_.has(kSequenceLens)) {
      const Value lengths = translation_.conform(call_[kSequenceLens], {rows_});
      if (lengths.type != Type::Integer || lengths.floats()) fail("its sequence_lens must hold integers");
      if (!areAllSteps(lengths)) lengths_ = lengths;
    }
    if (isInStep_ && lengths_ && lengths_->isComputed() && translation_.isCalledAsGraph) checkLengthsInStep();
    if (isInStep_) return;
    translation_.time.readsAllSteps |= !lengths_ || rows_.size > 1;
    if (!lengths_) return;
    if (translation_.order.timeIsFlipped) fail<Fallback>("it has sequence_lens, and its input is flipped in time");
    if (steps_.is(kTime)) needPlainSteps(translation_, x_);
    if (rows_.size == 1) translation_.recurrences.lengths.insert(*(place_ = placeOfLengths(*lengths_)));
  }

  /// Whether the cell's `lengths` do not say where the node's steps are.
  bool needsMask() const { return presence_ || (lengths_ && (!place_ || translation_.forms.masked)); }

  /// 1 at the node's steps, with the axes of X.
  Value mask() const {
    const Axes axes{steps_, rows_, {}};
    if (presence_) return translation_.conform(*presence_, axes);
    if (place_ && translation_.sourceOf(place_->term))
      return translation_.valueOf(translation_.inputFrom(*place_, Feed::Kind::Mask), axes);
    const TermId step = steps_.is(kTime) ? frameNumbers(translation_).term
                        : steps_.size == 1
                            ? translation_.number(0)
                            : translation_.compute({steps_.size}, {fmt::format("arange({})", steps_.size)}, {});
    return translation_.elementwise({"%0 < %1", Binds::Comparison}, {translation_.valueOf(step, {steps_, {}, {}}),
                                                                     withAxes(*lengths_, {{}, rows_, {}})});
  }

  /// For all directions.
  std::vector<Formula> activations() const {
    const Names defaults = kind_ == Kind::Rnn   ? Names{"Tanh"}
                           : kind_ == Kind::Gru ? Names{"Sigmoid", "Tanh"}
                                                : Names{"Sigmoid", "Tanh", "Tanh"};
    Names names = node_.attribute("activations").strings;
    const size_t count = defaults.size() * directions_;
    if (names.empty()) {
      for (size_t i = 0; i < count; ++i) names.push_back(defaults[i % defaults.size()]);
    }
    // The specification's own default for an RNN names two, whatever the direction.
    if (names.size() != count && !(kind_ == Kind::Rnn && names.size() == 2))
      fail("it names {} activations, but needs {}", names.size(), count);

    const Floats* lists[] = {&node_.attribute("activation_alpha").floats, &node_.attribute("activation_beta").floats};
    size_t used[] = {0, 0};
    std::vector<Formula> formulas;
    for (size_t i = 0; i < count; ++i) {
      const Activation* activation = findActivation(names[i]);
      if (!activation) fail("its activation {} is unknown", quote(names[i]));
      std::vector<Text> operands{{"$0"}};
      for (size_t k = 0; k < activation->defaults.size(); ++k) {
        const size_t at = kind_ == Kind::Rnn && lists[k]->size() == names.size() ? i : used[k]++;
        const std::optional<float> number = at < lists[k]->size() ? (*lists[k])[at] : activation->defaults[k];
        if (!number || !isLiteral(*number))
          fail("its activation {} needs a finite {}", quote(names[i]), k == 0 ? "alpha" : "beta");
        operands.push_back({literal(*number)});
      }
      formulas.push_back({fill(activation->formula, operands), Binds::Atom, activation->formula.definitions});
    }
    return formulas;
  }

  /// The blocks of H rows that `gates` name, from block `first` on.
  Weight weight(std::string suffix, RecurrentInput input, int64_t direction, std::span<const int> gates,
                int64_t first = 0) const {
    std::vector<int64_t> rows;
    for (int gate : gates) {
      for (int64_t i = 0; i < hidden_; ++i) rows.push_back((first + gate) * hidden_ + i);
    }
    if (!call_.has(input))
      return {std::move(suffix), Value::of({{std::ssize(rows)}}, Floats(rows.size()), Type::Float), ""};
    Value value = taken(taken(call_[input], 0, std::vector{direction}), 1, rows);
    value.axes.erase(value.axes.begin());
    const bool isPart = value.count() < call_[input].count(), isReordered = !std::ranges::is_sorted(gates);
    return {std::move(suffix), value, call_[input].name,
            fmt::format("{}{}{}", isPart ? "a part" : "", isPart && isReordered ? ", " : "",
                        isReordered ? "gates reordered" : "")};
  }

  std::vector<Weight> weights(const RecurrentCell& cell, int64_t direction) const {
    const std::span<const int> all = gateOrder_, hidden = cell.resetsBeforeProduct ? all.first(2) : all;
    std::vector<Weight> list{weight(".weight_ih", kW, direction, all), weight(".weight_hh", kR, direction, hidden),
                             weight(".bias_ih", kBias, direction, all),
                             weight(".bias_hh", kBias, direction, hidden, std::ssize(all))};
    if (cell.resetsBeforeProduct) {
      list.push_back(weight(".weight_hn", kR, direction, all.last(1)));
      list.push_back(weight(".bias_hn", kBias, direction, all.last(1), std::ssize(all)));
    }
    if (cell.hasPeepholes) list.push_back(weight(".peepholes", kPeepholes, direction, std::vector{0, 1, 2}));
    return list;
  }

  Value initialState(RecurrentInput input, int64_t direction) const {
    if (!call_.has(input)) return translation_.conform(Value::scalar(0), {{}, rows_, {hidden_}});
    const Value all = inLayout(call_[input]);
    const Axes axes{{directions_}, rows_, {hidden_}};
    if (all.axes[0] != axes[0] || all.axes[2] != axes[2] || all.type != Type::Float) {
      const std::string misfit =
          fmt::format("its initial state {} must hold floats of shape {}", quote(all.name), toString(axes));
      if (translation_.frame().hasTime || translation_.frame().hasBatch) throw Misfit(misfit);
      throw Error(misfit);
    }
    if (!isInStep_) needOutsideOfLoops(translation_, all);
    return sliced(translation_.conform(all, axes), 0, direction, 1);
  }

  /// If the state is a part of one input of the graph, the caller gives it under the state's own name.
  std::optional<Feed> feedOf(const Value& given) const {
    if (!given.isComputed() || isInStep_) return std::nullopt;
    // The cell's states are f32, also where the graph casts them to a narrower type.
    const Value state = given.format.digits < Format().digits ? translation_.beforeConversion(given) : given;
    const TermId origin = originOf(translation_.cell, {state.term, 0}).term;
    const std::optional<size_t> source = translation_.sourceOf(origin);
    if (!source) return std::nullopt;
    Feed feed{Feed::Kind::State, "", *source, {}, shapeOf(hidden_, false)};
    for (int64_t i = 0; i < state.count(); ++i) {
      const Place place = originOf(translation_.cell, {state.term, i});
      if (place.term != origin) return std::nullopt;
      feed.elements.push_back(place.index);
    }
    return feed;
  }

  Start startOf(const Values& starts) const {
    if (isInStep_ && steps_.size == 1) return Start::Stateless;
    if (hasFrames()) return Start::Along;
    const auto isGiven = [&](const Value& start) { return start.uniformNumber() == 0 || feedOf(start); };
    if (std::ranges::all_of(starts, isGiven)) return Start::Given;
    if (isInStep_) return Start::Along;
    return !readsOf(starts).input ? Start::ByDefault : steps_.is(kTime) ? Start::EachCall : Start::EachStep;
  }

  Reads readsOf(const Values& values) const {
    Reads reads;
    for (const Value& value : values) reads |= value.isComputed() ? translation_.cell.reads(value.term) : Reads();
    return reads;
  }

  RecurrentCell cellWith(std::vector<Formula> functions) const {
    RecurrentCell cell{kind_, std::move(functions)};
    const float clip = node_.number("clip", INFINITY);
    if (!(clip > 0)) fail("its clip is {}, but must be above 0", clip);
    if (isLiteral(clip)) cell.clip = clip;
    cell.hasPeepholes = call_.has(kPeepholes);
    cell.couplesGates = kind_ == Kind::Lstm && node_.integer("input_forget", 0) != 0;
    cell.resetsBeforeProduct = kind_ == Kind::Gru && node_.integer("linear_before_reset", 0) == 0;
    cell.takesMask = needsMask();
    const bool givesC = node_.outputs.size() > 2 && !node_.outputs[2].empty();
    cell.returnsC = kind_ == Kind::Lstm && (isInStep_ ? givesC : hasFrames() || translation_.forms.returnsC);
    return cell;
  }

  TermId declareLayer(const std::string& name, const RecurrentCell& cell, int64_t direction, bool runsBack) {
    Declaration declaration{"layer", "", {}, weights(cell, direction)};
    std::string type(cell.libraryName());
    if (!cell.isInLibrary()) {
      type = fmt::format("Onnx{}{}", type, cell.form());
      Names& cells = translation_.recurrences.cells[type];
      const size_t index = std::ranges::find(cells, cell.body()) - cells.begin();
      if (index == cells.size()) cells.push_back(cell.body());
      if (index > 0) type += std::to_string(index + 1);
      declaration.definitions = cell.definitions();
      declaration.definitions.push_back("cell " + type + cells[index]);
    }
    declaration.rest = fmt::format(" = {}{}{}{}({}, {})", steps_.size > 1 ? fmt::format("along({}) ", steps_.size) : "",
                                   runsBack && cell.start != Start::Stateless ? "reverse " : "",
                                   rows_.size > 1 ? fmt::format("each({}) ", rows_.size) : "", type, inputs_, hidden_);
    return translation_.cell.declare(name, {}, std::move(declaration));
  }

  /// Of the steps of a state.
  Value finalOf(const Value& steps, bool runsBack) const {
    if (isInStep_) return sliced(steps, 0, runsBack ? 0 : steps_.size - 1, 1);
    const TermId term = translation_.compute(translation_.cell.shape(steps.term),
                                             {!steps_.is(kTime) ? "#0"
                                              : runsBack        ? "first($0)"
                                                                : "last($0)"},
                                             {steps.term});
    translation_.cell.reads(term).total |= steps_.is(kTime);
    return translation_.valueOf(term, {{}, rows_, {hidden_}});
  }

  /// A state of the cell that takes the place of a start. Returns it, and replaces the start by its old value.
  TermId carried(const std::string& name, Value& start) {
    CellWriter& cell = translation_.cell;
    const std::optional<Feed> feed = feedOf(start);
    if (!feed) {
      TermId state = 0;
      std::tie(state, start) = startedState(translation_, name, start, !readsOf({start}).input);
      return state;
    }
    const TermId state = cell.declareState(name, feed->shape);
    translation_.addFeed(state, *feed);
    start = translation_.valueOf(state, start.axes);
    return state;
  }

  /// Returns the direction's Y, Y_h and Y_c.
  Values addLayer(const std::string& name, int64_t direction, std::vector<Formula> functions) {
    RecurrentCell cell = cellWith(std::move(functions));
    const Names states = kind_ == Kind::Lstm ? Names{".h", ".c"} : Names{".h"};
    Values starts{initialState(kInitialH, direction)};
    if (kind_ == Kind::Lstm) starts.push_back(initialState(kInitialC, direction));
    cell.start = startOf(starts);

    const bool runsBack = (isReverse_ || direction == 1) != (!isInStep_ && translation_.order.timeIsFlipped);
    if (runsBack && steps_.is(kTime) && (tailOf(x_) > 0 || translation_.forms.flushes))
      fail<Fallback>("it runs backwards over {}, which looks ahead", quote(x_.name));
    if (runsBack && steps_.is(kTime) && (hasFrames() || translation_.forms.period > 1))
      fail<Fallback>("it runs backwards over {}, in a graph with strides along time", quote(x_.name));
    if (cell.start == Start::EachCall && translation_.forms.period > 1)
      fail<Fallback>("it starts from what the graph computes, in a graph with strides along time");
    std::vector<TermId> carriers;
    for (size_t i = 0; hasFrames() && i < starts.size(); ++i) carriers.push_back(carried(name + states[i], starts[i]));
    const TermId layer = declareLayer(name, cell, direction, runsBack);
    const std::optional<Value> inside = cell.takesMask ? std::optional(mask()) : std::nullopt;
    std::vector<TermId> arguments{translation_.termOf(x_, shapeOf(inputs_, true))};
    if (inside) arguments.push_back(translation_.termOf(*inside, shapeOf(1, true)));
    for (size_t i = 0; i < starts.size(); ++i) {
      if (cell.takesStart()) {
        arguments.push_back(translation_.termOf(starts[i], shapeOf(hidden_, false)));
      } else if (std::optional<Feed> feed = feedOf(starts[i])) {
        feed->name = states[i];
        translation_.addFeed(layer, *feed);
      }
    }
    const Names suffixes = cell.returnsC ? Names{"_y", "_c"} : Names{"_y"};
    const std::vector<TermId> terms =
        translation_.cell.callOnce(layer, arguments, std::vector(suffixes.size(), shapeOf(hidden_, true)), suffixes);
    if (cell.start == Start::EachCall || cell.start == Start::EachStep)
      translation_.recurrences.startedLayers[layer] = node_.describe();
    if (cell.takesMask && place_ && translation_.sourceOf(place_->term)) {
      for (TermId result : terms) translation_.cell.reads(result).paddedToken = readsOf(starts).paddedToken;
    }

    const auto stepsOf = [&](TermId term) { return translation_.valueOf(term, {steps_, rows_, {hidden_}}); };
    const auto masked = [&](const Value& mask, const Value& value) {
      return translation_.elementwise({"where($0, $1, 0)"}, {mask, value});
    };
    const bool pads = inside && lengths_;
    Values results{pads ? masked(*inside, stepsOf(terms[0])) : stepsOf(terms[0])};
    if (place_) translation_.recurrences.zeroInPadding.insert(terms[0]);
    for (size_t i = 0; i < states.size(); ++i) {
      Value state;
      if (hasFrames()) {
        const Value next = sliced(framesOf(stepsOf(terms[i]), 0), 0, steps_.size - 1, 1);
        translation_.cell.setNext(carriers[i], translation_.termOf(next, translation_.cell.shape(carriers[i])));
        results.push_back(lastStepOf(translation_, next));
        continue;
      }
      if (i < terms.size()) {
        state = finalOf(stepsOf(terms[i]), runsBack);
        if (pads) state = masked(hasSteps(*inside), state);
      } else {
        const TermId term = translation_.compute(shapeOf(hidden_, false), {"unreadable($0)"}, {terms[0]});
        translation_.recurrences.unreadable.push_back(term);
        state = translation_.valueOf(term, {{}, rows_, {hidden_}});
      }
      if (!isInStep_ && !pads) translation_.recurrences.finalStates[state.term] = {layer, terms[0], states[i]};
      results.push_back(state);
    }
    return results;
  }

  /// 1 for a sequence that has a step.
  Value hasSteps(const Value& mask) const {
    if (!steps_.is(kTime)) return sliced(mask, 0, 0, 1);
    return withAxes(translation_.elementwise({"first($0)"}, {mask}), {{}, rows_, {}});
  }

  const Call& call_;
  const Node& node_;
  Translation& translation_;
  Kind kind_;
  /// X, and its first two axes.
  Value x_;
  Axis steps_, rows_;
  /// For each of the cell's gates, its place among the node's.
  std::vector<int> gateOrder_;
  int64_t directions_ = 1, inputs_ = 0, hidden_ = 0;
  bool isReverse_ = false, batchFirst_ = false, isInStep_ = false;
  /// None where all steps count.
  std::optional<Value> lengths_, presence_;
  /// Of the lengths, if they can be those of the cell.
  std::optional<Place> place_;
};

}  // namespace

void addRecurrentOps(OpTable& table) {
  table["RNN"] = table["GRU"] = table["LSTM"] = [](const Call& call) { return RecurrentNode(call).translate(); };
}

}  // namespace rnnc::onnx

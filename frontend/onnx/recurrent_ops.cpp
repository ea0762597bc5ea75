// RNN, GRU and LSTM. Each direction of a node becomes a layer.
// docs/reference/onnx.md says where ONNX Runtime is followed.
#include <algorithm>
#include <cmath>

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
                                  : Kind::Lstm),
        time_(translation_.frame().hasTime ? Axis::of(kTime) : Axis()),
        batch_(translation_.frame().hasBatch ? Axis::of(kBatch) : Axis()) {
    // ONNX's gates are z r n and i o f g. PyTorch's are r z n and i f g o.
    gateOrder_ = kind_ == Kind::Rnn   ? std::vector{0}
                 : kind_ == Kind::Gru ? std::vector{1, 0, 2}
                                      : std::vector{0, 2, 3, 1};
  }

  Values translate() {
    readAttributes();
    const VectorId x = readInput();
    checkWeights();
    readLengths();
    std::vector<Values> results(kind_ == Kind::Lstm ? 3 : 2);
    const std::vector<Formula> functions = activations();
    const int index = translation_.layersInScope[translation_.hint]++;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const std::string name =
          translation_.hint + (index == 0 ? "" : fmt::format("_l{}", index)) + (direction == 1 ? "_reverse" : "");
      const auto count = std::ssize(functions) / directions_;
      const auto first = functions.begin() + direction * count;
      const std::vector<VectorId> vectors = addLayer(name, direction, {first, first + count}, x);
      results[0].push_back(translation_.valueOf(vectors[0], {time_, {}, batch_, {hidden_}}));
      for (size_t i = 1; i < results.size(); ++i)
        results[i].push_back(translation_.valueOf(vectors[i], {{}, batch_, {hidden_}}));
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

  VectorId readInput() {
    const Value x = inLayout(call_[kX]);
    inputs_ = x.axes[2].size;
    // A fixed axis can stand for a role of the same size, but one step must not be broadcast to all.
    const auto fits = [&](const Axis& own, const Axis& needed) {
      return own == needed || (own.isFixed() && translation_.frame().sizeOf(needed) == own.size);
    };
    if (!fits(x.axes[0], time_) || !fits(x.axes[1], batch_) || !x.axes[2].isFixed()) {
      fail<Misfit>("its input {} does not have the steps and the sequences of the graph's inputs as its first two axes",
                   quote(x.name));
    }
    return translation_.vectorOf(translation_.conform(x, {time_, batch_, {inputs_}}));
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

  void readLengths() {
    if (call_.has(kSequenceLens)) {
      const Value given = call_[kSequenceLens];
      const Value lengths = translation_.conform(given, {batch_});
      if (lengths.type != Type::Integer || lengths.floats()) fail("its sequence_lens must hold integers");
      if (lengths.lanes()) {
        // Floats are cut to whole numbers by the boundary, if they are an input as they stand.
        const Lane uncut = translation_.beforeConversion(lengths).lanes()->front();
        const std::optional<size_t> source = translation_.sourceOf(uncut.vector);
        lengths_ =
            source && translation_.boundary.sources[*source].holdsWholeNumbers ? uncut : lengths.lanes()->front();
      } else if (const Integer length = lengths.integers()->front(); length != Integer::sizeOf(time_)) {
        const int64_t fixed = translation_.known(length);
        if (fixed != translation_.frame().sizeOf(time_)) {
          lengths_ = translation_.addSource({{given.name, {Axis()}, Type::Integer}, Tensor::ofIntegers({1}, {fixed})})
                         .lanes()
                         ->front();
        }
      }
    }
    if (!lengths_) {
      translation_.readsAllSteps = true;
      return;
    }
    if (translation_.order.timeIsFlipped) fail("it has sequence_lens, and its input is flipped in time");
    translation_.lengths.insert(*lengths_);
  }

  /// 1 at the steps before the sequence's length.
  VectorId mask() const {
    if (translation_.sourceOf(lengths_->vector)) return translation_.inputFrom(*lengths_, Feed::Kind::Mask);
    const VectorId length = translation_.vectorOf(Value::of({}, Lanes{*lengths_}, Type::Integer));
    const VectorId step = time_.is(kTime) ? translation_.stepNumber() : translation_.number(0);
    return translation_.elementwise({"%0 < %1", Binds::Comparison}, {step, length});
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
    if (!call_.has(input)) return Value::of({{hidden_}}, Floats(hidden_), Type::Float);
    const Value all = inLayout(call_[input]);
    if (all.axes[0] != Axis{directions_} || all.axes[2] != Axis{hidden_} || all.type != Type::Float) {
      fail<Misfit>("its initial state {} must hold floats of shape {}", quote(all.name),
                   toString({{directions_}, batch_, {hidden_}}));
    }
    return taken(translation_.conform(all, {{directions_}, batch_, {hidden_}}), 0, std::vector{direction});
  }

  /// If the state is a part of one input of the graph, the caller gives it under the state's own name.
  std::optional<Feed> feedOf(const Value& given) const {
    // The cell's states are f32, also where the graph casts them to a narrower type.
    const Value state = given.format.digits < Format().digits ? translation_.beforeConversion(given) : given;
    const auto source = state.lanes() ? translation_.sourceOf(state.lanes()->front().vector) : std::nullopt;
    if (!source) return std::nullopt;
    Feed feed{Feed::Kind::State, "", *source, {}};
    for (const Lane& lane : *state.lanes()) {
      if (lane.vector != state.lanes()->front().vector) return std::nullopt;
      feed.elements.push_back(lane.index);
    }
    return feed;
  }

  RecurrentCell cellWith(std::vector<Formula> functions) const {
    RecurrentCell cell{kind_, std::move(functions)};
    const float clip = node_.number("clip", INFINITY);
    if (!(clip > 0)) fail("its clip is {}, but must be above 0", clip);
    if (isLiteral(clip)) cell.clip = clip;
    cell.hasPeepholes = call_.has(kPeepholes);
    cell.couplesGates = kind_ == Kind::Lstm && node_.integer("input_forget", 0) != 0;
    cell.resetsBeforeProduct = kind_ == Kind::Gru && node_.integer("linear_before_reset", 0) == 0;
    cell.takesMask = lengths_ && translation_.forms.masked;
    cell.returnsC = kind_ == Kind::Lstm && translation_.forms.returnsC;
    return cell;
  }

  VectorId declareLayer(const std::string& name, const RecurrentCell& cell, int64_t direction, bool runsBack) {
    Declaration declaration{"layer", "", {}, weights(cell, direction)};
    std::string type(cell.libraryName());
    if (!cell.isInLibrary()) {
      Names& cells = translation_.cells;
      const size_t index = std::ranges::find(cells, cell.body()) - cells.begin();
      if (index == cells.size()) cells.push_back(cell.body());
      type = fmt::format("Onnx{}{}", type, index == 0 ? "" : std::to_string(index + 1));
      declaration.definitions = cell.definitions();
      declaration.definitions.push_back("cell " + type + cells[index]);
    }
    declaration.rest = fmt::format(" = {}{}({}, {})", runsBack ? "reverse " : "", type, inputs_, hidden_);
    return translation_.cell.declare(name, 0, std::move(declaration));
  }

  /// Returns the direction's Y, Y_h and Y_c.
  std::vector<VectorId> addLayer(const std::string& name, int64_t direction, std::vector<Formula> functions,
                                 VectorId x) {
    RecurrentCell cell = cellWith(std::move(functions));
    const Names states = kind_ == Kind::Lstm ? Names{".h", ".c"} : Names{".h"};
    Values starts{initialState(kInitialH, direction)};
    if (kind_ == Kind::Lstm) starts.push_back(initialState(kInitialC, direction));
    Reads startReads;
    for (const Value& start : starts) {
      if (start.uniformNumber() != 0 && !feedOf(start)) cell.start = Start::ByDefault;
      for (const Lane& lane : start.lanes() ? *start.lanes() : Lanes())
        startReads |= translation_.cell.reads(lane.vector);
    }
    if (cell.takesStart() && startReads.input) cell.start = time_.is(kTime) ? Start::EachCall : Start::EachStep;

    const bool runsBack = (isReverse_ || direction == 1) != translation_.order.timeIsFlipped;
    const VectorId layer = declareLayer(name, cell, direction, runsBack);
    std::vector<VectorId> arguments{x};
    if (cell.takesMask) arguments.push_back(mask());
    for (size_t i = 0; i < starts.size(); ++i) {
      if (cell.takesStart()) {
        arguments.push_back(translation_.vectorOf(starts[i]));
      } else if (std::optional<Feed> feed = feedOf(starts[i])) {
        feed->name = states[i];
        translation_.addFeed(layer, *feed);
      }
    }
    const std::vector<VectorId> steps =
        translation_.cell.callOnce(layer, arguments, hidden_, cell.returnsC ? Names{"_y", "_c"} : Names{"_y"});
    if (cell.start == Start::EachCall || cell.start == Start::EachStep)
      translation_.startedLayers[layer] = node_.describe();
    if (cell.takesMask && translation_.sourceOf(lengths_->vector)) {
      for (VectorId result : steps) translation_.cell.reads(result).paddedToken = startReads.paddedToken;
    }

    const auto masked = [&](VectorId mask, VectorId vector) {
      return translation_.elementwise({"where($0, $1, 0)"}, {mask, vector});
    };
    std::vector<VectorId> results{cell.takesMask ? masked(arguments[1], steps[0]) : steps[0]};
    if (lengths_) translation_.zeroInPadding.insert(steps[0]);
    for (size_t i = 0; i < states.size(); ++i) {
      const bool isReadable = i < steps.size();
      const Formula end{!time_.is(kTime) ? "#0" : runsBack ? "first($0)" : "last($0)"};
      VectorId state = isReadable ? translation_.elementwise(end, {steps[i]})
                                  : translation_.compute(hidden_, {"unreadable($0)"}, {steps[0]});
      if (isReadable && cell.takesMask) state = masked(translation_.elementwise({"first($0)"}, {arguments[1]}), state);
      translation_.finalStates[state] = {layer, steps[0], states[i], isReadable};
      results.push_back(state);
    }
    return results;
  }

  const Call& call_;
  const Node& node_;
  Translation& translation_;
  Kind kind_;
  Axis time_, batch_;
  /// For each of the cell's gates, its place among the node's.
  std::vector<int> gateOrder_;
  int64_t directions_ = 1, inputs_ = 0, hidden_ = 0;
  bool isReverse_ = false, batchFirst_ = false;
  std::optional<Lane> lengths_;
};

}  // namespace

void addRecurrentOps(OpTable& table) {
  table["RNN"] = table["GRU"] = table["LSTM"] = [](const Call& call) { return RecurrentNode(call).translate(); };
}

}  // namespace rnnc::onnx

// The statements of a random cell: values, layers and recurrences.
#include "test/random/generator.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "test/random/axes.h"
#include "test/random/expressions.h"
#include "test/random/motifs.h"

namespace rnnc::random {
namespace {

constexpr int kMaxLayerDepth = 2;
/// Only with a smaller H may a cell of the file be copied by a modifier.
constexpr int64_t kMaxCopiedHidden = 48;
constexpr size_t kMaxRecurrences = 4;

class CellWriter {
 public:
  explicit CellWriter(FileDraft& file, int depth = 0, int reversals = 0)
      : file_(file), random_(file.random), cell_{file, depth, reversals} {}

  void writeEntry() {
    declare("input", {"", random_.chance(0.3) ? file_.profile.hidden : random_.between(1, 20), Rate::Step, {}, true});
    if (random_.chance(0.3)) declare("input", {"", drawWidth(file_), Rate::Step, {}, true});
    if (random_.chance(0.4)) declare("static", {"", drawWidth(file_), Rate::Sequence, {}, true});
    hasAxes() && (wantsWideState() || random_.chance(0.75)) ? writeShortBody() : writeLongBody();
    addOutputs();
    file_.text += fmt::format("cell Model(H = {}) {{\n{}}}\n", file_.profile.hidden, cell_.body);
  }

 private:
  // It compiles quickly, and leaves each of its layers alone with the passes.
  void writeShortBody() {
    int64_t statements = random_.oneOf({1, 1, 1, 2});
    if (wantsWideState()) {
      random_.chance(0.4) ? addOwnLayer() : Motif(cell_).addAny();
      --statements;
    } else if (file_.profile.hidden > kMaxCopiedHidden && random_.chance(0.4)) {
      addLibraryRecurrence();
    }
    for (; statements > 0; --statements) addStatementWithAxes();
  }

  void writeLongBody() {
    if (random_.chance(0.3)) addTable(declare("input", {"", 0, Rate::Step}));
    if (random_.chance(0.2)) addTable(declare("static", {"", 0, Rate::Sequence}));
    if (hasAxes() && random_.chance(0.6)) addShapedArgument();
    if (random_.chance(0.2)) addGappyInput();
    if (random_.chance(0.2)) addUnusedValue();
    addStatements(random_.between(0, 2));
    if (random_.chance(0.95)) addRecurrence();
    if (hasAxes()) addStatementWithAxes();
    addStatements(random_.between(0, 3));
    if (random_.chance(0.3)) addSlowOutput(Rate::Sequence);
    if (random_.chance(0.2)) addSlowOutput(Rate::Constant);
  }

  bool wantsWideState() const { return file_.profile.wideState > 0; }
  bool hasAxes() const { return file_.profile.hasAxes; }

  /// Returns the outputs. `staticChance` is that of an argument which is slow enough. A cell for a `stack` has one
  /// output, as wide as its first argument.
  std::vector<Term> writeLayer(const std::string& name, std::span<const Term> arguments, double staticChance = 0.7,
                               bool isStacked = false) {
    for (const Term& argument : arguments) {
      const Term parameter =
          declare(argument.rate < Rate::Step && random_.chance(staticChance) ? "static" : "input", argument);
      if (parameter.width == 0) addTable(parameter);
    }
    if (hasAxes() && (wantsWideState() || random_.chance(0.5))) {
      wantsWideState() ? Motif(cell_).addAny() : addStatementWithAxes();
    } else {
      if (random_.chance(0.6)) addRecurrence();
      if (random_.chance(0.5)) addLayer();
      addStatements(random_.between(0, 1));
    }
    if (hasAxes() && random_.chance(0.3)) addPick();
    const std::vector<Term> outputs = isStacked ? std::vector{addResidualOutput()} : addOutputs();
    file_.text += fmt::format("cell {}(H) {{\n{}}}\n\n", name, cell_.body);
    return outputs;
  }

  Term declare(std::string_view keyword, Term term) {
    term.text = file_.freshName(term.width == 0 ? "token" : "x");
    cell_.line("{} {}: {}", keyword, term.text, term.width == 0 ? "int" : "[" + cell_.dimension(term.width) + "]");
    if (term.width == 0) return cell_.tokens.emplace_back(term);
    return cell_.offer(term.text, term);
  }

  // Values

  void addStatements(int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t choice = random_.between(0, 9);
      if (hasAxes() && random_.chance(0.5)) {
        addStatementWithAxes();
      } else if (choice < 3 && file_.hasRoom()) {
        addLayer();
      } else if (choice < 4 && file_.hasRoom() && !isInRecurrence_) {
        addRecurrence();
      } else if (choice < 6) {
        addPick();
      } else {
        const Rate limit = random_.chance(0.8) ? Rate::Step : random_.oneOf({Rate::Sequence, Rate::Constant});
        cell_.define(drawExpression(cell_, drawWidth(file_), limit, 3));
      }
    }
  }

  void addTable(const Term& token) {
    const int64_t rows = random_.between(1, 30), width = drawWidth(file_);
    const std::string name = file_.freshName("table");
    if (hasAxes() && random_.chance(0.5)) return addSelection(cell_, token, rows / 4 + 1);
    const bool isLayer = random_.chance(0.5);
    if (isLayer) {
      cell_.line("layer {} = Embedding({}, {})", name, rows, cell_.dimension(width));
    } else {
      cell_.line("param {}: [{}, {}] = normal(1)", name, rows, cell_.dimension(width));
    }
    file_.coverage.noteIf(!isLayer, "table");
    file_.coverage.noteIf(token.rate == Rate::Sequence, "static token");
    cell_.define({name + (isLayer ? "(" + token.text + ")" : "[" + token.text + "]"), width, token.rate, {}, true});
  }

  void addGappyInput() {
    const std::string name = file_.freshName(kGappyPrefix);
    Term filled = drawExpression(cell_, drawWidth(file_), Rate::Step, 1);
    cell_.line("input {}: [{}]", name, cell_.dimension(filled.width));
    filled.text = fmt::format("where(isnan({0}), {1}, {0})", name, filled.text);
    filled.rate = Rate::Step;
    cell_.define(filled);
  }

  void addUnusedValue() {
    const Term product = project(cell_, cell_.values.front().term, drawWidth(file_));
    cell_.line("{} = {}", file_.freshName("unused"), product.text);
    file_.coverage.note("unused value");
  }

  void addPick() {
    const auto settled = std::ranges::find_if(cell_.values.rbegin(), cell_.values.rend(), [&](const auto& value) {
      return file_.isSettled(value.term) && (value.term.rate == Rate::Step || random_.chance(0.3));
    });
    if (settled == cell_.values.rend()) return;
    const Term source = settled->term;
    cell_.define({fmt::format("{}({})", random_.oneOf({"first", "last"}), source.text), source.width, Rate::Sequence});
  }

  // Layers

  void addLayer() {
    const int64_t choice = random_.between(0, 9);
    if (choice < 2) return addLinear();
    if (choice < (cell_.depth == 0 ? 5 : 7) || cell_.depth == kMaxLayerDepth) return addLibraryRecurrence();
    addOwnLayer();
  }

  void addLinear() {
    const Term source = drawValue(cell_, Rate::Step);
    const int64_t width = drawWidth(file_);
    const std::string name = file_.freshName("linear");
    cell_.line("layer {} = Linear({}, {})", name, cell_.dimension(source.width), cell_.dimension(width));
    std::vector<Term> arguments = {source};
    if (random_.chance(0.5)) {
      arguments.push_back(drawExpression(cell_, source.width, random_.oneOf({Rate::Sequence, Rate::Step}), 1));
      file_.coverage.note("layer called twice");
    }
    for (const Term& argument : arguments) {
      file_.work += width * source.width;
      cell_.define({fmt::format("{}({})", name, argument.text), width, argument.rate, argument.recurrences});
    }
  }

  /// "reverse " or "".
  std::string_view drawDirection(const Term& reads) {
    const bool reversed = file_.isSettled(reads) && random_.chance(0.55);
    file_.coverage.noteIf(reversed && cell_.reversals > 0, "two reversals");
    file_.coverage.noteIf(cell_.depth > 0, "nested layer");
    file_.coverage.noteIf(!file_.isSettled(reads), "layer in a cycle");
    return reversed ? "reverse " : "";
  }

  void addLibraryRecurrence() {
    const Term source = drawValue(cell_, Rate::Step);
    const auto [kind, gates] = random_.oneOf({std::pair("Rnn", 1), {"Gru", 3}, {"Lstm", 4}});
    const int64_t width = std::min(drawWidth(file_), file_.profile.hidden + 1);
    const std::string name = file_.freshName("rnn");
    cell_.line("layer {} = {}{}({}, {})", name, drawDirection(source), kind, cell_.dimension(source.width),
               cell_.dimension(width));
    file_.work += gates * width * (source.width + width);
    cell_.define({fmt::format("{}({})", name, source.text), width, Rate::Step, source.recurrences});
  }

  void addOwnLayer() {
    std::vector<Term> arguments = {drawValue(cell_, Rate::Step)};
    if (random_.chance(0.4)) arguments.push_back(drawValue(cell_, random_.oneOf({Rate::Sequence, Rate::Step})));
    if (!cell_.tokens.empty() && random_.chance(0.4)) arguments.push_back(random_.oneOf(cell_.tokens));
    Term reads;
    std::string list;
    for (const Term& argument : arguments) {
      reads.dependOn(argument);
      list += (list.empty() ? "" : ", ") + argument.text;
    }
    const std::string_view direction = drawDirection(reads);
    const std::string cellName = file_.freshName("Cell"), name = file_.freshName("inner");
    CellWriter inner(file_, cell_.depth + 1, cell_.reversals + (direction.empty() ? 0 : 1));
    std::string targets;
    for (const Term& output : inner.writeLayer(cellName, arguments)) {
      targets += (targets.empty() ? "" : ", ") + cell_.offer(file_.freshName("v"), output).text;
    }
    cell_.line("layer {} = {}{}(H)", name, direction, cellName);
    cell_.line("{} = {}({})", targets, name, list);
  }

  // Several axes

  void addShapedArgument() {
    const Axes axes = drawAxes(file_);
    addChain(cell_, declareShaped(cell_, axes, random_.oneOf({Rate::Step, Rate::Step, Rate::Sequence})));
  }

  void addStatementWithAxes() {
    const int64_t choice = random_.between(0, 19);
    if (choice < 8) return Motif(cell_).addAny();
    if (choice < 10) return addSampler(cell_);
    if (choice < 14 && file_.hasRoom()) return addModifiedLibraryLayer();
    if (choice < 18 && file_.hasRoom() && cell_.depth < kMaxLayerDepth && file_.profile.hidden <= kMaxCopiedHidden) {
      return random_.chance(0.6) ? addModifiedOwnLayer() : random_.chance(0.5) ? addStackedOwnLayer() : addOwnLayer();
    }
    const Axes axes = drawAxes(file_);
    addChain(cell_, drawShaped(cell_, axes, random_.oneOf({Rate::Step, Rate::Step, Rate::Sequence})));
  }

  /// How many parts `each` or `along` has, where one takes so much work.
  int64_t drawParts(int64_t work) {
    return std::min<int64_t>(random_.oneOf({1, 2, 2, 3, 3, 5, 8, 12, 17, 24}),
                             std::max<int64_t>(file_.profile.work / 4 / work, 3));
  }

  void addModifiedLibraryLayer() {
    const int64_t width = random_.oneOf({1, 2, 4, 6, 8, 16, 18});
    std::vector<std::string_view> words = {"each", "along", "stack"};
    std::ranges::rotate(words, words.begin() + random_.between(0, 2));
    if (random_.chance(0.5)) std::swap(words[0], words[1]);
    words.resize(random_.between(0, 2));
    Axes axes;
    std::string modifiers;
    int64_t copies = 1;
    for (const std::string_view word : words) {
      const int64_t count =
          word == "stack" || copies > 3 ? random_.between(1, 3) : drawParts(6 * copies * width * width);
      modifiers += fmt::format("{}({}) ", word, count);
      copies *= count;
      if (word != "stack") axes.push_back(count);
    }
    axes.push_back(width);
    Term term = drawShaped(cell_, axes, Rate::Step).term;
    modifiers += drawDirection(modifiers.find("along") == std::string::npos ? term : Term());
    const std::string name = file_.freshName("copies");
    const int64_t outputs = modifiers.find("stack") == std::string::npos ? width * random_.oneOf({1, 1, 2}) : width;
    double scale = 1;
    if (words.empty() || random_.chance(0.3)) {
      const int64_t taps = random_.between(1, 4), dilation = random_.oneOf({1, 1, 2, 3, 8});
      const int64_t groups = random_.oneOf<int64_t>({1, 1, width, std::gcd(width, 2)});
      cell_.line("layer {} = {}Conv1d({}, {}, {}, {}, G = {})", name, modifiers, width, outputs, taps, dilation,
                 groups);
      scale = std::sqrt(static_cast<double>(groups) / static_cast<double>(width));
    } else {
      cell_.line("layer {} = {}{}({}, {})", name, modifiers, random_.oneOf({"Linear", "Rnn", "Gru", "Lstm"}), width,
                 outputs);
    }
    file_.work += copies * 6 * width * outputs;
    axes.back() = outputs;
    const std::string result = cell_.name(fmt::format("{:.3} * {}({})", scale, name, term.text));
    offerShaped(cell_, {{result, elementsOf(axes), Rate::Step, term.recurrences}, axes});
  }

  void addStackedOwnLayer() {
    const int64_t count = random_.between(1, 3), before = file_.work;
    Term source = drawExpression(cell_, drawWidth(file_), Rate::Step, 0);
    source.rate = Rate::Step;
    const std::string_view direction = drawDirection(source);
    const std::string cellName = file_.freshName("Cell"), name = file_.freshName("copies");
    const Term output = CellWriter(file_, cell_.depth + 1).writeLayer(cellName, {&source, 1}, 0, true).front();
    file_.work += (count - 1) * (file_.work - before);
    cell_.line("layer {} = stack({}) {}{}(H)", name, count, direction, cellName);
    cell_.define({fmt::format("{}({})", name, source.text), source.width, Rate::Step, output.recurrences});
  }

  // To the cell inside `along`, the parts are the steps, and so it depends on no recurrence around it.
  void addModifiedOwnLayer() {
    const bool isAlong = random_.chance(0.5);
    const int64_t count = cell_.depth == 0 ? drawParts(1000 + 8 * file_.profile.hidden * file_.profile.hidden)
                                           : random_.between(1, 3),
                  width = random_.between(1, 8);
    const Term parts = drawShaped(cell_, {count, width}, Rate::Step).term;
    std::vector<Term> arguments = {parts}, parameters = {{"", width, Rate::Step}};
    if (random_.chance(0.5)) {
      arguments.push_back(isAlong ? drawValue(cell_, Rate::Step) : drawShaped(cell_, {count, 3}, Rate::Sequence).term);
      parameters.push_back({"", isAlong ? arguments.back().width : 3, Rate::Sequence});
    }
    if (!cell_.tokens.empty() && random_.chance(0.5)) {
      parameters.push_back(arguments.emplace_back(random_.oneOf(cell_.tokens)));
    }
    Term reads;
    std::string list;
    for (size_t i = 0; i < arguments.size(); ++i) {
      reads.dependOn(arguments[i]);
      list += (list.empty() ? "" : ", ") + arguments[i].text;
      if (!isAlong) parameters[i].recurrences = arguments[i].recurrences;
    }
    const std::string_view direction = drawDirection(isAlong ? Term() : reads);
    const std::string cellName = file_.freshName("Cell"), name = file_.freshName("copies");
    const int64_t before = file_.work;
    const int64_t allowed = std::exchange(file_.profile.work, before + (file_.profile.work - before) / count);
    const std::vector<Term> outputs = CellWriter(file_, cell_.depth + 1).writeLayer(cellName, parameters, 1);
    file_.profile.work = allowed;
    file_.work += (count - 1) * (file_.work - before);
    std::vector<std::string> targets(outputs.size());
    for (std::string& target : targets) target = file_.freshName("t");
    cell_.line("layer {} = {}({}) {}{}(H)", name, isAlong ? "along" : "each", count, direction, cellName);
    cell_.line("{} = {}({})", fmt::join(targets, ", "), name, list);
    // An output of `along` may lack the axis, which the product then gives it.
    const std::string scales = drawShaped(cell_, {count, 1}, Rate::Constant).term.text;
    for (size_t i = 0; i < outputs.size(); ++i) {
      Term term{fmt::format("{} * {}", scales, targets[i]), count * outputs[i].width};
      term.dependOn(reads);
      if (!isAlong) term.dependOn(outputs[i]);
      offerShaped(cell_, {term, {count, outputs[i].width}});
    }
  }

  // Recurrences

  /// A state may come to depend on anything in the cell.
  Recurrences reachOf(size_t number) const {
    Recurrences reach;
    for (const auto& value : cell_.values) reach |= value.term.recurrences;
    return reach.set(number);
  }

  void addShapedRecurrence() {
    const size_t number = file_.recurrenceCount++;
    const Axes axes = drawAxes(file_);
    Shaped state{{file_.freshName("S"), elementsOf(axes), Rate::Step, reachOf(number)}, axes};
    cell_.line("state {}: {}{}", state.term.text, axes, random_.oneOf({"", " = 0.5"}));
    file_.coverage.note("state with several axes");
    file_.open.set(number);
    isInRecurrence_ = true;
    if (random_.chance(0.5)) addChain(cell_, state);
    addStatements(random_.oneOf({0, 0, 1}));
    const std::string next = drawShapedUpdate(cell_, state);
    cell_.line("{}' = {}", state.term.text, next);
    isInRecurrence_ = false;
    file_.open.reset(number);
    state.term.text += "'";
    addChain(cell_, state);
  }

  void addRecurrence() {
    if (file_.recurrenceCount == kMaxRecurrences) return;
    if (hasAxes() && random_.chance(0.6)) return addShapedRecurrence();
    const size_t number = file_.recurrenceCount++;
    const Term driver = drawValue(cell_, Rate::Step);
    const Recurrences reach = reachOf(number);
    std::vector<Term> states;
    for (int64_t count = random_.oneOf({1, 1, 2, 2, 3}); std::ssize(states) < count;) {
      const int64_t width = states.empty() && number == 0 ? file_.profile.hidden : drawWidth(file_);
      const std::string name = file_.freshName("h");
      cell_.line("state {}: [{}]{}", name, cell_.dimension(width), random_.oneOf({"", "", " = 0.5", " = -0.25"}));
      states.push_back(cell_.offer(name, {"", width, Rate::Step, reach}));
      file_.coverage.noteIf(width != states.front().width, "states of several widths");
    }
    file_.open.set(number);
    isInRecurrence_ = true;
    addStatements(random_.oneOf({0, 0, 1, 2}));
    for (const Term& state : states) {
      const bool isPlain = &state != &states.front() && random_.chance(0.4);
      const std::string next =
          isPlain ? drawPlainUpdate(state, states.front(), driver) : drawGatedUpdate(state, driver);
      cell_.line("{}' = {}", state.text, next);
      cell_.offer(state.text + "'", state);
    }
    isInRecurrence_ = false;
    file_.open.reset(number);
  }

  std::string drawPlainUpdate(const Term& state, const Term& sibling, const Term& driver) {
    const int64_t choice = random_.between(0, 2);
    if (choice == 0 && sibling.width == state.width) {
      file_.coverage.note("state copied from a state");
      return sibling.text;
    }
    if (choice == 1) {
      file_.coverage.note("slow or narrow next value");
      const bool isNarrow = random_.chance(0.5);
      const Term next = drawExpression(cell_, isNarrow ? 1 : state.width, isNarrow ? Rate::Step : Rate::Sequence, 1);
      return fmt::format("tanh({})", next.text);
    }
    file_.coverage.note("state outside a cycle");
    return driver.width == state.width ? driver.text : project(cell_, driver, state.width).text;
  }

  // The state is bounded and forgets, so errors die away.
  std::string drawGatedUpdate(const Term& state, const Term& driver) {
    const int64_t count = file_.hasRoom() ? random_.between(1, 4) : 1;
    const std::vector<std::string> gates = drawGates(state, driver, count);
    if (count == 1) return fmt::format("0.3 * {} + 0.7 * tanh({})", state.text, gates[0]);
    if (count == 2) return fmt::format("mix(sigmoid({}), {}, tanh({}))", gates[0], state.text, gates[1]);
    const std::string sum =
        fmt::format("0.8 * sigmoid({}) * {} + sigmoid({}) * tanh({})", gates[0], state.text, gates[1], gates[2]);
    return count == 3 ? sum : fmt::format("sigmoid({}) * tanh({})", gates[3], sum);
  }

  std::vector<std::string> drawGates(const Term& state, const Term& driver, int64_t count) {
    const int64_t width = count * state.width;
    std::string sum;
    const int64_t choice = random_.between(0, 9);
    const Term feedback = random_.chance(0.5) ? state : drawExpression(cell_, state.width, Rate::Step, 2);
    if (choice < 4) {
      sum = project(cell_, concatenate(driver, feedback), width).text;
    } else {
      sum = project(cell_, driver, width).text;
      // The rest have no product in the loop, unless `feedback` does.
      if (choice < 8) sum += " + " + project(cell_, feedback, width).text;
    }
    if (random_.chance(0.8)) sum += " + " + drawParam(cell_, width).text;
    std::vector<std::string> gates;
    std::string targets;
    for (int64_t i = 0; i < count; ++i) targets += (i == 0 ? "" : ", ") + gates.emplace_back(file_.freshName("g"));
    cell_.line("{} = split({}, {})", targets, sum, count);
    if (choice >= 8) gates.front() += " + 0.5 * " + feedback.text;
    if (random_.chance(0.5)) gates.back() += " + 0.5 * " + drawExpression(cell_, state.width, Rate::Step, 2).text;
    return gates;
  }

  // Outputs

  Term addOutput(const Term& term) {
    cell_.line("output {} = {}", file_.freshName("y"), term.text);
    return term;
  }

  void addSlowOutput(Rate limit) {
    if (limit == Rate::Sequence) addPick();
    const Term output = addOutput(drawExpression(cell_, drawWidth(file_), limit, 1));
    file_.coverage.note(output.rate == Rate::Constant ? "constant output" : "per-sequence output");
  }

  Term addResidualOutput() {
    Term sum = cell_.values.front().term;
    for (const auto& [term, isRead] : std::vector(cell_.values)) {
      if (isRead || term.text.starts_with('x')) continue;
      const Term part = project(cell_, term, sum.width);
      sum.text = fmt::format("0.7 * ({} + {})", sum.text, part.text);
      sum.dependOn(part);
    }
    return addOutput(sum);
  }

  // Every computed value that nothing reads becomes an output, so that a fault in it shows.
  std::vector<Term> addOutputs() {
    const int64_t width = drawWidth(file_);
    std::vector<Term> outputs = {addOutput(drawExpression(cell_, width, Rate::Step, random_.between(0, 3)))};
    for (const auto& [term, isRead] : cell_.values) {
      if (!isRead && (term.text.starts_with('v') || term.text.ends_with('\''))) outputs.push_back(addOutput(term));
    }
    for (const Term& output : outputs)
      file_.coverage.noteIf(cell_.depth == 0 && output.rate == Rate::Step, "per-step output");
    return outputs;
  }

  FileDraft& file_;
  Random& random_;
  CellDraft cell_;
  bool isInRecurrence_ = false;
};

}  // namespace

std::string generateModel(Random& random, const Profile& profile, Coverage& coverage) {
  FileDraft file{random, coverage, profile};
  CellWriter(file).writeEntry();
  coverage.noteSource(file.text);
  return file.text;
}

}  // namespace rnnc::random

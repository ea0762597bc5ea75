#include "test/random/axes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>

#include "test/random/expressions.h"

namespace rnnc::random {
namespace {

/// The largest elements of this many computed vectors are unlikely to lie within rounding of each other.
constexpr int64_t kMaxComputedChoices = 300;

int64_t mostElements(const FileDraft& file) { return std::clamp<int64_t>(file.profile.work / 64, 24, 600); }

int64_t drawLength(Random& random) { return random.oneOf<int64_t>({1, 2, 2, 3, 3, 4, 5, 8, 16, 17}); }

/// Each form is a member that writes one line, or gives nothing if it does not suit `v`.
class Step {
 public:
  using Result = std::optional<Shaped>;

  Step(CellDraft& cell, const Shaped& source)
      : cell_(cell), random_(cell.file.random), v_(source.term.text), axes_(source.axes), reads_(source.term) {}

  Result transpose() {
    if (axes_.size() < 2) return {};
    std::vector<size_t> order(axes_.size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random_.between(0, static_cast<int64_t>(i))]);
    Axes axes;
    for (const size_t axis : order) axes.push_back(axes_[axis]);
    return write(axes, "transpose({}, {})", v_, fmt::join(order, ", "));
  }

  Result index() {
    Axes axes;
    std::vector<std::string> indices;
    for (const int64_t length : axes_) {
      const int64_t begin = random_.between(0, (length - 1) / 2), end = random_.between((length + 2) / 2, length);
      const int64_t step = random_.oneOf({1, 1, 2, 3});
      if (axes_.size() > 2 && random_.chance(0.3)) {
        indices.push_back(std::to_string(random_.between(-length, length - 1)));
      } else if (random_.chance(0.4)) {
        indices.emplace_back(":");
        axes.push_back(length);
      } else {
        indices.push_back(fmt::format("{}:{}:{}", begin - length, end, step));
        axes.push_back((end - begin + step - 1) / step);
        cell_.file.coverage.noteIf(step > 1, "range with a step");
      }
    }
    if (axes.size() < 2) {
      indices.emplace_back("None");
      axes.push_back(1);
    }
    return write(axes, "{}[{}]", v_, fmt::join(indices, ", "));
  }

  Result regroup() {
    const int64_t elements = elementsOf(axes_), first = std::gcd(elements, drawLength(random_));
    return write({first, elements / first}, "reshape({}, {}, -1)", v_, first);
  }

  Result broadcast() {
    Axes axes = axes_, own = axes_;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] == 1) axes[i] = own[i] = random_.between(1, 3);
      if (axes_[i] > 1 && random_.chance(0.5)) own[i] = 1;
    }
    if (own.size() > 1 && own.front() == 1) own.erase(own.begin());
    const std::string other = operand(own);
    cell_.file.coverage.noteIf(own != axes, "broadcast over an axis");
    switch (random_.between(0, 3)) {
      case 0: return write(axes, "0.7 * {} + 0.4 * {}", v_, other);
      case 1: return write(axes, "tanh({}) * {}", other, v_);
      case 2: return write(axes, "max({}, {})", v_, other);
      default: return write(axes, "{} / (1.5 + tanh({}) ** 2)", v_, other);
    }
  }

  Result reduce() {
    const size_t axis = drawAxis();
    const std::string_view name = random_.oneOf({"sum", "mean", "amax", "cumsum"});
    const double scale = name.ends_with("sum") ? 1 / static_cast<double>(axes_[axis]) : 1;
    return write(with(axis, name == "cumsum" ? axes_[axis] : 1), "{:.3} * {}({}, axis = {})", scale, name, v_, axis);
  }

  // The two tanh keep a gradient from cancelling exactly, as that of a shift or of the result's sum would.
  Result normalise() {
    const size_t axis = drawAxis();
    if (axes_[axis] < 2) return {};
    const char* name = axes_[axis] < 4 ? random_.oneOf({"softmax", "log_softmax"})
                                       : random_.oneOf({"softmax", "log_softmax", "layer_norm", "rms_norm"});
    return write(axes_, "tanh(0.5 * {}(tanh({} + {}), axis = {}))", name, v_, operand(axes_, Rate::Constant),
                 static_cast<int64_t>(axis) - std::ssize(axes_));
  }

  Result join() {
    const size_t axis = drawAxis();
    const int64_t length = random_.chance(0.3) ? axes_[axis] : random_.between(1, 3);
    const Axes axes = with(axis, axes_[axis] + length);
    if (elementsOf(axes) > mostElements(cell_.file)) return {};
    if (random_.chance(0.7)) return write(axes, "concat({}, {}, axis = {})", operand(with(axis, length)), v_, axis);
    const int64_t before = random_.between(0, length);
    return write(axes, "pad({}, {}, {}, axis = {})", v_, before, length - before, axis);
  }

  Result timesVector() {
    if (axes_.size() < 2) return {};
    Axes vector(axes_.begin(), axes_.end() - 2);
    for (int64_t& length : vector) length = random_.chance(0.3) ? 1 : length;
    vector.push_back(axes_.back());
    cell_.file.coverage.noteIf(reads_.rate == Rate::Step, "per-step matrix");
    return product({axes_.begin(), axes_.end() - 1}, axes_.back(), fmt::format("{} @ {}", v_, operand(vector)));
  }

  Result matrixTimes() {
    const bool isSquare = axes_.size() > 1 && axes_.back() == axes_[axes_.size() - 2];
    const Axes axes = with(axes_.size() - 1, drawLength(random_));
    if (elementsOf(axes) > mostElements(cell_.file) || axes_.size() > 3) return {};
    Axes matrix = isSquare || random_.chance(0.4) ? axes : Axes{axes.back()};
    matrix.push_back(axes_.back());
    if (elementsOf(matrix) > 2 * mostElements(cell_.file)) return {};
    return product(axes, axes_.back(), fmt::format("{} @ {}", operand(matrix), v_));
  }

  Result matmul() {
    const Axes axes = with(axes_.size() - 1, drawLength(random_));
    if (axes_.size() < 2 || elementsOf(axes) > mostElements(cell_.file)) return {};
    return product(axes, axes_.back(), fmt::format("matmul({}, {})", v_, operand({axes_.back(), axes.back()})));
  }

  Result outer() {
    Axes axes = axes_;
    axes.push_back(drawLength(random_));
    if (axes.size() > 4 || elementsOf(axes) > mostElements(cell_.file)) return {};
    const Axes other = random_.chance(0.5) ? Axes{axes.back()} : with(axes_.size() - 1, axes.back());
    return write(axes, "outer({}, tanh({}))", v_, operand(other));
  }

  Result convolve() {
    if (axes_.size() < 2 || axes_.size() > 3) return {};
    const bool transposed = random_.chance(0.4);
    const int64_t groups = std::gcd(axes_[0], random_.between(1, 4)), outputs = random_.between(1, 4);
    Axes axes = {groups * outputs}, strides, paddings, dilations, extras;
    Axes weights = transposed ? Axes{axes_[0], outputs} : Axes{groups * outputs, axes_[0] / groups};
    int64_t terms = axes_[0] / groups;
    for (const int64_t length : std::span(axes_).subspan(1)) {
      const int64_t taps = weights.emplace_back(random_.between(1, 3));
      const int64_t stride = strides.emplace_back(random_.oneOf({1, 1, 2, 3}));
      const int64_t reach = dilations.emplace_back(random_.oneOf({1, 1, 2})) * (taps - 1) + 1;
      const int64_t padding = paddings.emplace_back(random_.between(0, reach / 2));
      const int64_t extra = extras.emplace_back(random_.between(0, stride - 1));
      const int64_t room =
          transposed ? (length - 1) * stride + reach - 2 * padding + extra : length + 2 * padding - reach + 1;
      if (room < 1) return {};
      axes.push_back(transposed ? room : (room - 1) / stride + 1);
      terms *= taps;
    }
    if (std::max(elementsOf(axes), elementsOf(weights)) > 2 * mostElements(cell_.file)) return {};
    return product(axes, terms,
                   fmt::format("conv{}({}, {}, stride = {}, padding = {}, dilation = {}, groups = {}{})",
                               transposed ? "_transpose" : "", v_, operand(weights), strides, paddings, dilations,
                               groups, transposed ? fmt::format(", output_padding = {}", extras) : ""));
  }

 private:
  size_t drawAxis() { return random_.between(0, std::ssize(axes_) - 1); }

  Axes with(size_t axis, int64_t length) const {
    Axes axes = axes_;
    axes[axis] = length;
    return axes;
  }

  std::string operand(const Axes& axes, Rate limit = Rate::Step) {
    const Term term = drawShaped(cell_, axes, limit).term;
    reads_.dependOn(term);
    return term.text;
  }

  Shaped product(const Axes& axes, int64_t terms, const std::string& text) {
    cell_.file.work += terms * elementsOf(axes);
    return write(axes, "{:.3} * ({})", 1 / std::sqrt(static_cast<double>(terms)), text);
  }

  template <typename... Args>
  Shaped write(const Axes& axes, fmt::format_string<Args...> format, Args&&... args) {
    Term term{cell_.file.freshName("t"), elementsOf(axes)};
    term.dependOn(reads_);
    cell_.line("{} = {}", term.text, fmt::format(format, std::forward<Args>(args)...));
    cell_.file.work += term.width;
    return {term, axes};
  }

  CellDraft& cell_;
  Random& random_;
  std::string v_;
  Axes axes_;
  Term reads_;
};

constexpr Step::Result (Step::* kForms[])() = {
    &Step::transpose, &Step::index,     &Step::regroup,  &Step::broadcast,   &Step::reduce,
    &Step::reduce,    &Step::normalise, &Step::join,     &Step::timesVector, &Step::matrixTimes,
    &Step::matmul,    &Step::outer,     &Step::convolve, &Step::convolve};

Shaped declareParam(CellDraft& cell, const Axes& axes) {
  const std::string name = cell.file.freshName("P");
  cell.line("param {}: {} = normal(1)", name, axes);
  return {{.text = name, .width = elementsOf(axes), .isRaw = true}, axes};
}

}  // namespace

int64_t elementsOf(const Axes& axes) { return std::reduce(axes.begin(), axes.end(), int64_t{1}, std::multiplies()); }

Axes drawAxes(FileDraft& file) {
  while (true) {
    Axes axes(file.random.between(2, 3));
    for (int64_t& length : axes) length = drawLength(file.random);
    if (elementsOf(axes) <= mostElements(file)) return axes;
  }
}

Shaped drawShaped(CellDraft& cell, const Axes& axes, Rate limit) {
  if (limit == Rate::Constant || cell.file.random.chance(0.35)) return declareParam(cell, axes);
  Term term = drawExpression(cell, elementsOf(axes), limit, 0);
  term.text = fmt::format("reshape({}, {})", term.text, fmt::join(axes, ", "));
  return {term, axes};
}

void addChain(CellDraft& cell, Shaped source) {
  FileDraft& file = cell.file;
  // A reduction over an axis is recognised by the name in its brackets.
  source.term.text = cell.name(source.term.text);
  for (int64_t left = file.random.between(1, 4); left > 0;) {
    const Step::Result result = (Step(cell, source).*file.random.oneOf(kForms))();
    if (!result) continue;
    source = *result;
    --left;
  }
  if (cell.depth == 0 && file.random.chance(0.3)) {
    cell.line("output {} = {}", file.freshName("y"), source.term.text);
    file.coverage.noteIf(source.axes.size() > 1, "output with several axes");
  }
  source.term.text = fmt::format("reshape({}, -1)", source.term.text);
  cell.define(source.term);
}

std::string drawShapedUpdate(CellDraft& cell, const Shaped& state) {
  const auto draw = [&](const Axes& axes) { return drawShaped(cell, axes, Rate::Step).term.text; };
  const std::string& name = state.term.text;
  const Axes& axes = state.axes;
  Axes rows(axes.begin(), axes.end() - 1), columns = rows, column = axes;
  columns.back() = axes.back();
  column.back() = 1;
  cell.file.work += elementsOf(axes) * axes.back();
  const std::string first = cell.name(draw(column));
  if (axes.back() > 1 && cell.file.random.chance(0.2)) {
    cell.file.coverage.note("shift register");
    return fmt::format("concat({}, tanh({}))[..., 1:]", name, first);
  }
  const std::string second = cell.name(draw(columns));
  const double scale = 1 / static_cast<double>(axes.back());
  switch (cell.file.random.between(1, 5)) {
    case 1: return fmt::format("0.8 * sigmoid({}) * {} + outer(tanh({}), tanh({}))", first, name, draw(rows), second);
    case 2:
      return fmt::format("0.7 * {0} + 0.5 * outer(tanh({1}[..., 0] - {3:.3} * {0} @ {2}), tanh({2}))", name, first,
                         second, scale);
    case 3:
      return fmt::format("tanh({:.3} * matmul({}, {}) + {} * {}[..., None, :])", scale, name,
                         draw({axes.back(), axes.back()}), first, second);
    case 4: {
      Axes weights(axes.size() + 1, 3);
      weights[0] = axes[0];
      weights[1] = 1;
      return fmt::format("tanh(0.2 * conv({}, {}, padding = 1, groups = {}) + {} * {}[..., None, :])", name,
                         declareParam(cell, weights).term.text, axes[0], first, second);
    }
    default:
      cell.file.coverage.note("next value that broadcasts");
      return fmt::format("tanh({} + mean({})[..., None] + 0.5 * mean({}))", first, second, name);
  }
}

void addSelection(CellDraft& cell, const Term& token, int64_t rows) {
  Term term{fmt::format("one_hot({}, {})", token.text, rows), rows};
  if (Random& random = cell.file.random; random.chance(0.7)) {
    Axes axes = {rows};
    for (int64_t more = random.between(0, 2); more > 0; --more) axes.push_back(random.between(1, 4));
    const Term table = drawShaped(cell, axes, Rate::Step).term;
    cell.file.coverage.noteIf(table.rate > Rate::Constant, "computed table");
    term = {fmt::format("reshape({}[{}], -1)", table.text, token.text), table.width / rows};
    term.dependOn(table);
  }
  term.dependOn(token);
  cell.define(term);
}

void addSampler(CellDraft& cell) {
  FileDraft& file = cell.file;
  const int64_t rows = file.random.between(2, 7);
  Term token{file.freshName("token"), 0, Rate::Step};
  cell.line("state {}: int = {}", token.text, file.random.between(0, rows - 1));
  // Table rows and inputs are the same bits on every back end, and so is their sum.
  std::string scores = fmt::format("{}[{}]", declareParam(cell, {rows, rows}).term.text, token.text);
  if (file.profile.isExact && file.profile.rows <= kMaxComputedChoices) {
    const Term noise = drawExpression(cell, rows, Rate::Step, 1);
    token.dependOn(noise);
    scores += " + " + noise.text;
  } else if (cell.depth == 0) {
    const std::string noise = file.freshName("x");
    cell.line("input {}: [{}]", noise, rows);
    scores += " + " + noise;
  }
  cell.line("{}' = argmax({})", token.text, scores);
  if (file.random.chance(0.5)) token.text += "'";
  if (cell.depth == 0) cell.line("output {} = {}", file.freshName("y"), token.text);
  file.coverage.noteIf(cell.depth == 0, "int output");
  addSelection(cell, token, rows);
}

}  // namespace rnnc::random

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

constexpr std::string_view kLibraryFormulas[] = {"elu({0})",
                                                 "celu({0}, 0.5)",
                                                 "mish({0})",
                                                 "softsign({0})",
                                                 "gelu_tanh({0})",
                                                 "atan({0})",
                                                 "asinh({0})",
                                                 "tan(0.8 * tanh({0}))",
                                                 "asin(0.8 * tanh({0}))",
                                                 "acos(0.8 * tanh({0}))",
                                                 "atanh(0.8 * tanh({0}))",
                                                 "sinh(tanh({0}))",
                                                 "cosh(tanh({0}))",
                                                 "acosh(2.5 + tanh({0}))",
                                                 "log2(2.5 + tanh({0}))",
                                                 "log10(2.5 + tanh({0}))",
                                                 "exp2(tanh({0}))",
                                                 "logaddexp({0}, 0.3)",
                                                 "hypot({0}, 0.7)"};
/// They or their slopes jump.
constexpr std::string_view kJumpingFormulas[] = {"sign({0})",
                                                 "ceil({0})",
                                                 "trunc(2 * {0})",
                                                 "fmod({0}, 0.5)",
                                                 "remainder({0}, 0.5)",
                                                 "selu({0})",
                                                 "leaky_relu({0}, 0.2)",
                                                 "hardtanh({0})",
                                                 "relu6({0})",
                                                 "hardsigmoid(3 * {0})",
                                                 "hardswish(2 * {0})",
                                                 "isfinite({0})",
                                                 "isinf({0})"};

int64_t drawLength(Random& random) { return random.oneOf<int64_t>({1, 2, 2, 3, 3, 4, 5, 8, 16, 17}); }

/// Each form is a member that writes one line, or gives nothing if it does not suit `v`.
class Step {
 public:
  using Result = std::optional<Shaped>;

  Step(CellDraft& cell, const Shaped& source, bool isLarge)
      : cell_(cell),
        random_(cell.file.random),
        v_(source.term.text),
        axes_(source.axes),
        reads_(source.term),
        isLarge_(isLarge),
        most_(std::max(mostElements(cell.file), isLarge ? 2 * source.term.width : 0)) {}

  Result transpose() {
    if (axes_.size() < 2) return {};
    if (random_.chance(0.3)) {
      Axes axes = axes_;
      std::swap(axes.back(), axes[axes.size() - 2]);
      return write(axes, "transpose({})", v_);
    }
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
        const bool runsBack = random_.chance(0.3);
        indices.push_back(runsBack ? fmt::format("{}:{}:{}", end - 1, begin - length - 1, -step)
                                   : fmt::format("{}:{}:{}", begin - length, end, step));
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

  // Only a param is rounded, since every back end holds the same bits of it.
  Result apply() {
    switch (random_.between(0, 6)) {
      case 4:
      case 5: return write(axes_, "{}", fmt::format(fmt::runtime(random_.oneOf(kLibraryFormulas)), v_));
      case 6:
        return write(
            axes_, "{} + 0.3 * {}", v_,
            fmt::format(fmt::runtime(random_.oneOf(kJumpingFormulas)), operand({axes_.back()}, Rate::Constant)));
      case 0: return write(axes_, "(1.2 + tanh({})) ** tanh({})", v_, operand(axes_));
      case 1: return write(axes_, "atan2({}, 1.5 + tanh({}))", v_, operand(axes_));
      case 2:
        return write(axes_, "{} + 0.3 * {}(2 * {})", v_, random_.oneOf({"floor", "round"}),
                     operand({axes_.back()}, Rate::Constant));
      default:
        const std::string name = cell_.file.freshName("c");
        cell_.line("const {} = {}", name, random_.oneOf({"0.7", "-1 / sqrt(2)"}));
        return write(axes_, "{} * {}", name, v_);
    }
  }

  Result split() {
    const size_t axis = drawAxis();
    if (axes_[axis] < 2) return {};
    const int64_t length = random_.between(1, axes_[axis] - 1);
    const std::string first = cell_.file.freshName("t"), second = cell_.file.freshName("t");
    cell_.line("{}, {} = split({}, [{}, {}], axis = {})", first, second, v_, length, axes_[axis] - length, axis);
    return write(with(axis, length), "{} + 0.5 * mean({}, axis = {})", first, second, axis);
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
    const char* eps = std::string_view(name).ends_with("norm") && random_.chance(0.5) ? ", eps = 0.01" : "";
    return write(axes_, "tanh(0.5 * {}(tanh({} + {}), axis = {}{}))", name, v_, operand(axes_, Rate::Constant),
                 static_cast<int64_t>(axis) - std::ssize(axes_), eps);
  }

  Result join() {
    const size_t axis = drawAxis();
    const int64_t length = random_.chance(0.3) ? axes_[axis] : random_.between(1, 3);
    const Axes axes = with(axis, axes_[axis] + length);
    if (elementsOf(axes) > most_) return {};
    if (random_.chance(0.7)) return write(axes, "concat({}, {}, axis = {})", operand(with(axis, length)), v_, axis);
    const int64_t before = random_.between(0, length);
    return write(axes, "pad({}, {}, {}, axis = {})", v_, before, length - before, axis);
  }

  Result rearrange() {
    const size_t axis = drawAxis();
    const int64_t length = axes_[axis], before = random_.between(0, 3), after = random_.between(0, 3);
    if (elementsOf(with(axis, std::max(2 * length, before + length + after + 1))) > most_)
      return write(axes_, "flip({}, axis = {})", v_, axis);
    switch (random_.between(0, 5)) {
      case 0: return write(axes_, "roll(flip({}, axis = {}), {}, axis = {})", v_, drawAxes(), before - after, axis);
      case 1: {
        Axes counts(axes_.size(), 1);
        counts[axis] = 2;
        return write(with(axis, 2 * length), "tile({}, {})", v_, fmt::join(counts, ", "));
      }
      case 2: {
        Axes places(before + after + 1);
        for (int64_t& place : places) place = random_.between(-length, length - 1);
        return write(with(axis, std::ssize(places)), "take({}, {}, axis = {})", v_, places, axis);
      }
      case 3:
        return write(axes_, "{0} * cos(arange({1})) + broadcast_to({2}, {3})", v_, axes_.back(), operand(with(axis, 1)),
                     fmt::join(axes_, ", "));
      default:
        return write(
            with(axis, before + length + after), "pad({}, {}, {}, axis = {}, {})", v_, before, after, axis,
            random_.oneOf({"mode = \"reflect\"", "mode = \"replicate\"", "mode = \"circular\"", "value = 0.3"}));
    }
  }

  Result foldSeveral() {
    const std::vector<size_t> folded = drawAxes();
    Axes axes = axes_;
    for (const size_t axis : folded) axes[axis] = 1;
    const auto terms = static_cast<double>(elementsOf(axes_)) / static_cast<double>(elementsOf(axes));
    switch (random_.between(0, 3)) {
      case 0: return write(axes, "0.3 * logsumexp({}, axis = {})", v_, folded);
      case 1: return write(axes, "prod(1 + {:.3} * tanh({}), axis = {})", 0.5 / terms, v_, folded);
      case 2: return write(axes_, "cumprod(1 + {:.3} * tanh({}), axis = {})", 0.5 / terms, v_, folded.front());
      default: return write(axes, "{}({}, axis = {})", random_.oneOf({"mean", "amax", "amin"}), v_, folded);
    }
  }

  // The indices come straight from a tensor, so that every back end finds the same ones.
  Result gather() {
    const size_t axis = drawAxis();
    const int64_t length = axes_[axis], count = random_.oneOf({1, 2, 3, 9, 20});
    const Axes axes = with(axis, count);
    if (elementsOf(axes) > most_) return {};
    const auto raw = [&](const Axes& shape) {
      if (cell_.depth > 0 || random_.chance(0.2)) return operand(shape, Rate::Constant);
      const Term term = declareShaped(cell_, shape, random_.oneOf({Rate::Step, Rate::Step, Rate::Sequence})).term;
      reads_.dependOn(term);
      return term.text;
    };
    if (elementsOf(axes_) <= kSmallElements && random_.chance(0.25)) {
      return write(with(axis, 1), "take_along_axis({0}, {1}({2}, axis = {3}), axis = {3})", v_,
                   random_.oneOf({"argmax", "argmin"}), raw(axes_), axis);
    }
    const bool isAlong = random_.chance(0.5);
    return write(axes, "take{}({}, remainder(floor(64 * {}), {}) - {}, axis = {})", isAlong ? "_along_axis" : "", v_,
                 raw(isAlong ? axes : Axes{count}), 2 * length, length, axis);
  }

  Result pool() {
    const size_t count = random_.between(1, std::min<int64_t>(std::ssize(axes_), 2));
    Axes axes = axes_, windows, strides;
    std::vector<Axes> paddings;
    for (int64_t& length : std::span(axes).last(count)) {
      const int64_t taps = windows.emplace_back(random_.between(1, 3)),
                    stride = strides.emplace_back(random_.between(1, 3));
      paddings.push_back({random_.between(0, taps - 1), random_.between(0, taps - 1)});
      const int64_t travel = paddings.back()[0] + length + paddings.back()[1] - taps;
      if (travel < 0) return {};
      length = travel / stride + 1;
    }
    if (elementsOf(axes) > most_) return {};
    const auto [name, rest] = random_.oneOf(
        {std::pair("max_pool", ""), {"max_pool", ""}, {"avg_pool", ""}, {"avg_pool", ", count_include_pad = 0"}});
    return write(axes, "{}({}, {}, stride = {}, padding = {}{})", name, v_, windows, strides, paddings, rest);
  }

  Result transform() {
    const size_t axis = drawAxis();
    const int64_t points = random_.chance(0.5) ? axes_[axis] : random_.oneOf({2, 7, 12, 40, 48, 67});
    if (elementsOf(with(axis, points)) > most_) return {};
    const std::string_view name = random_.oneOf({"fft", "ifft", "rfft", "irfft"});
    const std::string call =
        fmt::format("{}({}{}, axis = {}, n = {})", name, v_, name == "rfft" ? "" : ", " + operand(axes_), axis, points);
    const auto terms = static_cast<double>(std::min(points, axes_[axis]));
    const double scale = (name.starts_with('i') ? static_cast<double>(points) : 1) / std::sqrt(2 * terms);
    cell_.file.work += 40 * elementsOf(with(axis, points));
    if (name == "irfft") return write(with(axis, points), "{:.3} * {}", scale, call);
    const std::string re = cell_.file.freshName("t"), im = cell_.file.freshName("t");
    cell_.line("{}, {} = {}", re, im, call);
    return write(with(axis, name == "rfft" ? points / 2 + 1 : points), "{:.3} * ({} + 0.5 * {})", scale, re, im);
  }

  Result einsum() {
    const std::string letters = std::string("abcdefgh").substr(0, axes_.size());
    std::string ofOther = "z", ofResult = "z";
    Axes other = {random_.between(1, 5)}, axes = other;
    int64_t terms = 1;
    const auto insert = [&](std::string& text, Axes& shape, size_t axis) {
      const int64_t at = random_.between(0, std::ssize(shape));
      text.insert(text.begin() + at, letters[axis]);
      shape.insert(shape.begin() + at, axes_[axis]);
    };
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      if (random_.chance(0.6)) insert(ofOther, other, axis);
      random_.chance(0.6) ? insert(ofResult, axes, axis) : void(terms *= axes_[axis]);
    }
    if (axes_.size() > 3 || std::max(elementsOf(axes), elementsOf(other)) > most_) return {};
    return product(axes, terms,
                   fmt::format("einsum(\"{},{}->{}\", {}, {})", letters, ofOther, ofResult, v_, operand(other)));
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
    if (elementsOf(axes) > most_ || axes_.size() > 3) return {};
    Axes matrix = isSquare || random_.chance(0.4) ? axes : Axes{axes.back()};
    matrix.push_back(axes_.back());
    if (elementsOf(matrix) > 2 * most_) return {};
    return product(axes, axes_.back(), fmt::format("{} @ {}", operand(matrix), v_));
  }

  Result matmul() {
    if (axes_.size() < 2) return {};
    const bool isOnLeft = random_.chance(0.6);
    const size_t summed = axes_.size() - (isOnLeft ? 1 : 2);
    const Axes axes = with(summed, drawLength(random_));
    Axes other(axes_.begin(), random_.chance(0.5) ? axes_.begin() : axes_.end() - 2);
    for (int64_t& length : other) length = random_.chance(0.3) ? 1 : length;
    other.push_back(isOnLeft ? axes_[summed] : axes[summed]);
    other.push_back(isOnLeft ? axes[summed] : axes_[summed]);
    if (std::max(elementsOf(axes), elementsOf(other) / 2) > most_) return {};
    const std::string matrix = operand(other);
    return product(axes, axes_[summed], fmt::format("matmul({}, {})", isOnLeft ? v_ : matrix, isOnLeft ? matrix : v_));
  }

  Result outer() {
    Axes axes = axes_;
    axes.push_back(drawLength(random_));
    if (axes.size() > 4 || elementsOf(axes) > most_) return {};
    const Axes other = random_.chance(0.5) ? Axes{axes.back()} : with(axes_.size() - 1, axes.back());
    return write(axes, "outer({}, tanh({}))", v_, operand(other));
  }

  Result convolve() {
    if (axes_.size() < 2 || axes_.size() > 4) return {};
    const bool transposed = random_.chance(0.4);
    const int64_t groups = random_.chance(0.15) ? axes_[0] : std::gcd(axes_[0], random_.oneOf({1, 1, 2, 3, 4}));
    const int64_t outputs = random_.between(1, isLarge_ ? 24 : 4);
    Axes axes = {groups * outputs}, strides, dilations, extras;
    std::vector<Axes> paddings;
    Axes weights = transposed ? Axes{axes_[0], outputs} : Axes{groups * outputs, axes_[0] / groups};
    int64_t terms = axes_[0] / groups;
    for (const int64_t length : std::span(axes_).subspan(1)) {
      const int64_t taps = weights.emplace_back(random_.between(1, 3));
      const int64_t stride = strides.emplace_back(random_.oneOf({1, 1, 2, 3}));
      const int64_t reach = dilations.emplace_back(random_.oneOf({1, 1, 2})) * (taps - 1) + 1;
      paddings.push_back({random_.between(0, reach / 2), random_.between(0, reach / 2)});
      const int64_t padding = paddings.back()[0] + paddings.back()[1];
      const int64_t extra = extras.emplace_back(random_.between(0, stride - 1));
      const int64_t room = transposed ? (length - 1) * stride + reach - padding + extra : length + padding - reach + 1;
      if (room < 1) return {};
      axes.push_back(transposed ? room : (room - 1) / stride + 1);
      terms *= taps;
    }
    if (std::max(elementsOf(axes), elementsOf(weights)) > 2 * most_) return {};
    const Rate limit = isLarge_ && random_.chance(0.7) ? Rate::Constant : Rate::Step;
    return product(axes, terms,
                   fmt::format("conv{}({}, {}, stride = {}, padding = {}, dilation = {}, groups = {}{})",
                               transposed ? "_transpose" : "", v_, operand(weights, limit), strides, paddings,
                               dilations, groups, transposed ? fmt::format(", output_padding = {}", extras) : ""));
  }

 private:
  size_t drawAxis() { return random_.between(0, std::ssize(axes_) - 1); }

  std::vector<size_t> drawAxes() {
    const size_t first = drawAxis(), second = drawAxis();
    return first == second ? std::vector{first} : std::vector{first, second};
  }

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
  bool isLarge_;
  int64_t most_;
};

constexpr Step::Result (Step::* kForms[])() = {
    &Step::transpose, &Step::index,     &Step::regroup,   &Step::broadcast,   &Step::reduce,
    &Step::reduce,    &Step::normalise, &Step::join,      &Step::timesVector, &Step::matrixTimes,
    &Step::matmul,    &Step::outer,     &Step::convolve,  &Step::convolve,    &Step::apply,
    &Step::apply,     &Step::split,     &Step::rearrange, &Step::rearrange,   &Step::foldSeveral,
    &Step::gather,    &Step::gather,    &Step::pool,      &Step::transform,   &Step::einsum};

Shaped declareParam(CellDraft& cell, const Axes& axes) {
  const std::string name = cell.file.freshName("P");
  cell.line("param {}: {} = normal(1)", name, axes);
  return {{.text = name, .width = elementsOf(axes), .isRaw = true}, axes};
}

}  // namespace

int64_t elementsOf(const Axes& axes) { return std::reduce(axes.begin(), axes.end(), int64_t{1}, std::multiplies()); }

int64_t mostElements(const FileDraft& file) { return std::clamp<int64_t>(file.profile.work / 64, 24, kSmallElements); }

Axes drawAxes(FileDraft& file) {
  while (true) {
    Axes axes(file.random.between(2, 3));
    for (int64_t& length : axes) length = drawLength(file.random);
    if (elementsOf(axes) <= mostElements(file)) return axes;
  }
}

Shaped drawShaped(CellDraft& cell, const Axes& axes, Rate limit, double paramChance) {
  if (limit == Rate::Constant || cell.file.random.chance(paramChance)) return declareParam(cell, axes);
  if (elementsOf(axes) > kSmallElements) {
    if (cell.depth == 0) return declareShaped(cell, axes, limit);
    Shaped pattern = declareParam(cell, axes);
    const Term row = drawExpression(cell, axes.back(), limit, 0);
    pattern.term = {fmt::format("sin(2 * {} + {})", pattern.term.text, row.text), pattern.term.width, row.rate,
                    row.recurrences};
    return pattern;
  }
  Term term = drawExpression(cell, elementsOf(axes), limit, 0);
  term.text = fmt::format("reshape({}, {})", term.text, fmt::join(axes, ", "));
  return {term, axes};
}

Shaped declareShaped(CellDraft& cell, const Axes& axes, Rate rate) {
  const std::string name = cell.file.freshName("x");
  cell.line("{} {}: {}", rate == Rate::Step ? "input" : "static", name, axes);
  cell.file.coverage.note("argument with several axes");
  return {{name, elementsOf(axes), rate}, axes};
}

void offerShaped(CellDraft& cell, Shaped value) {
  Term& term = value.term;
  const bool isLarge = term.width > kSmallElements;
  if (cell.depth == 0 && (isLarge || cell.file.random.chance(0.3))) {
    cell.line("output {} = {}", cell.file.freshName("y"), term.text);
    cell.file.coverage.noteIf(value.axes.size() > 1, "output with several axes");
    if (isLarge) return;
  }
  term.text = fmt::format("reshape({}, -1)", term.text);
  if (isLarge) {
    const int64_t step = term.width / 100;
    term.text += fmt::format("[::{}]", step);
    term.width = (term.width + step - 1) / step;
  }
  cell.define(term);
}

void addChain(CellDraft& cell, Shaped source, bool isLarge) {
  Random& random = cell.file.random;
  // A reduction over an axis is recognised only if no call is inside its brackets.
  source.term.text = cell.name(source.term.text);
  for (int64_t done = 0, count = random.between(1, isLarge ? 2 : 4); done < count;) {
    const auto form = isLarge && done == 0 && random.chance(0.9) ? &Step::convolve : random.oneOf(kForms);
    const Step::Result result = (Step(cell, source, isLarge).*form)();
    if (!result) continue;
    source = *result;
    ++done;
  }
  offerShaped(cell, source);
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
  if (axes.back() > 1 && cell.file.random.chance(0.2)) return fmt::format("concat({}, tanh({}))[..., 1:]", name, first);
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
  if (file.random.chance(0.25)) {
    const std::string before = file.freshName("token");
    cell.line("state {0}: int; {0}' = {1}", before, token.text);
    token.text = before;
  }
  if (cell.depth == 0) cell.line("output {} = {}", file.freshName("y"), token.text);
  file.coverage.noteIf(cell.depth == 0, "int output");
  addSelection(cell, token, rows);
}

}  // namespace rnnc::random

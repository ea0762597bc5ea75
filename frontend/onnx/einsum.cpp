// An Einsum becomes products of two tensors at a time, so that a constant is declared and packed as for a MatMul.
#include <cctype>

#include "frontend/onnx/arrays.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr std::string_view kEllipsis = "...";
constexpr int64_t kMaxEllipsis = 31;

/// A tensor with a letter for each axis.
struct Lettered {
  Value value;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  /// Of size 1 if it lacks the letter.
  Axis axis(char letter) const { return has(letter) ? value.axes[letters.find(letter)] : Axis(); }
};

std::string lettersWhere(std::string_view letters, const std::function<bool(char)>& holds) {
  std::string chosen;
  for (char letter : letters) {
    if (chosen.find(letter) == std::string::npos && holds(letter)) chosen += letter;
  }
  return chosen;
}

/// The axes of an ellipsis get control characters, counted from the last.
std::string expanded(std::string_view term, int64_t ellipsisRank) {
  std::string letters;
  for (bool hadEllipsis = false; !term.empty();) {
    if (term.starts_with(kEllipsis) && !std::exchange(hadEllipsis, true)) {
      for (int64_t axis = ellipsisRank; axis > 0; --axis) letters += static_cast<char>(axis);
      term.remove_prefix(kEllipsis.size());
    } else if (std::isalpha(static_cast<unsigned char>(term[0]))) {
      letters += term[0];
      term.remove_prefix(1);
    } else {
      fail("its equation has {} where a letter must be", quote(term.substr(0, 1)));
    }
  }
  return letters;
}

/// With these letters, which include its own.
Value arranged(const Lettered& tensor, std::string_view letters) {
  std::vector<size_t> order;
  Axes axes;
  for (char letter : letters) {
    if (tensor.has(letter)) order.push_back(tensor.letters.find(letter));
    axes.push_back(tensor.axis(letter));
  }
  return withAxes(transposed(tensor.value, order), axes);
}

Lettered without(Lettered tensor, size_t axis) {
  tensor.letters.erase(axis, 1);
  return {withAxes(tensor.value, spliced(tensor.value.axes, axis, axis + 1, {})), tensor.letters};
}

/// Takes the diagonals, and drops the axes of size 1, which broadcast.
Lettered simplified(Lettered tensor) {
  for (size_t axis = tensor.letters.size(); axis-- > 0;) {
    const size_t twin = tensor.letters.find(tensor.letters[axis]);
    if (twin < axis) {
      const int64_t size = fixedSize("takes a diagonal of", tensor.value, axis);
      if (tensor.value.axes[twin] != Axis{size}) fail("it takes a diagonal of axes of different sizes");
      std::vector<size_t> order;
      for (size_t other = 0; other < tensor.letters.size(); ++other) {
        if (other != axis) order.push_back(other);
        if (other == twin) order.push_back(axis);
      }
      tensor.value = sliced(flattened(transposed(tensor.value, order), twin, twin + 2), twin, 0, size, size + 1);
      tensor.letters.erase(axis, 1);
    } else if (tensor.value.axes[axis] == Axis()) {
      tensor = without(tensor, axis);
    }
  }
  return tensor;
}

Lettered summedTo(Translation& translation, Lettered tensor, std::string_view kept) {
  AxisSet summed;
  for (size_t axis = 0; axis < tensor.letters.size(); ++axis) {
    if (kept.find(tensor.letters[axis]) == std::string::npos) summed.insert(axis);
  }
  if (summed.empty()) return tensor;
  tensor.value = reduced(translation, tensor.value, summed, Reduction::Sum);
  for (auto axis = summed.rbegin(); axis != summed.rend(); ++axis) tensor = without(tensor, *axis);
  return tensor;
}

Lettered product(const Call& call, Lettered a, Lettered b, const std::string& kept) {
  Translation& translation = call.translation;
  if (!a.value.isComputed()) std::swap(a, b);
  a = summedTo(translation, a, kept + b.letters);
  b = summedTo(translation, b, kept + a.letters);
  const std::string all = lettersWhere(a.letters + b.letters, [](char) { return true; });
  const Axes axes = Translation::commonAxes(std::array{arranged(a, all).axes, arranged(b, all).axes});
  for (char role : {kTime, kBatch}) {
    if (std::ranges::count_if(axes, [&](const Axis& axis) { return hasRole({axis}, role); }) > 1) {
      fail<Fallback>("it pairs each step or sequence with every other");
    }
  }
  const auto isFixed = [&](char letter) { return axes[all.find(letter)].isFixed(); };
  const auto isSummed = [&](char letter) { return kept.find(letter) == std::string::npos; };
  const std::string summed = lettersWhere(all, isSummed);
  if (summed.empty() || !std::ranges::all_of(summed, isFixed)) {
    return summedTo(translation, {apply(translation, "Mul", {arranged(a, all), arranged(b, all)}), all}, kept);
  }
  for (char letter : summed) {
    if (a.axis(letter) != b.axis(letter)) fail("its inputs differ in the size of an axis that it sums over");
  }
  const std::string columns = lettersWhere(all, [&](char letter) { return !a.has(letter) && isFixed(letter); });
  const std::string rows = lettersWhere(all, [&](char letter) { return !b.has(letter) && isFixed(letter); });
  const std::string taken = columns + rows + summed;
  const std::string leading = lettersWhere(all, [&](char letter) { return taken.find(letter) == std::string::npos; });
  const auto matrices = [&](const Lettered& tensor, const std::string& down, const std::string& across) {
    const size_t first = leading.size(), second = first + down.size();
    Value value = arranged(tensor, leading + down + across);
    value = flattened(flattened(value, second, second + across.size()), first, second);
    while (value.rank() > 2 && value.axes[0] == Axis()) value = withAxes(value, spliced(value.axes, 0, 1, {}));
    return value;
  };
  const std::string letters = leading + rows + columns;
  Axes result;
  for (char letter : letters) result.push_back(axes[all.find(letter)]);
  return {withAxes(multiplied(call, matrices(a, rows, summed), matrices(b, summed, columns)), result), letters};
}

Values einsum(const Call& call) {
  std::string equation = call.node.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  Names terms(1);
  for (char letter : equation.substr(0, arrow)) {
    if (letter == ',') {
      terms.emplace_back();
    } else {
      terms.back() += letter;
    }
  }
  if (terms.size() != call.operands.size()) {
    fail("its equation has {} inputs, but it has {}", terms.size(), call.operands.size());
  }
  std::vector<Lettered> tensors;
  std::string all;
  int64_t widest = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int64_t spare = std::min(call[i].rank() - std::ssize(expanded(terms[i], 0)), kMaxEllipsis);
    const std::string letters = expanded(terms[i], spare);
    if (std::ssize(letters) != call[i].rank()) {
      fail("{} has shape {}, which does not fit {}", quote(call[i].name), toString(call[i].axes), quote(terms[i]));
    }
    widest = std::max(widest, spare);
    all += letters;
    tensors.push_back(simplified({call[i], letters}));
  }
  std::string output;
  if (arrow == std::string::npos) {
    output =
        lettersWhere(all, [&](char letter) { return letter > kMaxEllipsis && std::ranges::count(all, letter) == 1; });
    std::ranges::sort(output);
  }
  output = expanded(arrow == std::string::npos ? std::string(kEllipsis) + output : equation.substr(arrow + 2), widest);
  if (output != lettersWhere(output, [&](char letter) { return all.find(letter) != std::string::npos; })) {
    fail("the result of its equation repeats a letter, or has one that no input has");
  }
  Lettered result = tensors[0];
  for (size_t i = 1; i < tensors.size(); ++i) {
    std::string kept = output;
    for (size_t later = i + 1; later < tensors.size(); ++later) kept += tensors[later].letters;
    result = product(call, result, tensors[i], kept);
  }
  return {arranged(summedTo(call.translation, result, output), output)};
}

}  // namespace

void addEinsumOp(OpTable& table) { table["Einsum"] = einsum; }

}  // namespace rnnc::onnx

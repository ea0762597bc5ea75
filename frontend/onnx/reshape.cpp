// A Reshape never moves an element. It can be expressed if each new axis is made only of fixed axes, or only of time
// and batch, so that no element changes its step or its sequence.
#include <algorithm>
#include <deque>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// What is left of the old shape: single roles, and between them the products of the fixed axes.
class Factors {
 public:
  Factors(const Frame& frame, const Axes& axes) : frame_(frame) {
    for (const Axis& axis : axes) {
      for (char role : axis.roles) factors_.push_back(Axis::of(role));
      if (axis.size == 1) continue;
      if (factors_.empty() || !factors_.back().isFixed()) factors_.emplace_back();
      factors_.back().size *= axis.size;
    }
  }

  void reverse() { std::ranges::reverse(factors_); }
  bool empty() const { return factors_.empty(); }

  /// Takes a new axis from the front. A fixed number can stand for time or batch if the graph fixes them.
  std::optional<Axis> take(const Integer& size) {
    Axis axis;
    const std::optional<int64_t> fixed = frame_.valueOf(size);
    if (size == Integer{1}) return axis;
    while (!empty() && !factors_.front().isFixed()) {
      axis.roles += factors_.front().roles;
      factors_.pop_front();
      if (Integer::sizeOf(axis) == size || (fixed && frame_.sizeOf(axis) == fixed)) return axis;
    }
    if (!axis.isFixed() || empty() || !(fixed > 0) || factors_.front().size % *fixed != 0) return std::nullopt;
    factors_.front().size /= *fixed;
    if (factors_.front().size == 1) factors_.pop_front();
    return Axis{*fixed};
  }

  std::optional<Axis> takeRest() {
    Axis axis;
    for (const Axis& factor : std::exchange(factors_, {})) axis = {axis.size * factor.size, axis.roles + factor.roles};
    return axis.isFixed() || axis.size == 1 ? std::optional(axis) : std::nullopt;
  }

 private:
  const Frame& frame_;
  std::deque<Axis> factors_;
};

std::optional<Axes> newAxes(const Frame& frame, const Axes& old, const Integers& sizes) {
  Factors factors(frame, old);
  const size_t open = std::ranges::find(sizes, Integer{-1}) - sizes.begin();
  std::vector<std::optional<Axis>> axes(sizes.size());
  for (size_t i = 0; i < open; ++i) axes[i] = factors.take(sizes[i]);
  factors.reverse();
  for (size_t i = sizes.size(); i > open + 1; --i) {
    axes[i - 1] = factors.take(sizes[i - 1]);
    if (axes[i - 1]) std::ranges::reverse(axes[i - 1]->roles);
  }
  factors.reverse();
  if (open < sizes.size()) axes[open] = factors.takeRest();

  Axes result;
  for (const std::optional<Axis>& axis : axes) {
    if (axis) result.push_back(*axis);
  }
  const bool fits = factors.empty() && result.size() == sizes.size() && countOf(result) == countOf(old);
  return fits ? std::optional(result) : std::nullopt;
}

std::string toString(const Integer& size) {
  if (size.isKnown()) return std::to_string(size.offset);
  return (size.scale == 1 ? "" : fmt::format("{}*", size.scale)) +
         (size.steps && size.batch ? "T*B"
          : size.steps             ? "T"
                                   : "B") +
         (size.offset == 0 ? "" : fmt::format("{:+}", size.offset));
}

}  // namespace

Value reshaped(const Translation& translation, const Value& value, const Integers& sizes) {
  if (sizes.size() > Shape::kMaxRank) fail("it makes more than {} axes", Shape::kMaxRank);
  if (const std::optional<Axes> axes = newAxes(translation.frame(), value.axes, sizes)) return withAxes(value, *axes);
  std::string text;
  for (const Integer& size : sizes) text += (text.empty() ? "" : ", ") + toString(size);
  const bool isFixed = std::ranges::all_of(value.axes, &Axis::isFixed);
  fail("it reshapes {} from {} to [{}], which {}", quote(value.name), toString(value.axes), text,
       isFixed ? "does not fit"
               : "does not keep the steps T and the sequences B apart from each other and from the features");
}

}  // namespace rnnc::onnx

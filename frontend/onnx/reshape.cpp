// A Reshape never moves an element. It can be expressed if no new axis splits time or batch, so that no element changes
// its step or its sequence.
#include <algorithm>
#include <deque>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// What is left of the old shape: single roles, and between them the products of the fixed axes.
class Factors {
 public:
  Factors(const Frame& frame, const Axes& axes) : frame_(&frame) {
    for (const Axis& axis : axes) {
      for (char role : axis.isFixed() ? std::string(1, kFixed) : axis.roles) {
        if (role != kFixed) {
          factors_.push_back({1, std::string(1, role), role == kTime ? axis.extra : 0});
        } else if (axis.size != 1) {
          if (factors_.empty() || !factors_.back().isFixed()) factors_.emplace_back();
          factors_.back().size *= axis.size;
        }
      }
    }
  }

  void reverse() { std::ranges::reverse(factors_); }
  bool empty() const { return factors_.empty(); }

  /// Takes a new axis from the front. A fixed number can stand for time or batch if the graph fixes them.
  std::optional<Axis> take(const Integer& size) {
    const std::optional<int64_t> fixed = frame_->valueOf(size);
    for (const std::optional<Integer>& form : {size.factored(), fixed ? Integer{*fixed}.factored() : std::nullopt}) {
      Factors rest = *this;
      const std::optional<Axis> axis = form && form->scale > 0 ? rest.takeProduct(*form) : std::nullopt;
      if (axis) *this = rest;
      if (axis) return axis;
    }
    return std::nullopt;
  }

  std::optional<Axis> takeRest() { return productOf(std::exchange(factors_, {})); }

 private:
  static std::optional<Axis> productOf(const std::deque<Axis>& factors) {
    Axis axis;
    for (const Axis& factor : factors) {
      axis = {axis.size * factor.size, axis.roles + (factor.isFixed() ? std::string(1, kFixed) : factor.roles),
              axis.extra + factor.extra};
    }
    if (axis.is(kFixed)) axis.roles.clear();
    return std::ranges::count(axis.roles, kFixed) > 1 ? std::nullopt : std::optional(axis);
  }

  std::optional<Axis> takeProduct(Integer wanted) {
    std::deque<Axis> taken;
    while (wanted.scale > 1 || wanted.steps || wanted.batch) {
      if (empty()) return std::nullopt;
      Axis& next = factors_.front();
      if (next.isFixed()) {
        const int64_t part = std::min(next.size, wanted.scale);
        if (part < 2 || next.size % part != 0 || wanted.scale % part != 0) return std::nullopt;
        wanted.scale /= part;
        taken.push_back({part});
        next.size /= part;
        if (next.size == 1) factors_.pop_front();
        continue;
      }
      bool& isNamed = next.is(kTime) ? wanted.steps : wanted.batch;
      const std::optional<int64_t> size = frame_->sizeOf(next);
      if (isNamed && (next.is(kBatch) || next.extra == wanted.extra)) {
        isNamed = false;
      } else if (size > 0 && wanted.scale % *size == 0) {
        wanted.scale /= *size;
      } else {
        return std::nullopt;
      }
      taken.push_back(next);
      factors_.pop_front();
    }
    return productOf(taken);
  }

  const Frame* frame_;
  std::deque<Axis> factors_;
};

/// A batch that the graph fixes at 1 needs no axis, so it never has to merge with the features.
Axes withoutBatch(Axes axes) {
  for (Axis& axis : axes) {
    std::erase(axis.roles, kBatch);
    if (axis.is(kFixed)) axis.roles.clear();
  }
  return axes;
}

/// For a tensor with no elements.
std::optional<Axes> emptyAxes(const Translation& translation, const Integers& sizes) {
  Axes axes;
  for (const Integer& size : sizes) axes.push_back(size == Integer{-1} ? Axis{0} : translation.axisOfSize(size));
  return countOf(axes) == 0 ? std::optional(axes) : std::nullopt;
}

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
  if (std::ssize(sizes) > kMaxAxes) fail("it makes more than {} axes", kMaxAxes);
  const Frame& frame = translation.frame();
  std::optional<Axes> axes = value.count() == 0 ? emptyAxes(translation, sizes) : newAxes(frame, value.axes, sizes);
  const auto mixesBatch = [](const Axis& axis) { return axis.size > 1 && hasRole({axis}, kBatch); };
  if (frame.batch == 1 && value.count() > 0 && (!axes || std::ranges::any_of(*axes, mixesBatch)))
    axes = newAxes(frame, withoutBatch(value.axes), sizes);
  if (axes) return withAxes(value, *axes);
  std::string text;
  for (const Integer& size : sizes) text += (text.empty() ? "" : ", ") + toString(size);
  const std::string what = fmt::format("it reshapes {} from {} to [{}]", quote(value.name), toString(value.axes), text);
  if (std::ranges::all_of(value.axes, &Axis::isFixed) && std::ranges::all_of(sizes, &Integer::isKnown))
    fail("{}, which does not fit", what);
  fail<Fallback>("{}, which does not keep the steps T and the sequences B apart from each other and from the features",
                 what);
}

}  // namespace rnnc::onnx

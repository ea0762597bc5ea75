// A Reshape never moves an element. It can be expressed if no element changes its step or its sequence. So it may not
// split the batch, and splits time only into the steps and frames that one step holds.
#include <algorithm>
#include <deque>
#include <numeric>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// Time as `length` stacks of so many frames.
struct Stacking {
  Integer length;
  int64_t frames = 1;
};

/// What is left of the old shape: single roles, and between them the products of the fixed axes.
class Factors {
 public:
  Factors(const Frame& frame, const Axes& axes, const Stacking& stacking) : frame_(&frame) {
    for (const Axis& axis : axes) {
      for (char role : axis.isFixed() ? std::string(1, kFixed) : axis.roles) {
        if (role != kFixed) factors_.push_back(role == kTime ? Axis::along(stacking.length) : Axis::of(role));
        const int64_t size = role == kFixed ? axis.fixedFactor() : role == kTime ? stacking.frames : 1;
        if (size == 1) continue;
        if (factors_.empty() || !factors_.back().isFixed()) factors_.emplace_back();
        factors_.back().size *= size;
      }
    }
  }

  void reverse() { std::ranges::reverse(factors_); }
  bool empty() const { return factors_.empty(); }

  /// Takes a new axis from the front. A fixed number can stand for time or batch if the graph fixes them.
  std::optional<Axis> take(const Integer& size) {
    const std::optional<int64_t> fixed = frame_->valueOf(size);
    for (const std::optional<Integer>& form :
         {std::optional(size), fixed ? std::optional(Integer{*fixed}) : std::nullopt}) {
      Factors rest = *this;
      const std::optional<Axis> axis = form ? rest.takeProduct(*form) : std::nullopt;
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
              factor.is(kTime) ? factor.length : axis.length};
    }
    if (axis.is(kFixed)) axis.roles.clear();
    return std::ranges::count(axis.roles, kFixed) > 1 ? std::nullopt : std::optional(axis);
  }

  std::optional<Axis> takeProduct(const Integer& size) {
    const auto time = std::ranges::find_if(factors_, [](const Axis& factor) { return factor.is(kTime); });
    std::optional<Integer> rest = size.batch ? exactQuotientOf(size, kSequences) : size;
    if (rest && size.steps) rest = time == factors_.end() ? std::nullopt : exactQuotientOf(*rest, time->length);
    if (!rest || rest->offset < 1) return std::nullopt;
    Integer wanted{0, rest->offset, size.steps, size.batch};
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
      const std::optional<int64_t> fixed = frame_->sizeOf(next);
      if (isNamed) {
        isNamed = false;
      } else if (fixed > 0 && wanted.scale % *fixed == 0) {
        wanted.scale /= *fixed;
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

std::optional<Axes> factoredAs(const Frame& frame, const Axes& old, const Stacking& stacking, const Integers& sizes) {
  Factors factors(frame, old, stacking);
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

std::optional<Axes> newAxes(const Frame& frame, const Axes& old, const Stacking& stacking, const Integers& sizes) {
  std::optional<Axes> axes = factoredAs(frame, old, stacking, sizes);
  const auto mixesBatch = [](const Axis& axis) { return axis.fixedFactor() > 1 && hasRole({axis}, kBatch); };
  if (frame.batch != 1 || (axes && std::ranges::none_of(*axes, mixesBatch))) return axes;
  return factoredAs(frame, withoutBatch(old), stacking, sizes);
}

/// The axes of a head with so many frames. Nothing if they cannot be told apart from the other factors.
std::optional<Axes> axesOfHead(Axes axes, int64_t frames) {
  Axis& axis = axes[*timeAxisOf(axes)];
  axis = {axis.fixedFactor() * frames, axis.roles};
  std::ranges::replace(axis.roles, kTime, kFixed);
  axis.roles.erase(std::ranges::unique(axis.roles).begin(), axis.roles.end());
  if (axis.is(kFixed)) axis.roles.clear();
  return std::ranges::count(axis.roles, kFixed) > 1 ? std::nullopt : std::optional(axes);
}

/// The value with these axes, in which time counts stacks. Where just a fixed factor follows it, the two are time
/// again.
Value inStacks(Translation& translation, Value value, Axes axes, int64_t frames) {
  Axis& time = axes[*timeAxisOf(axes)];
  const bool spreads = time.roles == std::string{kTime, kFixed} && !translation.order.timeIsFlipped;
  const int64_t copies = spreads ? time.fixedFactor() : 1;
  if (spreads) time = Axis::along(time.length.times(copies));
  if (frames == 1 && copies == 1) return withAxes(value, axes);
  // A constant has no lag, so it must be the same in every frame.
  if (!value.isUniform()) value = translation.inCell(value);
  if (!value.isComputed()) return withAxes(value, axes);

  value = delayedTo(translation, value, ceilDivided(value.order.lag, frames) * frames);
  Value result = withAxes(value, axes);
  Order& order = result.order;
  order.lag = order.lag / frames * copies;
  if (order.unpadded) order.unpadded = translation.paces().quotientOf(*order.unpadded, frames)->times(copies);
  if (const std::optional<Axes> own = value.head ? axesOfHead(axes, -order.lag) : std::nullopt)
    result.head = std::make_shared<const Value>(withAxes(*value.head, *own));
  translation.order = order;
  return result;
}

std::optional<Value> reshapedWithTime(Translation& translation, const Value& value, const Integers& sizes) {
  Paces& paces = translation.paces();
  const Integer length = lengthOf(value);
  for (int64_t frames = 1; frames <= length.rate(); ++frames) {
    if (length.rate() % frames != 0 || !paces.ever([&](int64_t steps) { return length.at(steps) % frames == 0; }))
      continue;
    const Stacking stacking{*paces.quotientOf(length, frames), frames};
    if (const std::optional<Axes> axes = newAxes(translation.frame(), value.axes, stacking, sizes))
      return inStacks(translation, value, *axes, frames);
  }
  // The size that is left open may be that of stacks which one step does not yet hold.
  if (std::ranges::count(sizes, Integer{-1}) > 0 && std::ranges::none_of(sizes, &Integer::steps)) {
    Integer others{1};
    for (const Integer& size : sizes) others = others.times(size.offset > 0 ? size.offset : 1);
    paces.wishFor(length, others.offset / std::gcd(others.offset, value.count() / length.rate()));
  }
  return std::nullopt;
}

}  // namespace

Value reshaped(Translation& translation, const Value& value, const Integers& sizes) {
  if (std::ssize(sizes) > kMaxAxes) fail("it makes more than {} axes", kMaxAxes);
  if (value.count() > 0 && hasRole(value.axes, kTime)) {
    if (const std::optional<Value> result = reshapedWithTime(translation, value, sizes)) return *result;
  } else if (const std::optional<Axes> axes = value.count() == 0
                                                  ? emptyAxes(translation, sizes)
                                                  : newAxes(translation.frame(), value.axes, {}, sizes)) {
    return withAxes(value, *axes);
  }
  std::string text;
  for (const Integer& size : sizes) text += (text.empty() ? "" : ", ") + toString(size);
  const std::string what = fmt::format("it reshapes {} from {} to [{}]", quote(value.name), toString(value.axes), text);
  if (std::ranges::all_of(value.axes, &Axis::isFixed) && std::ranges::all_of(sizes, &Integer::isKnown))
    fail("{}, which does not fit", what);
  fail<Fallback>("{}, which does not keep the steps T and the sequences B apart from each other and from the features",
                 what);
}

}  // namespace rnnc::onnx

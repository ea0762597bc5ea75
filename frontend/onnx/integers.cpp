#include "frontend/onnx/integers.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

template <class Number>
void add(Number& number, int64_t term) {
  if (__builtin_add_overflow(number, term, &number)) fail("its integers overflow");
}

template <class Number>
void multiply(Number& number, int64_t factor) {
  if (__builtin_mul_overflow(number, factor, &number)) fail("its integers overflow");
}

Integer normalized(const Integer& integer) { return integer.isKnown() ? Integer{integer.offset} : integer; }

/// What B is multiplied by.
Integer withoutBatch(const Integer& integer) {
  return integer.steps ? Integer{integer.extra, integer.scale, true, false, 0, integer.pace} : Integer{integer.scale};
}

std::string toString(const Pace* pace) {
  if (!pace || std::ranges::equal(*pace, std::views::iota(int64_t{0}, std::ssize(*pace)))) return "T";
  const int64_t period = std::ssize(*pace) - 1, common = std::gcd(period, pace->back());
  if (pace->back() == 0) return fmt::format("(T%{})", period);
  return pace->back() == common ? fmt::format("(T/{})", period / common)
                                : fmt::format("({}*T/{})", pace->back() / common, period / common);
}

}  // namespace

bool Integer::grows() const { return isLength() && scale > 0 && (!pace || std::ranges::is_sorted(*pace)); }

int64_t Integer::at(int64_t frames) const {
  int64_t number = frames;
  if (pace) {
    const int64_t period = std::ssize(*pace) - 1, periods = number = floorDivided(frames, period);
    multiply(number, pace->back());
    add(number, (*pace)[frames - periods * period]);
  }
  multiply(number, scale);
  add(number, offset);
  return number;
}

int64_t Integer::rate() const {
  int64_t rate = scale;
  multiply(rate, pace ? pace->back() : 1);
  return rate;
}

Integer Integer::plus(int64_t number) const {
  Integer sum = *this;
  add(sum.offset, number);
  return sum;
}

Integer Integer::times(int64_t number) const {
  Integer product = *this;
  multiply(product.offset, number);
  multiply(product.scale, number);
  multiply(product.extra, number);
  return normalized(product);
}

std::optional<Integer> productOf(Integer a, Integer b) {
  if (a.isKnown()) return b.times(a.offset);
  if (b.isKnown()) return a.times(b.offset);
  if (b.isLength()) std::swap(a, b);
  if (!a.isLength() || b.steps || b.offset != 0) return std::nullopt;
  a = a.times(b.scale);
  if (!std::in_range<int32_t>(a.offset)) return std::nullopt;
  return Integer{0, a.scale, true, true, static_cast<int32_t>(a.offset), a.pace};
}

std::optional<Integer> exactQuotientOf(Integer a, Integer b) {
  if (b.isKnown()) {
    const int64_t divisor = b.offset;
    if (divisor < 1 || a.offset % divisor != 0 || a.scale % divisor != 0 || a.extra % divisor != 0) return std::nullopt;
    return Integer{
        a.offset / divisor, a.scale / divisor, a.steps, a.batch, static_cast<int32_t>(a.extra / divisor), a.pace};
  }
  if (a.batch) {
    if (a.offset != 0 || (b.batch && b.offset != 0)) return std::nullopt;
    const std::optional<Integer> quotient = exactQuotientOf(withoutBatch(a), b.batch ? withoutBatch(b) : b);
    return quotient && !b.batch ? productOf(*quotient, kSequences) : quotient;
  }
  if (a.isKnown() || b.batch || b.scale < 0) return std::nullopt;
  return b.times(a.scale / b.scale) == a ? std::optional(Integer{a.scale / b.scale}) : std::nullopt;
}

std::string toString(const Integer& integer) {
  if (integer.isKnown()) return std::to_string(integer.offset);
  const std::string offset = integer.offset == 0 ? "" : fmt::format("{:+}", integer.offset);
  if (integer.extra != 0) return fmt::format("({})*B{}", toString(withoutBatch(integer)), offset);
  return (integer.scale == 1 ? "" : fmt::format("{}*", integer.scale)) + (integer.steps ? toString(integer.pace) : "") +
         (integer.steps && integer.batch ? "*" : "") + (integer.batch ? "B" : "") + offset;
}

int64_t floorDivided(int64_t number, int64_t divisor) { return number / divisor - (number % divisor < 0 ? 1 : 0); }

void Paces::wishFor(const Integer& length, int64_t factor) {
  factor /= std::gcd(factor, length.rate() % factor);
  if (factor > kLongestPeriod) return;
  if (const int64_t period = std::lcm(wishedPeriod_, period_ * factor); period <= kLongestPeriod)
    wishedPeriod_ = period;
}

Integer Paces::tabulated(const std::function<int64_t(int64_t)>& ofFrames) {
  constexpr int64_t kLargest = int64_t{1} << 61;
  Pace pace;
  for (int64_t frames = 0; frames <= period_; ++frames) {
    const int64_t number = pace.emplace_back(ofFrames(frames));
    if (number > kLargest || number < -kLargest) fail("its integers overflow");
  }
  const int64_t offset = pace.front();
  int64_t scale = 0;
  for (int64_t& count : pace) scale = std::gcd(scale, count -= offset);
  if (scale == 0) return {offset};
  if (*std::find_if(pace.rbegin(), pace.rend(), [](int64_t count) { return count != 0; }) < 0) scale = -scale;
  for (int64_t& count : pace) count /= scale;
  return {offset, scale, true, false, 0, period_ == 1 ? nullptr : &*paces_.insert(std::move(pace)).first};
}

bool Paces::ever(const std::function<bool(int64_t)>& holds) const {
  return std::ranges::any_of(std::views::iota(int64_t{0}, period_), holds);
}

std::optional<Integer> Paces::sumOf(Integer a, Integer b) {
  if (a.isKnown()) return b.plus(a.offset);
  if (b.isKnown()) return a.plus(b.offset);
  if (a.isLength() && b.isLength())
    return tabulated([&](int64_t frames) { return Integer{a.at(frames)}.plus(b.at(frames)).offset; });
  if (a.steps != b.steps || a.batch != b.batch || a.pace != b.pace) return std::nullopt;
  add(a.scale, b.scale);
  add(a.extra, b.extra);
  a = a.plus(b.offset);
  return a.isKnown() && a.extra != 0 ? Integer{a.offset, a.extra, false, true} : normalized(a);
}

Integer Paces::lesserOf(const Integer& a, const Integer& b) {
  if (a.pace == b.pace && a.scale == b.scale) return a.offset < b.offset ? a : b;
  return tabulated([&](int64_t frames) { return std::min(a.at(frames), b.at(frames)); });
}

std::optional<Integer> Paces::quotientOf(const Integer& length, int64_t divisor) {
  if (divisor == 1) return length;
  if (length.rate() % divisor == 0)
    return tabulated([&](int64_t frames) { return floorDivided(length.at(frames), divisor); });
  wishFor(length, divisor);
  return std::nullopt;
}

}  // namespace rnnc::onnx

// The integers of a graph, which may follow from its T and B.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace rnnc::onnx {

/// A count that strides make of T, such as T / 2, for each T from 0 to the period. It begins with 0, and grows by its
/// last number in every period.
using Pace = std::vector<int64_t>;

/// An element of an integer constant or of a shape: `offset + scale * P`, where P is T or B, or else
/// `offset + (scale * T + extra) * B`.
struct Integer {
  int64_t offset = 0, scale = 0;
  bool steps = false, batch = false;
  int32_t extra = 0;
  /// It stands in the place of T. Null if the period is 1.
  const Pace* pace = nullptr;

  bool isKnown() const { return scale == 0; }
  /// It follows from T alone.
  bool isLength() const { return steps && !batch; }
  /// A length that an axis can have: it grows with T, and never shrinks.
  bool grows() const;
  /// Of a length or a known integer: what it is for this T, and what it gains in one step of the cell.
  int64_t at(int64_t frames) const;
  int64_t rate() const;
  Integer plus(int64_t number) const;
  Integer times(int64_t number) const;

  bool operator==(const Integer&) const = default;
};

inline constexpr Integer kSteps{0, 1, true}, kSequences{0, 1, false, true};

/// These give nothing where the result is no Integer. The quotient leaves no remainder.
std::optional<Integer> productOf(Integer a, Integer b);
std::optional<Integer> exactQuotientOf(Integer a, Integer b);

/// "2*T+1".
std::string toString(const Integer& integer);

/// By a positive number.
int64_t floorDivided(int64_t number, int64_t divisor);
inline int64_t ceilDivided(int64_t number, int64_t divisor) { return -floorDivided(-number, divisor); }

/// The arithmetic of lengths, in a cell that takes `period` frames of the graph's T in each step.
class Paces {
 public:
  static constexpr int64_t kLongestPeriod = 1 << 16;

  explicit Paces(int64_t period) : period_(period), wishedPeriod_(period) {}
  /// Integers point into it.
  Paces(const Paces&) = delete;

  int64_t period() const { return period_; }
  /// With this one, the divisions that have failed would not.
  int64_t wishedPeriod() const { return wishedPeriod_; }
  /// Asks for a period in which the rate of the length is a multiple of `factor`.
  void wishFor(const Integer& length, int64_t factor);

  /// T itself.
  Integer steps() { return tabulated(std::identity()); }
  /// The function must gain the same number in every period.
  Integer tabulated(const std::function<int64_t(int64_t)>& ofFrames);
  /// Whether it holds for some T. It must hold again a period later.
  bool ever(const std::function<bool(int64_t)>& holds) const;

  std::optional<Integer> sumOf(Integer a, Integer b);
  /// Of two lengths with the same rate.
  Integer lesserOf(const Integer& a, const Integer& b);
  /// Of a length, rounded down. Nothing unless its rate is a multiple of the divisor.
  std::optional<Integer> quotientOf(const Integer& length, int64_t divisor);

 private:
  int64_t period_, wishedPeriod_;
  std::set<Pace> paces_;
};

}  // namespace rnnc::onnx

#include "passes/rnn/delay_line.h"

#include <cmath>
#include <numeric>

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// Of one value. More are read as a window.
constexpr int64_t kMostDelays = 8;
/// A window may be this many times as long as what is wanted of it.
constexpr int64_t kSparsestWindow = 4;

}  // namespace

// A delay of a delay would wait for a job of its own, so a short chain reads its first input.
DelayLine::DelayLine(Algebra algebra, Direction direction, Value start, Value input)
    : algebra_(algebra), direction_(direction), start_(start), input_(input) {
  auto before = input.getDefiningOp<DelayOp>();
  if (!before || before.getDirection() != direction || before.steps() >= kMostDelays) return;
  head_ = before.steps();
  input_ = before.getInput();
  start_ = before.getStart();
  addOlder(start);
}

bool DelayLine::areMostSteps(const std::set<int64_t>& lags) const {
  return std::ssize(lags) > kMostDelays && kSparsestWindow * std::ssize(lags) >= depth();
}

int64_t DelayLine::placeOf(int64_t lag) const {
  return (direction_ == Direction::Forward ? depth() - lag : lag - 1) * widthOf(input_);
}

void DelayLine::addOlder(Value steps) {
  start_ = direction_ == Direction::Forward ? algebra_.concat({steps, start_}) : algebra_.concat({start_, steps});
}

Value DelayLine::delayed(const Taps& taps, int64_t steps) {
  if (steps == 0) return taps.value;
  const int64_t width = widthOf(input_), missing = *llvm::max_element(taps.lags) + steps - depth();
  // A window can reach further back than anything that is read of it.
  DelayLine padded = *this;
  if (missing > 0) padded.addOlder(algebra_.filled(0, missing * width));
  Elements start;
  for (int64_t row = 0; row < steps; ++row) {
    for (const int64_t lag : taps.lags) {
      const int64_t first = padded.placeOf(lag + lagOfRow(direction_, row, steps));
      for (int64_t lane = 0; lane < width; ++lane) start.push_back({padded.start_, first + lane});
    }
  }
  return DelayOp::create(algebra_, direction_, gather(algebra_, start), taps.value);
}

// Each round delays all the taps so far by a few distances. The long distances come first, while the taps are few: the
// other way round, the lines would hold the square of the window's length.
DelayLine::Taps DelayLine::window(int64_t first, int64_t spacing, int64_t count) {
  const auto powerOf = [](int64_t base, int64_t exponent) { return std::llround(std::pow(base, exponent)); };
  int64_t rounds = 1, radix = 2;
  while (powerOf(kMostDelays, rounds) < count) ++rounds;
  while (powerOf(radix, rounds) < count) ++radix;
  Taps taps{input_, {0}};
  for (int64_t span = powerOf(radix, rounds - 1); span > 0; count = std::exchange(span, span / radix), first = 0) {
    SmallVector<Value> parts;
    std::vector<int64_t> lags;
    for (int64_t part = (count - 1) / span; part >= 0; --part) {
      const int64_t steps = first + part * span * spacing;
      parts.push_back(delayed(taps, steps));
      for (const int64_t lag : taps.lags) lags.push_back(lag + steps);
    }
    taps = {algebra_.concat(parts), lags};
  }
  return taps;
}

std::map<int64_t, Element> DelayLine::read(const std::set<int64_t>& lags, bool newestFirst) {
  const int64_t first = *lags.begin(), width = widthOf(input_);
  int64_t spacing = 0;
  for (const int64_t lag : lags) spacing = std::gcd(spacing, lag - first);
  const int64_t count = spacing > 0 ? (*lags.rbegin() - first) / spacing + 1 : 1;
  std::map<int64_t, Element> taps;
  if (std::ssize(lags) <= kMostDelays || count > kSparsestWindow * std::ssize(lags)) {
    for (const int64_t lag : lags) taps[lag] = {delayed({input_, {0}}, head_ + lag)};
    return taps;
  }
  const Taps all = window(head_ + first, spacing, count);
  const auto placeInOrder = [&](int64_t lag) {
    const int64_t place = (lag - first) / spacing;
    return (newestFirst ? place : std::ssize(all.lags) - 1 - place) * width;
  };
  Elements ordered(widthOf(all.value));
  for (int64_t index = 0; index < std::ssize(ordered); ++index) {
    ordered[placeInOrder(all.lags[index / width] - head_) + index % width] = {all.value, index};
  }
  const Value whole = gather(algebra_, ordered);
  for (const int64_t lag : lags) taps[lag] = {whole, placeInOrder(lag)};
  return taps;
}

Element DelayLine::readFinal(int64_t lag) {
  if (!backlog_) backlog_ = BacklogOp::create(algebra_, direction_, start_, input_);
  return {backlog_, placeOf(head_ + lag)};
}

}  // namespace rnnc::rnn

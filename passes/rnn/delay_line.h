// The past of one value, as far back as a state held it.
#pragma once

#include "passes/rnn/movement.h"

namespace rnnc::rnn {

/// A step's lag is how many steps before the current one it lies, in the line's direction.
class DelayLine {
 public:
  /// `start` is as in an rnn.delay.
  DelayLine(Algebra algebra, Direction direction, mlir::Value start, mlir::Value input);

  int64_t width() const { return widthOf(input_); }
  /// Whether these lags are many, and a good part of all that it holds.
  bool areMostSteps(const std::set<int64_t>& lags) const;

  /// The first element of the input at each of these lags, of which there is at least one. The others follow it.
  std::map<int64_t, Element> read(const std::set<int64_t>& lags, bool newestFirst);
  /// The same after the last step, for any lag.
  Element readFinal(int64_t lag);

 private:
  /// Some lags side by side.
  struct Taps {
    mlir::Value value;
    std::vector<int64_t> lags;
  };

  int64_t depth() const { return widthOf(start_) / widthOf(input_); }
  int64_t placeOf(int64_t lag) const;
  void addOlder(mlir::Value steps);
  mlir::Value delayed(const Taps& taps, int64_t steps);
  Taps window(int64_t first, int64_t spacing, int64_t count);

  Algebra algebra_;
  Direction direction_;
  mlir::Value start_, input_, backlog_;
  /// The lag of the value that was given as the input.
  int64_t head_ = 0;
};

/// The lag of a row of an rnn.delay's start.
inline int64_t lagOfRow(Direction direction, int64_t row, int64_t rows) {
  return direction == Direction::Forward ? rows - row : row + 1;
}

}  // namespace rnnc::rnn

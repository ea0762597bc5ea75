// Fourier transforms, as Stockham's passes. A complex number is two floats on an axis of their own, so that each pass
// is one real product with a small constant matrix, and what it writes is in order for the next.
#include <bit>
#include <numbers>

#include "frontend/call.h"

namespace rnnc::frontend {
namespace {

using enum rnn::Function;
using rnn::Coordinate;

/// Few, large passes suit a machine that multiplies matrices faster than it moves their elements.
constexpr int64_t kUsualRadix = 32;
/// A length with a larger prime factor is transformed as a convolution.
constexpr int64_t kLargestRadix = 64;
/// The tables' angles are whole numbers that a float must hold.
constexpr int64_t kMostPoints = 1 << 20;

/// As few as can be, and about equal. An even one comes last, which leaves a real signal's top bin exactly real.
Shape radicesOf(int64_t points) {
  Shape primes;
  for (int64_t factor = 2; points > 1; ++factor) {
    for (; points % factor == 0; points /= factor) primes.push_back(factor);
  }
  for (size_t passes = 1;; ++passes) {
    Shape radices(passes, 1);
    for (const int64_t prime : llvm::reverse(primes)) *llvm::min_element(radices) *= prime;
    if (llvm::any_of(radices, [&](int64_t radix) { return radix > kUsualRadix && !llvm::is_contained(primes, radix); }))
      continue;
    std::ranges::sort(radices, {}, [](int64_t radix) { return std::pair(radix % 2 == 0, -radix); });
    return radices;
  }
}

/// What is asked of a transform. The signal is [outer, 1 or 2, at most `points`, inner], and is 0 past its end. The
/// result is [outer, `parts`, `bins`, inner]: one part is the real one.
struct Transform {
  int64_t points, sign, parts, bins;
};

class FourierWriter {
 public:
  explicit FourierWriter(TensorAlgebra& algebra) : w_(algebra) {}

  Tensor write(const Tensor& signal, const Transform& transform) {
    return *llvm::max_element(radicesOf(transform.points)) > kLargestRadix ? asConvolution(signal, transform)
                                                                           : inPasses(signal, transform);
  }

 private:
  // A table is [the part that is read, rows, the part that is written, columns].
  static constexpr size_t kRank = 4, kFrom = 0, kRow = 1, kTo = 2, kColumn = 3;

  Tensor number(auto value) { return w_.scalar(static_cast<double>(value), kRank); }
  Tensor times(const Tensor& x, auto factor) { return w_.call(Mul, {x, number(factor)}); }
  Tensor places(int64_t length, size_t axis) { return w_.places(length, axis, kRank); }

  /// From about -period / 2 to period / 2, and exact.
  Tensor modulo(const Tensor& x, int64_t period) {
    return w_.call(Sub, {x, times(w_.call(Round, w_.call(Div, {x, number(period)})), period)});
  }

  /// The matrices that turn a complex number by `steps` of so many in a circle. Each entry is the sine of at most a
  /// right angle, so that zeros and ones are exact.
  Tensor rotations(const Tensor& steps, int64_t circle, int64_t sign, int64_t from, int64_t to) {
    const Tensor quarters = times(w_.call(Sub, {places(from, kFrom), places(to, kTo)}), circle);
    const Tensor angle = modulo(w_.call(Add, {times(steps, 4 * sign), quarters}), 4 * circle);
    return w_.call(Sin, times(w_.call(Sub, {number(circle), w_.call(Abs, angle)}),
                              std::numbers::pi / 2 / static_cast<double>(circle)));
  }

  Tensor products(int64_t rows, int64_t columns) {
    return w_.call(Mul, {places(rows, kRow), places(columns, kColumn)});
  }

  /// Multiplies each number of [outer, rows, parts, columns, inner] by the table's.
  mlir::Value turn(mlir::Value numbers, int64_t outer, int64_t inner, const Tensor& table) {
    const Shape& shape = table.shape;
    const Coordinate row{shape[kRow], {{1, 1}}}, to{shape[kTo], {{2, 1}}}, column{shape[kColumn], {{3, 1}}},
        from{shape[kFrom], {{5, 1}}};
    const rnn::Contraction contraction{
        {outer, row.size, to.size, column.size, inner, from.size},
        5,
        {{from, row, to, column}, {{outer, {{0, 1}}}, row, from, column, {inner, {{4, 1}}}}}};
    return w_.write(contraction, {table.value, numbers}).value;
  }

  // Between passes the numbers are [outer, the points that are left, 2, the bins so far and inner].
  Tensor inPasses(const Tensor& signal, const Transform& transform) {
    const int64_t outer = signal.shape[0], inner = signal.shape[3];
    const Shape radices = radicesOf(transform.points);
    mlir::Value numbers;
    int64_t left = transform.points, done = 1;
    for (const auto [pass, radix] : llvm::enumerate(radices)) {
      const bool isFirst = pass == 0, isLast = pass + 1 == radices.size();
      const int64_t rest = left / radix, run = done * inner;
      const int64_t terms = isFirst ? llvm::divideCeilSigned(signal.shape[2], rest) : radix;
      const int64_t bins = isLast ? llvm::divideCeilSigned(transform.bins, done) : radix;
      const int64_t from = isFirst ? signal.shape[1] : 2, to = isLast ? transform.parts : 2;
      if (isFirst) numbers = w_.cut(signal, 2, {0, terms * rest}).value;
      const Coordinate ofOuter{outer, {{0, 1}}}, ofRest{rest, {{1, 1}}}, ofBin{to * bins, {{2, 1}}},
          ofRun{run, {{3, 1}}};
      const Coordinate ofPart{from, {{4, 1}}}, ofTerm{terms, {{5, 1}}};
      const rnn::Contraction contraction{{outer, rest, to * bins, run, from, terms},
                                         4,
                                         {{ofPart, ofTerm, ofBin},
                                          isFirst ? rnn::Access{ofOuter, ofPart, ofTerm, ofRest, ofRun}
                                                  : rnn::Access{ofOuter, ofTerm, ofRest, ofPart, ofRun}}};
      numbers =
          w_.write(contraction, {rotations(products(terms, bins), radix, transform.sign, from, to).value, numbers})
              .value;
      if (!isLast) numbers = turn(numbers, outer, run, rotations(products(rest, radix), left, transform.sign, 2, 2));
      left = rest;
      done *= bins;
    }
    return w_.cut({numbers, {outer, transform.parts, done, inner}}, 2, {0, transform.bins});
  }

  /// Turns by half of n² / points circles, for `count` of n from `first` on. The square is built a digit at a time,
  /// since a float could not hold it.
  Tensor chirp(int64_t first, int64_t count, int64_t points, int64_t sign, int64_t from, int64_t to) {
    const int64_t base = static_cast<int64_t>(std::bit_floor<uint64_t>(4 * kMostPoints / points));
    const Tensor n = w_.call(Abs, w_.call(Add, {places(count, kColumn), number(first)}));
    int64_t unit = 1;
    while (unit * base < points) unit *= base;
    Tensor square = number(0), rest = n;
    for (; unit > 0; unit /= base) {
      const Tensor digit = w_.call(Floor, times(rest, 1 / static_cast<double>(unit)));
      rest = w_.call(Sub, {rest, times(digit, unit)});
      square = modulo(w_.call(Add, {times(square, base), w_.call(Mul, {digit, n})}), 2 * points);
    }
    return rotations(square, 2 * points, sign, from, to);
  }

  // Bluestein's identity: 2jk = j² + k² - (k - j)².
  Tensor asConvolution(const Tensor& signal, const Transform& transform) {
    const auto [points, sign, parts, bins] = transform;
    const int64_t outer = signal.shape[0], given = signal.shape[2], inner = signal.shape[3], reach = given + bins - 1;
    const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(reach));
    const Transform forward{size, -1, 2, size};
    Tensor filter = times(chirp(1 - given, reach, points, -sign, 2, 2), 1 / static_cast<double>(size));
    filter = {inPasses({filter.value, {2, 2, reach, 1}}, forward).value, {2, 1, 2, size}};
    Tensor x{turn(signal.value, outer, inner, chirp(0, given, points, sign, signal.shape[1], 2)),
             {outer, 2, given, inner}};
    x = inPasses(x, forward);
    x = w_.cut(inPasses({turn(x.value, outer, inner, filter), x.shape}, {size, 1, 2, reach}), 2, {given - 1, bins});
    return {turn(x.value, outer, inner, chirp(0, bins, points, sign, 2, parts)), {outer, parts, bins, inner}};
  }

  TensorAlgebra& w_;
};

/// The arguments of a call as one signal.
struct Signal {
  explicit Signal(Call& call) : call(call), w(call.writer) {
    checkBroadcast(call.values, call.expr.span, call.expr.name.span);
    const bool isReal = call.values.size() == 1 || (call.values[1].isNumber() && call.values[1].number == 0);
    auto parts = call.writer.tensorsOf(llvm::ArrayRef(call.values).take_front(isReal ? 1 : 2));
    call.writer.at(call.expr.span);
    shape = broadcastShape(parts.front().shape, parts.back().shape);
    axis = call.axis() + (shape.size() - depthOf(call.values) - call.values[0].rank());
    const int64_t outer = llvm::product_of(llvm::ArrayRef(shape).take_front(axis));
    for (Tensor& part : parts)
      part = {w.broadcast(part, shape).value, {outer, 1, shape[axis], llvm::product_of(shape) / outer / shape[axis]}};
    numbers = w.join(parts, 1);
  }

  int64_t points(int64_t absent) const {
    const Expr* given = call.keyword("n");
    const int64_t count = given ? call.size(*given, 1, "'n'") : absent;
    if (count < 1) call.refuse("one bin does not tell the signal's length", "give it, as in 'n = 1'");
    if (count > kMostPoints) call.refuse(fmt::format("{} points are over the limit of {}", count, kMostPoints));
    return count;
  }

  void keepAtMost(int64_t length) { numbers = w.cut(numbers, 2, {0, std::min(length, shape[axis])}); }

  Operands transformed(const Transform& transform) {
    const Tensor result = FourierWriter(w).write(numbers, transform);
    shape[axis] = transform.bins;
    Operands parts;
    for (int64_t part = 0; part < transform.parts; ++part)
      parts.append(call.result({w.cut(result, 1, {part, 1}).value, shape}));
    return parts;
  }

  Call& call;
  TensorAlgebra& w;
  Shape shape;
  size_t axis;
  Tensor numbers;
};

}  // namespace

Operands complexFourier(Call& call, bool inverse) {
  Signal signal(call);
  const int64_t points = signal.points(signal.shape[signal.axis]);
  signal.keepAtMost(points);
  if (inverse)
    signal.numbers = signal.w.call(Mul, {signal.numbers, signal.w.scalar(1 / static_cast<double>(points), 4)});
  return signal.transformed({points, inverse ? 1 : -1, 2, points});
}

Operands realFourier(Call& call) {
  Signal signal(call);
  const int64_t points = signal.points(signal.shape[signal.axis]);
  signal.keepAtMost(points);
  return signal.transformed({points, -1, 2, points / 2 + 1});
}

// A bin counts twice, for its mirror image. One that is its own counts once, and only by its real part.
Operands inverseRealFourier(Call& call) {
  Signal signal(call);
  const int64_t points = signal.points(2 * (signal.shape[signal.axis] - 1));
  signal.keepAtMost(points / 2 + 1);
  TensorAlgebra& w = signal.w;
  const auto number = [&](double value) { return w.scalar(value, 4); };
  const Tensor bins = w.places(signal.numbers.shape[2], 2, 4);
  const auto length = static_cast<double>(points);
  const Tensor isMirrored = w.call(Mul, {bins, w.call(Sub, {bins, number(length / 2)})});
  const Tensor once = w.call(Where, {w.places(signal.numbers.shape[1], 1, 4), number(0), number(1 / length)});
  signal.numbers = w.call(Mul, {signal.numbers, w.call(Where, {isMirrored, number(2 / length), once})});
  return signal.transformed({points, 1, 1, points});
}

}  // namespace rnnc::frontend

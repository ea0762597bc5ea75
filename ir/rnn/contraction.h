// A #rnn.contraction in a form that can be read and changed, and the algebra on it.
#pragma once

#include "ir/rnn/algebra.h"

namespace rnnc::rnn {

using Shape = llvm::SmallVector<int64_t, 4>;

/// (offset + the sum of step times place) / divisor, on an operand's axis of `size`.
struct Coordinate {
  int64_t size = 1;
  /// By the number of a contraction's axis.
  std::map<size_t, int64_t> steps = {};
  int64_t offset = 0, divisor = 1;
};

using Access = llvm::SmallVector<Coordinate, 4>;

struct Contraction {
  static Contraction of(ContractionAttr attribute);

  /// The result's, and then those that are folded.
  Shape axes;
  size_t kept = 0;
  llvm::SmallVector<Access, 2> accesses = {};
  Reduction kind = Reduction::Sum;
  bool rounds = false;

  /// The least and the greatest of a coordinate, before its division.
  std::pair<int64_t, int64_t> rangeOf(const Coordinate& coordinate) const;
  /// Whether any term is left out for it.
  bool hasGaps(const Coordinate& coordinate) const;
  bool hasGaps(const Access& access) const;
  bool hasGaps() const;
  /// Whether it is the whole of one axis, as it is.
  bool isPlain(const Coordinate& coordinate) const;
  /// Whether neighbours on an axis read neighbouring elements of every operand, or else the same one.
  bool runsAlong(size_t axis) const;

  ContractionAttr attribute(mlir::MLIRContext* context) const;

  /// Of a sum: what gives one operand's gradient from the result's, and then from any other operand.
  Contraction gradientBy(size_t operand) const;
};

/// Reads all of a value of this shape, with its axes as the contraction's first.
Access wholeOf(llvm::ArrayRef<int64_t> shape);

/// Of the whole value that an access reads from.
int64_t elementsOf(const Access& access);

/// Lets one of a sum's accesses read an operand that is only transposed or broadcast where it lies. A constant that was
/// transposed to run along the result's last axis stays so.
void readThroughView(const Contraction& reader, Access& access, mlir::Value& operand);

/// Writes the simplest op that computes it, reading through views.
mlir::Value contract(Algebra& algebra, Contraction contraction, mlir::ValueRange operands);

}  // namespace rnnc::rnn

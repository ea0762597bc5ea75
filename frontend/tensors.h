// Arithmetic on values with several axes, as NumPy has it. The caller has checked that the shapes fit.
#pragma once

#include "frontend/source.h"
#include "ir/rnn/contraction.h"

namespace rnnc::frontend {

using rnn::Shape;

struct Tensor {
  mlir::Value value;
  Shape shape;
};

/// Part of one axis: `count` places from `begin` on. Places outside the axis hold zeros.
struct Range {
  int64_t begin, count, step = 1;
};

/// Along one axis of an image.
struct Window {
  int64_t stride = 1, padding = 0, dilation = 1;
  /// The result's length.
  int64_t length = 0;
  int64_t taps = 1, paddingAfter = 0;
};

/// Operands of one op have the same rank.
class TensorAlgebra : public rnn::Algebra {
 public:
  explicit TensorAlgebra(mlir::MLIRContext* context) : Algebra(mlir::UnknownLoc::get(context), context) {}

  /// Sets where what follows stands in the source. Inside a library cell it keeps the place of the user's call.
  TensorAlgebra& at(Span span);

  /// A number, with this many axes.
  Tensor scalar(double value, size_t rank) { return {number(value), Shape(rank, 1)}; }
  Tensor broadcast(const Tensor& tensor, const Shape& shape);
  Tensor call(rnn::Function function, llvm::ArrayRef<Tensor> operands);
  Tensor permute(const Tensor& tensor, llvm::ArrayRef<size_t> order);
  /// With one range for each axis.
  Tensor cut(const Tensor& tensor, llvm::ArrayRef<Range> ranges);
  Tensor cut(const Tensor& tensor, size_t axis, Range range);
  Tensor join(llvm::ArrayRef<Tensor> parts, size_t axis);
  /// `tensor` between so many of `value`, which has one element on that axis.
  Tensor pad(const Tensor& tensor, size_t axis, int64_t before, int64_t after, const Tensor& value);
  /// It keeps the axes, which rise, with length 1.
  Tensor fold(rnn::Reduction kind, const Tensor& tensor, llvm::ArrayRef<size_t> axes);
  Tensor runningSum(const Tensor& tensor, size_t axis);
  /// 0, 1 and so on along one axis.
  Tensor places(int64_t length, size_t axis, size_t rank);

  /// The part of `axis` that `index` names. It keeps the axis, with length 1.
  Tensor choose(const Tensor& table, const Tensor& index, size_t axis);
  /// The parts of `axis` that `indices` name, at a cost that does not depend on its length. The last axis of `indices`
  /// is that one, and those before it broadcast.
  Tensor gather(const Tensor& table, const Tensor& indices, size_t axis);

  /// The sum over the last axis of a * b, which broadcast. The result lacks that axis.
  Tensor dot(const Tensor& a, const Tensor& b, bool rounds);

  /// After `lead` axes that broadcast, an image is [C, ...], and weights are [O, C / groups, ...]; or if it is
  /// `transposed`, [C, O / groups, ...].
  Tensor convolve(const Tensor& image, const Tensor& weights, size_t lead, int64_t groups,
                  llvm::ArrayRef<Window> windows, bool transposed);

  /// A fold over each window on the last axes. It leaves the padding out.
  Tensor pool(rnn::Reduction kind, const Tensor& image, llvm::ArrayRef<Window> windows);

  Tensor write(const rnn::Contraction& contraction, mlir::ValueRange operands);
  void checkSize(llvm::ArrayRef<int64_t> shape) const;

 private:
  Span span_;
};

/// Of shapes of one rank that fit.
Shape broadcastShape(Shape a, llvm::ArrayRef<int64_t> b);

}  // namespace rnnc::frontend

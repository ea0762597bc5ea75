// Values whose axes have identities, so that algebra on them need not follow their order in memory.
#pragma once

#include "ir/rnn/contraction.h"

namespace rnnc::rnn::chunks {

using Axis = size_t;
/// Outermost first.
using Layout = llvm::SmallVector<Axis, 8>;

/// Values are flat, so an axis may turn out to be another one, or several.
class Axes {
 public:
  Axis add(int64_t size);
  Layout add(llvm::ArrayRef<int64_t> sizes);
  /// An axis of which only one place is seen.
  Axis addPinned(int64_t size, int64_t place);

  int64_t sizeOf(llvm::ArrayRef<Axis> layout) const;
  std::optional<int64_t> pinOf(Axis axis) const { return nodes_[axis].pin; }
  /// The axes that these are now known to be, without those of length 1.
  Layout leavesOf(llvm::ArrayRef<Axis> layout) const;
  /// Makes two layouts of the same elements equal, unless they cut them in places that do not divide each other.
  bool unify(llvm::ArrayRef<Axis> newer, llvm::ArrayRef<Axis> older);

 private:
  struct Node {
    int64_t size;
    std::optional<int64_t> pin = {};
    Layout parts = {};
  };

  std::vector<Node> nodes_;
};

/// Where a function says so, a null one stands for 1 or for 0.
struct Tensor {
  mlir::Value value = {};
  Layout layout = {};

  explicit operator bool() const { return value != nullptr; }
};

class Tensors {
 public:
  explicit Tensors(Algebra& algebra) : algebra(algebra) {}

  /// Those that are not pinned.
  Layout axesOf(const Tensor& tensor) const;
  /// Of them all, in the order of new values.
  Layout axesOf(llvm::ArrayRef<Tensor> tensors, llvm::ArrayRef<Axis> more = {}) const;
  Layout without(llvm::ArrayRef<Axis> layout, llvm::ArrayRef<Axis> others) const;
  bool hasAny(const Tensor& tensor, llvm::ArrayRef<Axis> some) const;

  Tensor number(double value) { return {algebra.number(value)}; }
  /// Transposed and broadcast.
  Tensor as(const Tensor& tensor, llvm::ArrayRef<Axis> layout) { return contracted(tensor, layout); }
  Tensor apply(Function function, llvm::ArrayRef<Tensor> operands);
  /// Null is 1.
  Tensor product(llvm::ArrayRef<Tensor> factors);
  /// Null is 0.
  Tensor sum(const Tensor& a, const Tensor& b);
  /// Zero where `keep` is, whatever the tensor holds there. A null `keep` is 1.
  Tensor kept(const Tensor& keep, const Tensor& tensor);
  /// The sum along some axes of one tensor, or of the product of two.
  Tensor fold(llvm::ArrayRef<Tensor> operands, llvm::ArrayRef<Axis> over);
  /// Gives a tensor a new axis, and zeros at all its other places.
  Tensor placed(const Tensor& tensor, Axis axis, int64_t place);

  /// These two write no op.
  Tensor at(Tensor tensor, Axis axis, int64_t place);
  Tensor renamed(Tensor tensor, llvm::ArrayRef<Axis> from, llvm::ArrayRef<Axis> to) const;

  Algebra& algebra;
  Axes axes;
  /// How new values lie in memory. Axes that it lacks come first.
  Layout order;

 private:
  Tensor contracted(llvm::ArrayRef<Tensor> operands, llvm::ArrayRef<Axis> result, llvm::ArrayRef<Axis> over = {},
                    std::optional<std::pair<Axis, int64_t>> only = {});
};

}  // namespace rnnc::rnn::chunks

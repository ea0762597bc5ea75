// The sums that a CPU computes as products of two matrices, in tasks of their own.
#pragma once

#include "ir/kernel/kernel.h"
#include "ir/rnn/contraction.h"

namespace rnnc::schedule {

/// The last axes of the result, which only one operand has, are the product's columns. An axis that only the other has
/// is its rows. It is made again for each place on the remaining axes.
struct TiledContraction {
  /// Nothing if it has no such axes, or is too small to gain.
  static std::optional<TiledContraction> of(rnn::ContractionAttr attribute);
  /// If all that the tasks do is to store the whole of one.
  static std::optional<TiledContraction> in(kernel::TasksOp tasks);

  /// A column meets only some of the terms that a divisor leaves holes between. These are the sets of evenly spaced
  /// columns that meet the same ones, each with those terms alone.
  std::vector<TiledContraction> phases() const;

  /// The folded axes on which the gaps depend. Nothing if they are many, or if the gaps also depend on another axis of
  /// the result than its last, or are holes.
  std::optional<llvm::SmallVector<size_t>> taps() const;

  int64_t rows() const { return contraction.axes[rowAxis]; }
  int64_t columns() const { return size(firstColumnAxis, contraction.kept); }
  int64_t depth() const { return size(contraction.kept, contraction.axes.size()); }
  int64_t size(size_t firstAxis, size_t endAxis) const {
    return llvm::product_of(llvm::ArrayRef(contraction.axes).slice(firstAxis, endAxis - firstAxis));
  }

  /// It has the same terms, but may number them in another way.
  rnn::Contraction contraction;
  /// The operand that has the rows has no gaps.
  size_t ofRows, ofColumns;
  size_t rowAxis, firstColumnAxis;
  /// Where its results lie in those of the whole: the first, and from one place to the next on each axis.
  int64_t offset = 0;
  rnn::Shape strides = {};
};

}  // namespace rnnc::schedule

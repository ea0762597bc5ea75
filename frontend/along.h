// A scan within one step. Its cell is written once, as equations whose steps are the parts, and then copied for each.
#pragma once

#include "frontend/value_writer.h"
#include "ir/rnn/dependences.h"

namespace rnnc::frontend {

class Along {
 public:
  /// What `writer` writes from here on is the cell. A model has an input, so something stands before.
  Along(ValueWriter& writer, int64_t count) : writer_(writer), count_(count) {}

  /// Stands in the cell, at `rate`, for one of `parts`. If there is only one, it is the same for all.
  mlir::Value addInput(llvm::SmallVector<mlir::Value> parts, rnn::Rate rate);

  /// Of the cell's own states.
  std::optional<rnn::Dependences::Knot> findKnot() const;

  /// The ops that the copies will have, at most.
  int64_t size() const;

  /// Replaces the cell with its copies. An output gains the axis, unless `first` or `last` took it away.
  Operands unroll(Operands outputs, Span span);

 private:
  using Step = std::pair<mlir::Value, int64_t>;

  llvm::SmallVector<mlir::Operation*> cell() const;
  static Step stepOf(mlir::Value value, int64_t step) {
    return {value, rnn::rateOf(value) == rnn::Rate::Step ? step : 0};
  }
  llvm::SmallVector<Step> sourcesOf(Step step) const;
  mlir::Value copyOf(Step wanted);

  ValueWriter& writer_;
  int64_t count_;
  mlir::Operation* before_ = &writer_.getInsertionBlock()->back();
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value>> inputs_;
  llvm::DenseSet<mlir::Value> inCell_;
  llvm::DenseMap<Step, mlir::Value> copies_;
};

}  // namespace rnnc::frontend

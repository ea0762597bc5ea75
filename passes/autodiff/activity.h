// Which values carry a gradient that someone wants.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::autodiff {

class Activity {
 public:
  Activity(rnn::ModelOp model, llvm::ArrayRef<std::string> frozen, llvm::ArrayRef<std::string> unused);

  /// Whether a tensor that wants a gradient can change the value.
  bool isVaried(mlir::Value value) const { return varied_.contains(value); }
  /// Whether the value can change the loss.
  bool isUseful(mlir::Value value) const { return useful_.contains(value); }

 private:
  llvm::DenseSet<mlir::Value> varied_, useful_;
};

/// Whether a gradient flows from a function's result to that operand.
bool passesGradient(rnn::Function function, unsigned operand);

/// Whether the last bit of an operand can decide which way its op goes.
bool isDecisive(mlir::OpOperand& operand);

}  // namespace rnnc::autodiff

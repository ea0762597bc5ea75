// The rnn dialect. ops.td and types.td define it.
#pragma once

#include "ir/mlir.h"

namespace rnnc::rnn {
class ModelOp;
class NextOp;
class ScanOp;
class YieldOp;
}  // namespace rnnc::rnn

#include "ir/rnn/dialect.h.inc"
#include "ir/rnn/enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/rnn/attrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/rnn/types.h.inc"
#define GET_OP_CLASSES
#include "ir/rnn/ops.h.inc"

namespace rnnc::rnn {

/// The number of elements of a vector.
int64_t widthOf(mlir::Value vector);

/// The rate of a vector or token. A matrix is constant.
Rate rateOf(mlir::Value value);

/// The steps of the sequence in one step of the values, if they are of chunks; else 1.
int64_t periodOf(mlir::ValueRange values);

/// The fastest rate among some values.
Rate fastestRate(mlir::ValueRange values);

/// A param's or a gradient's shape, as a matrix. A vector is one row.
MatrixType matrixOf(mlir::MLIRContext* context, llvm::ArrayRef<int64_t> shape);
MatrixType matrixOf(mlir::Value gradient);

/// Whether a matrix's rows are the columns of params.
bool isTransposed(mlir::Value matrix);

/// Whether an op adds to a gradient, which is then its first operand.
inline bool addsToGradient(mlir::Operation* op) { return mlir::isa<AddVectorOp, AddEntryOp, AddOuterOp>(op); }

/// The user's name for what an op computes, which its location carries as a NameLoc; or "".
llvm::StringRef nameOf(mlir::Location location);

/// The same place under another name, or under none if that is "".
mlir::Location withName(mlir::Location location, const llvm::Twine& name);

/// The name of the tensor that an op stands for or returns.
inline llvm::StringRef tensorName(mlir::Operation* op) { return op->getAttrOfType<mlir::StringAttr>("tensor"); }

/// Whether the tensor that an op stands for or returns holds integers.
bool holdsTokens(mlir::Operation* tensor);

/// Whether this is the use by which an rnn.next names its state, and which reads nothing.
inline bool namesState(mlir::OpOperand& use) {
  return mlir::isa<NextOp>(use.getOwner()) && use.getOperandNumber() == 0;
}

/// Visits an op of equations and all that it needs, a state's rnn.next too. It goes no further where `enter` says no.
void visitNeeded(mlir::Operation* root, llvm::function_ref<bool(mlir::Operation*)> enter);

/// Whether a value is a checkpoint: an input with a period.
inline bool isCheckpoint(mlir::Value value) {
  auto input = value.getDefiningOp<InputOp>();
  return input && input.getPeriod() > 0;
}

/// Whether an op gives each element of its result from a few of its operands' at the same step, with no fold.
inline bool isElementWise(mlir::Operation* op) {
  auto contraction = mlir::dyn_cast<ContractOp>(op);
  return contraction ? !contraction.folds() : mlir::isa<ApplyOp, SliceOp, ConcatOp, RepeatOp>(op);
}

/// The ops that stand for the model's tensors. A tensor's place in this list is its slot.
llvm::SmallVector<mlir::Operation*> tensorsOf(ModelOp model);

}  // namespace rnnc::rnn

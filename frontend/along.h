// A scan within one step. Its values gain an axis, as under `each`, but before all the others.
//
// While its cell is written, the parts count as the steps and one step of the model as a sequence, so that the rules on
// statics, `first` and `last` hold as they do in time. The values then get the rates that they have in the model.
#pragma once

#include "frontend/value_writer.h"
#include "ir/rnn/dependences.h"

namespace rnnc::frontend {

class Along {
 public:
  /// `depth` is the length of the caller's lead.
  Along(ValueWriter& writer, int64_t count, size_t depth) : writer_(writer), count_(count), depth_(depth) {}

  /// Puts the axis first in an argument's lead.
  void arrange(Operand& argument, bool isStatic);

  /// What is written from here on is the cell. A model has an input, so something stands before.
  void beginCell() { before_ = &writer_.getInsertionBlock()->back(); }

  /// Gives an argument the rate that it has in the cell.
  void standIn(Operand& argument, bool isStatic);

  /// Cuts the result of `first` or `last` to the part at that end.
  static void takeEnd(ValueWriter& writer, Operand& picked);

  /// Of the cell's own states, which have that depth.
  std::optional<rnn::Dependences::Knot> findKnot(int64_t nesting) const;

  /// An output gains the axis, unless `first` or `last` took it away.
  Operands endCell(Operands outputs);

 private:
  llvm::SmallVector<mlir::Operation*> cell() const;
  void inferRates() const;

  ValueWriter& writer_;
  int64_t count_;
  size_t depth_;
  mlir::Operation* before_ = nullptr;
  /// The argument for each stand-in.
  llvm::DenseMap<mlir::Operation*, mlir::Value> arguments_;
};

}  // namespace rnnc::frontend

// The code of one unit of one row on a GPU. The schedules share it, and say where their buffers and sums are.
#pragma once

#include "passes/lower/gpu/kernel_writer.h"
#include "passes/lower/units.h"

namespace rnnc::lower {

struct Unit {
  /// `column` and `sequence` are always in range. A thread that has no unit or no sequence repeats the last one.
  Int column, time, sequence, length;
  /// Whether they are the thread's own. Null is true.
  mlir::Value ownsColumn = {}, ownsSequence = {};
  /// `sequence` counts from this one, which is the same for the whole block.
  Int first = 0;
  /// Whether a bad length must make its results NaN here.
  bool checksLength = true;
  Int group = 0;
  /// The neighbouring lanes that have this unit, and share the terms of its contractions.
  int64_t lanes = 1;
};

class UnitWriter {
 public:
  explicit UnitWriter(KernelWriter& kernel) : kernel_(kernel), emit_(kernel.emit()) {}
  UnitWriter(const UnitWriter&) = delete;
  virtual ~UnitWriter() = default;

  /// Leaves out the elided writes, all that only they need, and what `values` has already.
  void writeUnit(kernel::TasksOp tasks, const Unit& unit, mlir::IRMapping values = {});

 protected:
  virtual mlir::Value readArray(kernel::ReadOp read, const Unit& unit);
  virtual void writeResult(kernel::WriteOp write, mlir::Value value, const Unit& unit);
  virtual mlir::Value readBuffer(kernel::BufferOp buffer, Int column) = 0;
  virtual void writeBuffer(kernel::BufferOp buffer, Int column, mlir::Value value, mlir::Value ownsColumn) = 0;
  virtual mlir::Value sumOf(kernel::ProductOp product, unsigned gate, const Unit& unit) = 0;
  virtual mlir::Value totalOf(kernel::BufferOp fold) = 0;
  virtual void accumulate(kernel::BufferOp fold, mlir::Value value) = 0;
  virtual void addToFold(kernel::FoldOp fold, mlir::Value value) = 0;

  /// With several lanes to a unit, the whole warp must be here.
  mlir::Value contract(kernel::ContractOp op, const Unit& unit);
  /// What the buffer of a state starts from. `owns` says whether the thread needs it.
  mlir::Value initialOf(kernel::BufferOp buffer, Unit unit, mlir::Value owns);
  void writeFinal(kernel::BufferOp buffer, const Unit& unit);

  /// An element of an array or a buffer, which may be a token.
  mlir::Value readStored(mlir::Value memory, const Unit& unit, Int column);
  void writeArray(mlir::Value value, kernel::ArrayOp array, Int index);
  Int indexOf(kernel::ArrayOp array, const Unit& unit, Int column);
  Int indexOf(kernel::ReadOp read, const Unit& unit);

  KernelWriter& kernel_;
  Emitter& emit_;

 private:
  mlir::Value compute(mlir::Value value, mlir::IRMapping& values, const Unit& unit);
  mlir::Value readComplete(kernel::BufferOp buffer, Int column);
  mlir::Value readDelayed(kernel::DelayedOp op, const Unit& unit);
  mlir::Value readRegrouped(kernel::RegroupedOp op, const Unit& unit);
  mlir::Value lookUp(kernel::LookupOp lookup, const Unit& unit);
};

mlir::Value apply(Emitter& emit, rnn::Function function, mlir::ValueRange operands);
inline mlir::Value add(Emitter& emit, mlir::Value a, mlir::Value b) { return apply(emit, rnn::Function::Add, {a, b}); }
/// The host cannot check lengths that are on the device before the call, so a bad one makes its results NaN.
mlir::Value unlessBadLength(Emitter& emit, mlir::Value result, Int length);
/// Makes an infinity NaN.
mlir::Value finiteOrNan(Emitter& emit, mlir::Value value);

mlir::Value combine(Emitter& emit, kernel::BufferOp fold, mlir::Value a, mlir::Value b);
/// In each run of `lanes` lanes, folds those whose numbers are a multiple of `distance` apart.
mlir::Value foldLanes(Emitter& emit, rnn::Function function, mlir::Value value, int64_t distance,
                      int64_t lanes = kernel::kWarpSize);

/// A value as a buffer's memory of that `element` type holds it: rounded, if the buffer is an operand.
mlir::Value roundFor(Emitter& emit, kernel::BufferOp buffer, mlir::Value value, mlir::Type element,
                     kernel::TargetAttr target);

/// What an exchange's barrier protects.
std::string reasonFor(kernel::ExchangeOp exchange);

}  // namespace rnnc::lower

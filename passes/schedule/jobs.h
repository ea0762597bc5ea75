// Divides a model into jobs, and gives an array to each value that passes between them.
#pragma once

#include "ir/kernel/kernel.h"
#include "passes/schedule/line_homes.h"

namespace rnnc::schedule {

/// A value that a job must leave in an array.
struct Store {
  mlir::Value value;
  kernel::ArrayOp array;
  std::optional<rnn::End> only = {};
  /// Where it begins, if it is only a part of the array.
  std::optional<int64_t> column = {};
};

/// An op that adds to a gradient. `rows` holds its value, unless it is an outer product.
struct Addition {
  mlir::Operation* op;
  kernel::ArrayOp rows = {}, tokens = {};
};

/// The arrays of a delay.
struct Shift {
  kernel::ArrayOp input, line;
  std::optional<LineLayout> layout;
};

struct Job {
  rnn::Rate rate = rnn::Rate::Constant;
  int64_t period = 1;
  /// Null for a map.
  rnn::ScanOp scan;
  /// Of a map on one side, or one with delays.
  std::optional<rnn::Direction> serves;
  /// The array of each of the scan's states.
  llvm::SmallVector<kernel::ArrayOp> states;
  llvm::SmallVector<Store> stores;
  llvm::SmallVector<Addition> additions;
  llvm::SmallVector<Shift> shifts;
};

class JobPlan {
 public:
  /// Adds the arrays to `program`. Only a GPU has sides, and only a CPU shares lines.
  static std::optional<JobPlan> make(rnn::ModelOp model, kernel::ProgramOp program, bool forGpu);

  /// Each after those it depends on.
  llvm::SmallVector<const Job*> jobs() const;

  /// Where `reader` finds a value; null if it must compute it.
  kernel::ArrayOp arrayOf(mlir::Value value, const Job& reader) const;

  /// Where each group finds its part of a vector.
  std::pair<kernel::ArrayOp, kernel::Start> arrayOf(rnn::PartOp part) const;
  /// That of the operand of an rnn.chunk or an rnn.unchunk.
  kernel::ArrayOp sourceOf(mlir::Operation* regroup) const { return wholes_.at(regroup->getOperand(0)); }
  Shift shiftOf(rnn::DelayOp delay) const { return shifts_.at(*lineOf(delay)); }

  /// Whether an array holds zeros at the steps past a sequence's length.
  bool hasZeroPadding(kernel::ArrayOp array) const { return zeroPadded_.contains(array); }

  int64_t slotOf(mlir::Operation* tensor) const { return slots_.at(tensor); }

 private:
  /// How many scans and picks lie before the job; then the rank of a map, or a higher number for each scan; then
  /// its period.
  using Key = std::tuple<int, int, int64_t>;

  JobPlan(kernel::ProgramOp program, Placement placement) : program_(program), placement_(std::move(placement)) {}

  Job& mapAt(int depth, rnn::Rate rate, int64_t period = 1, std::optional<Side> side = {});
  Job& mapFor(mlir::Operation* op, rnn::Rate rate);
  void place(mlir::Operation* op);
  void placeScan(rnn::ScanOp scan);
  void placeLine(mlir::Operation* op);
  void addStarts(rnn::ScanOp scan);
  void addFinal(rnn::FinalOp final);
  void addOutput(rnn::OutputOp output);
  bool letScansWrite(mlir::Value value, kernel::ArrayOp array);
  void addAddition(mlir::Operation* op);
  /// The array from which `job` adds a value to gradients.
  kernel::ArrayOp rowsOf(mlir::Value value, Job& job);
  /// An array that holds all of a value, which may be a view.
  kernel::ArrayOp wholeOf(mlir::Value value);
  void copyInto(kernel::ArrayOp array, mlir::Value value, Job& copier);
  void require(mlir::Value wanted, const Job* reader);
  void storeIn(mlir::Value value, kernel::ArrayOp array);
  kernel::ArrayOp addArray(mlir::Value value, llvm::StringRef label, rnn::Rate rate, mlir::Operation* tensor);

  kernel::ProgramOp program_;
  Placement placement_;
  LineHomes homes_;
  std::map<Key, Job> jobs_;
  llvm::DenseMap<mlir::Operation*, int64_t> slots_;
  llvm::DenseMap<mlir::Operation*, Job*> owners_;
  llvm::DenseMap<mlir::Value, kernel::ArrayOp> arrays_;
  llvm::DenseSet<std::pair<mlir::Value, const Job*>> required_;
  llvm::DenseSet<mlir::Operation*> zeroPadded_;
  /// The array from which a value is added to gradients.
  llvm::DenseMap<mlir::Value, kernel::ArrayOp> terms_;
  llvm::DenseMap<mlir::Value, kernel::ArrayOp> wholes_;
  llvm::DenseMap<Line, Shift> shifts_;
  /// By name, the tensors of the states that no scan updates in place.
  llvm::DenseMap<llvm::StringRef, kernel::ArrayOp> returned_;
  /// Values that a job only copies to an array, each with that job.
  llvm::SmallVector<std::pair<mlir::Value, const Job*>> copied_;
};

/// The user's name for a value, or else `fallback`.
std::string labelOf(mlir::Value value, llvm::StringRef fallback);

}  // namespace rnnc::schedule

// Where a CPU job's code finds the rows that it has in hand.
#pragma once

#include "passes/lower/cpu/job.h"

namespace rnnc::lower {

/// The units from `unit` on, of one row.
struct Span {
  Int row, time, sequence, length, place, unit;
  mlir::VectorType type;
  /// Where the tasks' products have left their sums.
  Int sumRow = 0;
};

class JobView {
 public:
  JobView(Emitter& emit, kernel::JobOp job, const ArrayMemory& arrays, const Frame& frame, const CpuTeam& team);

  Emitter& emitter() const { return emit_; }
  kernel::JobOp job() const { return job_; }
  kernel::TargetAttr target() const { return target_; }
  const CpuTeam& team() const { return team_; }

  /// Runs `body` for each handful of the frame's rows.
  void forEachHandful(llvm::function_ref<void()> body);
  /// As that, with a row for each sequence whatever the job's rate.
  void forEachHandfulOfSequences(llvm::function_ref<void()> body);
  const Frame& frame() const { return frame_; }
  Int rows() const { return rows_; }
  void forEachRow(Emitter::Body body) { emit_.loop("row", 0, rows_, 1, body); }

  /// Moves a scan to a step. The parity says which copy of a state is read.
  void setStep(Int time, Int parity);
  Int parity() const { return parity_; }

  void setGroup(Int group) { group_ = group; }
  Int group() const { return group_; }

  Span spanOf(Int row, Int unit, int64_t count);
  /// An array or a buffer.
  mlir::Value viewOf(mlir::Value memory) const { return views_.at(memory.getDefiningOp()); }
  mlir::Value sumsOf(kernel::ProductOp product) const { return views_.at(product); }
  Int weightsOf(kernel::ProductOp product) const;
  Int totalsOf(kernel::ArrayOp gradient) const;
  /// The op's place in one member's own memory.
  Int ownAddress(mlir::Operation* op, Int member) const;

  /// The index of the start of a span's row.
  Int indexIn(mlir::Value memory, const Span& span, bool writing) const;
  /// Which of a table's entries a token names. The host has checked the tokens inside the sequences. Those in the
  /// padding need only stay in bounds.
  Int entryOf(int64_t entries, mlir::Value tokens, const Span& span, Int which = 0);

  mlir::Value load(mlir::Value memory, Int index, const Span& span);
  void store(mlir::Value value, mlir::Value memory, Int index);
  /// As `buffer` holds it, which may be null.
  mlir::Value rounded(mlir::Value value, kernel::BufferOp buffer);
  void foldInto(kernel::BufferOp fold, mlir::Value value, Int index);

 private:
  Int addressOf(kernel::ArrayOp array);
  void forEachHandful(Int total, bool overTime, llvm::function_ref<void()> body);
  void fillRowTable(Int first, bool overTime);

  Emitter& emit_;
  kernel::JobOp job_;
  kernel::TargetAttr target_;
  const ArrayMemory& arrays_;
  const Frame& frame_;
  const CpuTeam& team_;
  llvm::DenseMap<mlir::Operation*, mlir::Value> views_;
  mlir::Value rowTable_;
  Int rows_, time_, parity_, group_;
};

/// One member's tiles of some tasks, for the rows in hand.
void emitCpuTasks(JobView& view, kernel::TasksOp tasks);

/// The same where one member has them all, and they have no products.
void emitCpuNest(JobView& view, kernel::TasksOp tasks);

/// What the loops around some units know, and do for them.
struct Surroundings {
  /// Whether the step is inside its sequence, if that is a constant here.
  std::optional<bool> isActive = {};
  /// Takes the terms of a kernel.fold. Without it they are added to the buffer.
  llvm::function_ref<bool(kernel::FoldOp, mlir::Value terms)> keepsTerms = {};
};

/// Adds terms to a fold's buffer, where those of a span belong.
void addToCpuFold(JobView& view, kernel::FoldOp fold, mlir::Value terms, const Span& span);

/// Their element-wise work on one vector of units, within a segment. The sums of the products must be in their memory.
void emitCpuUnits(JobView& view, kernel::TasksOp tasks, const Span& span, const Surroundings& around = {});

}  // namespace rnnc::lower

// What a scan's step reads, writes and exchanges, however it is tiled.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// Whether a job has steps that a persistent kernel could run: those of time, or the groups that it goes along.
bool hasSteps(kernel::JobOp job);

/// Whether an op reads another part of an array at each of those steps. `stride` is that from group to group.
bool readsSteps(mlir::Operation* op, mlir::Value memory, int64_t stride);

struct TasksOutline {
  kernel::TasksOp op;
  llvm::SmallVector<kernel::ProductOp> products = {};
  /// Reads of arrays: those that differ from step to step, and those that do not.
  llvm::SmallVector<kernel::ReadOp> stepReads = {}, fixedReads = {};
  /// Writes to arrays, and to buffers that other tasks read.
  llvm::SmallVector<kernel::WriteOp> results = {}, sharedWrites = {};
  llvm::SmallVector<kernel::BufferOp> folds = {};
  llvm::SmallVector<kernel::FoldOp> axisFolds = {};
  int64_t gates = 0;
  /// About how many instructions one unit takes, its products aside, and how many of them its lanes can share.
  int64_t instructions = 0, termInstructions = 0;
  /// Whether it has a contraction or a `kernel.fold`, and whether one reads an array that differs from step to step.
  bool hasAxes = false, contractsSteps = false;
};

struct StageOutline {
  kernel::StageOp op;
  llvm::SmallVector<TasksOutline, 1> tasks = {};
  /// The buffers, owned ones aside, that are whole once this stage ends.
  llvm::SmallVector<kernel::BufferOp> completes = {};

  bool readsSteps() const {
    return llvm::any_of(tasks, [](const TasksOutline& some) { return !some.stepReads.empty(); });
  }
};

struct BufferOutline {
  /// The first tasks that write it. A state or a fold has no others.
  kernel::TasksOp writer;
  llvm::SmallVector<kernel::ProductOp> products;
  /// Numbers of stages. A fold is read once, as soon as it is whole.
  int64_t firstWrite = -1, lastWrite = -1, lastRead = -1;
};

class ScanOutline {
 public:
  explicit ScanOutline(kernel::JobOp scan);

  kernel::JobOp job() const { return job_; }
  llvm::ArrayRef<StageOutline> stages() const { return stages_; }
  /// Of all the stages.
  llvm::SmallVector<const TasksOutline*> tasks() const;
  llvm::ArrayRef<kernel::BufferOp> buffers() const { return buffers_; }
  const BufferOutline& of(kernel::BufferOp buffer) const { return outlines_.at(buffer); }

  bool hasProducts() const;
  bool hasAxes() const;
  /// Whether any unit needs what another computed.
  bool exchanges() const;

  /// Whether a barrier follows a stage, under the job's schedule.
  bool endsWithExchange(const StageOutline& stage) const;
  /// The copies in shared memory of a buffer that is not owned. Steps take them in turn.
  int64_t copiesOf(kernel::BufferOp buffer) const;
  /// The stages after a step's last exchange.
  llvm::ArrayRef<StageOutline> tail() const;

 private:
  void add(mlir::Operation& op, TasksOutline& tasks, int64_t stage);
  /// Whether the first stage of a step could overwrite what the last stage of the step before still reads.
  bool wrapsAround(kernel::BufferOp buffer) const;
  /// Whether all threads have read a state's old value before any writes the new.
  bool isFreeWhenWritten(kernel::BufferOp state) const;

  kernel::JobOp job_;
  llvm::SmallVector<StageOutline, 2> stages_;
  llvm::SmallVector<kernel::BufferOp> buffers_;
  llvm::DenseMap<mlir::Operation*, BufferOutline> outlines_;
};

}  // namespace rnnc::schedule

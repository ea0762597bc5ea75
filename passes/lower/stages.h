// What the passes of the lowering share.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::lower {

/// Runs one stage on each program, which must have been through the stage `needed`, if any, but not through this one.
mlir::LogicalResult runStage(mlir::ModuleOp module, llvm::StringRef name, llvm::StringRef needed,
                             llvm::function_ref<void(kernel::ProgramOp, kernel::TargetAttr)> body);

/// Hands out the places of one space in turn.
class Arena {
 public:
  Arena(kernel::Space space, int64_t alignment) : space_(space), alignment_(alignment) {}

  void place(mlir::Operation* op, int64_t bytes, mlir::Type element = {}, int64_t pitch = 0, int64_t depth = 0,
             int64_t copies = 1);

 private:
  kernel::Space space_;
  int64_t alignment_, used_ = 0;
};

/// Outside a persistent kernel, a state that others read has the old value beside the new.
inline int64_t copiesOf(kernel::BufferOp buffer) { return buffer.getState() && !buffer.getOwned() ? 2 : 1; }

/// Places all that a job needs of its own. They return the bytes that it takes if it is a constant job.
int64_t placeCpuJob(kernel::JobOp job, kernel::TargetAttr target);
int64_t placeGpuJob(kernel::JobOp job, kernel::TargetAttr target);
/// Places the copies of the gradients, and sizes the chunks.
void placeCpuProgram(kernel::ProgramOp program);

}  // namespace rnnc::lower

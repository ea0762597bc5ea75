// What the passes that rearrange a job's writes share, and what follows from their work.
#pragma once

#include "ir/kernel/kernel.h"
#include "mlir/IR/Matchers.h"

namespace rnnc::lower {

inline int64_t elementBytesOf(kernel::ArrayOp array) { return array.getRounded() ? 2 : 4; }

/// The value that another keeps inside the sequence and makes 0 in the padding; or else that other.
inline mlir::Value beforeMask(mlir::Value value) {
  auto select = value.getDefiningOp<mlir::arith::SelectOp>();
  auto active = select ? select.getCondition().getDefiningOp<kernel::ActiveOp>() : nullptr;
  const bool masks = active && !active.getOnly() && matchPattern(select.getFalseValue(), mlir::m_PosZeroFloat());
  return masks ? select.getTrueValue() : value;
}

/// Erases a write, what only it needed, and its tasks if that leaves them nothing.
inline void eraseWrite(kernel::WriteOp write) {
  auto tasks = write->getParentOfType<kernel::TasksOp>();
  write.erase();
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(*tasks.getBody()))) {
    if (op.getNumResults() > 0 && op.use_empty()) op.erase();
  }
  if (tasks.getBody()->empty()) tasks.erase();
}

}  // namespace rnnc::lower

// Additions to gradients on the CPU. A team's members divide each gradient, so no two write the same element.
#pragma once

#include "passes/lower/cpu/job.h"

namespace rnnc::lower {

/// Adds the outer products of the first `rows` rows of the op's buffers, whose memory is `left` and `right`.
void emitCpuOuter(Emitter& emit, kernel::AddOuterOp outer, kernel::TargetAttr target, const CpuTeam& team,
                  mlir::Value gradient, mlir::Value left, mlir::Value right, Int rows);

/// Consecutive floats.
struct Run {
  mlir::Value memory;
  Int first;
};

/// Adds one member's share of `count` floats to as many others; or, if `from` has no memory, clears those.
void emitCpuSum(Emitter& emit, kernel::TargetAttr target, Run to, Run from, int64_t count, Int member, Int members);

/// Adds up `rows` rows of `width` floats, and then adds that to `to`. One running sum over all rows would lose digits.
void emitCpuRowSum(Emitter& emit, kernel::TargetAttr target, const CpuTeam& team, Run to,
                   llvm::function_ref<Run(Int row)> rowAt, Int rows, int64_t width);

/// The parts of a gradient whose additions are counted apart: the entries of a table, or else the whole.
int64_t countedGroupsOf(kernel::ArrayOp gradient);

/// Counts an addition to one of those, and moves it to the gradient's `totals` when runtime/cpu/tasks/totals.h says so.
void emitCpuCount(Emitter& emit, kernel::TargetAttr target, kernel::ArrayOp gradient, mlir::Value sums, Int totals,
                  Int group);

}  // namespace rnnc::lower

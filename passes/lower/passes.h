// The passes that turn a kernel.program into functions of loops and instructions.
#pragma once

#include "ir/mlir.h"

namespace rnnc {
namespace tasks {
struct Graph;
}

/// `lower-cpu`: writes the functions of support/abi/cpu_entry_points.h, with addresses as index values. If there is a
/// `graph`, it receives what the scheduler must know of the jobs.
std::unique_ptr<mlir::Pass> createLowerCpuPass(tasks::Graph* graph = nullptr);

/// `lower-gpu`: writes kernels and the plan that launches them, with a variant for each copy of a program. A call runs
/// in chunks of time where the memory for its steps would pass `budget` bytes. Independent scans may go on
/// streams of their own, and with `wavefront` so may stacked ones.
std::unique_ptr<mlir::Pass> createLowerGpuPass(int64_t budget = int64_t{1} << 30, bool wavefront = false);

/// The names of lower-cpu's entry points.
namespace cpu_symbol {
constexpr llvm::StringLiteral kPackedBytes = "rnnc_packed_bytes";
constexpr llvm::StringLiteral kPrepare = "rnnc_prepare";
constexpr llvm::StringLiteral kWorkers = "rnnc_workers";
constexpr llvm::StringLiteral kScratchBytes = "rnnc_scratch_bytes";
constexpr llvm::StringLiteral kRun = "rnnc_run";
constexpr llvm::StringLiteral kRunTask = "rnnc_run_task";
/// Declared by the pass and defined by the back end: (flags, member, team) waits for a team's other members.
constexpr llvm::StringLiteral kBarrier = "rnnc_barrier";
}  // namespace cpu_symbol

}  // namespace rnnc

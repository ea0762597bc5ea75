// What lower-cpu hands to the runtime and to the back end.
#pragma once

#include "ir/mlir.h"

namespace rnnc {
namespace tasks {
struct Graph;
}

/// The pass also fills `graph` with what the scheduler must know of the jobs.
std::unique_ptr<mlir::Pass> createLowerCpuPass(tasks::Graph& graph);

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

// The kernel dialect. The .td files beside this one define it.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::kernel {

class BufferOp;
class JobOp;
class PackOp;
class PhaseOp;
class ProgramOp;
class ReadOp;
class StageOp;
class TasksOp;
class WriteOp;

/// Consecutive rows of a param, from one of its columns on.
struct Piece {
  int64_t slot, row, column, rows, pitch;
};

/// For group g of a job, a value begins at element offset + g / share * stride of a row.
struct Start {
  int64_t offset = 0, stride = 0, share = 1;

  bool operator==(const Start&) const = default;
};

}  // namespace rnnc::kernel

#include "ir/kernel/dialect.h.inc"
#include "ir/kernel/enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/kernel/attrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/kernel/types.h.inc"
#define GET_OP_CLASSES
#include "ir/kernel/ops.h.inc"

namespace rnnc::kernel {

constexpr llvm::StringLiteral kTargetAttribute = "kernel.target";
constexpr llvm::StringLiteral kPlacesAttribute = "kernel.places";
constexpr llvm::StringLiteral kThreadsAttribute = "kernel.threads";
constexpr llvm::StringLiteral kSharedBytesAttribute = "kernel.shared_bytes";
/// On a module: the vectors of units in a CPU's tile, where a tuning chose them.
constexpr llvm::StringLiteral kTileVectorsAttribute = "kernel.tile_vectors";
/// On a kernel: the blocks of a cluster, and that all its blocks must run at once.
constexpr llvm::StringLiteral kClusterAttribute = "kernel.cluster";
constexpr llvm::StringLiteral kCooperativeAttribute = "kernel.cooperative";
/// On a scan, a number that names it in every variant. On a persistent kernel, the numbers of the scans that it runs.
constexpr llvm::StringLiteral kScanAttribute = "kernel.scan";
/// On a loop of a plan: at this many turns it is replayed as a graph.
constexpr llvm::StringLiteral kReplayAttribute = "kernel.replay";
/// On a kernel or a loop: a remark for whoever reads the generated code.
constexpr llvm::StringLiteral kCommentAttribute = "kernel.comment";
/// On a loop: it must be unrolled, since it indexes arrays that live in registers.
constexpr llvm::StringLiteral kUnrollAttribute = "kernel.unroll";

constexpr int64_t kWarpSize = 32;
/// Of an SM, each of which issues one instruction of a warp in a cycle.
constexpr double kWarpSchedulers = 4;
constexpr int64_t kGpuLineBytes = 128;
/// The blocks that every GPU with clusters allows in one, and the most that any does.
constexpr int64_t kPortableCluster = 8, kLargestCluster = 16;

/// The arguments of a plan's routine. The tensors' addresses start at kTensors.
enum RoutineArgument : unsigned { kSteps, kBatch, kLengths, kPacked, kScratch, kTensors };

constexpr int64_t ceilDiv(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t roundUp(int64_t value, int64_t multiple) { return ceilDiv(value, multiple) * multiple; }

/// Whether no later variant is faster at this batch.
bool suitsBatch(ProgramOp program, int64_t batch);

/// The target of the module that holds `op`. Reports an error and returns null if it has none.
TargetAttr targetOf(mlir::Operation* op);

/// The arrays that a job reads, and those that it writes. A scan does both to its states.
llvm::SetVector<mlir::Operation*> arraysReadBy(JobOp job);
llvm::SetVector<mlir::Operation*> arraysWrittenBy(JobOp job);
bool writesArray(mlir::OpOperand& use);

/// The chunks of a program's calls must begin at multiples of this.
int64_t periodOf(ProgramOp program);

/// Null if the op has none in that space.
PlaceAttr placeOf(mlir::Operation* op, Space space);
void addPlace(mlir::Operation* op, PlaceAttr place);
/// How much of a space `root` and the ops inside it need.
int64_t bytesIn(mlir::Operation* root, Space space);

/// The GPU's streams that a program uses, the caller's included.
int64_t streamsOf(ProgramOp program);

/// `name` as an ASCII identifier.
std::string identifierOf(llvm::StringRef name);

/// Every op of one kind inside `root`, in order.
template <typename Op>
llvm::SmallVector<Op> allIn(mlir::Operation* root) {
  llvm::SmallVector<Op> ops;
  root->walk<mlir::WalkOrder::PreOrder>([&](Op op) { ops.push_back(op); });
  return ops;
}

}  // namespace rnnc::kernel

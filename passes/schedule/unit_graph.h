// A job's work, seen from one hidden unit.
//
// Slices are pushed down to the leaves, so `split(R @ h, 4)` becomes four products of H rows each, and the unit that
// needs all four computes them itself. Only where a unit needs what other units computed does a value go through a
// buffer, and its readers move to a later stage.
#pragma once

#include <deque>

#include "passes/schedule/jobs.h"

namespace rnnc::schedule {

struct Buffer {
  std::string label;
  int64_t width = 0;
  kernel::ArrayOp state = {};
  bool owned = false;
  /// K, if this is an operand of products.
  int64_t depth = 0;
  std::optional<rnn::Reduction> reduction = {};
  /// The first stage that can read it, of those of the nested scan `within`, or of the job's own.
  int ready = 0;
  mlir::Operation* within = nullptr;
};

/// Where all of a value lies: in a buffer, or else in an array.
struct Whole {
  Buffer* buffer = nullptr;
  kernel::ArrayOp array = {};
  kernel::Start start = {};
};

/// One scalar for each of `width` units.
struct Node {
  enum class Kind { Constant, Apply, Round, Read, Delayed, Regrouped, Lookup, Product, Contract, Iota, Total, Active };

  Kind kind;
  mlir::Location location;
  int64_t width;
  /// The first stage that can compute it.
  int stage = 0;
  /// Whether all units have the same value.
  bool uniform = false;
  int64_t offset = 0;
  Buffer* buffer = nullptr;
  kernel::ArrayOp array = {};
  /// Of a group's part of the array.
  kernel::Start start = {};
  /// What it needs whole: the table and the token of a look-up, the line of a delay, or the operands of a contraction.
  llvm::SmallVector<Whole, 2> wholes = {};
  std::optional<LineLayout> layout = {};
  rnn::ContractionAttr contraction = {};
  mlir::Value matrix = {};
  /// The parts of the operand that share the matrix.
  int64_t parts = 1;
  /// The width of a table's entries, or of the runs of a chunk with so many slots.
  int64_t entry = 0, slots = 0;
  double number = 0;
  rnn::Function function = {};
  std::optional<rnn::End> only = {};
  llvm::SmallVector<Node*, 3> operands = {};
};

/// A write to a buffer or an array, made in the node's stage.
struct Sink {
  Node* node;
  Buffer* buffer = nullptr;
  kernel::ArrayOp array = {};
  int64_t offset = 0;
  std::optional<rnn::End> only = {};
  /// From one group to the next, in an array.
  int64_t stride = 0;
  /// If it is not 0, the buffer takes the sums of a kernel.fold.
  int64_t count = 0, inner = 1;
  /// The read of the state that it replaces.
  Node* old = nullptr;
  /// The nested scan whose stage makes it, and the buffer with the number that it takes for the group's.
  mlir::Operation* within = nullptr;
  Buffer* turn = nullptr;
};

/// A scan within the job's, which has stages of its own. It runs after one stage of what it is `within`.
struct Loop {
  rnn::ScanOp scan;
  mlir::Operation* within;
  int after;
};

struct UnitGraph {
  std::deque<Buffer> buffers;
  std::deque<Node> nodes;
  std::vector<Sink> sinks;
  /// Each after those that it reads.
  std::vector<Loop> loops;
  /// The two operands of each rnn.add_outer.
  llvm::DenseMap<mlir::Operation*, std::pair<Buffer*, Buffer*>> outers;
};

/// The most nodes and sinks of one job. Nested concats and overlapping slices can multiply them without end.
constexpr size_t kMaxGraphSize = 20'000;

/// Without `fuse`, every op writes its result to a buffer, and so ends a stage. Gives nothing past kMaxGraphSize.
std::optional<UnitGraph> buildUnitGraph(const JobPlan& plan, const Job& job, kernel::TargetAttr target, bool fuse);

}  // namespace rnnc::schedule

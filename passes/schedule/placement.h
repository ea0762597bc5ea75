// Where each op of a model stands among its scans.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::schedule {

/// These cost nothing, so every job that needs one has its own.
bool isView(mlir::Operation* op);
bool isWork(mlir::Operation* op);
inline bool regroups(mlir::Operation* op) { return llvm::isa_and_present<rnn::ChunkOp, rnn::UnchunkOp>(op); }
/// An op's operands, or the values that a scan's body takes from outside.
llvm::SmallVector<mlir::Value> inputsOf(mlir::Operation* op);

/// What a vector is a slice of, and where.
std::pair<mlir::Value, int64_t> beforeSlices(mlir::Value value);

/// The direction, the start and the input, which an rnn.delay shares with its rnn.backlog.
using Line = std::tuple<unsigned, mlir::Value, mlir::Value>;
/// Nothing for any other op.
std::optional<Line> lineOf(mlir::Operation* op);

/// Batched work that only follows, or only feeds, scans of one direction. It can take chunks of time in step with them,
/// so that what passes between the two is never held for all of T.
struct Side {
  bool feeds;
  rnn::Direction direction;

  bool operator==(const Side&) const = default;
};

class Placement {
 public:
  /// Ops get sides only `withSides`, and only if the model has scans in both directions.
  Placement(rnn::ModelOp model, bool withSides);

  /// How many scans, picks and delays lie before.
  int depthOf(mlir::ValueRange values) const;
  int depthOf(mlir::Operation* op) const;

  bool hasSides() const { return hasSides_; }
  std::optional<Side> sideOf(mlir::Operation* op) const;

 private:
  void placeLine(const Line& line);
  void findFeeders(rnn::ModelOp model);
  void findFollowers(rnn::ModelOp model);

  llvm::DenseMap<mlir::Value, int> depths_;
  llvm::DenseMap<Line, int> lines_;
  /// By depth: the one direction that the delays there have.
  llvm::DenseMap<int, unsigned> lineDirections_;
  llvm::DenseMap<mlir::Operation*, Side> sides_;
  bool hasSides_;
};

}  // namespace rnnc::schedule

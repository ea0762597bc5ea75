#include "passes/schedule/placement.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using rnn::Direction;
using rnn::Rate;

/// The directions of some scans. Anything else that is not on a side counts as both.
enum Directions : unsigned { kNone, kForward, kReverse, kBoth };

unsigned only(Direction direction) { return direction == Direction::Forward ? kForward : kReverse; }

/// A scan that replays takes its chunks with the one that reads it, which runs the other way.
unsigned directionsOf(rnn::ScanOp scan) {
  const bool replays = !scan.getInitials().empty() && llvm::all_of(scan.getInitials(), rnn::isCheckpoint);
  return scan.getAlong() ? kBoth : only(scan.getDirection()) ^ (replays ? kBoth : kNone);
}

std::optional<Side> sideFor(unsigned directions, bool feeds) {
  if (directions == kNone || directions == kBoth) return std::nullopt;
  return Side{feeds, directions == kForward ? Direction::Forward : Direction::Reverse};
}

bool isPerStepWork(Operation* op) { return isWork(op) && rnn::rateOf(op->getResult(0)) == Rate::Step; }

/// These leave little or nothing for each step. Other work would only put its own result in place of what it read.
bool narrows(Operation* op) { return isa<rnn::PickOp, rnn::MatmulOp>(op) || rnn::addsToGradient(op); }

/// An op that reads other rows of a value than its own needs an earlier job to have stored them.
bool isStored(Value value) {
  return isa<rnn::InputOp, rnn::ScanOp>(value.getDefiningOp()) || rnn::rateOf(value) != Rate::Step;
}

}  // namespace

bool isView(Operation* op) {
  return isa<rnn::SliceOp, rnn::ConcatOp, rnn::RepeatOp, rnn::ConstantOp, rnn::AtOp, rnn::ColumnsOp, rnn::StackOp,
             rnn::TransposeOp, rnn::ElementsOp, rnn::NumberOp, rnn::IotaOp, rnn::ChunkOp, rnn::UnchunkOp>(op);
}

bool isWork(Operation* op) {
  return isa<rnn::ApplyOp, rnn::MatmulOp, rnn::LookupOp, rnn::GatherOp, rnn::ReduceOp, rnn::ContractOp>(op);
}

SmallVector<Value> inputsOf(Operation* op) {
  auto scan = dyn_cast<rnn::ScanOp>(op);
  if (!scan) return op->getOperands();
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(scan.getRegion(), captured);
  return {captured.begin(), captured.end()};
}

std::pair<Value, int64_t> beforeSlices(Value value) {
  int64_t offset = 0;
  for (; auto slice = value.getDefiningOp<rnn::SliceOp>(); value = slice.getInput()) offset += slice.getOffset();
  return {value, offset};
}

std::optional<Line> lineOf(Operation* op) {
  return TypeSwitch<Operation*, std::optional<Line>>(op)
      .Case<rnn::DelayOp, rnn::BacklogOp>(
          [](auto each) { return Line(static_cast<unsigned>(each.getDirection()), each.getStart(), each.getInput()); })
      .Default([](Operation*) { return std::nullopt; });
}

Placement::Placement(rnn::ModelOp model, bool withSides) {
  unsigned directions = kNone;
  for (Operation& op : *model.getBody()) {
    if (const std::optional<Line> line = lineOf(&op)) placeLine(*line);
    const int depth = depthOf(&op) + (isa<rnn::PickOp, rnn::ScanOp, rnn::BacklogOp>(op) ? 1 : 0);
    for (Value result : op.getResults()) depths_[result] = depth;
    if (auto scan = dyn_cast<rnn::ScanOp>(op); scan && !scan.getAlong()) directions |= directionsOf(scan);
  }
  hasSides_ = withSides && directions == kBoth;
  if (!hasSides_) return;
  // A product between two scans goes with the one at its wider end, where the gates are.
  if (!model.getBackward()) findFeeders(model);
  findFollowers(model);
  if (model.getBackward()) findFeeders(model);
}

void Placement::placeLine(const Line& line) {
  const auto [direction, start, input] = line;
  int depth = std::max(depthOf(start), depthOf(input) + (isStored(input) ? 0 : 1));
  while (lineDirections_.try_emplace(depth, direction).first->second != direction) ++depth;
  lines_[line] = depth;
}

int Placement::depthOf(ValueRange values) const {
  int depth = 0;
  for (Value value : values) depth = std::max(depth, depths_.lookup(value));
  return depth;
}

int Placement::depthOf(Operation* op) const {
  if (regroups(op)) return depthOf(op->getOperands()) + (isStored(op->getOperand(0)) ? 0 : 1);
  const std::optional<Line> line = lineOf(op);
  return line ? lines_.at(*line) : std::max(depthOf(inputsOf(op)), depthOf(op->getOperands()));
}

std::optional<Side> Placement::sideOf(Operation* op) const {
  const auto found = sides_.find(op);
  return found == sides_.end() ? std::nullopt : std::optional(found->second);
}

void Placement::findFeeders(rnn::ModelOp model) {
  DenseMap<Operation*, unsigned> reached;
  DenseMap<Operation*, int> scanDepths;
  for (rnn::ScanOp scan : model.getOps<rnn::ScanOp>()) {
    reached[scan] = directionsOf(scan);
    scanDepths[scan] = depthOf(scan);
  }
  for (Operation& op : llvm::reverse(*model.getBody())) {
    if (!(isView(&op) || isPerStepWork(&op)) || sides_.contains(&op)) continue;
    unsigned directions = kNone;
    for (Operation* nested : op.getUsers()) {
      Operation* user = model.getBody()->findAncestorOpInBlock(*nested);
      const int depth = scanDepths.contains(user) ? scanDepths.at(user) : depthOf(user);
      directions |= depth == depthOf(&op) ? reached.lookup_or(user, kBoth) : kBoth;
    }
    reached[&op] = directions;
    if (const std::optional<Side> side = sideFor(directions, true); side && !isView(&op)) sides_[&op] = *side;
  }
}

void Placement::findFollowers(rnn::ModelOp model) {
  DenseMap<Operation*, unsigned> sources;
  auto isLatest = [&](Value value, Operation* user) {
    return depthOf(value) == depthOf(user) && depthOf(value) > 0 && rnn::rateOf(value) == Rate::Step;
  };
  for (Operation& op : *model.getBody()) {
    if (auto scan = dyn_cast<rnn::ScanOp>(op)) {
      sources[scan] = directionsOf(scan);
      continue;
    }
    unsigned directions = sides_.contains(&op) || lineOf(&op) ? kBoth : kNone;
    for (Value operand : op.getOperands()) {
      if (!isLatest(operand, &op)) continue;
      const unsigned its = sources.at(operand.getDefiningOp());
      directions |= its == kNone ? kBoth : its;
    }
    sources[&op] = directions;
  }
  DenseSet<Operation*> needed;
  for (Operation& op : llvm::reverse(*model.getBody())) {
    const std::optional<Side> side = sideFor(sources.at(&op), false);
    if (!side || isa<rnn::ScanOp>(op) || !(narrows(&op) || needed.contains(&op))) continue;
    if (!isView(&op)) sides_[&op] = *side;
    for (Value operand : op.getOperands()) {
      if (isLatest(operand, &op)) needed.insert(operand.getDefiningOp());
    }
  }
}

}  // namespace rnnc::schedule

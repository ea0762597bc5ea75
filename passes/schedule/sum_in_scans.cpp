// The sum-in-scans pass. A term that is summed outside its scan must be stored in f32, although its products want only
// 16 bits. Summed where it is made, it costs two registers.
#include "ir/kernel/kernel.h"
#include "ir/rnn/algebra.h"
#include "ir/rnn/compensation.h"
#include "passes/passes.h"
#include "passes/schedule/placement.h"

namespace rnnc {
#define GEN_PASS_DEF_SUMINSCANSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace rnn;

SmallVector<Value> partsOf(Value value) {
  auto concat = value.getDefiningOp<ConcatOp>();
  return concat ? llvm::to_vector(concat.getInputs()) : SmallVector<Value>{value};
}

/// The values of the body that make up a scan's output.
SmallVector<Value> termsOf(Value output) {
  auto scan = output.getDefiningOp<ScanOp>();
  return partsOf(scan.getYield().getOperand(cast<OpResult>(output).getResultNumber()));
}

/// A state that is fed across a concat would need an exchange.
bool crossesConcat(Value term, ScanOp scan) {
  bool crosses = false;
  DenseSet<Operation*> seen;
  visitNeeded(term.getDefiningOp(), [&](Operation* op) {
    if (!op || op->getParentOp() != scan) return false;
    crosses |= isa<ConcatOp>(op);
    return isa<ApplyOp, SliceOp>(op) && seen.insert(op).second;
  });
  return crosses;
}

bool canSum(Value output) {
  auto scan = output.getDefiningOp<ScanOp>();
  if (!scan || rateOf(output) != Rate::Step || scan.getAlong() || scan.getInitials().empty()) return false;
  if (llvm::any_of(scan.getInitials(), isCheckpoint) || periodOf(scan.getBody()->getArguments()) > 1) return false;
  const SmallVector<Value> terms = termsOf(output);
  // The parts of all groups would lie in another order than the output has them.
  if (scan.getGroups() > 1 && terms.size() > 1) return false;
  return llvm::none_of(terms, [&](Value term) { return crossesConcat(term, scan); });
}

bool gains(AddVectorOp add) {
  return llvm::any_of(add.getValue().getUsers(), llvm::IsaPred<MatmulOp, AddOuterOp>) &&
         llvm::all_of(partsOf(add.getValue()), [](Value part) { return canSum(beforeSlices(part).first); });
}

/// Replaces the scan with one that has two more states for each term, and notes the final sums.
void addSums(ScanOp scan, ArrayRef<Value> terms, DenseMap<Value, Value>& totals) {
  const Location location = withName(scan.getLoc(), "");
  Algebra outside(location, scan), inside(location, scan.getYield());
  auto initials = llvm::to_vector_of<Value>(scan.getInitials());
  auto types = llvm::to_vector(scan.getFinals().getTypes());
  for (const Value term : terms) {
    const int64_t width = widthOf(term), whole = width * std::max<int64_t>(scan.getGroups(), 1);
    const auto addState = [&] {
      initials.push_back(outside.filled(0, whole));
      types.push_back(VecType::get(scan.getContext(), whole, Rate::Sequence));
      return scan.getBody()->addArgument(VecType::get(scan.getContext(), width, Rate::Step), location);
    };
    const Value total = addState(), rest = addState();
    const SumAndRest next = addKeepingRest(
        [&](Function function, ValueRange operands) { return inside.apply(function, operands); },
        [&](double number) { return inside.number(number); }, total, inside.apply(Function::Add, {term, rest}));
    scan.getYield().getStatesMutable().append({next.sum, next.rest});
  }
  llvm::append_range(types, scan.getOutputs().getTypes());
  auto wider = ScanOp::create(outside, scan.getLoc(), types, scan.getDirection(), initials, scan.getGroups());
  wider->setDiscardableAttrs(scan->getDiscardableAttrDictionary());
  wider.getRegion().takeBody(scan.getRegion());
  const size_t old = scan.getInitials().size();
  for (const auto& [number, term] : llvm::enumerate(terms)) totals[term] = wider.getFinals()[old + 2 * number];
  scan.getFinals().replaceAllUsesWith(wider.getFinals().take_front(old));
  scan.getOutputs().replaceAllUsesWith(wider.getOutputs());
  scan.erase();
}

void sumInScans(ModelOp model) {
  const auto additions = llvm::filter_to_vector(model.getOps<AddVectorOp>(), gains);
  llvm::MapVector<Operation*, SetVector<Value>> terms;
  for (AddVectorOp add : additions) {
    for (const Value part : partsOf(add.getValue())) {
      const Value output = beforeSlices(part).first;
      terms[output.getDefiningOp()].insert_range(termsOf(output));
    }
  }
  DenseMap<Value, Value> totals;
  for (const auto& [scan, ofScan] : terms) addSums(cast<ScanOp>(scan), ofScan.getArrayRef(), totals);

  DenseMap<Value, Value> joined;
  for (AddVectorOp add : additions) {
    Algebra algebra(add.getLoc(), add);
    const auto totalOf = [&](Value part) {
      const auto [output, offset] = beforeSlices(part);
      const auto sums = llvm::map_to_vector(termsOf(output), [&](Value term) { return totals.at(term); });
      return algebra.slice(algebra.concat(sums), offset, widthOf(part));
    };
    Value& total = joined[add.getValue()];
    if (!total) total = algebra.concat(llvm::map_to_vector(partsOf(add.getValue()), totalOf));
    add.getValueMutable().assign(total);
  }
}

struct SumInScansPass : impl::SumInScansPassBase<SumInScansPass> {
  void runOnOperation() override {
    const kernel::TargetAttr target = kernel::targetOf(getOperation());
    if (!target) return signalPassFailure();
    if (target.isGpu() && !target.storageType().isF32()) llvm::for_each(getOperation().getOps<ModelOp>(), sumInScans);
  }
};

}  // namespace
}  // namespace rnnc::schedule

#include "passes/schedule/small_products.h"

#include "ir/rnn/contraction.h"
#include "passes/rnn/scans.h"
#include "passes/schedule/placement.h"
#include "passes/schedule/tiled_contraction.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace rnn;

constexpr int64_t kMostJoinedUnits = 32;
/// This also bounds the recursion through a body.
constexpr size_t kMostJoinedOps = 100;
constexpr int64_t kMostUnpackedWeights = 4096, kFewestUnpackedParts = 8;

/// Null unless the matrix is a plain param, as it is or transposed.
Value paramOf(MatmulOp product) {
  Value matrix = product.getMatrix();
  if (auto transpose = matrix.getDefiningOp<TransposeOp>()) matrix = transpose.getMatrix();
  return matrix.getDefiningOp<ParamOp>() && product.getMatrix().getType().getBlocks() == 1 ? matrix : nullptr;
}

/// Some rows of a product's matrix as a vector, column by column.
Value columnsOf(Algebra& algebra, MatmulOp product, int64_t firstRow, int64_t rows) {
  const MatrixType type = product.getMatrix().getType();
  Access access = {{type.getRows(), {{1, 1}}, firstRow}, {type.getColumns(), {{0, 1}}}};
  if (isTransposed(product.getMatrix())) std::swap(access[0], access[1]);
  return contract(algebra, {{type.getColumns(), rows}, 2, {access}},
                  ElementsOp::create(algebra, paramOf(product)).getResult());
}

/// One that reads its operands as they stand.
Value multiply(Algebra& algebra, const Contraction& contraction, Value weights, Value vector) {
  return ContractOp::create(algebra, ValueRange{weights, vector}, contraction.attribute(algebra.getContext()));
}

int64_t unitsOf(ScanOp scan) { return widthOf(scan.getBody()->getArgument(0)); }

bool isJoinable(ScanOp scan) {
  Block& body = *scan.getBody();
  if (!scan.getAlong() || scan.getGroups() < 2 || body.getOperations().size() > kMostJoinedOps) return false;
  const auto isVector = [](Value value) { return isa<VecType>(value.getType()) && widthOf(value) > 1; };
  return llvm::all_of(body.getArguments(), isVector) && llvm::all_of(scan.getYield().getOperands(), isVector) &&
         llvm::all_of(body.without_terminator(), [&](Operation& op) {
           if (!isVector(op.getResult(0))) return false;
           if (auto part = dyn_cast<PartOp>(op)) return part.getParts() == scan.getGroups();
           if (auto product = dyn_cast<MatmulOp>(op)) return paramOf(product) && product.parts() == 1;
           return isa<ApplyOp, SliceOp>(op);
         });
}

class JoinedScans {
 public:
  explicit JoinedScans(ScanOp first) : first_(first), before_(withName(first.getLoc(), ""), first) {
    members_.push_back({first});
  }

  int64_t count() const { return std::ssize(members_); }

  /// Only if it has the first one's ops, and could stand in its place.
  bool add(ScanOp scan) {
    Block &own = *first_.getBody(), &body = *scan.getBody();
    const auto isReady = [&](Value value) { return value.getDefiningOp()->isBeforeInBlock(first_); };
    if (scan.getGroups() != first_.getGroups() || !llvm::equal(own.getArgumentTypes(), body.getArgumentTypes()) ||
        own.getOperations().size() != body.getOperations().size() || !llvm::all_of(inputsOf(scan), isReady) ||
        !llvm::all_of(scan.getInitials(), isReady)) {
      return false;
    }
    Member member{scan};
    member.values.map(own.getArguments(), body.getArguments());
    for (auto [a, b] : llvm::zip(own, body)) {
      if (a.getName() != b.getName() || a.getAttrDictionary() != b.getAttrDictionary() ||
          !llvm::equal(a.getOperandTypes(), b.getOperandTypes())) {
        return false;
      }
      for (auto [x, y] : llvm::zip(a.getOperands(), b.getOperands())) {
        const bool isNumber = isa<VecType>(x.getType()) && widthOf(x) == 1;
        if (x.getParentBlock() != &own && y.getParentBlock() != &body && !member.values.contains(x))
          member.values.map(x, isNumber ? x : y);
        if (member.values.lookupOrNull(x) != y) return false;
      }
      member.values.map(a.getResults(), b.getResults());
    }
    members_.push_back(std::move(member));
    return true;
  }

  void write() {
    SmallVector<Value> initials;
    for (const auto [number, old] : llvm::enumerate(first_.getBody()->getArguments())) {
      initials.push_back(before_.concat(
          llvm::map_to_vector(members_, [&](Member& member) { return member.scan.getInitials()[number]; })));
    }
    const auto types = llvm::map_to_vector(first_.getResults(), [&](Value result) { return widened(result); });
    auto scan = ScanOp::create(before_, first_.getLoc(), types, first_.getDirection(), initials);
    scan.setGroups(first_.getGroups());
    scan.setAlong(true);
    before_.setInsertionPoint(scan);
    Block& body = scan.getRegion().emplaceBlock();
    for (const Value old : first_.getBody()->getArguments()) body.addArgument(widened(old), old.getLoc());
    Algebra inside(before_.getLoc(), OpBuilder::atBlockEnd(&body));
    const auto whole = [&](Value value) { return join(inside, value, 0, widthOf(value)); };
    const auto states = llvm::map_to_vector(first_.getYield().getStates(), whole);
    YieldOp::create(inside, states, llvm::map_to_vector(first_.getYield().getOutputs(), whole));

    Algebra after(before_.getLoc(), first_);
    for (auto [number, member] : llvm::enumerate(members_)) {
      for (auto [own, all] : llvm::zip(member.scan.getOutputs(), scan.getOutputs())) {
        const int64_t width = widthOf(own) / scan.getGroups();
        const Access access = {partsOf(member), {count(), {}, static_cast<int64_t>(number)}, {width, {{1, 1}}}};
        own.replaceAllUsesWith(contract(after, {{scan.getGroups(), width}, 2, {access}}, all));
      }
    }
    for (Member& member : members_) member.scan.erase();
  }

 private:
  struct Member {
    ScanOp scan;
    /// From those of the first.
    IRMapping values = {};
  };

  Type widened(Value value) const { return cast<VecType>(value.getType()).withWidth(count() * widthOf(value)); }

  /// Along axis 0, in the order in which it takes them.
  Coordinate partsOf(Member& member) {
    const int64_t parts = first_.getGroups();
    if (member.scan.getDirection() == first_.getDirection()) return {parts, {{0, 1}}};
    return {parts, {{0, -1}}, parts - 1};
  }

  Value concatOf(function_ref<Value(Member&)> part) { return before_.concat(llvm::map_to_vector(members_, part)); }

  /// A range of one of the first scan's values, and then that of each other's. Ranges are pushed down to the leaves.
  Value join(Algebra& inside, Value value, int64_t offset, int64_t width) {
    if (const Value known = joined_.lookup({value, offset, width})) return known;
    const Value result = make(inside, value, offset, width);
    return joined_[{value, offset, width}] = result;
  }

  Value make(Algebra& inside, Value value, int64_t offset, int64_t width) {
    if (value.getParentBlock() != first_.getBody()) {
      if (widthOf(value) == 1) return value;
      return concatOf(
          [&](Member& member) { return before_.slice(member.values.lookupOrDefault(value), offset, width); });
    }
    const Coordinate range{widthOf(value), {{1, 1}}, offset};
    if (auto old = dyn_cast<BlockArgument>(value)) {
      return contract(inside, {{count(), width}, 2, {{{count(), {{0, 1}}}, range}}},
                      inside.getBlock()->getArgument(old.getArgNumber()));
    }
    Operation* op = value.getDefiningOp();
    if (auto slice = dyn_cast<SliceOp>(op)) return join(inside, slice.getInput(), offset + slice.getOffset(), width);
    if (auto apply = dyn_cast<ApplyOp>(op)) {
      return inside.apply(apply.getFunction(), llvm::map_to_vector(apply.getInputs(), [&](Value operand) {
                            return join(inside, operand, offset, width);
                          }));
    }
    if (auto part = dyn_cast<PartOp>(op)) return joinParts(inside, part, offset, width);
    const Value vector = cast<MatmulOp>(op).getVector();
    const int64_t depth = widthOf(vector);
    const Value apart = concatOf([&](Member& member) {
      return columnsOf(before_, member.values.lookupOrDefault(value).getDefiningOp<MatmulOp>(), offset, width);
    });
    const Value weights = contract(
        before_, {{depth, count(), width}, 3, {{{count(), {{1, 1}}}, {depth, {{0, 1}}}, {width, {{2, 1}}}}}}, apart);
    const Coordinate ofScan{count(), {{0, 1}}}, ofUnit{width, {{1, 1}}}, ofTerm{depth, {{2, 1}}};
    return multiply(inside,
                    {{count(), width, depth}, 2, {{ofTerm, ofScan, ofUnit}, {ofScan, ofTerm}}, Reduction::Sum, true},
                    weights, join(inside, vector, 0, depth));
  }

  Value joinParts(Algebra& inside, PartOp part, int64_t offset, int64_t width) {
    const int64_t parts = first_.getGroups(), pitch = widthOf(part);
    Value& all = inOrder_[part];
    if (!all) {
      all = concatOf([&](Member& member) {
        return contract(before_, {{parts, pitch}, 2, {{partsOf(member), {pitch, {{1, 1}}}}}},
                        member.values.lookupOrDefault(part.getInput()));
      });
    }
    const Access access = {{count(), {{1, 1}}}, {parts, {{0, 1}}}, {pitch, {{2, 1}}, offset}};
    return PartOp::create(inside, contract(before_, {{parts, count(), width}, 3, {access}}, all), parts);
  }

  ScanOp first_;
  Algebra before_;
  SmallVector<Member, 4> members_;
  DenseMap<std::tuple<Value, int64_t, int64_t>, Value> joined_;
  DenseMap<Operation*, Value> inOrder_;
};

}  // namespace

// Scans that could run side by side are neighbours.
void joinNarrowScans(ModelOp model, kernel::TargetAttr target) {
  if (target.isGpu() || target.getPrecision() == kernel::Precision::Int8) return;
  SetVector<Operation*> waiting;
  for (Operation& op : llvm::reverse(*model.getBody())) {
    auto scan = dyn_cast<ScanOp>(op);
    if (scan && isJoinable(scan) && 2 * unitsOf(scan) <= kMostJoinedUnits) waiting.insert(scan);
  }
  if (waiting.size() < 2) return;
  while (!waiting.empty()) {
    auto first = cast<ScanOp>(waiting.pop_back_val());
    JoinedScans joined(first);
    for (Operation* op = first->getNextNode();
         isa<ScanOp>(op) && (joined.count() + 1) * unitsOf(first) <= kMostJoinedUnits; op = op->getNextNode()) {
      if (waiting.contains(op) && joined.add(cast<ScanOp>(op))) waiting.remove(op);
    }
    if (joined.count() > 1) joined.write();
  }
  eraseDeadOps(model);
}

void unpackSmallProducts(ModelOp model, kernel::TargetAttr target) {
  if (target.isGpu() || target.getPrecision() == kernel::Precision::Int8) return;
  for (MatmulOp product : kernel::allIn<MatmulOp>(model)) {
    const int64_t parts = product.parts(), rows = product.getMatrix().getType().getRows(),
                  depth = product.getMatrix().getType().getColumns();
    if (!paramOf(product) || parts < kFewestUnpackedParts || rows * depth > kMostUnpackedWeights) continue;
    const Coordinate ofPart{parts, {{0, 1}}}, ofRow{rows, {{1, 1}}}, ofTerm{depth, {{2, 1}}};
    const Contraction contraction{{parts, rows, depth},
                                  2,
                                  {{ofTerm, ofRow}, {ofPart, ofTerm}},
                                  Reduction::Sum,
                                  target.getPrecision() != kernel::Precision::F32};
    if (!TiledContraction::of(contraction.attribute(model.getContext()))) continue;
    Algebra before(withName(product.getLoc(), ""), model.getBody()->findAncestorOpInBlock(*product));
    Algebra inside(product.getLoc(), product);
    const Value weights = columnsOf(before, product, 0, rows);
    product.replaceAllUsesWith(multiply(inside, contraction, weights, product.getVector()));
    product.erase();
  }
}

}  // namespace rnnc::schedule

#include "passes/schedule/gpu/chunks/pieces.h"

#include <numeric>

#include "ir/rnn/contraction.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "passes/schedule/gpu/chunks/matrix_shape.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

// One thread adds up so many terms among its other work. Lanes share a longer sum.
constexpr int64_t kShortSum = 8;
// A larger operand would push others off the chip.
constexpr int64_t kMostLoadedFloats = 4096;

BufferOp bufferOf(Value memory) { return memory.getDefiningOp<BufferOp>(); }

/// It costs a load at most, so each piece can have its own.
bool isLeaf(Operation* op) {
  auto contraction = dyn_cast<ContractOp>(op);
  return contraction ? contraction.terms() == 1 && op->getNumOperands() == 1
                     : isa<arith::ConstantOp, ReadOp, ActiveOp, IotaOp>(op);
}

/// Whether each unit reads its own element of a buffer that is as wide as the tasks.
bool readsOwnUnit(Operation* op) {
  auto read = dyn_cast_or_null<ReadOp>(op);
  BufferOp buffer = read ? bufferOf(read.getMemory()) : nullptr;
  return buffer && !read.getUniform() && buffer.getWidth() == op->getParentOfType<TasksOp>().getWidth();
}

class Cutter {
 public:
  explicit Cutter(JobOp scan) : scan_(scan), builder_(scan.getLoc(), scan.getContext()) {}

  StageOp cut() {
    gatherStages();
    for (AccumulateOp op : allIn<AccumulateOp>(stage_)) storeTerms(op);
    loadStepsOnce();
    loadSmallOperandsOnce();
    for (TasksOp tasks : allIn<TasksOp>(stage_)) splitByValues(tasks);
    for (WriteOp write : allIn<WriteOp>(stage_)) mergeCopy(write);
    for (TasksOp tasks : allIn<TasksOp>(stage_)) partSums(tasks);
    for (ContractOp op : allIn<ContractOp>(stage_)) takeInProduct(op);
    for (ContractOp op : allIn<ContractOp>(stage_)) sumInTwoRounds(op);
    eraseUnused();
    for (WriteOp write : allIn<WriteOp>(stage_)) keepOldState(write);
    eraseUnused();
    return stage_;
  }

 private:
  void gatherStages() {
    const SmallVector<StageOp> stages = allIn<StageOp>(scan_);
    stage_ = stages.front();
    for (StageOp later : llvm::drop_begin(stages)) {
      stage_.getBody()->getOperations().splice(stage_.getBody()->end(), later.getBody()->getOperations());
      later.erase();
    }
    for (BufferOp buffer : scan_.getOps<BufferOp>()) buffer.setOwned(false);
  }

  Value newBuffer(int64_t width) {
    OpBuilder builder(stage_);
    return BufferOp::create(builder, stage_.getLoc(), "value_whole", width, Value(), false, nullptr, nullptr);
  }

  /// Moves the builder into new tasks, which stand where it stood.
  void beginTasks(int64_t width) {
    auto tasks = TasksOp::create(builder_, width, width, TileAttr::get(scan_.getContext(), kWarpSize, 1, 1));
    builder_.setInsertionPointToEnd(&tasks.getRegion().emplaceBlock());
  }

  /// Writes the one value of the tasks that have just begun to a new buffer.
  Value stored(Value value) {
    const Value buffer = newBuffer(value.getDefiningOp()->getParentOfType<TasksOp>().getWidth());
    WriteOp::create(builder_, value, buffer, 0, nullptr);
    return buffer;
  }

  void replaceByRead(Operation* op, Value buffer, int64_t offset, bool uniform) {
    builder_.setInsertionPoint(op);
    op->replaceAllUsesWith(ReadOp::create(builder_, op->getLoc(), buffer, offset, uniform));
    op->erase();
  }

  Value contract(const rnn::Contraction& contraction, ValueRange inputs, ArrayRef<int64_t> starts = {}) {
    return ContractOp::create(builder_, inputs, contraction.attribute(scan_.getContext()), 0, false, starts);
  }

  void storeTerms(AccumulateOp op) {
    auto tasks = op->getParentOfType<TasksOp>();
    BufferOp total = bufferOf(op.getBuffer());
    const Value terms = newBuffer(tasks.getWidth());
    builder_.setInsertionPoint(op);
    WriteOp::create(builder_, op.getValue(), terms, 0, nullptr);
    op.erase();
    builder_.setInsertionPointAfter(tasks);
    beginTasks(1);
    const Value sum =
        stored(contract({{tasks.getWidth()}, 0, {rnn::wholeOf(tasks.getWidth())}, *total.getReduction()}, terms));
    for (Operation* reader : llvm::to_vector(total->getUsers())) replaceByRead(reader, sum, 0, true);
  }

  /// A read of a chunk's steps is a trip to global memory, which several can make together if nothing waits between.
  void loadStepsOnce() {
    llvm::MapVector<std::tuple<Value, Attribute, int64_t>, SmallVector<RegroupedOp>> alike;
    for (RegroupedOp op : allIn<RegroupedOp>(stage_))
      alike[{op.getInput(), op->getAttrDictionary(), op->getParentOfType<TasksOp>().getWidth()}].push_back(op);
    for (auto& [key, ops] : alike) {
      builder_.setInsertionPoint(ops.front()->getParentOp());
      beginTasks(std::get<int64_t>(key));
      const Value buffer = stored(builder_.clone(*ops.front())->getResult(0));
      for (RegroupedOp op : ops) replaceByRead(op, buffer, 0, false);
    }
  }

  /// A contraction would go to global memory for each use of an element, as of the state that a forward call saved.
  void loadSmallOperandsOnce() {
    std::map<std::tuple<const void*, int64_t, int64_t, int64_t, int64_t>, Value> loaded;
    for (ContractOp op : allIn<ContractOp>(stage_)) {
      const auto contraction = rnn::Contraction::of(op.getContraction());
      SmallVector<int64_t> starts;
      for (OpOperand& input : op.getInputsMutable()) {
        Start start = op.startOf(input.getOperandNumber());
        const int64_t width = rnn::elementsOf(contraction.accesses[input.getOperandNumber()]);
        if (!bufferOf(input.get()) && width <= kMostLoadedFloats && width < llvm::product_of(contraction.axes)) {
          Value& buffer = loaded[{input.get().getAsOpaquePointer(), start.offset, start.stride, start.share, width}];
          if (!buffer) {
            builder_.setInsertionPoint(op->getParentOp());
            beginTasks(width);
            buffer = stored(ReadOp::create(builder_, input.get(), start.offset, false, start.stride, start.share));
          }
          input.set(buffer);
          start = {};
        }
        starts.append({start.offset, start.stride, start.share});
      }
      op.setStarts(starts);
    }
  }

  void splitByValues(TasksOp tasks) {
    llvm::EquivalenceClasses<Operation*> classes;
    for (Operation& op : *tasks.getBody()) {
      classes.insert(&op);
      for (const Value operand : op.getOperands()) {
        Operation* source = operand.getDefiningOp();
        if (source->getBlock() == op.getBlock() && !isLeaf(source)) classes.unionSets(&op, source);
      }
    }
    llvm::MapVector<Operation*, SmallVector<Operation*>> pieces;
    for (Operation& op : *tasks.getBody()) {
      if (!isLeaf(&op)) pieces[classes.getLeaderValue(&op)].push_back(&op);
    }
    for (const auto& [leader, ops] : pieces) {
      builder_.setInsertionPoint(tasks);
      beginTasks(tasks.getWidth());
      IRMapping copies;
      for (Operation* op : ops) {
        for (Value operand : op->getOperands()) {
          if (operand.getParentBlock() == op->getBlock() && !copies.contains(operand))
            builder_.clone(*operand.getDefiningOp(), copies);
        }
        builder_.clone(*op, copies);
      }
    }
    tasks.erase();
  }

  /// Whether a write gives a buffer, which is no state, all of its elements.
  static bool fills(WriteOp write) {
    BufferOp buffer = bufferOf(write.getMemory());
    return buffer && !buffer.getState() && buffer.getWidth() == write->getParentOfType<TasksOp>().getWidth();
  }

  /// What a thread would have kept in registers is often in another buffer too.
  static void mergeCopy(WriteOp write) {
    if (!fills(write)) return;
    Operation* source = write.getValue().getDefiningOp();
    Value same = readsOwnUnit(source) ? source->getOperand(0) : Value();
    for (Operation* user : source->getUsers()) {
      if (auto other = dyn_cast<WriteOp>(user); other && other->isBeforeInBlock(write) && fills(other))
        same = other.getMemory();
    }
    if (!same) return;
    write.getMemory().replaceAllUsesWith(same);
    write.erase();
  }

  /// Gives tasks of their own to the long sums that want other threads than these tasks' largest product.
  void partSums(TasksOp tasks) {
    std::optional<MatrixShape> lead;
    int64_t mostTerms = 0;
    for (MatrixProduct product : MatrixProduct::allIn(tasks)) {
      if (product.op.terms() > mostTerms) std::tie(lead, mostTerms) = std::pair(product.shape, product.op.terms());
    }
    for (ContractOp op : allIn<ContractOp>(tasks)) {
      const int64_t width = llvm::product_of(op.getContraction().getAxes().asArrayRef());
      const std::optional<MatrixProduct> product = MatrixProduct::of(op);
      const bool suits =
          product ? product->shape == lead : op.terms() <= kShortSum || (!lead && width == tasks.getWidth());
      if (suits) continue;
      builder_.setInsertionPoint(tasks);
      beginTasks(width);
      const Value buffer = stored(contract(rnn::Contraction::of(op.getContraction()), op.getInputs(), op.getStarts()));
      replaceByRead(op, buffer, op.getOffset(), op.getUniform());
    }
  }

  /// A sum of the products of two stored values needs no buffer for its terms, which may be as wide as the state.
  static void takeInProduct(ContractOp sum) {
    const Value terms = sum.getInputs().front();
    auto contraction = rnn::Contraction::of(sum.getContraction());
    if (sum.getInputs().size() > 1 || sum.terms() == 1 || contraction.rounds ||
        contraction.kind != rnn::Reduction::Sum || !bufferOf(terms) || !terms.hasNUses(2)) {
      return;
    }
    auto write = dyn_cast<WriteOp>(*llvm::find_if(terms.getUsers(), [&](Operation* user) { return user != sum; }));
    auto product = write && fills(write) ? write.getValue().getDefiningOp<ApplyOp>() : nullptr;
    if (!product || product.getFunction() != rnn::Function::Mul) return;
    SmallVector<Value, 2> inputs;
    SmallVector<int64_t> starts;
    for (const Value factor : product.getInputs()) {
      auto read = factor.getDefiningOp<ReadOp>();
      if (!read || read.getUniform()) return;
      inputs.push_back(read.getMemory());
      starts.append({read.getOffset(), read.getStride(), read.getShare()});
    }
    contraction.accesses.push_back(rnn::Access(contraction.accesses.front()));
    sum->setOperands(inputs);
    sum.setStarts(starts);
    sum.setContractionAttr(contraction.attribute(sum.getContext()));
  }

  /// Few long sums would leave most warps idle, so each first has its terms dealt out to many.
  void sumInTwoRounds(ContractOp op) {
    auto tasks = op->getParentOfType<TasksOp>();
    const auto whole = rnn::Contraction::of(op.getContraction());
    const int64_t width = tasks.getWidth(), threads = scan_.getWarps() * kWarpSize;
    if (width >= scan_.getWarps() || op.terms() <= threads) return;
    const size_t last = whole.axes.size() - 1;
    const int64_t parts = std::gcd(whole.axes[last], threads);
    if (parts <= kWarpSize) return;
    rnn::Contraction first = whole;
    first.axes[last] /= parts;
    first.axes.insert(first.axes.begin() + first.kept++, parts);
    for (rnn::Access& access : first.accesses) {
      for (rnn::Coordinate& coordinate : access) {
        for (const auto& [axis, step] : std::exchange(coordinate.steps, {})) {
          coordinate.steps[axis < whole.kept ? axis : axis + 1] = axis == last ? step * parts : step;
          if (axis == last) coordinate.steps[whole.kept] = step;
        }
      }
    }
    builder_.setInsertionPoint(tasks);
    beginTasks(width * parts);
    const Value partial = stored(contract(first, op.getInputs(), op.getStarts()));
    builder_.setInsertionPoint(op);
    op.replaceAllUsesWith(contract({{width, parts}, 1, {rnn::wholeOf({width, parts})}, whole.kind}, partial));
    op.erase();
  }

  /// A state has one copy. Where its old value is still needed, the new one waits in a buffer until the end.
  void keepOldState(WriteOp write) {
    BufferOp state = bufferOf(write.getMemory());
    if (!state || !state.getState()) return;
    auto writer = write->getParentOfType<TasksOp>();
    const ChunkPiece own(writer);
    // The order of several states' writes is not worked out.
    bool isNeeded = scan_.states().size() > 1;
    for (Operation* user : state->getUsers())
      isNeeded |= user != write && writer->isAncestor(user) && !readsOwnUnit(user);
    DenseSet<Operation*> later(llvm::from_range, own.writes);
    later.erase(state);
    for (Operation* tasks = writer->getNextNode(); tasks; tasks = tasks->getNextNode()) {
      const ChunkPiece piece(cast<TasksOp>(tasks));
      if (llvm::none_of(piece.reads, [&](Operation* buffer) { return later.contains(buffer); })) continue;
      later.insert_range(piece.writes);
      isNeeded |= piece.reads.contains(state);
    }
    if (!isNeeded) return;
    const Value next = newBuffer(state.getWidth());
    write.getMemoryMutable().set(next);
    builder_.setInsertionPointToEnd(stage_.getBody());
    beginTasks(state.getWidth());
    WriteOp::create(builder_, ReadOp::create(builder_, next, 0, false), state, 0, nullptr);
  }

  void eraseUnused() {
    const auto isWrite = llvm::IsaPred<WriteOp>;
    for (const SmallVector<TasksOp> all = allIn<TasksOp>(stage_); TasksOp tasks : llvm::reverse(all)) {
      for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*tasks.getBody()))) {
        BufferOp buffer = isWrite(&op) ? bufferOf(op.getOperand(1)) : nullptr;
        if (buffer ? !buffer.getState() && llvm::all_of(buffer->getUsers(), isWrite) : !isWrite(&op) && op.use_empty())
          op.erase();
      }
      if (tasks.getBody()->empty()) tasks.erase();
    }
    for (BufferOp buffer : allIn<BufferOp>(scan_)) {
      if (buffer.use_empty()) buffer.erase();
    }
  }

  JobOp scan_;
  StageOp stage_;
  ImplicitLocOpBuilder builder_;
};

}  // namespace

ChunkPiece::ChunkPiece(TasksOp tasks) : tasks(tasks) {
  for (Operation& op : *tasks.getBody()) {
    for (const Value operand : op.getOperands()) {
      BufferOp buffer = bufferOf(operand);
      if (!buffer) continue;
      (isa<WriteOp>(op) ? writes : reads).insert(buffer);
      writesState |= isa<WriteOp>(op) && buffer.getState();
    }
  }
}

StageOp cutIntoPieces(JobOp scan) { return Cutter(scan).cut(); }

DenseSet<Operation*> tasksForStates(JobOp scan) {
  DenseSet<Operation*> needed, buffers;
  for (const SmallVector<TasksOp> all = allIn<TasksOp>(scan); TasksOp tasks : llvm::reverse(all)) {
    const ChunkPiece piece(tasks);
    if (!piece.writesState && llvm::none_of(piece.writes, [&](Operation* each) { return buffers.contains(each); }))
      continue;
    needed.insert(tasks);
    buffers.insert_range(piece.reads);
  }
  return needed;
}

}  // namespace rnnc::schedule

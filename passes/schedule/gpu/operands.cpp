#include "passes/schedule/gpu/operands.h"

#include "passes/schedule/gpu/outline.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

constexpr int64_t kWidestOperand = 4096;

int64_t widthOf(ContractOp op, size_t input) {
  return llvm::product_of(op.getContraction().getAccesses()[input].getShape().asArrayRef());
}

/// The stage's tasks of that width. New ones have the segments of any others in the scan.
TasksOp tasksFor(StageOp stage, int64_t width) {
  int64_t segment = width;
  for (TasksOp tasks : allIn<TasksOp>(stage->getParentOp())) {
    if (tasks.getWidth() != width) continue;
    if (tasks->getParentOp() == stage) return tasks;
    segment = tasks.getSegment();
  }
  auto builder = OpBuilder::atBlockEnd(stage.getBody());
  auto tasks =
      TasksOp::create(builder, stage.getLoc(), width, segment, TileAttr::get(stage.getContext(), kWarpSize, 1, 1));
  tasks.getRegion().emplaceBlock();
  return tasks;
}

Value copyToBuffer(StageOp stage, ArrayOp array, Start start, int64_t width) {
  OpBuilder builder(stage);
  const Location at = stage.getLoc();
  const Value buffer =
      BufferOp::create(builder, at, array.getLabel().str() + "_whole", width, Value(), false, nullptr, nullptr);
  builder.setInsertionPointToEnd(tasksFor(stage, width).getBody());
  const Location nowhere = builder.getUnknownLoc();
  const Value value = ReadOp::create(builder, nowhere, array, start.offset, false, start.stride, start.share);
  WriteOp::create(builder, nowhere, value, buffer, 0, nullptr);
  return buffer;
}

}  // namespace

bool bufferOperands(JobOp scan) {
  SmallVector<std::pair<ContractOp, size_t>> operands;
  for (ContractOp op : allIn<ContractOp>(scan)) {
    for (const auto& [input, memory] : llvm::enumerate(op.getInputs())) {
      if (readsSteps(op, memory, op.startOf(input).stride) && widthOf(op, input) <= kWidestOperand)
        operands.emplace_back(op, input);
    }
  }
  if (operands.empty()) return false;
  StageOp first = *scan.getOps<StageOp>().begin();
  if (first->isAncestor(operands.front().first)) {
    OpBuilder builder(first);
    first = StageOp::create(builder, scan.getLoc());
    first.getRegion().emplaceBlock();
  }
  DenseMap<std::tuple<Value, int64_t, int64_t, int64_t, int64_t>, Value> buffers;
  for (auto [op, input] : operands) {
    const Value array = op.getInputs()[input];
    const Start start = op.startOf(input);
    const int64_t width = widthOf(op, input);
    Value& buffer = buffers[{array, start.offset, start.stride, start.share, width}];
    if (!buffer) buffer = copyToBuffer(first, array.getDefiningOp<ArrayOp>(), start, width);
    op->setOperand(input, buffer);
    if (op.getStarts().empty()) continue;
    SmallVector<int64_t> starts(op.getStarts());
    llvm::copy(std::array<int64_t, 3>{0, 0, 1}, &starts[3 * input]);
    op.setStarts(starts);
  }
  return true;
}

}  // namespace rnnc::schedule

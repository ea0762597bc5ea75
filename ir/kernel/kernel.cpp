// Registers the kernel dialect, and holds its generated code and its queries.
#include "ir/kernel/kernel.h"

using namespace mlir;

#include "ir/kernel/dialect.cpp.inc"
#include "ir/kernel/enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/kernel/attrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/kernel/types.cpp.inc"
#define GET_OP_CLASSES
#include "ir/kernel/ops.cpp.inc"

namespace rnnc::kernel {

namespace {

SetVector<Operation*> arraysUsedBy(JobOp job, function_ref<bool(Operation*)> counts) {
  SetVector<Operation*> arrays;
  job.walk([&](Operation* op) {
    for (const Value operand : op->getOperands()) {
      if (auto array = operand.getDefiningOp<ArrayOp>(); array && counts(op)) arrays.insert(array);
    }
  });
  return arrays;
}

}  // namespace

void KernelDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "ir/kernel/attrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "ir/kernel/types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "ir/kernel/ops.cpp.inc"
      >();
}

bool suitsBatch(ProgramOp program, int64_t batch) {
  for (ArrayRef gaps = program.getExceptBatches().value_or(ArrayRef<int64_t>()); gaps.size() > 1;
       gaps = gaps.drop_front(2)) {
    if (gaps[0] <= batch && batch <= gaps[1]) return false;
  }
  return batch <= program.getMaxBatch().value_or(batch);
}

TargetAttr targetOf(Operation* op) {
  auto module = isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  auto target = module->getAttrOfType<TargetAttr>(kTargetAttribute);
  if (!target) module.emitError("the module needs a kernel.target attribute");
  return target;
}

SetVector<Operation*> arraysReadBy(JobOp job) {
  return arraysUsedBy(job, [](Operation* op) { return !isa<WriteOp>(op); });
}

SetVector<Operation*> arraysWrittenBy(JobOp job) { return arraysUsedBy(job, llvm::IsaPred<WriteOp, BufferOp>); }

JobOp JobOp::twin() {
  if (getBeside()) return cast<JobOp>((*this)->getPrevNode());
  auto next = dyn_cast_or_null<JobOp>((*this)->getNextNode());
  return next && next.getBeside() ? next : nullptr;
}

bool ApplyOp::masksPadding() {
  auto active = getInputs().front().getDefiningOp<ActiveOp>();
  return getFunction() == rnn::Function::Where && active && !active.getOnly();
}

BufferOp ProductOp::buffer() { return getInput().getDefiningOp<BufferOp>(); }

TasksOp ProductOp::tasks() { return cast<TasksOp>((*this)->getParentOp()); }

int64_t ProductOp::depth() { return *buffer().getDepth(); }

int64_t AddOuterOp::blocks() { return getLeft().getDefiningOp<BufferOp>().getWidth() / units(); }

int64_t AddOuterOp::units() { return *getLeft().getDefiningOp<BufferOp>().getDepth(); }

int64_t AddOuterOp::columns() { return *getRight().getDefiningOp<BufferOp>().getDepth(); }

SmallVector<Piece> ProductOp::sources() {
  SmallVector<Piece> pieces;
  for (ArrayRef<int64_t> rest = getPieces(); rest.size() >= 5; rest = rest.drop_front(5)) {
    pieces.push_back({rest[0], rest[1], rest[2], rest[3], rest[4]});
  }
  return pieces;
}

}  // namespace rnnc::kernel

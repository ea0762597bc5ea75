// The rules of the kernel dialect.
#include "ir/kernel/kernel.h"
#include "ir/rnn/functions.h"

using namespace mlir;

namespace rnnc::kernel {
namespace {

using Report = function_ref<InFlightDiagnostic()>;

LogicalResult verifyAccess(Operation* op, Value memory, int64_t offset, bool uniform) {
  const int64_t width = cast<TasksOp>(op->getParentOp()).getWidth();
  auto buffer = memory.getDefiningOp<BufferOp>();
  const int64_t size = buffer ? buffer.getWidth() : memory.getDefiningOp<ArrayOp>().getWidth();
  if (offset < 0 || offset + (uniform ? 1 : width) > size) return op->emitOpError("is out of range");
  if (buffer && buffer.getOwned() && (uniform || width != size)) {
    return op->emitOpError("reaches another task's part of an owned buffer");
  }
  return success();
}

LogicalResult verifyReduction(Operation* op, Value buffer) {
  return buffer.getDefiningOp<BufferOp>().getReduction() ? success() : op->emitOpError("needs a reduction's buffer");
}

LogicalResult verifyAddition(Operation* op, int64_t offset, int64_t columns) {
  auto gradient = op->getOperand(0).getDefiningOp<ArrayOp>();
  if (!gradient.getGradient() || cast<JobOp>(op->getParentOp()).isScan()) {
    return op->emitOpError("must add to a gradient, in a map");
  }
  const bool takesAll = isa<AddRowsOp>(op) && !cast<AddRowsOp>(op).getToken();
  const int64_t room = gradient.getWidth() * (takesAll ? gradient.getEntries().value_or(1) : 1);
  return offset >= 0 && offset + columns <= room ? success() : op->emitOpError("is out of range");
}

bool canShareLaunch(JobOp a, JobOp b) {
  return a && !a.getBeside() && a.isPersistent() && a.getSchedule() == b.getSchedule() &&
         a.getBlocks() == b.getBlocks() && a.getWarps() == b.getWarps();
}

}  // namespace

LogicalResult TargetAttr::verify(Report error, Precision precision, int64_t lanes, int64_t registers, int64_t arch,
                                 int64_t sharedBytes, bool tensorCores, int64_t multiprocessors,
                                 DenseI64ArrayAttr clusters, Products products, bool) {
  const bool cpu = lanes > 0 && registers > 0 && arch == 0;
  const bool gpu = arch > 0 && sharedBytes > 0 && multiprocessors > 0 && lanes == 0;
  if (cpu == gpu) return error() << "a target has either lanes and registers, or an arch and shared memory";
  if (tensorCores && (arch < 80 || precision == Precision::F32)) {
    return error() << "tensor cores need sm_80 or later and a precision below f32";
  }
  const int64_t needed = products == Products::Amx ? 16 : products == Products::Squares ? 4 : lanes;
  if (lanes != needed) return error() << "these products need " << needed << " lanes";
  if (clusters && clusters.size() != kLargestCluster) {
    return error() << "clusters has a count for each size from 1 to " << kLargestCluster;
  }
  return success();
}

LogicalResult TileAttr::verify(Report error, int64_t units, int64_t rows, int64_t slices) {
  return units > 0 && rows > 0 && slices > 0 ? success() : LogicalResult(error() << "a tile cannot be empty");
}

LogicalResult LayoutAttr::verify(Report error, Form form, Type element, int64_t lanes, int64_t panel,
                                 int64_t interleave, int64_t depth, bool quantised) {
  if (!element.isF32() && !element.isBF16() && !element.isF16() && !element.isInteger(8)) {
    return error() << "an element is f32, bf16, f16 or i8";
  }
  if (lanes < 1 || panel < 1 || interleave < 1 || depth < 1 || depth % interleave != 0) {
    return error() << "the sizes must be positive, and the depth a multiple of the interleave";
  }
  if (element.isInteger() && !quantised) return error() << "an element of i8 is quantised";
  if (form == Form::Fragments && (lanes != 16 || panel != 1 || interleave * element.getIntOrFloatBitWidth() != 256)) {
    return error() << "a fragment is 16 units by 32 bytes";
  }
  return success();
}

LogicalResult JobOp::verifyRegions() {
  if (isScan() && getRate() != rnn::Rate::Step) return emitOpError("is a scan, so its rate must be step");
  if (isPersistent() && !isScan() && !getAlong()) return emitOpError("is persistent, so must be a scan");
  if (getBeside() && !canShareLaunch(dyn_cast_or_null<JobOp>((*this)->getPrevNode()), *this)) {
    return emitOpError("runs beside the job before it, so both must be persistent in the same way");
  }
  DenseSet<Value> complete;
  for (StageOp stage : allIn<StageOp>(*this)) {
    SmallVector<Value> written;
    const WalkResult result = stage.walk([&](Operation* op) {
      for (Value operand : op->getOperands()) {
        auto buffer = operand.getDefiningOp<BufferOp>();
        if (!buffer || buffer.getState()) continue;
        if (isa<WriteOp, AccumulateOp, FoldOp>(op) && operand == op->getOperand(1)) {
          written.push_back(operand);
        } else if (!complete.contains(operand)) {
          op->emitOpError("reads a buffer that no earlier stage wrote");
          return WalkResult::interrupt();
        }
      }
      return WalkResult::advance();
    });
    if (result.wasInterrupted()) return failure();
    complete.insert_range(written);
  }
  return success();
}

LogicalResult BufferOp::verify() {
  auto job = cast<JobOp>((*this)->getParentOp());
  if (getState() && !job.isScan() && !job.getAlong()) return emitOpError("holds a state outside a scan");
  if (getDepth() && (*getDepth() < 1 || getWidth() % *getDepth() != 0 || getOwned())) {
    return emitOpError("is an operand, so cannot be owned, and its depth must divide its width");
  }
  return success();
}

LogicalResult TasksOp::verify() {
  return getSegment() > 0 && getWidth() % getSegment() == 0 ? success() : emitOpError("needs whole segments");
}

LogicalResult ReadOp::verify() { return verifyAccess(*this, getMemory(), getOffset(), getUniform()); }

LogicalResult WriteOp::verify() { return verifyAccess(*this, getMemory(), getOffset(), false); }

LogicalResult ContractOp::verify() {
  const ArrayRef<rnn::AccessAttr> accesses = getContraction().getAccesses();
  const bool hasStarts = !getStarts().empty();
  bool fits = getInputs().size() == accesses.size() && (!hasStarts || getStarts().size() == 3 * accesses.size());
  for (size_t i = 0; fits && i < accesses.size(); ++i) {
    auto buffer = getInputs()[i].getDefiningOp<BufferOp>();
    const int64_t width = buffer ? buffer.getWidth() : getInputs()[i].getDefiningOp<ArrayOp>().getWidth();
    const int64_t end = startOf(i).offset + llvm::product_of(accesses[i].getShape().asArrayRef());
    fits = end <= width && !(buffer && buffer.getOwned());
  }
  return fits ? success() : emitOpError("needs all the elements of each access, and no owned buffer");
}

LogicalResult TotalOp::verify() { return verifyReduction(*this, getBuffer()); }

LogicalResult AccumulateOp::verify() { return verifyReduction(*this, getBuffer()); }

LogicalResult PackOp::verify() {
  if (getSegment() < 1 || getWidth() % getSegment() != 0) return emitOpError("needs whole segments");
  int64_t given = 0;
  for (const Piece& piece : sources()) given += piece.rows;
  if (getPieces().size() % 5 != 0 || given != getGates() * getWidth()) {
    return emitOpError("needs one row of weights for each unit of each gate");
  }
  if (getLayout() && getLayout()->getDepth() < getDepth()) return emitOpError("has a layout that is too shallow");
  return success();
}

LogicalResult ProductOp::verify() {
  if (!buffer().getDepth()) return emitOpError("needs an operand's buffer");
  PackOp weights = pack();
  const bool fits = weights.getGates() == gateCount() && tasks().getWidth() % weights.getWidth() == 0 &&
                    (parts() == 1 || getBlockRows() == weights.getWidth()) &&
                    weights.getSegment() == tasks().getSegment() && weights.getDepth() == depth();
  return fits ? success() : emitOpError("needs weights with its own gates, width, segment and depth");
}

LogicalResult ApplyOp::verify() {
  return std::ssize(getInputs()) == rnn::definitionOf(getFunction()).arity()
             ? success()
             : emitOpError("has the wrong number of operands");
}

LogicalResult AddRowsOp::verify() {
  return verifyAddition(*this, getOffset(), getRows().getDefiningOp<ArrayOp>().getWidth());
}

LogicalResult AddOuterOp::verify() {
  if (!getLeft().getDefiningOp<BufferOp>().getDepth() || !getRight().getDefiningOp<BufferOp>().getDepth()) {
    return emitOpError("needs two operands' buffers");
  }
  return verifyAddition(*this, getOffset(), columns());
}

LogicalResult MmaOp::verify() { return getPrecision() == Precision::F32 ? emitOpError("has no f32 form") : success(); }

LogicalResult VariantOp::verifySymbolUses(SymbolTableCollection& symbols) {
  for (FlatSymbolRefAttr name : {getPrepareAttr(), getMeasureAttr(), getRunAttr()}) {
    if (!symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, name)) return emitOpError("names no routine: ") << name;
  }
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection& symbols) {
  auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getKernelAttr());
  if (!callee || !callee->hasAttr(kThreadsAttribute)) return emitOpError("names no kernel");
  return callee.getNumArguments() == getArguments().size() ? success()
                                                           : emitOpError("has the wrong number of arguments");
}

}  // namespace rnnc::kernel

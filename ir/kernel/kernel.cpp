// Registers the kernel dialect, and holds its generated code and its queries.
#include "ir/kernel/kernel.h"

#include <numeric>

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

SetVector<Operation*> arraysUsedBy(JobOp job, function_ref<bool(OpOperand&)> counts) {
  SetVector<Operation*> arrays;
  job.walk([&](Operation* op) {
    for (OpOperand& use : op->getOpOperands()) {
      if (auto array = use.get().getDefiningOp<ArrayOp>(); array && counts(use)) arrays.insert(array);
    }
  });
  return arrays;
}

int64_t periodOf(BufferOp buffer) {
  return buffer.getState() ? buffer.getState().getDefiningOp<ArrayOp>().getPeriod() : 0;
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
  return arraysUsedBy(job, [](OpOperand& use) { return !isa<WriteOp>(use.getOwner()); });
}

bool writesArray(OpOperand& use) {
  if (auto shift = dyn_cast<ShiftOp>(use.getOwner())) return &use == &shift.getLineMutable();
  auto buffer = dyn_cast<BufferOp>(use.getOwner());
  return buffer ? buffer->getParentOfType<JobOp>().isScan() && periodOf(buffer) == 0 : isa<WriteOp>(use.getOwner());
}

SetVector<Operation*> arraysWrittenBy(JobOp job) { return arraysUsedBy(job, writesArray); }

int64_t periodOf(ProgramOp program) {
  int64_t period = 1;
  for (JobOp job : allIn<JobOp>(program)) {
    period = std::lcm(period, job.getPeriod());
    for (BufferOp buffer : job.getOps<BufferOp>()) period = std::lcm(period, std::max<int64_t>(periodOf(buffer), 1));
  }
  return period;
}

PlaceAttr placeOf(Operation* op, Space space) {
  const auto places = op->getAttrOfType<ArrayAttr>(kPlacesAttribute);
  if (!places) return nullptr;
  for (const PlaceAttr place : places.getAsRange<PlaceAttr>()) {
    if (place.getSpace() == space) return place;
  }
  return nullptr;
}

void addPlace(Operation* op, PlaceAttr place) {
  SmallVector<Attribute> places;
  if (const auto known = op->getAttrOfType<ArrayAttr>(kPlacesAttribute)) llvm::append_range(places, known);
  places.push_back(place);
  op->setAttr(kPlacesAttribute, ArrayAttr::get(op->getContext(), places));
}

int64_t bytesIn(Operation* root, Space space) {
  int64_t bytes = 0;
  root->walk([&](Operation* op) {
    if (const PlaceAttr place = placeOf(op, space)) bytes = std::max(bytes, place.getOffset() + place.getBytes());
  });
  return bytes;
}

int64_t streamsOf(ProgramOp program) {
  int64_t streams = 1;
  for (JobOp job : allIn<JobOp>(program)) streams = std::max(streams, job.getStream() + 1);
  return streams;
}

std::string identifierOf(StringRef name) {
  constexpr size_t kLongest = 48;
  std::string identifier;
  for (const char c : name.take_front(kLongest)) {
    if (llvm::isAlnum(c)) {
      identifier += c;
    } else if (c == '\'') {
      identifier += identifier.ends_with('_') ? "next" : "_next";
    } else if (!identifier.empty() && identifier.back() != '_') {
      identifier += '_';
    }
  }
  while (identifier.ends_with('_')) identifier.pop_back();
  return identifier.empty() || !llvm::isAlpha(identifier.front()) ? "v" + identifier : identifier;
}

Precision TargetAttr::productPrecision() const {
  return isGpu() && getPrecision() == Precision::Int8 ? Precision::Bf16 : getPrecision();
}

Type TargetAttr::storageType() const {
  Builder builder(getContext());
  const Precision precision = productPrecision();
  if (precision == Precision::F16) return builder.getF16Type();
  if (precision == Precision::Int8) return builder.getI8Type();
  if (precision == Precision::Bf16 && (!isGpu() || getArch() >= 80)) return builder.getBF16Type();
  return builder.getF32Type();
}

JobOp JobOp::twin() {
  if (getBeside()) return cast<JobOp>((*this)->getPrevNode());
  auto next = dyn_cast_or_null<JobOp>((*this)->getNextNode());
  return next && next.getBeside() ? next : nullptr;
}

SmallVector<JobOp, 2> JobOp::launch() {
  if (JobOp other = twin(); other && !getBeside()) return {*this, other};
  return {*this};
}

bool JobOp::delays() { return !getOps<ShiftOp>().empty(); }

SmallVector<BufferOp> JobOp::states() {
  return llvm::filter_to_vector(getOps<BufferOp>(), [](BufferOp buffer) { return buffer.getState(); });
}

bool JobOp::replays() {
  const auto states = this->states();
  return !states.empty() && llvm::all_of(states, [](BufferOp buffer) { return periodOf(buffer) > 0; });
}

int64_t LookupOp::entries() {
  auto array = getTable().getDefiningOp<ArrayOp>();
  if (array && array.getEntries()) return *array.getEntries();
  return (array ? array.getWidth() : getTable().getDefiningOp<BufferOp>().getWidth()) / getWidth();
}

Start ContractOp::startOf(size_t input) {
  const ArrayRef<int64_t> starts = getStarts();
  return starts.empty() ? Start() : Start{starts[3 * input], starts[3 * input + 1], starts[3 * input + 2]};
}

ReadOp BufferOp::source() {
  for (Operation* user : (*this)->getUsers()) {
    if (auto write = dyn_cast<WriteOp>(user); write && write.getElided())
      return write.getValue().getDefiningOp<ReadOp>();
  }
  return nullptr;
}

int64_t StageOp::turns() {
  int64_t turns = 1;
  for (Operation* op = *this; auto loop = op->getParentOfType<LoopOp>(); op = loop) turns *= loop.getTurns();
  return turns;
}

ExchangeOp ExchangeOp::ofStates(JobOp scan) {
  return dyn_cast_or_null<ExchangeOp>((*scan.getOps<StageOp>().begin())->getPrevNode());
}

SmallVector<BufferOp> ExchangeOp::completes() {
  return llvm::map_to_vector(getBuffers(), [](Value buffer) { return buffer.getDefiningOp<BufferOp>(); });
}

bool TasksOp::isNeeded() {
  return !getOps<AccumulateOp>().empty() || !getOps<FoldOp>().empty() ||
         llvm::any_of(getOps<WriteOp>(), [](WriteOp write) { return !write.getElided(); });
}

WriteOp ProductOp::destination() {
  auto write = (*this)->hasOneUse() ? dyn_cast<WriteOp>(*(*this)->user_begin()) : nullptr;
  return write && write.getElided() ? write : nullptr;
}

PackOp ProductOp::pack() { return getWeights().getDefiningOp<PackOp>(); }

LayoutAttr ProductOp::layout() { return pack().getLayoutAttr(); }

BufferOp ProductOp::buffer() { return getInput().getDefiningOp<BufferOp>(); }

TasksOp ProductOp::tasks() { return cast<TasksOp>((*this)->getParentOp()); }

int64_t ProductOp::depth() { return *buffer().getDepth(); }

int64_t ProductOp::parts() { return tasks().getWidth() / pack().getWidth(); }

int64_t AddOuterOp::blocks() { return getLeft().getDefiningOp<BufferOp>().getWidth() / units() / getParts(); }

int64_t AddOuterOp::units() { return *getLeft().getDefiningOp<BufferOp>().getDepth(); }

int64_t AddOuterOp::columns() { return *getRight().getDefiningOp<BufferOp>().getDepth(); }

int64_t PackOp::columnsPerSegment(int64_t lanes) { return ceilDiv(getSegment(), lanes) * getGates(); }

int64_t PackOp::panelsPerSegment() {
  return ceilDiv(columnsPerSegment(getLayoutAttr().getLanes()), getLayoutAttr().getPanel());
}

int64_t PackOp::rows() {
  return segments() * panelsPerSegment() * getLayoutAttr().getPanel() * getLayoutAttr().getLanes();
}

int64_t PackOp::scalesOffset() { return roundUp(elements(), 16); }

int64_t PackOp::setBytes() {
  const int64_t bytes =
      getLayoutAttr().getQuantised() ? scalesOffset() + 4 * rows() : elements() * getLayoutAttr().elementBytes();
  return getSets() > 1 ? roundUp(bytes, 256) : bytes;
}

SmallVector<Piece> PackOp::sources() {
  SmallVector<Piece> pieces;
  for (ArrayRef<int64_t> rest = getPieces(); rest.size() >= 5; rest = rest.drop_front(5)) {
    pieces.push_back({rest[0], rest[1], rest[2], rest[3], rest[4]});
  }
  return pieces;
}

}  // namespace rnnc::kernel

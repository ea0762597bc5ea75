#include "passes/lower/gpu/kernel_writer.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

std::string labelOf(ReadOp read) {
  const StringRef name = rnn::nameOf(read.getLoc());
  return (name.empty() ? read.getMemory().getDefiningOp<ArrayOp>().getLabel() : name).str();
}

KernelWriter::KernelWriter(Emitter& plan, const GpuProgram& program, const Frame& frame, StringRef name,
                           int64_t threads, const std::string& comment, ArgumentTable* table)
    : plan_(plan), program_(&program), frame_(&frame), table_(table), emit_(plan.getContext()) {
  function_ = emit_.beginFunction(program.module, name, 0);
  function_->setAttr(kThreadsAttribute, emit_.getI64IntegerAttr(threads));
  function_->setAttr(kCommentAttribute, emit_.getStringAttr(comment));
  thread_ = emit_.wrap(ThreadOp::create(emit_));
  block_ = emit_.wrap(BlockOp::create(emit_));
}

Value KernelWriter::parameter(const void* owner, StringRef name, Type type, function_ref<Int()> value) {
  Value& known = parameters_[{owner, name.str()}];
  if (!known) {
    known = function_.front().addArgument(type, NameLoc::get(emit_.getStringAttr(name)));
    arguments_.push_back(plan_.valueOf(value()));
  }
  return known;
}

Value KernelWriter::callArgument(const void* owner, StringRef name, Type type, function_ref<Int()> value) {
  if (!table_) return parameter(owner, name, type, value);
  const ArgumentKey key{owner, name.str()};
  if (const auto known = parameters_.find(key); known != parameters_.end()) return known->second;
  const auto [slot, isNew] = table_->slots.try_emplace(key, table_->values.size());
  if (isNew) {
    const OpBuilder::InsertionGuard guard(plan_);
    plan_.setInsertionPoint(table_->loop);
    table_->values.push_back(value());
  }
  const OpBuilder::InsertionGuard guard(emit_);
  emit_.setInsertionPointToStart(&function_.front());
  Value loaded =
      emit_.load(pointer(table_, "arguments", emit_.getIndexType(), [&] { return table_->address; }), slot->second);
  if (auto memory = dyn_cast<MemRefType>(type)) loaded = emit_.view(emit_.wrap(loaded), memory.getElementType());
  return parameters_[key] = emit_.named(loaded, name);
}

Int KernelWriter::perCall(StringRef name, Int planValue) {
  if (planValue.isKnown()) return planValue;
  return emit_.wrap(callArgument(nullptr, name, emit_.getIndexType(), [&] { return planValue; }));
}

Int KernelWriter::scalar(StringRef name, Int planValue, const void* owner) {
  if (planValue.isKnown()) return planValue;
  return emit_.wrap(parameter(owner, name, emit_.getIndexType(), [&] { return planValue; }));
}

Value KernelWriter::pointer(const void* owner, StringRef name, Type element, function_ref<Int()> address) {
  return parameter(owner, name, emit_.flat(element), address);
}

Value KernelWriter::array(ArrayOp array) {
  const bool isState = llvm::any_of(array->getUsers(), llvm::IsaPred<BufferOp>);
  const Type element = array.getToken()     ? emit_.getIndexType()
                       : array.getRounded() ? target().storageType()
                                            : emit_.getF32Type();
  return callArgument(array, array.getLabel().str() + (isState ? "_state" : ""), emit_.flat(element),
                      [&] { return program_->addressOf(array, *frame_); });
}

Int KernelWriter::tensor(int64_t slot) { return scalar(fmt::format("tensor{}", slot), frame_->tensor(slot)); }

Value KernelWriter::shared(Operation* op, StringRef name, Type element) {
  return emit_.named(SharedOp::create(emit_, emit_.flat(element), placeOf(op, Space::Shared).getOffset()), name);
}

Int KernelWriter::lengthOf(Int sequence) {
  const Value lengths =
      callArgument(nullptr, "lengths", emit_.flat(emit_.getIndexType()), [&] { return frame_->lengths; });
  const Int steps = perCall("steps", frame_->steps);
  auto given = [&] {
    const Int length = emit_.named(emit_.loadInt(lengths, sequence), "given");
    return emit_.valueOf(emit_.select(emit_.less(steps, length), -1, length));
  };
  return emit_.wrap(emit_.choose(PresentOp::create(emit_, lengths), given, emit_.valueOf(steps)));
}

func::FuncOp KernelWriter::launch(Int blocks, int64_t sharedBytes) {
  func::ReturnOp::create(emit_);
  function_.setFunctionType(emit_.getFunctionType(function_.front().getArgumentTypes(), {}));
  function_->setAttr(kSharedBytesAttribute, emit_.getI64IntegerAttr(sharedBytes));
  LaunchOp::create(plan_, function_.getSymName(), plan_.valueOf(blocks), arguments_);
  return function_;
}

}  // namespace rnnc::lower

#include "passes/lower/gpu/kernel_writer.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

KernelWriter::KernelWriter(Emitter& plan, const GpuProgram& program, const Frame& frame, StringRef name,
                           int64_t threads, const std::string& comment)
    : plan_(plan), program_(program), frame_(frame), emit_(plan.getContext()) {
  function_ = emit_.beginFunction(program.module, program.prefix + name.str(), 0);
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

Int KernelWriter::scalar(StringRef name, Int planValue) {
  if (planValue.isKnown()) return planValue;
  return emit_.wrap(parameter(nullptr, name, emit_.getIndexType(), [&] { return planValue; }));
}

Value KernelWriter::pointer(const void* owner, StringRef name, Type element, function_ref<Int()> address) {
  return parameter(owner, name, emit_.flat(element), address);
}

Value KernelWriter::array(ArrayOp array) {
  const bool isState = llvm::any_of(array->getUsers(), llvm::IsaPred<BufferOp>);
  return pointer(array, array.getLabel().str() + (isState ? "_state" : ""),
                 array.getToken() ? Type(emit_.getIndexType()) : emit_.getF32Type(),
                 [&] { return program_.phases.addressOf(array, frame_); });
}

Int KernelWriter::lengthOf(Int sequence) {
  const Value lengths = pointer(nullptr, "lengths", emit_.getIndexType(), [&] { return frame_.lengths; });
  const Int steps = scalar("steps", frame_.steps);
  auto given = [&] {
    const Int length = emit_.named(emit_.loadInt(lengths, sequence), "given");
    return emit_.valueOf(emit_.select(emit_.less(steps, length), -1, length));
  };
  return emit_.wrap(emit_.choose(PresentOp::create(emit_, lengths), given, emit_.valueOf(steps)));
}

void KernelWriter::launch(Int blocks, int64_t sharedBytes) {
  func::ReturnOp::create(emit_);
  function_.setFunctionType(emit_.getFunctionType(function_.front().getArgumentTypes(), {}));
  function_->setAttr(kSharedBytesAttribute, emit_.getI64IntegerAttr(sharedBytes));
  LaunchOp::create(plan_, function_.getSymName(), plan_.valueOf(blocks), arguments_);
}

}  // namespace rnnc::lower

#include "passes/lower/stages.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

LogicalResult runStage(ModuleOp module, StringRef name, StringRef needed,
                       function_ref<void(ProgramOp, TargetAttr)> body) {
  const TargetAttr target = targetOf(module);
  if (!target) return failure();
  for (ProgramOp program : llvm::to_vector(module.getOps<ProgramOp>())) {
    SmallVector<StringRef> done;
    if (program.getDone()) llvm::append_range(done, program.getDone()->getAsValueRange<StringAttr>());
    if (llvm::is_contained(done, name)) return program.emitError() << name << " has already run";
    if (!needed.empty() && !llvm::is_contained(done, needed)) {
      return program.emitError() << name << " must follow " << needed;
    }
    done.push_back(name);
    program.setDoneAttr(Builder(program).getStrArrayAttr(done));
    body(program, target);
  }
  return success();
}

void Arena::place(Operation* op, int64_t bytes, Type element, int64_t pitch, int64_t depth, int64_t copies) {
  bytes = roundUp(bytes, alignment_);
  addPlace(op, PlaceAttr::get(op->getContext(), space_, std::exchange(used_, used_ + bytes), bytes, element, pitch,
                              depth, copies));
}

}  // namespace rnnc::lower

#include "codegen/object/float_mode.h"

#include "codegen/cpu/machine_code.h"
#include "llvm/IR/IntrinsicsAArch64.h"
#include "llvm/IR/IntrinsicsARM.h"
#include "llvm/IR/IntrinsicsX86.h"

namespace rnnc::object {
namespace {

using namespace llvm;

// MXCSR: FTZ, DAZ and all six exception masks.
constexpr uint32_t kX86Flushing = 0x9fc0;
// FZ, in FPCR and in FPSCR.
constexpr uint32_t kArmFlushing = 1 << 24;
// FPSCR's other format of halves, its rounding mode and its traps. Some of its other bits control loops, and must stay.
constexpr uint32_t kArm32Unwanted = 0x04c09f00;

}  // namespace

void inFlushingMode(IRBuilder<>& builder, const TargetMachine& machine, function_ref<void()> work) {
  if (!cpu::hasFloatUnit(machine) || machine.getTargetTriple().isWasm()) return work();
  if (machine.getTargetTriple().isX86()) {
    BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
    IRBuilder<> atEntry(&entry, entry.begin());
    Value *saved = atEntry.CreateAlloca(builder.getInt32Ty()), *wanted = atEntry.CreateAlloca(builder.getInt32Ty());
    builder.CreateIntrinsic(Intrinsic::x86_sse_stmxcsr, {saved});
    // The flags of past exceptions stay, since a CPU is slow to clear them and raise them again.
    Value* flags = builder.CreateAnd(builder.CreateLoad(builder.getInt32Ty(), saved), 0x3f);
    builder.CreateStore(builder.CreateOr(flags, kX86Flushing), wanted);
    builder.CreateIntrinsic(Intrinsic::x86_sse_ldmxcsr, {wanted});
    work();
    builder.CreateIntrinsic(Intrinsic::x86_sse_ldmxcsr, {saved});
    return;
  }
  const bool is64Bit = machine.getTargetTriple().isAArch64();
  const Intrinsic::ID get = is64Bit ? Intrinsic::ID(Intrinsic::aarch64_get_fpcr) : Intrinsic::arm_get_fpscr;
  const Intrinsic::ID set = is64Bit ? Intrinsic::ID(Intrinsic::aarch64_set_fpcr) : Intrinsic::arm_set_fpscr;
  Value* saved = builder.CreateIntrinsic(get, {});
  builder.CreateIntrinsic(set, {is64Bit ? builder.getInt64(kArmFlushing)
                                        : builder.CreateOr(builder.CreateAnd(saved, ~kArm32Unwanted), kArmFlushing)});
  work();
  builder.CreateIntrinsic(set, {saved});
}

}  // namespace rnnc::object

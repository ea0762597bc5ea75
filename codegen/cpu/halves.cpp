#include "codegen/cpu/halves.h"

#include "codegen/cpu/machine_code.h"
#include "ir/kernel/kernel.h"
#include "ir/rnn/float_math.h"
#include "llvm/Target/TargetMachine.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace rnnc::cpu {
namespace {

// The fences keep LLVM from moving the arithmetic around them into f16.
Value byConversions(ImplicitLocOpBuilder& builder, Value x) {
  const Type type = x.getType();
  auto fenced = [&](Value value) {
    return LLVM::CallIntrinsicOp::create(builder, type, builder.getStringAttr("llvm.arithmetic.fence"), value)
        .getResult(0);
  };
  const Value half = arith::TruncFOp::create(builder, rnn::like(type, builder.getF16Type()), fenced(x));
  return fenced(arith::ExtFOp::create(builder, type, half));
}

// A sum with 2^13 times the number's own power of two drops the bits that f16 lacks.
Value byArithmetic(ImplicitLocOpBuilder& builder, Value x) {
  rnn::FloatMath m(builder, x.getType());
  const Value size = m.abs(x);
  const Value power = m.floatOf(m.op<arith::AndIOp>(m.bitsOf(m.atLeast(size, 0x1p-14)), m.bits(0x7f800000)));
  const Value shift = m.mul(power, m.of(0x1p13));
  const Value overflows = m.is(arith::CmpFPredicate::OGE, size, m.of(65520));
  return m.copySign(m.select(overflows, m.of(HUGE_VAL), m.sub(m.add(size, shift), shift)), x);
}

}  // namespace

void lowerHalves(ModuleOp module, const llvm::TargetMachine& machine) {
  const bool converts = machine.getTargetTriple().isAArch64() || hasFeature(machine, "f16c");
  module.walk([&](kernel::NearestHalfOp op) {
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    op.replaceAllUsesWith((converts ? byConversions : byArithmetic)(builder, op.getValue()));
    op.erase();
  });
}

}  // namespace rnnc::cpu

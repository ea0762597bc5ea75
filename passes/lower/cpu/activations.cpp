#include "passes/lower/cpu/activations.h"

#include "ir/rnn/functions.h"

using namespace mlir;

namespace rnnc::lower {

Value emitFunction(Emitter& emit, rnn::Function function, ValueRange operands) {
  rnn::FloatMath math(emit, operands.front().getType());
  return rnn::definitionOf(function).cpu(math, operands);
}

Value emitRound(Emitter& emit, kernel::Precision precision, Value x) {
  using Is = arith::CmpFPredicate;
  if (precision == kernel::Precision::F32 || precision == kernel::Precision::Int8) return x;
  rnn::FloatMath m(emit, x.getType());
  if (precision == kernel::Precision::F16) {
    // A sum with 2^13 times the number's own power of two drops the bits that f16 lacks.
    const Value size = m.abs(x);
    const Value power = m.floatOf(m.op<arith::AndIOp>(m.bitsOf(m.atLeast(size, 0x1p-14)), m.bits(0x7f800000)));
    const Value shift = m.mul(power, m.of(0x1p13));
    const Value rounded = m.select(m.is(Is::OGE, size, m.of(65520)), m.of(HUGE_VAL), m.sub(m.add(size, shift), shift));
    return m.copySign(rounded, x);
  }
  // bf16 rounds ties to even, and tf32 away from zero.
  const bool bf16 = precision == kernel::Precision::Bf16;
  Value half = m.bits(bf16 ? 0x7fff : 0x1000);
  if (bf16) half = m.addBits(half, m.op<arith::AndIOp>(m.shiftRight(m.bitsOf(x), 16), m.bits(1)));
  const Value kept = m.op<arith::AndIOp>(m.addBits(m.bitsOf(x), half), m.bits(bf16 ? ~0xffff : ~0x1fff));
  return m.select(m.is(Is::UNO, x, x), x, m.floatOf(kept));
}

}  // namespace rnnc::lower

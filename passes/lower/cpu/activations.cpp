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
  if (precision == kernel::Precision::F16) return kernel::NearestHalfOp::create(emit, x);
  rnn::FloatMath m(emit, x.getType());
  // bf16 rounds ties to even, and tf32 away from zero.
  const bool bf16 = precision == kernel::Precision::Bf16;
  Value half = m.bits(bf16 ? 0x7fff : 0x1000);
  if (bf16) half = m.addBits(half, m.op<arith::AndIOp>(m.shiftRight(m.bitsOf(x), 16), m.bits(1)));
  // A NaN could carry into its sign, or have all of its payload in the bits that are dropped.
  const Value sum = m.select(m.is(Is::UNO, x, x), m.bits(-1), m.addBits(m.bitsOf(x), half));
  return m.floatOf(m.op<arith::AndIOp>(sum, m.bits(bf16 ? ~0xffff : ~0x1fff)));
}

}  // namespace rnnc::lower

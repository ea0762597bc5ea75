#include "codegen/cpu/expansions.h"

#include "codegen/cpu/machine_code.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

namespace rnnc::cpu {
namespace {

using namespace llvm;

/// Within an ulp, for a CPU whose other arithmetic is in software too.
Function* squareRootIn(Module& module) {
  constexpr StringLiteral kName = "rnnc.sqrt";
  if (Function* defined = module.getFunction(kName)) return defined;
  IRBuilder<> b(module.getContext());
  Type* f32 = b.getFloatTy();
  Function* function = Function::Create(FunctionType::get(f32, {f32}, false), Function::InternalLinkage, kName, module);
  b.SetInsertPoint(BasicBlock::Create(module.getContext(), "", function));
  auto of = [&](double number) { return ConstantFP::get(f32, number); };
  Value* x = function->getArg(0);
  // Halving the exponent is right to 6%, and each of Newton's steps doubles the digits.
  Value* root =
      b.CreateBitCast(b.CreateAdd(b.CreateLShr(b.CreateBitCast(x, b.getInt32Ty()), 1), b.getInt32(0x1fc00000)), f32);
  for (int step = 0; step < 3; ++step) root = b.CreateFMul(b.CreateFAdd(root, b.CreateFDiv(x, root)), of(0.5));
  root = b.CreateSelect(b.CreateFCmpOEQ(x, ConstantFP::getInfinity(f32)), x, root);
  root = b.CreateSelect(b.CreateFCmpULT(x, of(0)), ConstantFP::getQNaN(f32), root);
  // A denormal counts as zero, as it does on other CPUs.
  Value* isTiny = b.CreateFCmpOLT(b.CreateUnaryIntrinsic(Intrinsic::fabs, x), of(0x1p-126));
  b.CreateRet(b.CreateSelect(isTiny, b.CreateFMul(x, of(0)), root));
  return function;
}

Value* squareRoot(IRBuilder<>& b, Value* x) {
  Function* function = squareRootIn(*b.GetInsertBlock()->getModule());
  auto* type = dyn_cast<FixedVectorType>(x->getType());
  if (!type) return b.CreateCall(function, {x});
  Value* roots = x;
  for (unsigned lane = 0; lane < type->getNumElements(); ++lane) {
    roots = b.CreateInsertElement(roots, b.CreateCall(function, {b.CreateExtractElement(x, lane)}), lane);
  }
  return roots;
}

/// A NaN spreads.
Value* maximum(IRBuilder<>& b, Value* x, Value* y) {
  return b.CreateSelect(b.CreateOr(b.CreateFCmpUNO(x, x), b.CreateFCmpOGT(x, y)), x, y);
}

Value* maximumOfLanes(IRBuilder<>& b, Value* x) {
  Value* most = b.CreateExtractElement(x, uint64_t{0});
  for (unsigned lane = 1; lane < cast<FixedVectorType>(x->getType())->getNumElements(); ++lane) {
    most = maximum(b, most, b.CreateExtractElement(x, lane));
  }
  return most;
}

/// Exact, and with no denormal on the way, since those would be flushed. The words are put together from their halves,
/// of which a vector holds twice as many.
Value* widenHalf(IRBuilder<>& b, Value* half) {
  const auto* given = dyn_cast<FixedVectorType>(half->getType());
  const unsigned count = given ? given->getNumElements() : 1;
  Type *shorts = FixedVectorType::get(b.getInt16Ty(), count), *floats = FixedVectorType::get(b.getFloatTy(), count);
  auto bits = [&](uint16_t number) { return ConstantInt::get(shorts, number); };
  auto join = [&](Value* lower, Value* upper) {
    return b.CreateBitCast(b.CreateShuffleVector(lower, upper, createInterleaveMask(count, 2)), floats);
  };
  Value* stored = b.CreateBitCast(half, shorts);
  Value* isTiny = b.CreateSExt(b.CreateICmpEQ(b.CreateAnd(stored, 0x7c00), bits(0)), shorts);
  // An exponent that is 224 greater takes infinity to infinity. A denormal gets the least normal one, and then loses
  // the leading 1 that came with it.
  Value* upper = b.CreateOr(b.CreateOr(b.CreateAShr(stored, 3), 0x7000), b.CreateAnd(isTiny, 0x80));
  Value* leading = b.CreateAnd(b.CreateAnd(upper, 0xff80), isTiny);
  Value* scaled = b.CreateFSub(join(b.CreateShl(stored, 13), upper), join(bits(0), leading));
  Value* wide = b.CreateFMul(scaled, ConstantFP::get(floats, 0x1p-112));
  return b.CreateBitCast(wide, half->getType()->getWithNewType(b.getFloatTy()));
}

/// For a float that a half holds exactly, which is what lower-cpu stores: it rounds by itself.
Value* narrowToHalf(IRBuilder<>& b, Value* x) {
  Type *floats = x->getType(), *words = floats->getWithNewType(b.getInt32Ty());
  auto bits = [&](uint32_t number) { return ConstantInt::get(words, number); };
  Value* word = b.CreateBitCast(x, words);
  Value* size = b.CreateAnd(word, 0x7fffffff);
  // A sum with a half counts in the steps of f16's denormals.
  Value* counted = b.CreateFAdd(b.CreateBitCast(size, floats), ConstantFP::get(floats, 0.5));
  Value* half =
      b.CreateSelect(b.CreateICmpSLT(size, bits(0x38800000)), b.CreateAnd(b.CreateBitCast(counted, words), 0x7ff),
                     b.CreateLShr(b.CreateSub(size, bits(0x38000000)), 13));
  half = b.CreateSelect(b.CreateICmpSGT(size, bits(0x477fffff)), bits(0x7c00), half);
  half = b.CreateSelect(b.CreateICmpSGT(size, bits(0x7f800000)), bits(0x7e00), half);
  half = b.CreateOr(half, b.CreateAnd(b.CreateLShr(word, 16), 0x8000));
  return b.CreateBitCast(b.CreateTrunc(half, words->getWithNewType(b.getInt16Ty())),
                         words->getWithNewType(b.getHalfTy()));
}

Value* expansionOf(Instruction& op, bool hasFloats, bool hasHalves) {
  IRBuilder<> b(&op);
  if (!hasHalves && isa<FPExtInst>(op) && op.getOperand(0)->getType()->getScalarType()->isHalfTy()) {
    return b.CreateFPExt(widenHalf(b, op.getOperand(0)), op.getType());
  }
  if (!hasHalves && isa<FPTruncInst>(op) && op.getType()->getScalarType()->isHalfTy()) {
    return narrowToHalf(b, op.getOperand(0));
  }
  auto* call = dyn_cast<IntrinsicInst>(&op);
  if (!call || hasFloats) return nullptr;
  switch (call->getIntrinsicID()) {
    case Intrinsic::sqrt: return squareRoot(b, op.getOperand(0));
    case Intrinsic::maximum: return maximum(b, op.getOperand(0), op.getOperand(1));
    case Intrinsic::vector_reduce_fmaximum: return maximumOfLanes(b, op.getOperand(0));
    default: return nullptr;
  }
}

}  // namespace

void expandLibraryCalls(Module& module, const TargetMachine& machine) {
  const bool hasFloats = hasFloatUnit(machine);
  const bool hasHalves = hasFloats && (machine.getTargetTriple().isAArch64() || hasFeature(machine, "f16c") ||
                                       (hasFeature(machine, "fp16") && !machine.getTargetTriple().isWasm()));
  for (Function& function : module) {
    const bool convertsHalves =
        hasHalves || function.getFnAttribute("target-features").getValueAsString().contains("+f16c");
    for (Instruction& op : make_early_inc_range(instructions(function))) {
      Value* expansion = expansionOf(op, hasFloats, convertsHalves);
      if (!expansion) continue;
      op.replaceAllUsesWith(expansion);
      op.eraseFromParent();
    }
  }
}

}  // namespace rnnc::cpu

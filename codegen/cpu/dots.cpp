#include "codegen/cpu/dots.h"

#include "ir/kernel/kernel.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Target/TargetMachine.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace rnnc::cpu {
namespace {

class DotWriter {
 public:
  DotWriter(OpBuilder& builder, kernel::DotOp op, const llvm::TargetMachine& machine)
      : builder_(op.getLoc(), builder), machine_(machine), lanes_(op.getSums().getType().getNumElements()) {}

  Value write(Value sums, Value left, Value right) {
    const llvm::Triple& triple = machine_.getTargetTriple();
    if (triple.isAArch64() && lanes_ == 4 && has("+dotprod")) {
      return call("aarch64.neon.sdot", sums.getType(), {sums, left, right});
    }
    if (triple.isAArch64() && lanes_ == 4 && has("+neon")) return add(sums, neonPairs(left, right));
    if (triple.isX86() && has(lanes_ == 16 ? "+avx512bw" : lanes_ == 8 ? "+avx2" : "+ssse3") && lanes_ >= 4) {
      return onX86(sums, left, right);
    }
    const Value products = multiply(left, right, builder_.getI32Type());
    return add(sums, addPairs(addPairs(products)));
  }

 private:
  bool has(StringRef features) const { return machine_.getMCSubtargetInfo()->checkFeatures(features); }
  VectorType vectorOf(int bits) { return VectorType::get({lanes_ * 32 / bits}, builder_.getIntegerType(bits)); }
  Value add(Value a, Value b) { return LLVM::AddOp::create(builder_, a, b); }

  Value splat(int bits, int number) {
    const Attribute element = builder_.getIntegerAttr(builder_.getIntegerType(bits), number);
    return LLVM::ConstantOp::create(builder_, vectorOf(bits), SplatElementsAttr::get(vectorOf(bits), element));
  }

  Value call(const Twine& name, Type type, ValueRange operands) {
    return LLVM::CallIntrinsicOp::create(builder_, type, builder_.getStringAttr("llvm." + name), operands).getResult(0);
  }

  Value multiply(Value a, Value b, Type element) {
    const Type wide = cast<VectorType>(a.getType()).clone(element);
    return LLVM::MulOp::create(builder_, LLVM::SExtOp::create(builder_, wide, a),
                               LLVM::SExtOp::create(builder_, wide, b));
  }

  Value addPairs(Value values) {
    SmallVector<int32_t> even, odd;
    for (int32_t i = 0; i < cast<VectorType>(values.getType()).getNumElements(); ++i) (i % 2 ? odd : even).push_back(i);
    return add(LLVM::ShuffleVectorOp::create(builder_, values, values, even),
               LLVM::ShuffleVectorOp::create(builder_, values, values, odd));
  }

  // Two products fit in 16 bits, since no byte is -128.
  Value neonPairs(Value left, Value right) {
    return call("aarch64.neon.saddlp", vectorOf(32), addPairs(multiply(left, right, builder_.getI16Type())));
  }

  // These instructions multiply unsigned bytes by signed ones, so the right factor's signs move to the left one.
  Value onX86(Value sums, Value left, Value right) {
    const Type bytes = vectorOf(8);
    const Value magnitudes = LLVM::AbsOp::create(builder_, bytes, right, false);
    if (lanes_ == 16) {
      const Value negative = LLVM::ICmpOp::create(builder_, LLVM::ICmpPredicate::slt, right, splat(8, 0));
      left = LLVM::SelectOp::create(builder_, negative, LLVM::SubOp::create(builder_, splat(8, 0), left), left);
    } else {
      left = call(lanes_ == 8 ? "x86.avx2.psign.b" : "x86.ssse3.psign.b.128", bytes, {left, right});
    }
    if (lanes_ == 16 ? has("+avx512vnni") : has("+avxvnni") || has("+avx512vnni,+avx512vl")) {
      return call("x86.avx512.vpdpbusd." + Twine(32 * lanes_), sums.getType(), {sums, magnitudes, left});
    }
    const Value pairs = call(lanes_ == 16  ? "x86.avx512.pmaddubs.w.512"
                             : lanes_ == 8 ? "x86.avx2.pmadd.ub.sw"
                                           : "x86.ssse3.pmadd.ub.sw.128",
                             vectorOf(16), {magnitudes, left});
    return add(sums, call(lanes_ == 16  ? "x86.avx512.pmaddw.d.512"
                          : lanes_ == 8 ? "x86.avx2.pmadd.wd"
                                        : "x86.sse2.pmadd.wd",
                          vectorOf(32), {pairs, splat(16, 1)}));
  }

  ImplicitLocOpBuilder builder_;
  const llvm::TargetMachine& machine_;
  int64_t lanes_;
};

class DotLowering : public ConvertOpToLLVMPattern<kernel::DotOp> {
 public:
  DotLowering(const LLVMTypeConverter& types, const llvm::TargetMachine& machine)
      : ConvertOpToLLVMPattern(types), machine_(machine) {}

  LogicalResult matchAndRewrite(kernel::DotOp op, OpAdaptor in, ConversionPatternRewriter& rewriter) const override {
    rewriter.replaceOp(op, DotWriter(rewriter, op, machine_).write(in.getSums(), in.getLeft(), in.getRight()));
    return success();
  }

 private:
  const llvm::TargetMachine& machine_;
};

}  // namespace

void populateDotPatterns(const LLVMTypeConverter& types, RewritePatternSet& patterns,
                         const llvm::TargetMachine& machine) {
  patterns.add<DotLowering>(types, machine);
}

}  // namespace rnnc::cpu

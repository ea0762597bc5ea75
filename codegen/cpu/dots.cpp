#include "codegen/cpu/dots.h"

#include "codegen/cpu/machine_code.h"
#include "ir/kernel/kernel.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Target/TargetMachine.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace rnnc::cpu {
namespace {

using kernel::Factors;

class DotWriter {
 public:
  DotWriter(OpBuilder& builder, kernel::DotOp op, const llvm::TargetMachine& machine)
      : builder_(op.getLoc(), builder),
        machine_(machine),
        factors_(op.getFactors()),
        lanes_(op.getSums().getType().getNumElements()) {}

  Value dot(Value sums, Value left, Value right) {
    if (factors_ == Factors::Bf16 || factors_ == Factors::ArmBf16) return ofHalves(sums, left, right);
    if (factors_ == Factors::Signed && isNeonWith("dotprod"))
      return call("aarch64.neon.sdot", sums.getType(), {sums, left, right});
    // Two products fit in 16 bits, since no byte is -128.
    if (factors_ == Factors::Signed && isNeonWith("neon")) {
      const Value products = LLVM::MulOp::create(builder_, widen(left, 16, true), widen(right, 16, true));
      return add(sums, call("aarch64.neon.saddlp", vectorOf(32), addPairs(products)));
    }
    if (factors_ != Factors::Signed && hasVnni())
      return call("x86.avx512.vpdpbusd." + Twine(32 * lanes_), sums.getType(), {sums, left, right});
    if (lanes_ == 4 ? has("sse2") : lanes_ == 8 ? has("avx2") : lanes_ == 16 && has("avx512bw"))
      return add(sums, inParts(left, right));
    if (lanes_ > 4 && has("sse2")) return inHalves(sums, left, right);
    const Value products =
        LLVM::MulOp::create(builder_, widen(left, 32, factors_ == Factors::Signed), widen(right, 32, true));
    return add(sums, addPairs(addPairs(products)));
  }

  Value square(Value sums, Value left, Value right) {
    if (factors_ == Factors::Signed && isNeonWith("i8mm"))
      return call("aarch64.neon.smmla", sums.getType(), {sums, left, right});
    if (factors_ == Factors::ArmBf16 && isNeonWith("bf16"))
      return call("aarch64.neon.bfmmla", sums.getType(), {sums, halves(left), halves(right)});
    auto words = [&](Value bytes, ArrayRef<int32_t> lanes) {
      const Value all = as(vectorOf(32), bytes);
      return as(bytes.getType(), LLVM::ShuffleVectorOp::create(builder_, all, all, lanes));
    };
    for (const int32_t k : {0, 1})
      sums = dot(sums, words(left, {k, k, k + 2, k + 2}), words(right, {k, k + 2, k, k + 2}));
    return sums;
  }

 private:
  bool has(StringRef feature) const { return hasFeature(machine_, feature); }
  bool isNeonWith(StringRef feature) const {
    return machine_.getTargetTriple().isAArch64() && lanes_ == 4 && has(feature);
  }
  bool hasVnni() const {
    if (lanes_ == 16) return has("avx512vnni");
    return (lanes_ == 4 || lanes_ == 8) && (has("avxvnni") || (has("avx512vnni") && has("avx512vl")));
  }

  VectorType vectorOf(int bits) { return VectorType::get({lanes_ * 32 / bits}, builder_.getIntegerType(bits)); }
  Value as(Type type, Value bits) { return LLVM::BitcastOp::create(builder_, type, bits); }
  Value halves(Value bytes) { return as(vectorOf(16).clone(builder_.getBF16Type()), bytes); }
  Value add(Value a, Value b) { return LLVM::AddOp::create(builder_, a, b); }

  Value splat(int bits, int number) {
    const Attribute element = builder_.getIntegerAttr(builder_.getIntegerType(bits), number);
    return LLVM::ConstantOp::create(builder_, vectorOf(bits), SplatElementsAttr::get(vectorOf(bits), element));
  }

  Value call(const Twine& name, Type type, ValueRange operands) {
    return LLVM::CallIntrinsicOp::create(builder_, type, builder_.getStringAttr("llvm." + name), operands).getResult(0);
  }

  Value widen(Value bytes, int bits, bool isSigned) {
    const Type wide = vectorOf(8).clone(builder_.getIntegerType(bits));
    return isSigned ? Value(LLVM::SExtOp::create(builder_, wide, bytes)) : LLVM::ZExtOp::create(builder_, wide, bytes);
  }

  Value addPairs(Value values) {
    SmallVector<int32_t> even, odd;
    for (int32_t i = 0; i < cast<VectorType>(values.getType()).getNumElements(); ++i) (i % 2 ? odd : even).push_back(i);
    return add(LLVM::ShuffleVectorOp::create(builder_, values, values, even),
               LLVM::ShuffleVectorOp::create(builder_, values, values, odd));
  }

  Value inHalves(Value sums, Value left, Value right) {
    auto lanes = [&](Value a, Value b, int32_t begin, int32_t end) -> Value {
      return LLVM::ShuffleVectorOp::create(builder_, a, b, llvm::to_vector(llvm::seq(begin, end)));
    };
    const auto count = static_cast<int32_t>(lanes_);
    const llvm::SaveAndRestore narrower(lanes_, lanes_ / 2);
    const auto results = llvm::map_to_vector(std::array{0, count / 2}, [&](int32_t at) {
      const int32_t end = at + count / 2;
      const std::array parts{lanes(sums, sums, at, end), lanes(left, left, 4 * at, 4 * end),
                             lanes(right, right, 4 * at, 4 * end)};
      return dot(parts[0], parts[1], parts[2]);
    });
    return lanes(results[0], results[1], 0, count);
  }

  /// On x86 without VNNI. `pmaddubsw` saturates, which only magnitudes never make it do.
  Value inParts(Value left, Value right) {
    auto addProducts = [&](Value a, Value b) {
      return call(lanes_ == 16  ? "x86.avx512.pmaddw.d.512"
                  : lanes_ == 8 ? "x86.avx2.pmadd.wd"
                                : "x86.sse2.pmadd.wd",
                  vectorOf(32), {a, b});
    };
    if (factors_ == Factors::Magnitudes && has("ssse3")) {
      const Value pairs = call(lanes_ == 16  ? "x86.avx512.pmaddubs.w.512"
                               : lanes_ == 8 ? "x86.avx2.pmadd.ub.sw"
                                             : "x86.ssse3.pmadd.ub.sw.128",
                               vectorOf(16), {left, right});
      return addProducts(pairs, splat(16, 1));
    }
    auto every = [&](Value bytes, int which, bool isSigned) -> Value {
      const Value moved = LLVM::ShlOp::create(builder_, as(vectorOf(16), bytes), splat(16, 8 - 8 * which));
      if (isSigned) return LLVM::AShrOp::create(builder_, moved, splat(16, 8));
      return LLVM::LShrOp::create(builder_, moved, splat(16, 8));
    };
    auto of = [&](int which) {
      const Value widened = every(left, which, factors_ == Factors::Signed);
      return addProducts(widened, every(right, which, true));
    };
    const Value even = of(0);
    return add(even, of(1));
  }

  // The instructions flush denormals, as all of a model's arithmetic does.
  Value ofHalves(Value sums, Value left, Value right) {
    const bool isArm = factors_ == Factors::ArmBf16;
    if (isArm && isNeonWith("bf16"))
      return call("aarch64.neon.bfdot", sums.getType(), {sums, halves(left), halves(right)});
    if (!isArm && lanes_ == 16 && has("avx512bf16"))
      return call("x86.avx512bf16.dpbf16ps.512", sums.getType(), {sums, halves(left), halves(right)});
    auto half = [&](Value bytes, bool isUpper) {
      const Value words = as(vectorOf(32), bytes);
      return as(sums.getType(), isUpper ? Value(LLVM::AndOp::create(builder_, words, splat(32, ~0xffff)))
                                        : LLVM::ShlOp::create(builder_, words, splat(32, 16)));
    };
    const std::array factors{half(left, true), half(right, true), half(left, false), half(right, false)};
    if (!isArm) {
      const Value upper = LLVM::FMulAddOp::create(builder_, factors[0], factors[1], sums);
      return LLVM::FMulAddOp::create(builder_, factors[2], factors[3], upper);
    }
    const Value upper = LLVM::FMulOp::create(builder_, factors[0], factors[1]);
    return addToOdd(sums, addToOdd(LLVM::FMulOp::create(builder_, factors[2], factors[3]), upper));
  }

  /// A sum that is not exact goes to the neighbour whose last bit is 1.
  Value addToOdd(Value a, Value b) {
    auto minus = [&](Value x, Value y) -> Value { return LLVM::FSubOp::create(builder_, x, y); };
    const Value sum = LLVM::FAddOp::create(builder_, a, b), ofB = minus(sum, a), lostOfB = minus(b, ofB);
    const Value error = LLVM::FAddOp::create(builder_, minus(a, minus(sum, ofB)), lostOfB);
    const Value bits = as(vectorOf(32), sum), differ = LLVM::XOrOp::create(builder_, bits, as(vectorOf(32), error));
    const Value truncated = add(bits, LLVM::AShrOp::create(builder_, differ, splat(32, 31)));
    const Value odd = as(sum.getType(), LLVM::OrOp::create(builder_, truncated, splat(32, 1)));
    const Value zero = as(sum.getType(), splat(32, 0));
    return LLVM::SelectOp::create(builder_, LLVM::FCmpOp::create(builder_, LLVM::FCmpPredicate::one, error, zero), odd,
                                  sum);
  }

  ImplicitLocOpBuilder builder_;
  const llvm::TargetMachine& machine_;
  Factors factors_;
  int64_t lanes_;
};

class DotLowering : public ConvertOpToLLVMPattern<kernel::DotOp> {
 public:
  DotLowering(const LLVMTypeConverter& types, const llvm::TargetMachine& machine)
      : ConvertOpToLLVMPattern(types), machine_(machine) {}

  LogicalResult matchAndRewrite(kernel::DotOp op, OpAdaptor in, ConversionPatternRewriter& rewriter) const override {
    DotWriter writer(rewriter, op, machine_);
    rewriter.replaceOp(op, op.getSquare() ? writer.square(in.getSums(), in.getLeft(), in.getRight())
                                          : writer.dot(in.getSums(), in.getLeft(), in.getRight()));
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

#include "codegen/cpu/to_llvm.h"

#include "codegen/cpu/amx.h"
#include "codegen/cpu/dots.h"
#include "codegen/cpu/halves.h"
#include "ir/kernel/kernel.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicsAArch64.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "support/abi/cpu_entry_points.h"

using namespace mlir;

namespace rnnc::cpu {
namespace {

// Some tens of microseconds. A longer wait means that the other thread has lost its core, perhaps to this one. That
// tends to last, so at the next few barriers this thread yields at once.
constexpr int kSpinsBeforeYield = 1024;
constexpr int kImpatientBarriers = 64;

struct ViewLowering : ConvertOpToLLVMPattern<kernel::ViewOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult matchAndRewrite(kernel::ViewOp op, OpAdaptor in, ConversionPatternRewriter& rewriter) const override {
    const Location at = op.getLoc();
    auto view = MemRefDescriptor::poison(rewriter, at, getTypeConverter()->convertType(op.getType()));
    view.setAlignedPtr(rewriter, at, LLVM::IntToPtrOp::create(rewriter, at, view.getElementPtrType(), in.getAddress()));
    rewriter.replaceOp(op, {view});
    return success();
  }
};

LogicalResult convertToLlvmDialect(ModuleOp module, const llvm::TargetMachine& machine) {
  MLIRContext* context = module.getContext();
  context->loadDialect<LLVM::LLVMDialect, cf::ControlFlowDialect>();
  lowerAmx(module, machine);
  lowerHalves(module, machine);
  LowerToLLVMOptions options(context);
  options.overrideIndexBitwidth(machine.getPointerSizeInBits(0));
  const LLVMTypeConverter types(context, options);
  RewritePatternSet patterns(context);
  patterns.add<ViewLowering>(types);
  populateDotPatterns(types, patterns, machine);
  populateSCFToControlFlowConversionPatterns(patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  module->removeAttr(kernel::kTargetAttribute);
  return applyFullConversion(module, target, std::move(patterns));
}

// Each member counts its arrivals in a cache line of its own, and waits until every other count has caught up.
void defineBarrier(llvm::Function& function, const llvm::Triple& triple) {
  llvm::LLVMContext& context = function.getContext();
  auto block = [&](const char* name) { return llvm::BasicBlock::Create(context, name, &function); };
  llvm::BasicBlock *entry = block("arrive"), *look = block("look"), *next = block("next"), *wait = block("wait"),
                   *yield = block("yield"), *done = block("done");
  llvm::IRBuilder<> b(entry);
  auto flagOf = [&](llvm::Value* member) {
    llvm::Value* offset = b.CreateMul(member, b.getInt64(CpuEntryPoints::kSyncBytes));
    return b.CreateIntToPtr(b.CreateAdd(function.getArg(0), offset), b.getPtrTy());
  };
  auto countOf = [&](llvm::Value* member) {
    llvm::LoadInst* count = b.CreateAlignedLoad(b.getInt64Ty(), flagOf(member), llvm::Align(8));
    count->setAtomic(llvm::AtomicOrdering::Acquire);
    return count;
  };
  llvm::Value* arrivals = b.CreateAdd(countOf(function.getArg(1)), b.getInt64(1));
  b.CreateAlignedStore(arrivals, flagOf(function.getArg(1)), llvm::Align(8))->setAtomic(llvm::AtomicOrdering::Release);
  // The next cache line holds the count up to which this member is impatient.
  llvm::Value* impatience =
      b.CreateConstGEP1_64(b.getInt8Ty(), flagOf(function.getArg(1)), CpuEntryPoints::kImpatienceByte);
  llvm::Value* until = b.CreateLoad(b.getInt64Ty(), impatience);
  llvm::Value* impatient = b.CreateICmpSLE(arrivals, until);
  llvm::Value* patience = b.CreateSelect(impatient, b.getInt64(0), b.getInt64(kSpinsBeforeYield));
  b.CreateBr(look);

  b.SetInsertPoint(look);
  llvm::PHINode *other = b.CreatePHI(b.getInt64Ty(), 4), *spins = b.CreatePHI(b.getInt64Ty(), 4);
  b.CreateCondBr(b.CreateICmpSGE(countOf(other), arrivals), next, wait);

  b.SetInsertPoint(next);
  llvm::Value* following = b.CreateAdd(other, b.getInt64(1));
  b.CreateCondBr(b.CreateICmpSLT(following, function.getArg(2)), look, done);

  b.SetInsertPoint(wait);
  if (triple.isX86()) b.CreateIntrinsic(llvm::Intrinsic::x86_sse2_pause, {});
  if (triple.isAArch64()) b.CreateIntrinsic(llvm::Intrinsic::aarch64_isb, {b.getInt32(15)});
  llvm::Value* spun = b.CreateAdd(spins, b.getInt64(1));
  b.CreateCondBr(b.CreateICmpSLT(spun, patience), look, yield);

  b.SetInsertPoint(yield);
  b.CreateStore(b.CreateSelect(impatient, until, b.CreateAdd(arrivals, b.getInt64(kImpatientBarriers))), impatience);
  b.CreateCall(function.getParent()->getOrInsertFunction(kYieldSymbol, b.getInt32Ty()));
  b.CreateBr(look);

  llvm::Value* zero = b.getInt64(0);
  for (auto [from, member, count] : {std::tuple<llvm::BasicBlock*, llvm::Value*, llvm::Value*>{entry, zero, zero},
                                     {next, following, spins},
                                     {wait, other, spun},
                                     {yield, other, spun}}) {
    other->addIncoming(member, from);
    spins->addIncoming(count, from);
  }
  b.SetInsertPoint(done);
  b.CreateRetVoid();
}

}  // namespace

std::unique_ptr<llvm::Module> translateToLlvm(ModuleOp module, llvm::LLVMContext& context,
                                              const llvm::TargetMachine& machine) {
  registerBuiltinDialectTranslation(*module.getContext());
  registerLLVMDialectTranslation(*module.getContext());
  if (failed(convertToLlvmDialect(module, machine))) return nullptr;
  std::unique_ptr<llvm::Module> result = translateModuleToLLVMIR(module, context, "rnnc");
  if (!result) return nullptr;
  result->setDataLayout(machine.createDataLayout());
  result->setTargetTriple(machine.getTargetTriple());
  if (llvm::Function* barrier = result->getFunction(cpu_symbol::kBarrier)) {
    defineBarrier(*barrier, machine.getTargetTriple());
  }
  for (llvm::Function& function : *result) {
    if (function.isDeclaration()) continue;
    function.addFnAttr(llvm::Attribute::NoUnwind);
    // Without this, LLVM halves the vectors on Intel's AVX-512 cores.
    function.addFnAttr("prefer-vector-width", "512");
  }
  return result;
}

}  // namespace rnnc::cpu

#include "codegen/cpu/machine_code.h"

#include "llvm/Config/Targets.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "support/text.h"

namespace rnnc::cpu {

void check(llvm::Error error) {
  if (error) fail("cannot generate code for this CPU: {}", llvm::toString(std::move(error)));
}

void registerTargets() {
  [[maybe_unused]] static const bool registered = [] {
#if LLVM_HAS_X86_TARGET
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
#endif
#if LLVM_HAS_AARCH64_TARGET
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
#endif
#if LLVM_HAS_ARM_TARGET
    LLVMInitializeARMTargetInfo();
    LLVMInitializeARMTarget();
    LLVMInitializeARMTargetMC();
    LLVMInitializeARMAsmPrinter();
#endif
#if LLVM_HAS_WEBASSEMBLY_TARGET
    LLVMInitializeWebAssemblyTargetInfo();
    LLVMInitializeWebAssemblyTarget();
    LLVMInitializeWebAssemblyTargetMC();
    LLVMInitializeWebAssemblyAsmPrinter();
#endif
    return true;
  }();
}

bool hasFeature(const llvm::TargetMachine& machine, llvm::StringRef name) {
  const llvm::MCSubtargetInfo& cpu = *machine.getMCSubtargetInfo();
  return llvm::any_of(cpu.getAllProcessorFeatures(), [&](const llvm::SubtargetFeatureKV& feature) {
    return name == feature.Key && cpu.hasFeature(feature.Value);
  });
}

bool hasFloatUnit(const llvm::TargetMachine& machine) {
  auto has = [&](llvm::StringRef feature) { return hasFeature(machine, feature); };
  if (machine.getTargetTriple().isWasm()) return true;
  if (has("thumb-mode") && !has("thumb2")) return false;
  return (has("sse2") || has("fp-armv8") || has("vfp2sp")) && !has("soft-float");
}

void runPasses(llvm::Module& module, llvm::TargetMachine& machine, llvm::StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  llvm::ModulePassManager passes;
  check(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

std::string emitFile(llvm::Module& module, llvm::TargetMachine& machine, llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type)) fail("LLVM cannot generate code for this CPU");
  passes.run(module);
  return std::string(bytes);
}

}  // namespace rnnc::cpu

#include "codegen/object/x86_paths.h"

#include "codegen/cpu/to_llvm.h"
#include "codegen/object/machine.h"
#include "codegen/object/sum_widths.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/Linker/Linker.h"
#include "support/abi/cpu_entry_points.h"

namespace rnnc::object {
namespace {

using llvm::BasicBlock;
using llvm::Function;
using llvm::Value;

enum Register : unsigned { kEax, kEbx, kEcx };

// CPUID's leaf 1, ECX: SSE3, SSSE3, FMA, SSE4.1, SSE4.2, OSXSAVE, AVX and F16C.
constexpr uint32_t kWithAvx = 1U | 1U << 9 | 1U << 12 | 1U << 19 | 1U << 20 | 1U << 27 | 1U << 28 | 1U << 29;
// Leaf 7, EBX: AVX2; and AVX-512's F, DQ, BW and VL.
constexpr uint32_t kAvx2 = 1U << 5, kAvx512 = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
// Leaf 7, ECX.
constexpr uint32_t kVnni = 1U << 11;
// XCR0: the registers that the system saves.
constexpr uint32_t kSavesYmm = 0x06, kSavesZmm = 0xe6;

struct Path {
  std::string name, features, tuning;
  void (*fit)(mlir::ModuleOp) = nullptr;
  /// The bits that it needs in leaf 7 and in XCR0.
  uint32_t ebx = 0, ecx = 0, saved = 0;
};

/// The narrowest first.
std::array<Path, 3> pathsFor(bool multipliesBytes) {
  const std::string avx2 = "+avx2,+fma,+f16c", avx512 = avx2 + ",+avx512f,+avx512dq,+avx512bw,+avx512vl";
  // As for the JIT, this lets a machine without AVX-512 run the sums of that path.
  const bool standsIn = llvm::StringRef(std::getenv("RNNC_CPU_VECTORS")) == "avx512";
  return {{{"sse2", "+sse2", "generic", splitSums},
           {"avx2", avx2, "x86-64-v3", standsIn ? joinSums : nullptr, kAvx2, 0, kSavesYmm},
           {"avx512", multipliesBytes ? avx512 + ",+avx512vnni" : avx512, "x86-64-v4", joinSums, kAvx2 | kAvx512,
            multipliesBytes ? kVnni : 0, kSavesZmm}}};
}

std::string nameIn(const Path& path, llvm::StringRef name) { return path.name + "." + name.str(); }

std::unique_ptr<llvm::Module> translatePath(mlir::ModuleOp module, llvm::LLVMContext& context,
                                            const llvm::Triple& triple, const Path& path) {
  const mlir::OwningOpRef<mlir::ModuleOp> copy = module.clone();
  if (path.fit) path.fit(*copy);
  auto result = cpu::translateToLlvm(*copy, context, *makeMachine(triple.str(), "x86-64," + path.features));
  if (!result) return nullptr;
  for (llvm::GlobalValue& value : result->global_values()) {
    if (value.isDeclaration()) continue;
    value.setName(nameIn(path, value.getName()));
    if (auto* function = llvm::dyn_cast<Function>(&value)) {
      function->addFnAttr("target-features", path.features);
      function->addFnAttr("tune-cpu", path.tuning);
    }
  }
  return result;
}

/// A function that gives the best path's place in the list, counting from 1.
Function* writeDetection(llvm::Module& module, llvm::ArrayRef<Path> paths) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Type* word = b.getInt32Ty();
  Function* function =
      Function::Create(llvm::FunctionType::get(word, false), Function::ExternalLinkage, "detect", module);
  auto block = [&] { return BasicBlock::Create(b.getContext(), "", function); };
  auto execute = [&](const char* instruction, const char* registers, size_t results, llvm::ArrayRef<Value*> inputs) {
    auto* type = llvm::FunctionType::get(llvm::StructType::get(b.getContext(), std::vector(results, word)),
                                         std::vector(inputs.size(), word), false);
    return b.CreateCall(llvm::InlineAsm::get(type, instruction, registers, /*hasSideEffects=*/true), inputs);
  };
  auto cpuid = [&](uint32_t leaf) {
    return execute("cpuid", "={ax},={bx},={cx},={dx},0,2", 4, {b.getInt32(leaf), b.getInt32(0)});
  };
  auto has = [&](Value* results, Register which, uint32_t bits) {
    return b.CreateICmpEQ(b.CreateAnd(b.CreateExtractValue(results, which), bits), b.getInt32(bits));
  };
  BasicBlock *entry = block(), *old = block(), *recent = block();
  b.SetInsertPoint(entry);
  Value* hasLeaf = b.CreateICmpUGE(b.CreateExtractValue(cpuid(0), kEax), b.getInt32(7));
  // Without OSXSAVE, XGETBV is no instruction.
  b.CreateCondBr(b.CreateAnd(hasLeaf, has(cpuid(1), kEcx, kWithAvx)), recent, old);
  b.SetInsertPoint(old);
  b.CreateRet(b.getInt32(1));

  b.SetInsertPoint(recent);
  Value *leaf = cpuid(7), *saved = execute("xgetbv", "={ax},={dx},{cx}", 2, {b.getInt32(0)}), *best = b.getInt32(1);
  for (const auto& [place, path] : llvm::drop_begin(llvm::enumerate(paths))) {
    Value* runs = b.CreateAnd({has(leaf, kEbx, path.ebx), has(leaf, kEcx, path.ecx), has(saved, kEax, path.saved)});
    best = b.CreateSelect(runs, b.getInt32(place + 1), best);
  }
  b.CreateRet(best);
  return function;
}

// CPUID takes microseconds in a virtual machine, so the answer is kept. Threads that race store the same one.
void writeChoice(llvm::Module& module, llvm::ArrayRef<Path> paths) {
  llvm::IRBuilder<> b(module.getContext());
  auto runOf = [&](const Path& path) { return module.getFunction(nameIn(path, cpu_symbol::kRun)); };
  auto* kept = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal("rnnc.path", b.getInt32Ty()));
  kept->setInitializer(b.getInt32(0));
  kept->setAlignment(llvm::Align(4));

  Function* run =
      Function::Create(runOf(paths.front())->getFunctionType(), Function::ExternalLinkage, cpu_symbol::kRun, module);
  auto block = [&] { return BasicBlock::Create(b.getContext(), "", run); };
  BasicBlock *entry = block(), *choose = block(), *unknown = block();
  b.SetInsertPoint(entry);
  b.CreateBr(choose);
  b.SetInsertPoint(unknown);
  b.CreateStore(b.CreateCall(writeDetection(module, paths)), kept)->setAtomic(llvm::AtomicOrdering::Monotonic);
  b.CreateBr(choose);

  b.SetInsertPoint(choose);
  llvm::LoadInst* chosen = b.CreateLoad(b.getInt32Ty(), kept);
  chosen->setAtomic(llvm::AtomicOrdering::Monotonic);
  llvm::SwitchInst* choice = b.CreateSwitch(chosen, unknown);
  for (const auto& [place, path] : llvm::enumerate(paths)) {
    b.SetInsertPoint(block());
    choice->addCase(b.getInt32(place + 1), b.GetInsertBlock());
    b.CreateCall(runOf(path), llvm::SmallVector<Value*>(llvm::make_pointer_range(run->args())));
    b.CreateRetVoid();
  }
}

}  // namespace

std::unique_ptr<llvm::Module> translateWithPaths(mlir::ModuleOp module, llvm::LLVMContext& context,
                                                 const llvm::TargetMachine& machine, bool multipliesBytes) {
  const std::array paths = pathsFor(multipliesBytes);
  std::unique_ptr<llvm::Module> all;
  for (const Path& path : paths) {
    std::unique_ptr<llvm::Module> one = translatePath(module, context, machine.getTargetTriple(), path);
    if (!one) return nullptr;
    if (!all) {
      all = std::move(one);
    } else if (llvm::Linker::linkModules(*all, std::move(one))) {
      return nullptr;
    }
  }
  // One path packs, so packed weights are the same on every processor.
  if (Function* prepare = all->getFunction(nameIn(paths.front(), cpu_symbol::kPrepare))) {
    prepare->setName(cpu_symbol::kPrepare);
  }
  writeChoice(*all, paths);
  return all;
}

}  // namespace rnnc::object

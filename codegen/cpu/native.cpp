#include "codegen/cpu/native.h"

#include <sched.h>

#include "codegen/cpu/amx.h"
#include "codegen/cpu/amx_model.h"
#include "codegen/cpu/expansions.h"
#include "codegen/cpu/machine_code.h"
#include "codegen/cpu/to_llvm.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Support/BLAKE3.h"
#include "support/abi/cpu_entry_points.h"
#include "support/cache.h"
#include "support/text.h"

namespace rnnc::cpu {
namespace {

// Raise this when this folder changes what a function does, so that older objects in the cache are not used.
constexpr int kCacheRevision = 4;

struct CpuKind {
  const char *triple, *cpu;
};

const CpuKind& kindNamed(const std::string& name) {
  static const std::map<std::string, CpuKind> kinds = {
      {"avx512", {"x86_64-unknown-linux-gnu", "x86-64-v4"}},   {"avx2", {"x86_64-unknown-linux-gnu", "x86-64-v3"}},
      {"neon", {"aarch64-unknown-linux-gnu", "neoverse-n1"}},  {"zen4", {"x86_64-unknown-linux-gnu", "znver4"}},
      {"amx", {"x86_64-unknown-linux-gnu", "sapphirerapids"}}, {"i8mm", {"aarch64-unknown-linux-gnu", "neoverse-v1"}}};
  if (!kinds.contains(name))
    fail<UsageError>("RNNC_CPU_VECTORS is {}: it can be avx512, avx2, neon, zen4, amx or i8mm", quote(name));
  return kinds.at(name);
}

llvm::orc::JITTargetMachineBuilder describeHost() {
  registerTargets();
  llvm::orc::JITTargetMachineBuilder host = valueOf(llvm::orc::JITTargetMachineBuilder::detectHost());
  host.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  return host;
}

/// Without the system's permission, a module that needs AMX gets the model of it.
llvm::orc::JITTargetMachineBuilder describeHostFor(mlir::ModuleOp module) {
  llvm::orc::JITTargetMachineBuilder host = describeHost();
  const auto target = module->getAttrOfType<kernel::TargetAttr>(kernel::kTargetAttribute);
  const bool needsAmx = target && target.getProducts() == kernel::Products::Amx;
  if (needsAmx && host.getTargetTriple().isX86() && !permitsAmx()) host.addFeatures({"-amx-tile"});
  return host;
}

std::string requestedKind() { return llvm::StringRef(std::getenv("RNNC_CPU_VECTORS")).str(); }

llvm::orc::JITTargetMachineBuilder describeRequested() {
  if (requestedKind().empty()) return describeHost();
  const CpuKind& kind = kindNamed(requestedKind());
  registerTargets();
  llvm::orc::JITTargetMachineBuilder machine{llvm::Triple(kind.triple)};
  machine.setCPU(kind.cpu).setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  return machine;
}

class Compilation {
 public:
  Compilation(mlir::ModuleOp source, llvm::orc::JITTargetMachineBuilder target)
      : machine_(valueOf(target.createTargetMachine())), module_(translateToLlvm(source, context_, *machine_)) {
    if (!module_) fail("internal error: the model could not be translated to LLVM IR");
    runPasses(*module_, *machine_, kTidyingPasses);
    expandLibraryCalls(*module_, *machine_);
  }

  std::string text() const {
    std::string text;
    llvm::raw_string_ostream(text) << *module_;
    return text;
  }

  std::string emit(llvm::CodeGenFileType type) { return emitFile(*module_, *machine_, type); }

 private:
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  std::unique_ptr<llvm::Module> module_;
};

std::string cacheKey(mlir::ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, mlir::OpPrintingFlags().assumeVerified().useLocalScope());
  llvm::orc::JITTargetMachineBuilder host = describeHostFor(module);
  std::vector<std::string> features = host.getFeatures().getFeatures();
  llvm::sort(features);
  return fmt::format("cpu {} {} {} {} {} {} {}", RNNC_VERSION, kCacheRevision, LLVM_VERSION_STRING,
                     kTidyingPasses.str(), host.getCPU(), llvm::join(features, ","),
                     llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text))));
}

}  // namespace

Vectors hostVectors(kernel::Precision precision) {
  const std::unique_ptr<llvm::TargetMachine> machine = valueOf(describeRequested().createTargetMachine());
  Vectors vectors = vectorsOf(*machine);
  const bool wantsAmx =
      hasAmx(*machine) && (precision == kernel::Precision::Bf16 || precision == kernel::Precision::Int8);
  vectors.products =
      wantsAmx && (!requestedKind().empty() || permitsAmx()) ? kernel::Products::Amx : productsOf(*machine, precision);
  return vectors;
}

NativeCode compileNative(mlir::ModuleOp module) {
  std::set<llvm::StringRef> functions;
  for (mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) functions.insert(function.getName());
  const std::string key = cacheKey(module);
  std::optional<std::string> object = cacheLoad(key);
  if (!object) {
    object = Compilation(module, describeHostFor(module)).emit(llvm::CodeGenFileType::ObjectFile);
    cacheStore(key, *object);
  }

  const std::shared_ptr<llvm::orc::LLJIT> jit = valueOf(llvm::orc::LLJITBuilder()
                                                            .setJITTargetMachineBuilder(describeHost())
                                                            .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                                                            .create());
  llvm::orc::SymbolMap outside;
  auto provide = [&](const llvm::Twine& name, auto* function) {
    outside[jit->mangleAndIntern(name.str())] = {llvm::orc::ExecutorAddr::fromPtr(function),
                                                 llvm::JITSymbolFlags::Exported};
  };
  provide(kYieldSymbol, &sched_yield);
  for (const auto& [name, function] : amxModel()) provide(llvm::Twine(kAmxModelPrefix) + name, function);
  check(jit->getMainJITDylib().define(llvm::orc::absoluteSymbols(std::move(outside))));
  check(jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(*object)));

  NativeCode code{{}, jit};
  auto find = [&]<typename Function>(Function*& pointer, llvm::StringRef name) {
    if (functions.contains(name)) pointer = valueOf(jit->lookup(name)).template toPtr<Function*>();
  };
  find(code.entryPoints.packedBytes, cpu_symbol::kPackedBytes);
  find(code.entryPoints.prepare, cpu_symbol::kPrepare);
  find(code.entryPoints.workers, cpu_symbol::kWorkers);
  find(code.entryPoints.scratchBytes, cpu_symbol::kScratchBytes);
  find(code.entryPoints.run, cpu_symbol::kRun);
  find(code.entryPoints.runTask, cpu_symbol::kRunTask);
  return code;
}

std::string printLlvm(mlir::ModuleOp module) { return Compilation(module, describeHostFor(module)).text(); }

std::string printAssembly(mlir::ModuleOp module) {
  return Compilation(module, describeRequested()).emit(llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace rnnc::cpu

#include "codegen/object/object_code.h"

#include "codegen/cpu/expansions.h"
#include "codegen/cpu/machine_code.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Object/ObjectFile.h"
#include "support/text.h"

namespace rnnc::object {
namespace {

using namespace llvm;

// What each frame may take beyond LLVM's count: a return address, and a move to a multiple of the widest vector.
constexpr int64_t kFrameSlack = 8 + 64;
// Below the stack pointer, where a leaf may work on a 64-bit CPU.
constexpr int64_t kRedZoneBytes = 128;

/// The weights may be a copy that the caller made, so no access can count on more than a float's alignment.
void forgetVectorAlignment(Function& function) {
  auto forget = [](auto* access) {
    if (access && getLoadStoreType(access)->isVectorTy()) access->setAlignment(std::min(access->getAlign(), Align(4)));
  };
  for (Instruction& op : instructions(function)) {
    forget(dyn_cast<LoadInst>(&op));
    forget(dyn_cast<StoreInst>(&op));
  }
}

void followConventions(Function& function, const Triple& triple) {
  function.addFnAttr(Attribute::NoUnwind);
  // On 32-bit Arm a table would need the C++ runtime.
  if (triple.getOS() != Triple::UnknownOS && (triple.isX86() || triple.isAArch64())) {
    function.setUWTableKind(UWTableKind::Default);
  }
  if (triple.isOSDarwin() || (triple.isOSWindows() && !triple.isX86())) function.addFnAttr("frame-pointer", "non-leaf");
  // LLVM then reports the size of the frame.
  function.addFnAttr("warn-stack-size", "0");
}

struct Reports {
  DenseMap<const Function*, int64_t> frames;
  std::string error;

  static void take(const DiagnosticInfo* report, void* self) {
    Reports& reports = *static_cast<Reports*>(self);
    if (const auto* frame = dyn_cast<DiagnosticInfoStackSize>(report)) {
      reports.frames[&frame->getFunction()] = static_cast<int64_t>(frame->getStackSize());
    } else if (report->getSeverity() == DS_Error && reports.error.empty()) {
      raw_string_ostream stream(reports.error);
      DiagnosticPrinterRawOStream printer(stream);
      report->print(printer);
    }
  }

  /// No function calls itself.
  int64_t deepestStack(const Function& function) const {
    int64_t below = 0;
    for (const Instruction& op : instructions(function)) {
      const auto* call = dyn_cast<CallInst>(&op);
      const Function* callee = call ? call->getCalledFunction() : nullptr;
      if (callee && !callee->isDeclaration()) below = std::max(below, deepestStack(*callee));
    }
    return frames.lookup(&function) + kFrameSlack + below;
  }
};

void refuseLibraries(StringRef file, const Triple& triple) {
  const auto parsed = cpu::valueOf(llvm::object::ObjectFile::createObjectFile(MemoryBufferRef(file, "")));
  for (const llvm::object::SymbolRef& symbol : parsed->symbols()) {
    if (!(cpu::valueOf(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined)) continue;
    StringRef name = cpu::valueOf(symbol.getName());
    if (triple.isOSBinFormatMachO() || (triple.isOSBinFormatCOFF() && triple.isArch32Bit())) name.consume_front("_");
    // Names that begin with an underscore belong to the compiler.
    if (name.empty() || name.starts_with('_') || name == "memcpy" || name == "memset") continue;
    fail("internal error: the code for {} would need {} from a library", triple.str(), quote(name));
  }
}

}  // namespace

ObjectCode generateCode(Module& module, TargetMachine& machine) {
  const Triple& triple = machine.getTargetTriple();
  if (machine.isPositionIndependent()) module.setPICLevel(PICLevel::BigPIC);
  // The entry points' constant arguments reach the jobs, and what no entry point calls is dropped.
  cpu::runPasses(
      module, machine,
      ("globaldce,function(adce),ipsccp,deadargelim," + cpu::kTidyingPasses + ",constmerge,globaldce").str());
  cpu::expandLibraryCalls(module, machine);
  for (Function& function : module) {
    if (function.isDeclaration()) continue;
    forgetVectorAlignment(function);
    followConventions(function, triple);
  }

  Reports reports;
  module.getContext().setDiagnosticHandlerCallBack(Reports::take, &reports);
  ObjectCode code{cpu::emitFile(module, machine, CodeGenFileType::ObjectFile), 0};
  module.getContext().setDiagnosticHandlerCallBack(nullptr);
  if (!reports.error.empty()) fail("cannot generate code for {}: {}", triple.str(), reports.error);
  refuseLibraries(code.file, triple);
  for (const Function& function : module) code.stackBytes = std::max(code.stackBytes, reports.deepestStack(function));
  if (triple.isArch64Bit()) code.stackBytes += kRedZoneBytes;
  return code;
}

}  // namespace rnnc::object

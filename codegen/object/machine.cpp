#include "codegen/object/machine.h"

#include "codegen/cpu/machine_code.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/TargetParser/ARMTargetParser.h"
#include "llvm/TargetParser/Host.h"
#include "support/text.h"

namespace rnnc::object {
namespace {

using llvm::Triple;

struct Cpu {
  std::string name;
  std::vector<std::string> features = {};
};

bool isArm32(const Triple& triple) { return triple.isARM() || triple.isThumb(); }

Triple parseTriple(const std::string& text) {
  const Triple triple(Triple::normalize(text.empty() ? llvm::sys::getProcessTriple() : text));
  const bool isPlain = llvm::all_of(text, [](char c) { return llvm::isAlnum(c) || c == '_' || c == '-' || c == '.'; });
  // Those two AArch64 variants call functions in ways of their own.
  const bool isKnown = triple.isX86() || isArm32(triple) || triple.getArch() == Triple::wasm32 ||
                       (triple.getArch() == Triple::aarch64 && !triple.isArm64e() && !triple.isWindowsArm64EC());
  const bool hasFormat = triple.isWasm()
                             ? triple.isOSBinFormatWasm()
                             : triple.isOSBinFormatELF() || triple.isOSBinFormatMachO() ||
                                   (triple.isOSBinFormatCOFF() && (triple.isOSWindows() || triple.isUEFI()));
  if (!isPlain || !isKnown || !triple.isLittleEndian() || !hasFormat) {
    fail<UsageError>(
        "{} is no target of rnnc: a triple begins with x86_64, i686, aarch64, arm, thumb or wasm32, as in "
        "aarch64-linux-gnu",
        quote(text));
  }
  if (triple.isWasm()) return triple;
  const auto parts = llvm::split(text, '-');
  if (triple.getOS() == Triple::UnknownOS && !llvm::is_contained(parts, "none") && !llvm::is_contained(parts, "elf")) {
    fail<UsageError>(
        "the target {} names no known system: say linux, macos, windows or another, or none for bare metal",
        quote(text));
  }
  return triple;
}

Cpu baselineOf(const Triple& triple) {
  if (triple.isX86()) return {triple.isArch64Bit() ? "x86-64" : "pentium4"};
  if (triple.isAArch64()) return {triple.isMacOSX() ? "apple-m1" : "generic"};
  if (triple.isWasm()) return {"generic", {"+simd128"}};
  // Only the calling convention, or Android's rules, can promise a floating-point unit.
  const unsigned version = llvm::ARM::parseArchVersion(triple.getArchName());
  if (triple.isAndroid() && version >= 7) return {"generic", {"+neon"}};
  if (!triple.isHardFloatABI()) return {"generic"};
  if (triple.isArmMClass()) return {"generic", {version >= 8 ? "+fp-armv8d16sp" : "+vfp4d16sp"}};
  return version >= 7 ? Cpu{"generic", {"+vfp3d16"}} : Cpu{"arm1176jzf-s"};
}

Cpu hostCpu(const Triple& triple) {
  if (triple.getArch() != Triple(llvm::sys::getProcessTriple()).getArch()) {
    fail<UsageError>("the CPU 'native' is this machine's, which cannot run code for {}", triple.str());
  }
  Cpu cpu{llvm::sys::getHostCPUName().str()};
  for (const auto& [name, isOn] : llvm::sys::getHostCPUFeatures())
    cpu.features.push_back((isOn ? "+" : "-") + name.str());
  llvm::sort(cpu.features);
  return cpu;
}

template <typename Entry>
void requireKnown(std::string_view kind, std::string_view name, llvm::ArrayRef<Entry> entries, const Triple& triple) {
  const auto names = llvm::map_to_vector(entries, [](const Entry& entry) { return std::string_view(entry.Key); });
  if (llvm::is_contained(names, name)) return;
  fail<UsageError>("{} has no {} {}{}", triple.str(), kind, quote(name), didYouMean(name, names));
}

Cpu parseCpu(const std::string& text, const Triple& triple, const llvm::Target& target) {
  if (text.empty()) return baselineOf(triple);
  const std::unique_ptr<llvm::MCSubtargetInfo> known(target.createMCSubtargetInfo(triple, "", ""));
  const auto parts = llvm::to_vector(llvm::split(text, ','));
  if (parts.front() != "native") requireKnown("CPU", parts.front(), known->getAllProcessorDescriptions(), triple);
  Cpu cpu = parts.front() == "native" ? hostCpu(triple) : Cpu{parts.front().str()};
  for (const llvm::StringRef feature : llvm::drop_begin(parts)) {
    if (!feature.starts_with('+') && !feature.starts_with('-')) {
      fail<UsageError>("the feature {} needs a + or a - before it", quote(feature));
    }
    if (feature.ends_with("-mode")) fail<UsageError>("the feature {} is the triple's to choose", quote(feature));
    requireKnown("feature", feature.drop_front(), known->getAllProcessorFeatures(), triple);
    cpu.features.push_back(feature.str());
  }
  return cpu;
}

/// A triple such as arm-none-eabi leaves the instruction set to the CPU.
void takeArmArchitecture(Triple& triple, const Cpu& cpu) {
  namespace ARM = llvm::ARM;
  const ARM::ArchKind kind = ARM::parseCPUArch(cpu.name);
  // LLVM would write ARMv4 code, which links into a Cortex-M's firmware without a word, and cannot run there.
  if (cpu.name == "generic" && triple.getOS() == Triple::UnknownOS && triple.getSubArch() == Triple::NoSubArch) {
    fail<UsageError>(
        "{} names no architecture: give --cpu, such as cortex-m4, or a triple such as thumbv7em-none-eabihf",
        triple.str());
  }
  if (cpu.name == "generic" || kind == ARM::ArchKind::INVALID) return;
  const ARM::ProfileKind profile = ARM::parseArchProfile(ARM::getArchName(kind));
  const bool isMicrocontroller = profile == ARM::ProfileKind::M;
  if (triple.getSubArch() != Triple::NoSubArch && triple.isArmMClass() != isMicrocontroller) {
    fail<UsageError>("the CPU {} cannot run code for {}", quote(cpu.name), triple.str());
  }
  triple.setArchName((isMicrocontroller || triple.isThumb() ? "thumb" : "arm") + ARM::getSubArch(kind).str());
}

void checkAbilities(const llvm::TargetMachine& machine, const std::string& cpu) {
  const Triple& triple = machine.getTargetTriple();
  auto has = [&](llvm::StringRef feature) { return cpu::hasFeature(machine, feature); };
  auto require = [&](bool isMet, std::string_view need) {
    if (!isMet) fail<UsageError>("code for {} needs {}, which the CPU {} lacks", triple.str(), need, quote(cpu));
  };
  if (triple.isX86()) {
    require(triple.isArch32Bit() || has("64bit"), "64-bit registers");
    // The activations rely on each sum being rounded to f32, which an x87 does not do.
    require(has("sse2") && !has("soft-float"), "SSE2");
  }
  if (triple.isHardFloatABI() || triple.isAArch64()) require(cpu::hasFloatUnit(machine), "a floating-point unit");
  if (isArm32(triple) && (has("neon") || has("mve")))
    require(has("thumb2") && !(triple.isArmMClass() && has("neon")), "an architecture that has those vectors");
  if (triple.isARM() && !triple.isArmMClass()) require(!has("noarm"), "the Arm instruction set");
}

}  // namespace

std::unique_ptr<llvm::TargetMachine> makeMachine(const std::string& tripleText, const std::string& cpuText) {
  cpu::registerTargets();
  Triple triple = parseTriple(tripleText);
  auto findTarget = [&] {
    std::string error;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
    if (!target) fail("this build of rnnc has no code generator for {}", triple.str());
    return target;
  };
  const Cpu cpu = parseCpu(cpuText, triple, *findTarget());
  if (isArm32(triple)) takeArmArchitecture(triple, cpu);

  llvm::TargetOptions options;
  // The linker can then drop the calls that a program does not make.
  options.FunctionSections = options.DataSections = triple.isOSBinFormatELF();
  const bool isStatic = triple.getOS() == Triple::UnknownOS || (triple.isWasm() && !triple.isOSEmscripten());
  std::unique_ptr<llvm::TargetMachine> machine(findTarget()->createTargetMachine(
      triple, cpu.name, llvm::join(cpu.features, ","), options, isStatic ? llvm::Reloc::Static : llvm::Reloc::PIC_));
  checkAbilities(*machine, cpuText.empty() ? cpu.name : cpuText);
  return machine;
}

}  // namespace rnnc::object

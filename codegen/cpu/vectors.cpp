#include "codegen/cpu/vectors.h"

#include "codegen/cpu/machine_code.h"
#include "llvm/Target/TargetMachine.h"

namespace rnnc::cpu {

Vectors vectorsOf(const llvm::TargetMachine& machine) {
  auto has = [&](llvm::StringRef feature) { return hasFeature(machine, feature); };
  const llvm::Triple& triple = machine.getTargetTriple();
  if (triple.isX86()) {
    const int64_t lanes = has("avx512f") ? 16 : has("avx") ? 8 : 4;
    return {lanes, triple.isArch32Bit() ? 8 : lanes == 16 ? 32 : 16};
  }
  if (has("neon")) return {4, triple.isAArch64() ? 32 : 16};
  // WebAssembly has no registers of its own, and must suit the processor with the fewest.
  if (has("simd128")) return {4, 16};
  if (has("mve.fp")) return {4, 8};
  return {1, has("fp-armv8") || has("vfp2sp") ? 32 : 16};
}

kernel::Products productsOf(const llvm::TargetMachine& machine, kernel::Precision precision) {
  using kernel::Products;
  auto has = [&](llvm::StringRef feature) { return hasFeature(machine, feature); };
  const bool isInt8 = precision == kernel::Precision::Int8;
  if (!isInt8 && precision != kernel::Precision::Bf16) return Products::Plain;
  if (machine.getTargetTriple().isAArch64()) {
    // Apple's cores have these instructions, but do no more with them in a cycle than without.
    const bool gains = has("neon") && !machine.getTargetCPU().starts_with("apple");
    return gains && has(isInt8 ? "i8mm" : "bf16") ? Products::Squares : Products::Plain;
  }
  // Only AMD's processors have SSE4a. On Intel's, `vdpbf16ps` is no quicker than the two FMAs that it stands for.
  if (!isInt8) return has("avx512bf16") && has("sse4a") ? Products::Dots : Products::Plain;
  if (has("avx512vnni") || has("avxvnni")) return Products::Dots;
  return has("ssse3") ? Products::Magnitudes : Products::Plain;
}

bool hasAmx(const llvm::TargetMachine& machine) {
  return llvm::all_of(std::array{"amx-bf16", "amx-int8", "avx512vnni"},
                      [&](llvm::StringRef feature) { return hasFeature(machine, feature); });
}

}  // namespace rnnc::cpu

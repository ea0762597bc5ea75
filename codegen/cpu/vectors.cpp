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

}  // namespace rnnc::cpu

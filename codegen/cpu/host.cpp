#include "codegen/cpu/host.h"

#include <fmt/format.h>
#include <llvm/TargetParser/Host.h>

#include "codegen/cpu/native.h"

namespace rnnc::cpu {

std::string describeProcessor() {
  std::string text = llvm::sys::getHostCPUName().str();
  const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  const char* separator = " with ";
  for (const char* feature :
       {"sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512vnni", "avxvnni", "avx512bf16",
        "amx-bf16", "amx-int8", "neon", "fullfp16", "dotprod", "i8mm", "bf16", "sve"}) {
    if (features.lookup(feature)) text += fmt::format("{}{}", std::exchange(separator, " "), feature);
  }
  const Vectors vectors = hostVectors();
  return fmt::format("{}; tiles for {} vectors of {} floats", text, vectors.registers, vectors.lanes);
}

}  // namespace rnnc::cpu

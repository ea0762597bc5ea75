// Compiles lower-cpu's functions for this machine.
#pragma once

#include "codegen/cpu/vectors.h"
#include "ir/mlir.h"
#include "support/abi/cpu_entry_points.h"

namespace rnnc::cpu {

/// This machine's widest vectors, unless RNNC_CPU_VECTORS names those of "avx512", "avx2" or "neon" to tile for.
Vectors hostVectors();

struct NativeCode {
  /// Null for a function that the module lacks.
  CpuEntryPoints entryPoints;
  std::shared_ptr<void> owner;
};

/// These consume the contents of `module`, and throw rnnc::Error.
NativeCode compileNative(mlir::ModuleOp module);
std::string printLlvm(mlir::ModuleOp module);
std::string printAssembly(mlir::ModuleOp module);

}  // namespace rnnc::cpu

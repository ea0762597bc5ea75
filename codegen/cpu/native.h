// Compiles lower-cpu's functions for this machine.
#pragma once

#include "codegen/cpu/vectors.h"
#include "ir/mlir.h"
#include "support/abi/cpu_entry_points.h"

namespace rnnc::cpu {

/// This machine's widest vectors and its products for a precision, unless RNNC_CPU_VECTORS names another kind of CPU to
/// tile for. Asks the system for AMX, if that would be used.
Vectors hostVectors(kernel::Precision precision = kernel::Precision::F32);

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

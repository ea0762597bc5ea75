// What the passes need to know of a CPU.
#pragma once

#include "ir/kernel/kernel.h"

namespace llvm {
class TargetMachine;
}  // namespace llvm

namespace rnnc::cpu {

/// A CPU with no vectors of floats has one lane.
struct Vectors {
  int64_t lanes, registers;
  kernel::Products products = kernel::Products::Plain;
  /// Whether weights keep their precision's size.
  bool compact = false;
};

/// The widest that the machine has.
Vectors vectorsOf(const llvm::TargetMachine& machine);

/// The quickest that it has for a precision, but for AMX.
kernel::Products productsOf(const llvm::TargetMachine& machine, kernel::Precision precision);

/// Whether it has all the instructions of Products::Amx.
bool hasAmx(const llvm::TargetMachine& machine);

}  // namespace rnnc::cpu

// What the passes need to know of a CPU.
#pragma once

#include <cstdint>

namespace llvm {
class TargetMachine;
}  // namespace llvm

namespace rnnc::cpu {

/// A CPU with no vectors of floats has one lane.
struct Vectors {
  int64_t lanes, registers;
};

/// The widest that the machine has.
Vectors vectorsOf(const llvm::TargetMachine& machine);

}  // namespace rnnc::cpu

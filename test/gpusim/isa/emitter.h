#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "test/gpusim/exec/program.h"
#include "test/gpusim/isa/register_allocation.h"

namespace gpusim {

using Label = uint32_t;

/// Builds a Program: its slots, constants, labels and code.
class Emitter {
 public:
  Emitter(const PtxFile& file, const Function& kernel);

  Program& program() { return program_; }

  /// Its slot is provisional until finish().
  Slot newRegister(Type type);
  void noteOverwrite(Overwrite overwrite) { overwrites_.push_back(overwrite); }
  Slot constant(uint64_t bits, Type type);
  /// A register that lasts until releaseTemporaries().
  Slot temporary(Type type);
  void releaseTemporaries() { temporariesInUse_ = {}; }

  /// The registers that hold results of strong loads, or copies of them.
  std::unordered_set<Slot>& polled() { return polled_; }

  Label newLabel();
  void place(Label label, uint32_t line);
  /// The new instruction has no guard. Its branch target, if any, is a Label until finish().
  Instruction& append(uint32_t line);
  Program finish();

 private:
  static StorageClass classOf(Type type);

  Program program_;
  std::vector<StorageClass> registers_{kWide};
  std::vector<Overwrite> overwrites_;
  std::unordered_set<Slot> polled_;
  Slot alwaysTrue_;
  std::array<std::unordered_map<uint64_t, Slot>, kClassCount> constants_;
  std::array<std::vector<Slot>, kClassCount> temporaries_;
  std::array<size_t, kClassCount> temporariesInUse_{};
  std::vector<uint32_t> labelPositions_;
};

}  // namespace gpusim

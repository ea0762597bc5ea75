#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "test/gpusim/exec/program.h"

namespace gpusim {

/// Finds a loop that cannot end: the same lanes come back to a branch with the same registers, though nothing was
/// stored and no other warp has run. That is a spin by weak loads, which gives no other warp a turn.
class LoopWatch {
 public:
  /// Something besides the registers may have changed.
  void forget() { branch_ = nullptr; }

  /// `iteration` counts the warp's branches backwards.
  bool repeats(const Instruction& branch, Mask lanes, std::span<const Row> registers, uint32_t iteration) {
    if (iteration < kFirstLook) return false;
    if (&branch == branch_ && lanes == lanes_ &&
        std::ranges::equal(registers, registers_, {}, &Row::words, &Row::words)) {
      return true;
    }
    if (std::has_single_bit(iteration)) {
      branch_ = &branch;
      lanes_ = lanes;
      registers_.assign(registers.begin(), registers.end());
    }
    return false;
  }

 private:
  static constexpr uint32_t kFirstLook = 4096;

  const Instruction* branch_ = nullptr;
  Mask lanes_ = 0;
  std::vector<Row> registers_;
};

}  // namespace gpusim

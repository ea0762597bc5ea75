// Times candidates on this machine. The code has no branch on a float, so made-up tensors take as long as real ones.
#pragma once

#include "driver/tune/forecast.h"

namespace rnnc::tasks {

class Trial {
 public:
  /// The variants are for the CPU, and have one signature. `lengths` may be empty.
  Trial(std::vector<Program> variants, const CallShape& shape, std::vector<int64_t> lengths);

  /// A short call is repeated, and gives its median.
  Timing measure(const Candidate& candidate, bool timesTasks);

 private:
  Timing measureDivided(const Candidate& candidate, const Division& division, bool timesTasks);
  void* scratchFor(const Graph& graph, const Division& division);

  std::vector<Program> variants_;
  CallShape shape_;
  std::vector<int64_t> lengths_;
  std::vector<Buffer> buffers_, packed_;
  std::vector<void*> tensors_;
  Buffer scratch_;
  int64_t scratchBytes_ = -1;
};

}  // namespace rnnc::tasks

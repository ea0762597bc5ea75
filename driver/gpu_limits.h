// What the compiler knows of the GPU that it schedules for.
#pragma once

#include "rnnc/compile.h"

namespace rnnc {

struct GpuLimits {
  /// 80 for sm_80.
  int arch;
  /// The most that one block can opt into.
  int64_t sharedBytes;
  int64_t multiprocessors;
  /// As in kernel::TargetAttr. Empty unless the driver was asked.
  std::vector<int64_t> clusters = {};
};

/// Those of the architecture that the options name, else of the calling thread's GPU, else of sm_80.
GpuLimits limitsOf(const CompileOptions& options);

}  // namespace rnnc

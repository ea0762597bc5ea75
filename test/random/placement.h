// Makes a CPU program take ways through the scheduler that the cost model would never choose for a small call.
#pragma once

#include "driver/tune/tuning.h"

namespace rnnc::random {

/// For up to four threads.
tasks::Division drawDivision(int64_t steps, int64_t batch, uint64_t seed);

/// The program, and any backward one, with this division for calls of this shape. Its jobs get random homes, and random
/// costs, so that even one team takes them in a new order. The costs are high enough that padding is always left out.
/// With checkpoints, a chunk is rounded up to whole periods.
Program placed(const Program& program, const tasks::CallShape& shape, const tasks::Division& division, uint64_t seed);

}  // namespace rnnc::random

// A model that is written by hand for each device, so that the runtime is tested apart from the compiler:
//   h' = gain * h + W @ x + table[token];  y = h'
// Its values are small integers and halves, so every order of summing, and every precision, gives the same bits.
#pragma once

#include <string>

#include "rnnc/rnnc.h"
#include "support/abi/plan.h"

namespace rnnc::test::toy {

inline constexpr int64_t kInputs = 3, kUnits = 4, kTokens = 5;
inline constexpr float kInitialState = 0.5F;
/// Past this batch the plan prefers "stepwise" to "block".
inline constexpr int64_t kBlockBatch = 4;

Tensors weights();
/// x, token and gain.
Tensors inputs(int64_t steps, int64_t batch);
/// y and h.
Tensors expected(const Tensors& inputs);

/// "block" needs sm_80 and 96 KiB of shared memory. "stepwise" uses cuBLAS, a loop, and another packing.
plan::Plan launchPlan(Precision precision = Precision::F32);
std::string modelCu(const plan::Plan& plan = launchPlan());

Program program(Device device);

}  // namespace rnnc::test::toy

// A model that is written by hand on each kind of launch, so that the runtime is tested apart from the compiler:
//   h' = W @ h + x;  y = h'
// W is a signed rotation and x holds small integers, so every variant gives the same bits.
#pragma once

#include <string>

#include "rnnc/rnnc.h"
#include "support/abi/plan.h"

namespace rnnc::test::chain {

inline constexpr int64_t kUnits = 4;
/// The steps that "stepwise" replays at once.
inline constexpr int64_t kChunk = 3;

enum VariantIndex { kCluster, kGrid, kStepwise };

Tensors weights();
Tensors inputs(int64_t steps, int64_t batch, unsigned seed = 1);
/// y and h.
Tensors expected(const Tensors& inputs);

/// "cluster" and "grid" give each unit a block. "stepwise" passes what varies through a frame in its scratch memory.
plan::Plan launchPlan();
/// A `schedule` is forced.
Program program(const std::string& schedule = {}, const plan::Plan& plan = launchPlan());

}  // namespace rnnc::test::chain

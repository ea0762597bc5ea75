// Decides how a model's equations can run in slices of time, and cuts exact ones into stages.
#pragma once

#include "ir/rnn/rnn.h"
#include "support/abi/slice_plan.h"

namespace rnnc::rnn {

struct Slicing {
  /// Its stages are left to the caller.
  slices::Plan plan;
  int64_t stages = 0;
  /// The names of the states that are not affine.
  std::vector<std::string> inexact = {};
};

/// A backward model needs the answer for its `forward` one.
Slicing planSlices(ModelOp model, const Slicing* forward = nullptr);

/// Reduces a model whose plan is exact to one of its stages.
void keepSliceStage(ModelOp model, int64_t stage);

}  // namespace rnnc::rnn

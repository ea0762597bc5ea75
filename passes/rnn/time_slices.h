// Decides how a model's equations can run in slices of time.
#pragma once

#include "ir/rnn/rnn.h"
#include "support/abi/slice_plan.h"

namespace rnnc::rnn {

struct Slicing {
  slices::Plan plan;
  /// The names of the states that are not affine.
  std::vector<std::string> inexact = {};
  int64_t exactStates = 0;
};

/// A backward model needs the answer for its `forward` one.
Slicing planSlices(ModelOp model, const Slicing* forward = nullptr);

}  // namespace rnnc::rnn

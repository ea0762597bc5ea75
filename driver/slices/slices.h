// Runs a call's steps as several slices at once, each as rows of one batch.
// docs/reference/time-slices.md has the methods.
#pragma once

#include "support/abi/slice_plan.h"

namespace rnnc::slices {

/// How a call is cut. A window is the steps that run at once; a slice is some windows. The last of each may be short.
struct Cut {
  int64_t windowSteps = 0, windows = 0, windowsPerSlice = 0, slices = 1;
};

Cut cutOf(Method method, Device device, int64_t slices, int64_t steps);

/// How closely two guessed runs must agree.
float toleranceOf(Precision precision);

/// Takes and gives the tensors that `model` does. Any backward program of `model` is left out.
Program makeSlicedProgram(const Program& model, Plan plan, int64_t slices);

}  // namespace rnnc::slices

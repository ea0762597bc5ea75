// Runs a call's steps as several slices at once. docs/reference/time-slices.md has the methods.
#pragma once

#include "rnnc/program.h"
#include "support/abi/slice_plan.h"

namespace rnnc::slices {

inline constexpr std::string_view kTooShort = "there are fewer than two steps",
                                  kCaptured = "a captured call cannot wait for its slices";

/// How guesses cut a call. A window is the steps that run at once; a slice is some windows. The last of each may be
/// short.
struct Cut {
  int64_t windowSteps = 0, windows = 0, windowsPerSlice = 0, slices = 1;
};

Cut cutOf(Device device, int64_t slices, int64_t steps);

/// How closely two guessed runs must agree.
float toleranceOf(Precision precision);

/// Each of these takes and gives the tensors that `serial` does, and leaves out any backward program of it. This one is
/// for a plan that guesses, or is serial.
Program makeSlicedProgram(const Program& serial, Plan plan, int64_t slices);
/// `chunked` takes `slices` steps at once, and has kGrowthOutput as one more tensor.
Program makeExactProgram(const Program& serial, const Program& chunked, const Plan& plan, int64_t slices);

}  // namespace rnnc::slices

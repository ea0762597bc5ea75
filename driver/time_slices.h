// The compiler's side of CompileOptions::timeSlices.
#pragma once

#include "driver/pipeline.h"

namespace rnnc {

/// Compiles one part of the model, after a change to its equations.
using CompileRewritten = llvm::function_ref<Program(Part, Rewrite)>;

/// Throws if slices are asked of `product`, which cannot hold their driver.
void refuseTimeSlices(const CompileOptions& options, std::string_view product);

/// `serial` is the same model without slices.
Program addTimeSlices(const Program& serial, const Source& source, const CompileOptions& options,
                      CompileRewritten compile);

std::string explainTimeSlices(const Source& source, const CompileOptions& options, Device device, int64_t steps,
                              int64_t batch);

}  // namespace rnnc

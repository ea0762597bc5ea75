// The compiler's side of CompileOptions::timeSlices.
#pragma once

#include "driver/pipeline.h"

namespace rnnc {

/// Compiles one part of the model with other options.
using CompilePart = llvm::function_ref<Program(const CompileOptions&, Part)>;

/// A Pipeline takes both for exact slices, which only addTimeSlices may ask of it.
void refuseChunksWithSlices(const CompileOptions& options);

/// Throws if slices are asked of `product`, which cannot hold their driver.
void refuseTimeSlices(const CompileOptions& options, std::string_view product);

/// `serial` is the same model without slices.
Program addTimeSlices(const Program& serial, const Source& source, const CompileOptions& options, CompilePart compile);

std::string explainTimeSlices(const Source& source, const CompileOptions& options, Device device, int64_t steps,
                              int64_t batch);

}  // namespace rnnc

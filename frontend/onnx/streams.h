// What lies between the calls of a stream, in the graph's own tensors.
#pragma once

#include "frontend/onnx/boundary.h"

namespace rnnc::onnx {

/// The fed inputs of a step graph for the next call. `results` has the final states of the cell.
Tensors fedInputsAfter(const Boundary& boundary, const Tensors& results);

/// The inputs, with zeros for those that have a time axis. It is what a flush needs of the last call.
Tensors withBlankSteps(const Boundary& boundary, Tensors inputs, int64_t batch);

/// The outputs of two calls as those of one.
Tensors joinedInTime(const Boundary& boundary, const Tensors& earlier, Tensors later);

}  // namespace rnnc::onnx

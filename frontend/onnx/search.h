// Finds roles for the inputs' axes with which a graph translates.
#pragma once

#include "frontend/onnx/stages.h"

namespace rnnc::onnx {

/// Bounds all the guesses of one search, in elements made.
inline constexpr int64_t kMaxSearchWork = 1 << 24;

/// In the mode Streaming, or in Whole with an open batch. `shapes` has sizes for open axes that get no role. Throws the
/// error of the likeliest guess.
Imported searchRoles(const Graph& graph, const ImportOptions& options, Mode mode, const Shapes& shapes, int64_t& work);

/// In the mode Whole or Step. Every size of the inputs is fixed.
Imported translateBound(const Graph& graph, const ImportOptions& options, Mode mode);

}  // namespace rnnc::onnx

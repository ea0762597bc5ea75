// Changes to a graph that keep its results. They leave the nodes that are no longer needed in it.
#pragma once

#include "frontend/onnx/graph.h"

namespace rnnc::onnx {

/// Folds a BatchNormalization, or a constant factor or term for each channel, into the weights of the convolution or
/// product before it. It expects a MatMul to have its bias as a third input.
void foldScales(Graph& graph);

/// For `y[:, :, 1:3] = v`, PyTorch lists every place of the first axes, which may be time and batch. Such a ScatterND
/// gets the inputs `y`, `v` and an index for each of the other axes, and these attributes.
void findAssignments(Graph& graph);
/// How many axes are taken whole, and the most axes that the other indices may have.
inline constexpr std::string_view kWholeAxes = "rnnc.whole_axes", kIndexRank = "rnnc.index_rank";

/// For `x.unfold(...)`, PyTorch gathers by `Range(0, limit, step)` plus the places in a window. Such a Gather gets this
/// attribute, and the inputs `x`, those places, `limit` and `step`, so that it can slide along time.
void findUnfolds(Graph& graph);
inline constexpr std::string_view kUnfolds = "rnnc.unfolds";

}  // namespace rnnc::onnx

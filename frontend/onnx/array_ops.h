// The ops that work along axes of fixed size. Some of them also run along time.
#pragma once

#include "frontend/onnx/ops.h"

namespace rnnc::onnx {

/// All that follow.
void addArrayOps(OpTable& table);

void addConvolutionOps(OpTable& table);
void addEinsumOp(OpTable& table);
/// GatherElements and GatherND.
void addGatherOps(OpTable& table);
/// Those that take their statistics from the tensor, but for LayerNormalization and RMSNormalization.
void addNormOps(OpTable& table);
void addPadOp(OpTable& table);
/// Running sums, triangles and blocks.
void addPatternOps(OpTable& table);
void addPoolOps(OpTable& table);
void addResizeOps(OpTable& table);
void addScatterOps(OpTable& table);
/// Fourier transforms, and the windows and filters that go with them.
void addSpectrumOps(OpTable& table);

}  // namespace rnnc::onnx

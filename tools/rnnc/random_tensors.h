// Stand-in tensors for timing a model. They are the same on every run.
#pragma once

#include <cstdint>

#include "rnnc/signature.h"
#include "rnnc/tensor.h"

namespace rnnc::cli {

/// Every param, drawn by its initializer. An orthogonal one is normal with the same scale: that is as quick to run, and
/// far quicker to draw.
Tensors randomParams(const Signature& signature);

/// Every input and static: standard normal floats, and valid tokens.
Tensors randomInputs(const Signature& signature, int64_t steps, int64_t batch);

}  // namespace rnnc::cli

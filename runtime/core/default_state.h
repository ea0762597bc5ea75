// The value of a state that the caller does not give.
#pragma once

#include "rnnc/signature.h"
#include "runtime/core/platform.h"

namespace rnnc {

/// Sets `count` floats or tokens, in the platform's memory, to the state's fill.
void fillState(const Platform& platform, const TensorSpec& state, void* to, size_t count, Stream stream);

}  // namespace rnnc

// Says in words what the passes decided.
#pragma once

#include "driver/pipeline.h"

namespace rnnc {

/// Runs a fresh pipeline to its end.
std::string explainPipeline(Pipeline& pipeline, int64_t steps, int64_t batch);

}  // namespace rnnc

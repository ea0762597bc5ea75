// The scheduler only estimates a kernel's registers. ptxas knows, so it is asked.
#pragma once

#include "driver/pipeline.h"

namespace rnnc {

struct SettledModel {
  GpuTarget target;
  /// The model.cu for that target.
  std::string cuda;
  /// As `Pipeline::chunkChoice`.
  std::optional<rnn::chunks::Choice> chunks;
  /// For `chunksGainOnGpu`.
  std::vector<double> timesToBeat;
};

/// Compiles for a GPU again and again, and keeps more registers free of weights in each scan whose kernel spills. That
/// moves weights to shared memory, and then the scan to its next candidate. Without NVRTC, the estimate stands.
SettledModel settleSpills(const Source& source, const CompileOptions& options, const GpuLimits& limits,
                          Part part = Part::Both);

}  // namespace rnnc

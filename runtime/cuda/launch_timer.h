// Times the work that a call queues, for a trace.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cuda/gpu.h"
#include "support/trace.h"

namespace rnnc::cuda {

/// Puts a timed event on each side of a piece of work. The GPU's context must be current, and the caller's stream must
/// not be in a capture.
class LaunchTimer {
 public:
  /// Waits for the caller's stream, to find one moment on both the GPU's clock and the host's.
  LaunchTimer(const Gpu& gpu, Stream caller);

  /// `event` gets its times later.
  void begin(trace::Event event, Stream stream);
  void end(Stream stream);

  /// Waits for the caller's stream, which all others must have joined, and adds the work to the trace.
  void finish();

 private:
  using Mark = std::unique_ptr<Event>;
  struct Work {
    trace::Event event;
    Mark begin, end;
  };

  Mark mark(Stream stream) const;

  const Gpu& gpu_;
  Stream caller_;
  Mark origin_;
  int64_t originTime_ = 0;
  std::vector<Work> work_;
};

}  // namespace rnnc::cuda

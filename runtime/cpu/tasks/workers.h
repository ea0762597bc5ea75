// Starts the threads of one call.
#pragma once

#include "runtime/core/executable.h"
#include "runtime/cpu/thread_team.h"
#include "support/abi/float_mode.h"

namespace rnnc::tasks {

/// Runs work(worker) for all the workers at once, on the caller's threads if it lends them.
template <class Work>
void runWorkers(const Call& call, int workers, const Work& work) {
  const auto workOnBorrowed = [](const void* context, int worker) {
    const FlushDenormals mode;
    (*static_cast<const Work*>(context))(worker);
  };
  if (workers > 1 && call.borrowThreads && call.borrowThreads(call.threads, workers, workOnBorrowed, &work)) return;
  runOnTeam(workers, work);
}

}  // namespace rnnc::tasks

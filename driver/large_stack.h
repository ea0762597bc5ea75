// Runs the compiler on a thread with room for its recursion, whatever the caller's stack.
#pragma once

#include <optional>

#include "llvm/ADT/STLFunctionalExtras.h"

namespace rnnc {

/// Throws what `work` throws. If memory runs out, it throws an Error, and what the work had allocated stays so.
/// The work must not ask for the GPU, since CUDA's current device belongs to a thread.
void runOnLargeStack(llvm::function_ref<void()> work);

template <typename Work>
auto onLargeStack(Work work) {
  std::optional<decltype(work())> result;
  runOnLargeStack([&] { result = work(); });
  return std::move(*result);
}

}  // namespace rnnc

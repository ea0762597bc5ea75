// Makes it an error, not a crash, when memory runs out in LLVM or MLIR. The work runs on a thread that can be
// abandoned.
#pragma once

#include <optional>

#include "llvm/ADT/STLFunctionalExtras.h"

namespace rnnc {

/// Throws what `work` throws. If memory runs out, it throws an Error, and what the work had allocated stays so.
/// The work must not ask for the GPU, since CUDA's current device belongs to a thread.
void runWithMemoryGuard(llvm::function_ref<void()> work);

template <typename Work>
auto withMemoryGuard(Work work) {
  std::optional<decltype(work())> result;
  runWithMemoryGuard([&] { result = work(); });
  return std::move(*result);
}

}  // namespace rnnc

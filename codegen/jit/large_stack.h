// Runs the compiler on a thread with room for its recursion.
#pragma once

#include <exception>
#include <optional>

#include "llvm/Support/thread.h"

namespace rnnc {

/// Passes follow chains of values by recursion, and a chain can be as long as the front end allows. Only the pages
/// that are touched cost memory. The work must not ask for the GPU, since CUDA's current device belongs to a thread.
template <typename Work>
auto onLargeStack(Work work) {
  constexpr unsigned kStackBytes = 1U << 30;
  std::optional<decltype(work())> result;
  std::exception_ptr error;
  llvm::thread(std::optional(kStackBytes), [&] {
    try {
      result = work();
    } catch (...) {
      error = std::current_exception();
    }
  }).join();
  if (error) std::rethrow_exception(error);
  return std::move(*result);
}

}  // namespace rnnc

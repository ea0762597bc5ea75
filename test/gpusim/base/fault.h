#pragma once

#include <cuda.h>
#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace gpusim {

/// A mistake in the simulated program, or something that it needs and the simulator lacks. It fails the run.
class Fault : public std::runtime_error {
 public:
  Fault(CUresult code, const std::string& message) : std::runtime_error(message), code_(code) {}
  CUresult code() const { return code_; }

 private:
  CUresult code_;
};

/// An error that a correct program may meet and handle, such as running out of memory. It does not fail the run.
struct Refusal {
  CUresult code;
};

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(CUresult code, fmt::format_string<Args...> format, Args&&... args) {
  throw Fault(code, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace gpusim

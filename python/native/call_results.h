#pragma once

#include <string>
#include <vector>

#include "python/native/arrays.h"

namespace rnnc::python {

/// Makes what a call returns.
class CallResults {
 public:
  /// `outputsType` is the named tuple for several outputs.
  CallResults(size_t outputs, const std::vector<std::string>& states, nb::object outputsType);

  /// `arrays` has the outputs and then the states. They go to the library of `like`.
  nb::tuple of(std::span<nb::object> arrays, nb::handle like) const;

 private:
  size_t outputs_;
  std::vector<nb::str> stateNames_;
  /// Copying it is quicker than growing a new one.
  nb::dict blankState_;
  nb::object outputsType_;
};

}  // namespace rnnc::python

// What rnnc throws.
#pragma once

#include <stdexcept>

namespace rnnc {

/// A bad model, tensor, file or device. The message names the cause and the place.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option that is unknown, out of range, or at odds with another.
class UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace rnnc

// One array in NumPy's format: a magic string, a header that is a Python dict, and the elements.
#pragma once

#include <functional>
#include <string>

#include "rnnc/tensor.h"

namespace rnnc {

/// `next` gives so many more of the array's `size` bytes, or throws. Memory grows only with what it has given.
/// Takes either byte order, and C's or Fortran's order of elements.
Tensor readNpy(uint64_t size, const std::function<std::string(size_t count)>& next);

/// What comes before the elements of `view`.
std::string npyHeader(const ConstView& view);

}  // namespace rnnc

// One array in NumPy's format: a magic string, a header that is a Python dict, and the elements.
#pragma once

#include "support/tensors/stored_types.h"

namespace rnnc {

/// The array has `size` bytes. Takes either byte order, and C's or Fortran's order of elements.
Tensor readNpy(uint64_t size, const NextBytes& next);

/// What comes before the elements of `view`.
std::string npyHeader(const ConstView& view);

}  // namespace rnnc

// Programs for a caller whose weights may change between any two calls.
#pragma once

#include "rnnc/compile.h"

namespace rnnc {

/// As compile() for the CPU without gradients or time slices, but products read their weights in the params where
/// they can. That is quicker for a few rows than packing them first.
Program compileForShortCalls(const Source& source, const CompileOptions& options);

}  // namespace rnnc

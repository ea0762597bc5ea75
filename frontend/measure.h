// Works out how large each definition is once inlined, without inlining it.
#pragma once

#include "frontend/ast.h"

namespace rnnc::frontend {

/// Throws SourceError for resolved definitions that pass a limit. Later stages can then recurse without counting.
void checkInlinedSize(const Definitions& definitions, const Definitions& library);

}  // namespace rnnc::frontend

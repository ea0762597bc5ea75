// The library cells, which every file can use as layers.
#pragma once

#include "frontend/ast.h"

namespace rnnc::frontend {

/// Parsed and resolved on first use.
const Definitions& library();

}  // namespace rnnc::frontend

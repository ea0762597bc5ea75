// Builds the syntax tree. It looks up no names.
#pragma once

#include "frontend/ast.h"

namespace rnnc::frontend {

/// The result refers to `file`. Throws SourceError.
Definitions parse(const SourceFile& file);

}  // namespace rnnc::frontend

// Binds names, and checks all that does not depend on sizes, in used and unused cells alike.
#pragma once

#include "frontend/ast.h"

namespace rnnc::frontend {

/// Fills in the tree's resolved fields. `library` is visible wherever a name does not hide it. Throws SourceError.
void resolve(Definitions& definitions, const Definitions& library);

}  // namespace rnnc::frontend

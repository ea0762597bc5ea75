// The grammar of expressions.
#pragma once

#include "frontend/token_cursor.h"

namespace rnnc::frontend {

/// Throws SourceError.
Expr parseExpression(TokenCursor& tokens);

}  // namespace rnnc::frontend

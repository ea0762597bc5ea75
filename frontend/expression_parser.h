// The grammar of expressions.
#pragma once

#include "frontend/token_cursor.h"

namespace rnnc::frontend {

/// Throws SourceError.
Expr parseExpression(TokenCursor& tokens);

/// Those of a call or of a layer's cell, whose opening bracket has been taken.
std::vector<Expr> parseArguments(TokenCursor& tokens, std::string_view hint);

}  // namespace rnnc::frontend

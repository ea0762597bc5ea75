// v[i], v[a:b:c], v[:, None], v[..., 0] and table[token].
#pragma once

#include "frontend/value_writer.h"

namespace rnnc::frontend {

/// The scope in which the parts of a call or a subscript are worked out.
struct Evaluator {
  llvm::function_ref<Operand(const Expr&)> value;
  llvm::function_ref<int64_t(const Expr&)> integer;
};

Operand subscript(ValueWriter& writer, const Expr& expr, Evaluator evaluate);

}  // namespace rnnc::frontend

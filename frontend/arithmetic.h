// Evaluates the expressions that are known at compile time: dimensions, bounds and initial values.
#pragma once

#include "frontend/ast.h"

namespace rnnc::frontend {

using SizeLookup = llvm::function_ref<int64_t(const Identifier&)>;
using NumberLookup = llvm::function_ref<double(const Identifier&)>;

/// Exact. Throws SourceError on overflow, or for a division that leaves a remainder.
int64_t evaluateInteger(const Expr& expr, SizeLookup lookup);

/// An integer from 1 to kMaxDimension. `what` is its role, such as "a dimension".
int64_t evaluateDimension(const Expr& expr, SizeLookup lookup, std::string_view what);

/// With real quotients. Throws SourceError unless the result is finite, and an f32 can hold it.
double evaluateNumber(const Expr& expr, NumberLookup lookup);

/// Of a binary operator.
rnn::Function functionOf(TokenKind op);

/// `left op right` for + - * / and **. Throws SourceError at `whole` if not even a double can hold that.
double combine(TokenKind op, double left, double right, Span whole);

/// An element-wise function of numbers, which throws as `combine` does.
double evaluateFunction(rnn::Function function, llvm::ArrayRef<double> operands, Span whole);

/// Throws SourceError for a finite number that would become an infinity as an f32, or that a CPU would take as zero.
void checkFitsFloat(double value, Span span);

[[noreturn]] void refuseTinyNumber(Span span);

/// `value` if it is a whole number that a double holds exactly.
std::optional<int64_t> asInteger(double value);

/// Calls `visit` for each name that `expr` reads.
void forEachName(const Expr& expr, llvm::function_ref<void(const Identifier&)> visit);

}  // namespace rnnc::frontend

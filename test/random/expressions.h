// Random expressions. Each declares the params it needs, stays near 1, and changes about as fast as its operands.
#pragma once

#include "test/random/draft.h"

namespace rnnc::random {

/// Most often H.
int64_t drawWidth(FileDraft& file);

/// A value that the cell already has, of any width, no faster than `limit`; else a new param.
Term drawValue(CellDraft& cell, Rate limit);

/// `source` at another width, by a product, a slice, a concat or a reduction.
Term resize(CellDraft& cell, const Term& source, int64_t width, Rate limit);

/// A matrix times `source`.
Term project(CellDraft& cell, const Term& source, int64_t width);

Term concatenate(const Term& left, const Term& right);

Term drawParam(CellDraft& cell, int64_t width);

Term drawExpression(CellDraft& cell, int64_t width, Rate limit, int depth);

}  // namespace rnnc::random

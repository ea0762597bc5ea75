// Terms that only move elements. Each is simplified as it is made, so a range of a concat is a part of it again.
#pragma once

#include "frontend/onnx/cell_writer.h"

namespace rnnc::onnx {

TermId reshape(CellWriter& cell, TermId term, const Dims& shape);
TermId transpose(CellWriter& cell, TermId term, std::vector<size_t> permutation);
TermId slice(CellWriter& cell, TermId term, size_t axis, Range range);
TermId concat(CellWriter& cell, const std::vector<TermId>& parts, size_t axis);
/// Repeats the axes of size 1. The rank is the same.
TermId broadcast(CellWriter& cell, TermId term, const Dims& shape);

/// The operand of such a move, or else the term itself.
TermId before(const CellWriter& cell, TermId term, Move::Kind kind);

/// An element of a term, in row-major order.
struct Place {
  TermId term;
  int64_t index;

  auto operator<=>(const Place&) const = default;
};

/// The element before all moves. The boundary needs it where a part of an input is a state or a token.
Place originOf(const CellWriter& cell, Place place);
/// The terms before all moves.
std::vector<TermId> originsOf(const CellWriter& cell, TermId term);
/// The same moves of other terms, which have the shapes of those that they replace.
TermId withOrigins(CellWriter& cell, TermId term, const std::function<TermId(TermId)>& replace);

}  // namespace rnnc::onnx

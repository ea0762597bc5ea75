// Random work on values with several axes. As with expressions.h, results stay near 1.
#pragma once

#include "test/random/draft.h"

namespace rnnc::random {

using Axes = std::vector<int64_t>;

/// Its term's width is the number of elements.
struct Shaped {
  Term term;
  Axes axes;
};

/// A larger value is too wide to be projected from the cell's vectors, or to them.
constexpr int64_t kSmallElements = 600;

int64_t elementsOf(const Axes& axes);

/// Of an ordinary value under the profile.
int64_t mostElements(const FileDraft& file);

/// Two or three axes, small enough for the profile.
Axes drawAxes(FileDraft& file);

/// A param, or a value that the cell already has, in that shape.
Shaped drawShaped(CellDraft& cell, const Axes& axes, Rate limit, double paramChance = 0.35);

/// A new input or static of the entry.
Shaped declareShaped(CellDraft& cell, const Axes& axes, Rate rate);

/// Offers it as a vector, and may make it an output.
void offerShaped(CellDraft& cell, Shaped value);

/// Writes a few lines that each work on the one before, and offers the last. A large chain starts with a convolution.
void addChain(CellDraft& cell, Shaped source, bool isLarge = false);

/// A next value that is bounded and forgets.
std::string drawShapedUpdate(CellDraft& cell, const Shaped& state);

/// Offers what a token gives in one_hot, or in a table of any rank and rate. The token must be below `rows`.
void addSelection(CellDraft& cell, const Term& token, int64_t rows);

/// An int state that takes an argmax, and indexes tables.
void addSampler(CellDraft& cell);

}  // namespace rnnc::random

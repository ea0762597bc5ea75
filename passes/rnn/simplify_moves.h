// Rewrites of equations that save moving elements about. They follow each element, so the spelling does not matter.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

/// Gives each part of a state that is written and read by itself a state of its own, as for the caches of several
/// layers in one tensor. The parts then need not share a recurrence, and some may be delays.
void splitStackedStates(ModelOp model);

/// Takes the elements of a chain of ranges, transpositions and concats straight from their sources, if that is quicker.
void shortenMoves(ModelOp model);

}  // namespace rnnc::rnn

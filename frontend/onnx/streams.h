// A call of the graph as a piece of a stream, in the graph's own tensors.
//
// Where a step of the cell takes several frames, a piece may end within a step. Those frames wait in the state for the
// rest. Their outputs do not wait: they come from a further step whose states are dropped, and the next piece, which
// runs that step again, leaves them out.
#pragma once

#include "frontend/onnx/boundary.h"

namespace rnnc::onnx {

/// A compiled cell.
struct CellCalls {
  Names states;
  /// Gives all its outputs and final states.
  std::function<Tensors(const Boundary::Arguments& arguments, const Tensors& states)> run;
};

struct Piece {
  /// Under the graph's names.
  Tensors outputs;
  /// Those of the cell and the waiting frames. In a step graph, the fed inputs.
  Tensors states;
};

/// The names in a state of the frames that wait, which have the axes of their inputs.
Names waitingNames(const Boundary& boundary);

/// A piece that ends its stream also gives the outputs that lag behind.
Piece runPiece(const Boundary& boundary, const CellCalls& cell, Tensors inputs, Tensors states, bool endsStream);

/// The end of a stream, with no further frames. The inputs are those that have no time.
Piece runFlush(const Boundary& boundary, const CellCalls& cell, Tensors inputs, Tensors states);

}  // namespace rnnc::onnx

// Exporters index across the batch for two idioms. pack_padded_sequence sorts the batch by length and later sorts it
// back, which a cell need not do at all. y[arange(B), lengths - 1] picks one step of each sequence.
#pragma once

#include "frontend/onnx/ops.h"

namespace rnnc::onnx {

/// The step that `index` names in each sequence. `axes` are those of the result.
Value stepAt(Translation& translation, const Value& data, const Value& index, const Axes& axes);

/// The forms of Range, TopK, GatherElements and ScatterElements in these idioms. Nothing for any other form.
std::optional<Value> rangeOfSequences(const Call& call);
std::optional<Values> sortSequences(const Call& call);
std::optional<Value> gatherStepOfEachSequence(const Call& call);
std::optional<Value> scatterOneSequence(const Call& call);

/// Handles a node with an operand that is a RowIndex, or that makes one by arithmetic.
std::optional<Values> applyToRowIndex(const Call& call);

}  // namespace rnnc::onnx

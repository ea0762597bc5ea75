// Where chunk-scans leaves its notes.
#pragma once

#include "ir/mlir.h"

namespace rnnc::rnn::chunks {

/// Of the module: a sentence for each state.
inline constexpr llvm::StringLiteral kNotesAttribute = "rnn.chunk_notes";

}  // namespace rnnc::rnn::chunks

// Describes a model's tensors without MLIR types.
#pragma once

#include "ir/rnn/rnn.h"
#include "rnnc/signature.h"

namespace rnnc {

/// The tensors stand in the order of rnn::tensorsOf.
Signature signatureOf(rnn::ModelOp model);

}  // namespace rnnc

// Inlines layers and functions into one rnn.model, and checks lengths and rates on the way.
#pragma once

#include "frontend/instance.h"

namespace rnnc::frontend {

/// The model holds its inputs, params and initial states first, and its outputs and final states last.
/// Throws SourceError.
mlir::OwningOpRef<mlir::ModuleOp> emitModel(mlir::MLIRContext& context, const Instance& entry);

}  // namespace rnnc::frontend

// The reference device: a program that runs on the interpreter.
#pragma once

#include <memory>

#include "ir/mlir.h"
#include "rnnc/program.h"
#include "rnnc/signature.h"

namespace rnnc {

/// `module` holds one rnn.model and belongs to `context`.
Program makeReferenceProgram(std::shared_ptr<mlir::MLIRContext> context, mlir::OwningOpRef<mlir::ModuleOp> module,
                             Signature signature, Precision precision);

}  // namespace rnnc

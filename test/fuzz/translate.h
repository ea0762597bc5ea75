// The front end, for the harnesses that give it text.
#pragma once

#include "frontend/frontend.h"
#include "mlir/IR/Verifier.h"
#include "test/fuzz/harness.h"

/// The front end's errors, if any. What it accepts must be valid IR.
inline std::string errorsOf(std::string_view source, const rnnc::frontend::Options& options = {}) {
  // A context is slow to make, and never frees a name or a type.
  constexpr int kUsesOfContext = 1000;
  static std::optional<mlir::MLIRContext> context;
  static int uses = 0;
  if (uses++ % kUsesOfContext == 0) context.emplace(mlir::MLIRContext::Threading::DISABLED);

  const rnnc::frontend::Result result = rnnc::frontend::translate(*context, "model.rnn", source, options);
  if (result.module ? mlir::failed(mlir::verify(*result.module)) : result.errors.empty()) {
    finding(fmt::format("neither valid IR nor an error came of:\n{}", source));
  }
  return result.errors;
}

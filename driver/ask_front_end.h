// Answers a question about a model from the front end's equations, without compiling them.
#pragma once

#include "driver/memory_guard.h"
#include "frontend/frontend.h"
#include "rnnc/compile.h"

namespace rnnc {

template <class Query>
auto askFrontEnd(const Source& source, const CompileOptions& options, Query query, const std::string& layer = {}) {
  return withMemoryGuard([&] {
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    frontend::Result result = frontend::translate(
        context, source.name, source.text, {options.cell, options.sizes, options.shapes, options.constants, layer});
    if (!result.module) throw Error(result.errors);
    return query(result);
  });
}

}  // namespace rnnc

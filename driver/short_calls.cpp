#include "driver/short_calls.h"

#include "driver/memory_guard.h"
#include "driver/pipeline.h"
#include "passes/lower/cpu/row_products.h"

namespace rnnc {

Program compileForShortCalls(const Source& source, const CompileOptions& options) {
  return withMemoryGuard([&] {
    Pipeline pipeline(source, options, std::nullopt, Part::Forward);
    pipeline.schedule();
    lower::leaveUnpacked(pipeline.module());
    pipeline.lower();
    return pipeline.native();
  });
}

}  // namespace rnnc

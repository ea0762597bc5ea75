#include "passes/rnn/passes.h"

#include "mlir/Pass/PassRegistry.h"

namespace rnnc {

void registerRnnPasses() {
  mlir::registerPass([] { return createBatchTimePass(); });
  mlir::registerPass(createFormScansPass);
}

}  // namespace rnnc

// Runs single passes on IR text, for tests and for looking into the compiler.
#include "ir/kernel/kernel.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "passes/passes.h"

namespace rnnc {
#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"
}  // namespace rnnc

int main(int argc, char** argv) {
  using namespace mlir;
  DialectRegistry registry;
  registry.insert<rnnc::rnn::RnnDialect, rnnc::kernel::KernelDialect, arith::ArithDialect, func::FuncDialect,
                  math::MathDialect, memref::MemRefDialect, scf::SCFDialect, vector::VectorDialect>();
  registerCanonicalizer();
  registerCSE();
  rnnc::registerPasses();
  return asMainReturnCode(MlirOptMain(argc, argv, "rnnc's pass driver\n", registry));
}

// Runs single passes on IR text, for tests and for looking into the compiler.
#include "ir/rnn/rnn.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "passes/rnn/passes.h"

int main(int argc, char** argv) {
  using namespace mlir;
  DialectRegistry registry;
  registry.insert<rnnc::rnn::RnnDialect, arith::ArithDialect, func::FuncDialect, math::MathDialect,
                  memref::MemRefDialect, scf::SCFDialect, vector::VectorDialect>();
  registerPass([] { return createCanonicalizerPass(); });
  registerPass([] { return createCSEPass(); });
  rnnc::registerRnnPasses();
  return asMainReturnCode(MlirOptMain(argc, argv, "rnnc's pass driver\n", registry));
}

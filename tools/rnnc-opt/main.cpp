// Runs single passes on IR text, for tests and for looking into the compiler.
#include "ir/kernel/kernel.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "passes/autodiff/passes.h"
#include "passes/lower/passes.h"
#include "passes/rnn/passes.h"
#include "passes/schedule/passes.h"

int main(int argc, char** argv) {
  using namespace mlir;
  DialectRegistry registry;
  registry.insert<rnnc::rnn::RnnDialect, rnnc::kernel::KernelDialect, arith::ArithDialect, func::FuncDialect,
                  math::MathDialect, memref::MemRefDialect, scf::SCFDialect, vector::VectorDialect>();
  registerPass([] { return createCanonicalizerPass(); });
  registerPass([] { return createCSEPass(); });
  registerPass([] { return rnnc::createAutodiffPass(); });
  rnnc::registerRnnPasses();
  registerPass(rnnc::createSplitTasksPass);
  registerPass(rnnc::createFormTasksPass);
  registerPass(rnnc::createTensorLayoutPass);
  registerPass([] { return rnnc::createChooseSchedulePass(); });
  registerPass([] { return rnnc::createLowerCpuPass(); });
  registerPass([] { return rnnc::createLowerGpuPass(); });
  return asMainReturnCode(MlirOptMain(argc, argv, "rnnc's pass driver\n", registry));
}

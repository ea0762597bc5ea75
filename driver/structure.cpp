#include "driver/structure.h"

#include "driver/ask_front_end.h"
#include "driver/equations.h"
#include "frontend/source.h"
#include "mlir/Pass/PassManager.h"
#include "passes/autodiff/activity.h"
#include "passes/passes.h"
#include "rnnc/error.h"

namespace rnnc {

std::vector<std::string> tensorsReachingLoss(const Source& source, const CompileOptions& options) {
  return askFrontEnd(source, options, [&](frontend::Result& result) {
    rnn::ModelOp model = *result.module->getOps<rnn::ModelOp>().begin();
    const autodiff::Activity activity(model, {}, options.unused);
    std::vector<std::string> names;
    for (mlir::Operation& op : *model.getBody()) {
      if (mlir::isa<rnn::InputOp, rnn::ParamOp, rnn::InitialOp>(op) && activity.isUseful(op.getResult(0))) {
        names.push_back(rnn::tensorName(&op).str());
      }
    }
    return names;
  });
}

std::map<std::string, std::string> libraryLayers(const Source& source, const CompileOptions& options) {
  return askFrontEnd(source, options, [](frontend::Result& result) { return std::move(result.libraryLayers); });
}

std::string layerAlone(const Source& source, const CompileOptions& options, const std::string& layer) {
  return askFrontEnd(source, options, [](frontend::Result& result) { return std::move(result.layerAlone); }, layer);
}

std::string equationsOf(const Source& source, const CompileOptions& options) {
  return askFrontEnd(source, options, [&](frontend::Result& result) {
    labelOps(*result.module->getOps<rnn::ModelOp>().begin());
    if (options.grad) {
      mlir::PassManager manager(result.module->getContext());
      manager.addPass(
          createAutodiffPass({llvm::to_vector(options.frozen), llvm::to_vector(options.unused), /*replay=*/true}));
      if (mlir::failed(manager.run(*result.module))) throw Error("the model's gradients cannot be derived");
    }
    return equationsAsJson(mlir::cast<rnn::ModelOp>(result.module->getBody()->back()),
                           frontend::SourceFile(source.name, source.text).text());
  });
}

}  // namespace rnnc

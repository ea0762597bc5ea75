#include "tools/rnnc/commands.h"

#include <algorithm>
#include <cstdio>

#include "rnnc/session.h"
#include "support/files.h"
#include "support/text.h"
#include "tools/rnnc/model.h"
#include "tools/rnnc/onnx_files.h"
#include "tools/rnnc/output_files.h"

namespace rnnc::cli {
namespace {

Tensors runWithGradients(Session& session, const Model& model) {
  Tape tape;
  Tensors results = session.forward(model.inputs(), tape);
  for (auto& [name, gradient] : session.backward(tape, model.inputs(), model.outputGrads())) {
    if (!results.emplace("grad." + name, std::move(gradient)).second) {
      fail("the gradient of {} would be written as {}, which names a result of the model; rename the layer 'grad'",
           quote(name), quote("grad." + name));
    }
  }
  return results;
}

}  // namespace

void compileCommand(const Options& options) {
  const Model model(options);
  const std::string text = model.emit();
  if (!weightsPath(options).empty()) return writeWithWeights(options, model, text);
  writeFile(options.output, text);
}

void runCommand(const Options& options) {
  const Model model(options);
  const Program program = model.load();
  if (!model.hasWeights() && std::ranges::count(program.signature().tensors, Role::Param, &TensorSpec::role) > 0) {
    fail<UsageError>("{} has params, so run needs weights: give -w FILE", quote(program.signature().cell));
  }
  Session session(program, model.weights(), {.threads = options.threads});
  saveTensors(options.output, options.compile.grad ? runWithGradients(session, model) : model.run(session));
  if (options.compile.timeSlices > 1) fmt::print(stderr, "note: {}\n", toString(session.sliceReport()));
}

void importCommand(const Options& options) {
  const Model model(options);
  model.signature();  // Refuses a cell that is past the language's limits before any file is written.
  writeWithWeights(options, model, model.imported()->source);
}

void explainCommand(const Options& options) { printOutput(Model(options).explain()); }

void printOutput(std::string_view text) { writeFile(kStandardOutput, text); }

}  // namespace rnnc::cli

#include "tools/rnnc/commands.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "rnnc/session.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "tools/rnnc/model.h"
#include "tools/rnnc/onnx_files.h"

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
  const bool toStdout = options.output.empty() || options.output == "-";
  if (toStdout && options.stage == Stage::Cubin && isatty(STDOUT_FILENO)) {
    fail<UsageError>("a cubin is binary: give -o FILE");
  }
  const Model model(options);
  const std::string text = model.emit();
  if (toStdout) return printOutput(text);
  if (model.imported() && options.stage == Stage::Cuda) return writeWithWeights(options, *model.imported(), text);
  writeFile(options.output, text);
}

void runCommand(const Options& options) {
  const Model model(options);
  const Program program = model.load();
  if (!model.hasWeights() && std::ranges::count(program.signature().tensors, Role::Param, &TensorSpec::role) > 0) {
    fail<UsageError>("{} has params, so run needs weights: give -w FILE", quote(program.signature().cell));
  }
  Session session(program, model.weights(), {.threads = options.threads});
  saveTensors(options.output == "-" ? "/dev/stdout" : options.output,
              options.compile.grad ? runWithGradients(session, model) : model.forCaller(session.run(model.inputs())));
  if (options.compile.timeSlices > 1) fmt::print(stderr, "note: {}\n", toString(session.sliceReport()));
}

void importCommand(const Options& options) {
  const Model model(options);
  model.signature();  // Refuses a cell that is past the language's limits before any file is written.
  writeWithWeights(options, *model.imported(), model.imported()->source);
}

void explainCommand(const Options& options) { printOutput(Model(options).explain()); }

void printOutput(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to stdout: {}", std::generic_category().message(errno));
  }
}

}  // namespace rnnc::cli

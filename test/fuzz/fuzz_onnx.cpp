// The input is an ONNX model. The cell that is imported must compile, and must take arguments of the graph's shapes.
#include "frontend/onnx/import.h"
#include "test/fuzz/translate.h"

using namespace rnnc;

namespace {

void convertArguments(const onnx::Boundary& boundary) {
  constexpr int64_t kMostElements = 1 << 16;
  Tensors inputs;
  for (const onnx::Source& source : boundary.sources) {
    if (source.constant) continue;
    std::vector<int64_t> shape;
    for (const onnx::Axis& axis : source.axes) shape.push_back(boundary.frame.sizeOf(axis).value_or(2));
    if (Shape(shape).elements() > kMostElements) return;
    inputs[source.name] = Tensor(shape, source.type == onnx::Type::Float ? DType::F32 : DType::I64);
  }
  boundary.toCell(inputs);
}

}  // namespace

void fuzzOne(std::string_view input) {
  const onnx::Imported imported =
      onnx::Importer(scratchFile("model.onnx", input), {.isCalledAsGraph = input.size() % 2 == 0}).forArguments();
  frontend::Options options;
  for (const auto& [name, weight] : imported.weights) {
    options.shapes[name].assign(weight.shape().begin(), weight.shape().end());
  }
  const std::string errors = errorsOf(imported.source, options);
  if (!errors.empty() && errors.find("limit") == std::string::npos) finding(errors + "\n" + imported.source);
  convertArguments(imported.boundary);
}

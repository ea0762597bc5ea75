// What the commands do with an .onnx beyond running it: the files that they write, and the notes that they print.
#pragma once

#include "tools/rnnc/model.h"

namespace rnnc::cli {

/// Writes `text` to -o and the weights beside it, and prints how the tensors differ from the graph's.
void writeWithWeights(const Options& options, const Model& model, std::string_view text);

}  // namespace rnnc::cli

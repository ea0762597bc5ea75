// A model's equations as JSON, from which python/rnnc/torch/_equations.py builds a graph of PyTorch's ops.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc {

/// Notes on each op the name of the value that it helps to define. Its gradient's ops inherit that.
void labelOps(rnn::ModelOp model);

/// `text` is the source. The ops come in an order of evaluation; each lists its component at every depth of recurrence.
std::string equationsAsJson(rnn::ModelOp model, llvm::StringRef text);

}  // namespace rnnc

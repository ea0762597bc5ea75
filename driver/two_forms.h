// A program that takes short calls step by step, and long ones in chunks.
#pragma once

#include "passes/rnn/chunks/choice.h"
#include "rnnc/compile.h"

namespace rnnc {

/// Nothing if the options settle the form, or if steps are as quick. For a GPU it is yet to be estimated.
std::optional<rnn::chunks::Choice> chooseChunks(rnn::ModelOp model, const CompileOptions& options, bool forGpu);

/// The two differ only in what they save for their gradients.
Program joinForms(const Program& bySteps, const Program& byChunks, int64_t leastSteps);

}  // namespace rnnc

// Keeps a long job from being one function, on which LLVM's time would grow with the square of its loops.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// Calls a function of its own that holds what `body` writes. Nothing later may use those values.
void emitApart(Emitter& emit, llvm::StringRef name, llvm::function_ref<void()> body);

}  // namespace rnnc::lower

// A promise about a program's calls, which lets lower-cpu leave out most of its code and scratch memory.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::lower {

/// On a program: every call has one sequence, no lengths and one thread. The value is the steps in a chunk.
constexpr llvm::StringLiteral kLoneSequenceAttribute = "kernel.lone_sequence";

/// That value, if the program that is or holds `op` has one.
inline std::optional<int64_t> loneSequenceChunk(mlir::Operation* op) {
  mlir::Operation* program = mlir::isa<kernel::ProgramOp>(op) ? op : op->getParentOfType<kernel::ProgramOp>();
  const auto chunk = program->getAttrOfType<mlir::IntegerAttr>(kLoneSequenceAttribute);
  return chunk ? std::optional(chunk.getInt()) : std::nullopt;
}

}  // namespace rnnc::lower

// The sequences in each call of a program that has a `loneChunk`.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::lower {

/// Without it there is one.
constexpr llvm::StringLiteral kChannelsAttribute = "kernel.channels";

inline int64_t channelsOf(kernel::ProgramOp program) {
  const auto channels = program->getAttrOfType<mlir::IntegerAttr>(kChannelsAttribute);
  return channels ? channels.getInt() : 1;
}

}  // namespace rnnc::lower

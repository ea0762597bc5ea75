// What both targets do with a sequence's length.
#pragma once

#include "passes/lower/emitter.h"

namespace rnnc::lower {

/// Whether a write is made at this step. Null is true.
inline mlir::Value isDue(Emitter& emit, kernel::WriteOp write, Int time, Int length) {
  if (!write.getOnly()) return {};
  if (write.getOnly() == rnn::End::Last) return emit.equal(time + 1, length);
  const mlir::Value atStart = emit.equal(time, 0);
  return emit.both(atStart, emit.less(0, length));
}

}  // namespace rnnc::lower

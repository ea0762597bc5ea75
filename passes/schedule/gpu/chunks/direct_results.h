// Lets a scan over chunks write a model's tensors itself, where a map would only take its chunks apart.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// As in `rnn.unchunk`.
struct Unchunking {
  int64_t slots, inner;
};

/// Such an array takes the tensor's slot. The map loses its write, and goes if it has no other.
void writeResultsDirectly(kernel::JobOp scan);

/// Nothing unless the array is written as chunks and lies in memory as steps.
std::optional<Unchunking> unchunkingOf(kernel::ArrayOp array);

}  // namespace rnnc::schedule

// Lets a scan over chunks write a model's tensors itself, where a map would only take its chunks apart.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::schedule {

/// Such an array takes the tensor's slot. The map loses its write, and goes if it has no other.
void writeResultsDirectly(kernel::JobOp scan);

}  // namespace rnnc::schedule

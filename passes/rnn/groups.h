// Makes a scan's body that of one group: one of some equal, consecutive parts of its states.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

/// Whether no such part of the next states and the outputs needs another part of the old states. An output may also be
/// a sum over the groups.
bool hasGroups(ScanOp scan, int64_t groups);

/// The scan must have the groups. What must be rearranged for them, or summed over them, is written around it.
void narrowToGroups(ScanOp scan, int64_t groups);

}  // namespace rnnc::rnn

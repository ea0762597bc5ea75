// The passes that turn a model's equations into scans. Both run on builtin.module.
//
// Each leaves no rnn.state, no rnn.next and no dead op. A model's body then holds its inputs, params and initials,
// then its work, then its outputs and finals. The tensors keep their order.
#pragma once

#include "ir/mlir.h"

namespace rnnc {

/// `batch-time`: leaves in scans only what a recurrence needs. See batch_time.cpp.
std::unique_ptr<mlir::Pass> createBatchTimePass(bool keepBiasInScan = false, bool keepShallowInScan = false,
                                                bool keepDirectionsApart = false);

/// `form-scans`: puts all the per-step work of any remaining equations into scans. See form_scans.cpp.
std::unique_ptr<mlir::Pass> createFormScansPass();

void registerRnnPasses();

}  // namespace rnnc

// The passes that decide where and when work is done. All read the module's kernel.target attribute.
#pragma once

#include "ir/mlir.h"

namespace rnnc {

/// `split-tasks`: turns an rnn.model of scans into a kernel.program of fused, tiled tasks.
std::unique_ptr<mlir::Pass> createSplitTasksPass();

/// `form-tasks`: the same for any model that remains, with one stage for each op and no work shared within a step.
std::unique_ptr<mlir::Pass> createFormTasksPass();

/// `tensor-layout`: gives weights and operands the layout that the target's product instructions want.
std::unique_ptr<mlir::Pass> createTensorLayoutPass();

/// `choose-schedule`: makes each scan that fits a GPU block persistent. With `force`, any other scan is an error.
std::unique_ptr<mlir::Pass> createChooseSchedulePass(bool force = false);

}  // namespace rnnc

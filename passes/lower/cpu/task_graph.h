// Tells the scheduler what a program's jobs are, and what each waits for.
#pragma once

#include "ir/kernel/kernel.h"
#include "support/abi/task_graph.h"

namespace rnnc::lower {

/// The program's values must have their places.
tasks::Graph describeProgram(kernel::ProgramOp program);

}  // namespace rnnc::lower

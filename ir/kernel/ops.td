// The ops of the kernel dialect.
include "ir/kernel/types.td"
include "ir/rnn/types.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Kernel_Op<string mnemonic, list<Trait> traits = []> : Op<Kernel_Dialect, mnemonic, traits>;

include "ir/kernel/tasks.td"
include "ir/kernel/plan.td"
include "ir/kernel/instructions.td"

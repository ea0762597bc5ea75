// Writes the functions that an object's header declares.
#pragma once

#include "codegen/object/interface.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace rnnc::object {

/// They call lower-cpu's functions in `module`, which become internal. `weights` are those that the object holds.
void addEntryPoints(llvm::Module& module, const llvm::TargetMachine& machine, const Interface& interface,
                    llvm::StringRef weights);

}  // namespace rnnc::object

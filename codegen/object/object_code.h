// Turns an object's LLVM IR into the file.
#pragma once

#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace rnnc::object {

struct ObjectCode {
  std::string file;
  /// A bound for any call.
  int64_t stackBytes;
};

/// Throws if the code would need a library.
ObjectCode generateCode(llvm::Module& module, llvm::TargetMachine& machine);

}  // namespace rnnc::object

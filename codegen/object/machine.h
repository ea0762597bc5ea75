// The machine that an object file is for.
#pragma once

#include <memory>
#include <string>

#include "llvm/Target/TargetMachine.h"

namespace rnnc::object {

/// The arguments are those of ObjectOptions. Throws UsageError for what LLVM would ignore, or would end the process
/// for.
std::unique_ptr<llvm::TargetMachine> makeMachine(const std::string& triple, const std::string& cpu);

}  // namespace rnnc::object

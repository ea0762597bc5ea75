// This machine's processor, in words. The header needs none of LLVM's.
#pragma once

#include <string>

namespace rnnc::cpu {

/// Its name for LLVM, the features that generated code gains from, and the vectors that tiles are chosen for.
std::string describeProcessor();

}  // namespace rnnc::cpu

// The AMX instructions in scalar code, after Intel's manual, so that their layouts and loops can be tested anywhere.
// What would fault on the processor ends the process.
#pragma once

#include <map>
#include <string_view>

namespace rnnc::cpu {

constexpr std::string_view kAmxModelPrefix = "rnnc.amx.";

/// By the names of LLVM's intrinsics, whose arguments the functions take.
std::map<std::string_view, void*> amxModel();

}  // namespace rnnc::cpu

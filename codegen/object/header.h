// Writes the C header of an object file.
#pragma once

#include "codegen/object/interface.h"

namespace rnnc::object {

/// `title` says what was compiled, and holds nothing unchecked from the user.
std::string writeHeader(const Interface& interface, std::string_view title, int64_t stackBytes);

}  // namespace rnnc::object

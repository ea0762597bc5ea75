#pragma once

#include <string_view>

#include "test/gpusim/ptx/syntax.h"

namespace gpusim {

/// The result points into `text`. Names and opcodes are not checked here.
PtxFile parsePtx(std::string_view text);

}  // namespace gpusim

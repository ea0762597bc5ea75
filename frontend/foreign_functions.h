// How to write the functions that people know from PyTorch, NumPy and Keras.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rnnc::frontend {

/// A hint for a call of this name, in any case and with or without underscores.
std::optional<std::string> hintForForeignFunction(std::string_view name);

}  // namespace rnnc::frontend

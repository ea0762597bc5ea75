// NumPy's .npz: a zip archive with a NAME.npy for each array. loadTensors and saveTensors come here.
#pragma once

#include <filesystem>
#include <string_view>

#include "rnnc/tensor.h"

namespace rnnc {

/// Judges by a file's first few hundred bytes. A PyTorch pickle is a zip archive too.
bool isNpz(std::string_view start);

Tensors loadNpz(const std::filesystem::path& path);
void saveNpz(const std::filesystem::path& path, const Tensors& tensors);

}  // namespace rnnc

// Every file that a command writes, and the check that writing it loses nothing and misleads nobody.
#pragma once

#include <filesystem>
#include <span>

#include "tools/rnnc/options.h"

namespace rnnc::cli {

/// Beside an object file.
std::filesystem::path headerPath(const Options& options);
/// Beside the cell or the CUDA source of an ONNX model. Empty if the command writes no weights.
std::filesystem::path weightsPath(const Options& options);

/// Refuses an output that is a file which the options name for reading, or is another output, or has a name that
/// promises another format, or cannot be written.
void checkOutputs(const Options& options);
/// For the files that a command turns out to read besides.
void checkOutputsSpare(const Options& options, std::span<const std::filesystem::path> read);

}  // namespace rnnc::cli

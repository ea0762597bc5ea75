// Turns CUDA source into something that the driver can load.
#pragma once

#include <string>
#include <string_view>

namespace rnnc::cuda {

/// Its version, the GPUs that it knows, and its file. Throws if there is none.
std::string describeNvrtc();

/// Throws unless there is an NVRTC that can compile for this GPU or an older one.
void requireCompiler(int arch);

/// A cubin; or, for a GPU that is newer than NVRTC, PTX for the driver to finish.
std::string compileForDevice(std::string_view source, int arch);

}  // namespace rnnc::cuda

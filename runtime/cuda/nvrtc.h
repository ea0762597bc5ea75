// Turns CUDA source into something that the driver can load.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace rnnc::cuda {

struct NvrtcFacts {
  int majorVersion = 0, minorVersion = 0;
  /// The GPUs that it knows, in ascending order.
  std::vector<int> archs;
  std::filesystem::path path;
};

/// Throws if there is none.
const NvrtcFacts& findNvrtc();

/// Throws unless there is an NVRTC that can compile for this GPU or an older one.
void requireCompiler(int arch);

/// A cubin; or, for a GPU that is newer than NVRTC, PTX for the driver to finish.
std::string compileForDevice(std::string_view source, int arch);

}  // namespace rnnc::cuda

// The input is a whole file. Few mutations leave its header's length right, so a bare header is given one.
#include <bit>

#include "rnnc/tensor.h"
#include "test/fuzz/harness.h"

void fuzzOne(std::string_view input) {
  std::string file(input);
  if (input.starts_with('{')) {
    const uint64_t headerBytes = std::min(input.find('\n'), input.size());
    file.erase(headerBytes, 1);
    file.insert(0, std::bit_cast<std::array<char, 8>>(headerBytes).data(), 8);
  }
  rnnc::loadTensors(scratchFile("tensors", file));
}

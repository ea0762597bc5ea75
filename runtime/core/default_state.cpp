#include "runtime/core/default_state.h"

#include <algorithm>
#include <bit>

namespace rnnc {

void fillState(const Platform& platform, const TensorSpec& state, void* to, size_t count, Stream stream) {
  if (!state.isToken) return platform.fill(to, static_cast<float>(state.fill), count, stream);
  platform.fill(to, 0, 2 * count, stream);
  if (state.fill == 0 || count == 0) return;
  // A GPU fills only 32-bit words. So the first token's low word is set, and what is done is doubled.
  static_assert(std::endian::native == std::endian::little);
  platform.fill(to, std::bit_cast<float>(static_cast<uint32_t>(state.fill)), 1, stream);
  for (size_t done = 1; done < count; done *= 2) {
    platform.copy(static_cast<int64_t*>(to) + done, platform.memory(), to, platform.memory(),
                  std::min(done, count - done) * sizeof(int64_t), stream);
  }
}

}  // namespace rnnc

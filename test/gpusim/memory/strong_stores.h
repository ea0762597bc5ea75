#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>

namespace gpusim {

/// The last strong store to a location in global memory. Memory has its value at once, but until it arrives a strong
/// load gets the old one, unless the store is ordered before that load.
struct StrongStore {
  uint64_t arrival = 0;  // a round of Pace
  bool hadValue = false;
  std::array<std::byte, 16> oldValue{};
};

/// A location is its address on the host.
using StrongStores = std::unordered_map<const void*, StrongStore>;

}  // namespace gpusim

#pragma once

#include <map>
#include <unordered_map>

#include "test/gpusim/memory/ordering.h"

namespace gpusim {

/// What the value now at each location carries from releases to acquires. A location is its address on the host.
class Flags {
 public:
  /// A strong write. An atomic update also passes on what the old value carried.
  void write(const void* location, WarpClock& clock, unsigned lane, Semantics semantics, bool isUpdate);
  /// A strong read.
  void read(const void* location, WarpClock& clock, Mask lanes, Semantics semantics) const;
  bool carriesRelease(const void* location) const { return flags_.contains(location); }
  /// A weak write.
  void erase(const void* location) { flags_.erase(location); }
  void clear() {
    if (!flags_.empty()) flags_.clear();
  }

 private:
  struct Flag {
    ByScope<std::map<uint32_t, ViewPtr>> views;  // by BlockId::domain
    uint32_t lastReleaser = 0;                   // its later strong writes continue its release
    Release lastRelease;
  };

  std::unordered_map<const void*, Flag> flags_;
};

}  // namespace gpusim

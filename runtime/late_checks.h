// Checks tokens and lengths that are in device memory, without making the host wait for them.
#pragma once

#include <list>
#include <vector>

#include "runtime/executable.h"

namespace rnnc {

/// Each call queues a copy of its integers to the host. A later call checks the copies that have arrived.
class LateChecks {
 public:
  LateChecks(const Signature& signature, const Platform& platform) : signature_(signature), platform_(platform) {}

  void queue(const Call& call);

  /// Throws for the first fault in the copies that have arrived. `context` ends the message.
  void checkArrived(const char* context) {
    if (!queued_.empty()) checkQueued(context);
  }

 private:
  /// The lengths, if any, then each token tensor in the signature's order.
  struct Copy {
    Buffer values;
    size_t capacity = 0;
    std::unique_ptr<Fence> arrived;
    int64_t steps = 0, batch = 0;
    bool hasLengths = false;
  };

  void checkQueued(const char* context);
  void check(const Copy& copy) const;

  const Signature& signature_;
  const Platform& platform_;
  std::list<Copy> queued_, spare_;
};

}  // namespace rnnc

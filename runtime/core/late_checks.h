// Checks tokens and lengths that are in device memory, without making the host wait for them.
#pragma once

#include "runtime/core/executable.h"

namespace rnnc {

/// The device scans each call's integers, and leaves the first fault where the host can read it. A graph that holds
/// the call scans them at each replay.
class LateChecks {
 public:
  LateChecks(const Signature& signature, const Platform& platform) : signature_(signature), platform_(platform) {}

  /// Only the first call that has integers allocates. The states must be scanned before the call overwrites them.
  void queueStates(const Call& call) { queueTokens(call, /*ofStates=*/true); }
  /// The lengths, the inputs and the statics.
  void queueInputs(const Call& call);

  /// Throws, once, for a fault that has arrived. `context` ends the message.
  void checkArrived(const char* context) {
    if (fault_) checkFault(context);
  }

 private:
  void queueTokens(const Call& call, bool ofStates);
  void scan(const IntegerScan& integers, Stream stream);
  void checkFault(const char* context);

  const Signature& signature_;
  const Platform& platform_;
  /// An IntegerFault.
  Buffer fault_;
};

}  // namespace rnnc

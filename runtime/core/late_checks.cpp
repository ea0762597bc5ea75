#include "runtime/core/late_checks.h"

#include <atomic>

#include "runtime/core/binding.h"
#include "runtime/core/growing_buffer.h"
#include "support/text.h"

namespace rnnc {
namespace {

constexpr int64_t kLengths = -1;

}  // namespace

void LateChecks::queueInputs(const Call& call) {
  if (call.lengths) scan({call.lengths, call.batch, call.steps + 1, nullptr, call.batch, kLengths}, call.stream);
  queueTokens(call, /*ofStates=*/false);
}

void LateChecks::queueTokens(const Call& call, bool ofStates) {
  for (int64_t i = 0; i < std::ssize(signature_.tensors); ++i) {
    const TensorSpec& spec = signature_.tensors[i];
    if (spec.tokenLimit == 0 || (spec.role == Role::State) != ofStates) continue;
    const int64_t count = shapeOf(spec, call.steps, call.batch).elements();
    scan({static_cast<const int64_t*>(call.tensors[i]), count, spec.tokenLimit, spec.perStep ? call.lengths : nullptr,
          call.batch, i},
         call.stream);
  }
}

void LateChecks::scan(const IntegerScan& integers, Stream stream) {
  if (integers.count == 0) return;
  if (!fault_) {
    if (platform_.isCapturing(stream)) refuseColdCapture();
    fault_ = platform_.allocatePinned(sizeof(IntegerFault));
    new (fault_.get()) IntegerFault();
  }
  platform_.scanIntegers(integers, static_cast<IntegerFault*>(fault_.get()), stream);
}

void LateChecks::checkFault(const char* context) {
  auto& shared = *static_cast<IntegerFault*>(fault_.get());
  const std::atomic_ref state(shared.state);
  if (state.load() != IntegerFault::Reported) return;
  const IntegerScan integers = shared.scan;
  const int64_t index = shared.index, value = shared.value;
  state.store(IntegerFault::None);
  fail("{}{}",
       integers.tensor == kLengths ? describeBadLength(index, value, integers.limit - 1)
                                   : describeBadToken(signature_.tensors[integers.tensor], index, integers.batch, value,
                                                      integers.lengths != nullptr),
       context);
}

}  // namespace rnnc

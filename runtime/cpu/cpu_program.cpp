#include "runtime/cpu/cpu_program.h"

#include <array>

#include "runtime/cpu/call_history.h"
#include "support/abi/float_mode.h"
#include "support/trace.h"

namespace rnnc::tasks {
namespace {

/// A thread remembers a few kinds of call, and a new kind replaces the oldest.
CallHistory& historyOf(const CpuExecutable& code, const void* packed, const CallShape& shape) {
  using Kind = std::tuple<const CpuExecutable*, const void*, int64_t, int64_t, int>;
  constexpr size_t kKinds = 16;
  thread_local std::array<std::pair<Kind, CallHistory>, kKinds> known;
  thread_local size_t seen = 0;
  const Kind kind{&code, packed, shape.steps, shape.batch, shape.threads};
  for (auto& [other, history] : known) {
    if (other == kind) return history;
  }
  return (known[seen++ % kKinds] = {kind, {}}).second;
}

}  // namespace

static_assert(kBufferAlignment % CpuEntryPoints::kAlignment == 0);

CpuExecutable::CpuExecutable(Signature signature, Precision precision, Code code, Placer placer,
                             std::shared_ptr<void> keepAlive)
    : Executable(std::move(signature), precision, Device::Cpu, hostPlatform()),
      code_(std::move(code)),
      placer_(std::move(placer)),
      keepAlive_(std::move(keepAlive)) {}

Division CpuExecutable::divisionOf(const CallShape& shape) const {
  const Placement* placement = placed(shape);
  return placement ? placement->division : divide(code_.graph, shape);
}

void CpuExecutable::pack(size_t, void* const* tensors, void* packed, Stream) const {
  const trace::Span span("pack weights");
  const FlushDenormals mode;
  code_.entryPoints.prepare(tensors, packed);
}

Needs CpuExecutable::needs(int64_t steps, int64_t batch, int threads) const {
  const CallShape shape{steps, batch, threads};
  Division division = divisionOf(shape);
  const int workers = division.workers();
  division.members = membersIfAwake(code_.graph, division, shape);
  return {.scratchBytes = scratchBytes(code_.graph, division, steps, batch), .workers = workers};
}

void CpuExecutable::run(const Call& call, const void* packed, void* scratch) const {
  const CallShape shape{call.steps, call.batch, call.threads};
  const Placement* placement = placed(shape);
  const trace::Span span("call");
  Division division = divisionOf(shape);
  CallHistory& history = historyOf(*this, packed, shape);
  const auto runAll = [&] {
    tasks::run(code_, division, placement ? placement->homes : std::span<const int>(), call, packed, scratch,
               trace::isOn() ? tracer(code_.graph) : nullptr, history.nextSweep());
  };
  const int members = trace::isOn() ? division.members : membersIfAwake(code_.graph, division, shape);
  if (members == division.members) return runAll();
  const CallHistory::Time began = CallHistory::Time::clock::now();
  if (history.sharesAt(began)) division.members = members;
  runAll();
  history.record(began, CallHistory::Time::clock::now());
}

}  // namespace rnnc::tasks

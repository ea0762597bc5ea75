#include "runtime/cpu/cpu_program.h"

#include "support/abi/float_mode.h"
#include "support/trace.h"

namespace rnnc::tasks {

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
  const Division division = divisionOf({steps, batch, threads});
  return {.scratchBytes = scratchBytes(code_.graph, division, steps, batch), .workers = division.workers()};
}

void CpuExecutable::run(const Call& call, const void* packed, void* scratch) const {
  const CallShape shape{call.steps, call.batch, call.threads};
  const Placement* placement = placed(shape);
  const trace::Span span("call");
  tasks::run(code_, divisionOf(shape), placement ? placement->homes : std::span<const int>(), call, packed, scratch,
             trace::isOn() ? tracer(code_.graph) : nullptr);
}

}  // namespace rnnc::tasks

#include "runtime/core/executable.h"
#include "runtime/cpu/tasks/program.h"
#include "runtime/programs.h"
#include "support/abi/float_mode.h"
#include "support/text.h"
#include "support/trace.h"

namespace rnnc {
namespace {

static_assert(kBufferAlignment % CpuEntryPoints::kAlignment == 0);

class CpuExecutable : public Executable {
 public:
  CpuExecutable(Signature signature, Precision precision, CpuEntryPoints code, std::shared_ptr<void> keepAlive)
      : Executable(std::move(signature), precision, Device::Cpu, hostPlatform()),
        code_(code),
        keepAlive_(std::move(keepAlive)) {}

  int64_t packedBytes(size_t) const override { return code_.packedBytes(); }

  void pack(size_t, void* const* tensors, void* packed, Stream) const override {
    const trace::Span span("pack weights");
    const FlushDenormals mode;
    code_.prepare(tensors, packed);
  }

  Needs needs(int64_t steps, int64_t batch, int threads) const override {
    return {.scratchBytes = code_.scratchBytes(steps, batch, threads),
            .workers = static_cast<int>(code_.workers(steps, batch, threads))};
  }

  void run(const Call& call, const void* packed, void* scratch) const override {
    tasks::runInOrder(code_, call.threads, call, packed, scratch);
  }

 private:
  CpuEntryPoints code_;
  std::shared_ptr<void> keepAlive_;
};

class ScheduledExecutable final : public CpuExecutable {
 public:
  ScheduledExecutable(Signature signature, Precision precision, tasks::Code code, std::optional<tasks::Tuning> tuning,
                      std::shared_ptr<void> keepAlive)
      : CpuExecutable(std::move(signature), precision, code.entryPoints, std::move(keepAlive)),
        code_(std::move(code)),
        tuning_(std::move(tuning)) {}

  const tasks::Code& code() const { return code_; }
  bool isTuned(const tasks::CallShape& shape) const { return tuning_ && tuning_->covers(shape); }

  tasks::Division divisionOf(const tasks::CallShape& shape) const {
    return isTuned(shape) ? tuning_->placement->division : tasks::divide(code_.graph, shape);
  }

  Needs needs(int64_t steps, int64_t batch, int threads) const override {
    const tasks::Division division = divisionOf({steps, batch, threads});
    return {.scratchBytes = tasks::scratchBytes(code_.graph, division, steps, batch), .workers = division.workers()};
  }

  void run(const Call& call, const void* packed, void* scratch) const override {
    const tasks::CallShape shape{call.steps, call.batch, call.threads};
    const trace::Span span("call");
    tasks::run(code_, divisionOf(shape), isTuned(shape) ? tuning_->placement->homes : std::span<const int>(), call,
               packed, scratch, trace::isOn() ? tasks::tracer(code_.graph) : nullptr);
  }

 private:
  tasks::Code code_;
  std::optional<tasks::Tuning> tuning_;
};

class HostExecutable final : public Executable {
 public:
  HostExecutable(Signature signature, Precision precision, HostFunction function)
      : Executable(std::move(signature), precision, Device::Reference, hostPlatform()),
        function_(std::move(function)) {}

  int64_t packedBytes(size_t) const override { return 0; }
  void pack(size_t, void* const*, void*, Stream) const override {}
  Needs needs(int64_t, int64_t, int) const override { return {}; }

  void run(const Call& call, const void*, void*) const override {
    function_(call.tensors, call.lengths, call.steps, call.batch);
  }

 private:
  HostFunction function_;
};

}  // namespace

Program makeCpuProgram(Signature signature, Precision precision, CpuEntryPoints entryPoints,
                       std::shared_ptr<void> keepAlive) {
  return Program(std::make_shared<CpuExecutable>(std::move(signature), precision, entryPoints, std::move(keepAlive)));
}

Program tasks::makeProgram(Signature signature, Precision precision, Code code, std::optional<Tuning> tuning,
                           std::shared_ptr<void> keepAlive) {
  return Program(std::make_shared<ScheduledExecutable>(std::move(signature), precision, std::move(code),
                                                       std::move(tuning), std::move(keepAlive)));
}

const tasks::Code* tasks::codeOf(const Program& program) {
  const auto* executable = dynamic_cast<const ScheduledExecutable*>(&program.executable());
  return executable ? &executable->code() : nullptr;
}

std::string tasks::describeCall(const Program& program, const CallShape& shape) {
  const auto& executable = dynamic_cast<const ScheduledExecutable&>(program.executable());
  return describe(executable.divisionOf(shape), shape.steps) + (executable.isTuned(shape) ? ", as tuned" : "");
}

std::string tasks::describe(const Division& division, int64_t steps) {
  const int64_t chunks = division.chunks(steps), depth = std::min(division.depth, chunks);
  return fmt::format("{} of {} on {} of the batch, in {} of {}{}", countOf(division.teams, "team"),
                     countOf(division.members, "thread"), countOf(division.tiles, "tile"), countOf(chunks, "chunk"),
                     countOf(std::min(division.chunk, steps), "step"),
                     depth > 1 ? fmt::format(", {} at a time", depth) : "");
}

Program makeHostProgram(Signature signature, Precision precision, HostFunction function) {
  return Program(std::make_shared<HostExecutable>(std::move(signature), precision, std::move(function)));
}

}  // namespace rnnc

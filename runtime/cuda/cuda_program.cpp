// Loads a model.cu, finds the variants of its plan that this GPU can run, and follows them.
#include <algorithm>
#include <cstdlib>

#include "runtime/core/load_plan.h"
#include "runtime/core/plan_interpreter.h"
#include "runtime/cuda/kernels.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/stream_sink.h"
#include "runtime/programs.h"
#include "support/text.h"

namespace rnnc::cuda {
namespace {

bool isTurnedOff(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting && std::string_view(setting) == "0";
}

/// A routine that has products keeps a workspace for each stream in front of the memory that it fills: the scratch or
/// the packing.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Gpu& gpu, plan::Plan plan, std::shared_ptr<const Module> module, const std::string& schedule)
      : Executable(plan.signature, plan.precision, Device::Cuda, gpu),
        gpu_(gpu),
        plan_(std::move(plan)),
        resolved_(plan::resolve(plan_)),
        module_(std::move(module)),
        functions_(resolved_.kernels.size()) {
    const Gpu::Scope scope(gpu_);
    std::string refusal;
    for (size_t i = 0; i < plan_.variants.size(); ++i) {
      if (!schedule.empty() && plan_.variants[i].schedule != schedule) continue;
      int multiprocessors = gpu.facts().multiprocessors;
      if (const auto why = loadVariant(i, multiprocessors)) {
        refusal = fmt::format("the schedule {} cannot be used on {}: {}", quote(plan_.variants[i].schedule),
                              gpu.facts().name, *why);
        continue;
      }
      const plan::ResolvedVariant& resolved = resolved_.variants[i];
      usable_.push_back({&plan_.variants[i], &resolved, multiprocessors,
                         std::vector<GraphCache>(isTurnedOff("RNNC_CUDA_GRAPHS") ? 0 : resolved.run.replayCount())});
    }
    if (usable_.empty()) throw Error(refusal);
  }

  size_t packingCount() const override { return plan_.packings.size(); }

  int64_t packedBytes(size_t packing) const override {
    return withWorkspaces(resolved_.prepares[packing], 1, plan_.packings[packing].bytes);
  }

  void pack(size_t packing, void* const* tensors, void* packed, Stream stream) const override {
    const plan::ResolvedRoutine& prepare = resolved_.prepares[packing];
    follow(prepare, stream, 1, packed, {}, [&](plan::Sink& sink) {
      prepare.execute({.tensors = tensors, .stream = stream}, pastWorkspaces(prepare, 1, packed), nullptr, 0, sink);
    });
  }

  Needs needs(int64_t steps, int64_t batch, int) const override {
    const Usable& chosen = choose(batch);
    const plan::ResolvedRoutine& routine = chosen.resolved->run;
    const auto [bytes, overlaps] = chosen.resolved->measure.measure(steps, batch);
    return {.packing = chosen.resolved->packing,
            .scratchBytes = withWorkspaces(routine, overlaps && usesStreams_ ? routine.streamCount() : 1, bytes),
            .schedule = chosen.variant->schedule};
  }

  void run(const Call& call, const void* packed, void* scratch) const override {
    const Usable& chosen = choose(call.batch);
    const plan::ResolvedRoutine& routine = chosen.resolved->run;
    int streams = usesStreams_ ? routine.streamCount() : 1;
    if (streams > 1 && !chosen.resolved->measure.measure(call.steps, call.batch).overlaps) streams = 1;
    follow(routine, call.stream, streams, scratch, chosen.graphs, [&](plan::Sink& sink) {
      routine.execute(call, pastWorkspaces(resolved_.prepares[chosen.resolved->packing], 1, packed),
                      pastWorkspaces(routine, streams, scratch), chosen.multiprocessors, sink);
    });
  }

 private:
  struct Usable {
    const plan::Variant* variant;
    const plan::ResolvedVariant* resolved;
    int multiprocessors;
    mutable std::vector<GraphCache> graphs;
  };

  /// A batch limit is only advice, so the last usable variant takes any batch.
  const Usable& choose(int64_t batch) const {
    const auto found = std::ranges::find_if(usable_, [&](const Usable& one) { return one.variant->suits(batch); });
    return found == usable_.end() ? usable_.back() : *found;
  }

  int64_t withWorkspaces(const plan::ResolvedRoutine& routine, int streams, int64_t bytes) const {
    if (routine.hasProducts() && __builtin_add_overflow(bytes, streams * Blas::workspaceBytes(gpu_.facts()), &bytes)) {
      fail("the call is too large: the size of its memory overflows 64 bits");
    }
    return bytes;
  }

  void* pastWorkspaces(const plan::ResolvedRoutine& routine, int streams, const void* memory) const {
    return static_cast<std::byte*>(const_cast<void*>(memory)) + withWorkspaces(routine, streams, 0);
  }

  /// Gives `execute` a sink that has all that the routine needs on so many streams.
  template <class Execute>
  void follow(const plan::ResolvedRoutine& routine, Stream caller, int streamCount, void* memory,
              std::span<GraphCache> graphs, const Execute& execute) const {
    const Gpu::Scope scope(gpu_);
    StreamSink::Means means{.gpu = gpu_, .functions = functions_, .graphs = graphs};
    for (int number = 0; routine.hasProducts() && number < streamCount; ++number) {
      means.multipliers[number] = {&oneFor<Blas>(gpu_, number), pastWorkspaces(routine, number, memory)};
    }
    std::optional<LaunchTimer> timer;
    if (trace::isOn() && !gpu_.isCapturing(caller)) means.timer = &timer.emplace(gpu_, caller);
    CallStreams streams(gpu_, caller);
    streams.fork(streamCount, routine.eventCount());
    StreamSink sink(means, streams);
    execute(sink);
    streams.join();
    if (timer) timer->finish();
  }

  /// Returns why this GPU cannot run the variant, if it cannot. `multiprocessors` is as for prepareLaunch.
  std::optional<std::string> loadVariant(size_t index, int& multiprocessors) {
    const plan::Variant& variant = plan_.variants[index];
    if (gpu_.facts().arch < variant.minArch) {
      return fmt::format("it needs sm_{} or later, not sm_{}", variant.minArch, gpu_.facts().arch);
    }
    if (auto why = checkSharedMemory(gpu_.facts(), variant.sharedBytes)) return why;
    const plan::ResolvedVariant& resolved = resolved_.variants[index];
    const plan::ResolvedRoutine& prepare = resolved_.prepares[resolved.packing];
    for (const plan::ResolvedRoutine* routine : {&prepare, &resolved.run}) {
      for (const auto& [kernel, step] : routine->kernelUses()) {
        if (!functions_[kernel]) functions_[kernel] = module_->function(step->kernel);
        if (auto why = prepareLaunch(gpu_.facts(), functions_[kernel], *step, multiprocessors)) return why;
      }
    }
    if (multiprocessors >= variant.minMultiprocessors) return std::nullopt;
    return fmt::format("it needs {} SMs, but can have {}", variant.minMultiprocessors, multiprocessors);
  }

  const Gpu& gpu_;
  plan::Plan plan_;
  plan::ResolvedPlan resolved_;
  /// A forward and a backward program share one.
  std::shared_ptr<const Module> module_;
  /// By ResolvedPlan::kernels. Null if only a variant that is out of reach uses it.
  std::vector<CUfunction> functions_;
  std::vector<Usable> usable_;
  bool usesStreams_ = !isTurnedOff("RNNC_CUDA_STREAMS");
};

void requireSchedule(const plan::Plan& plan, const std::string& schedule) {
  std::vector<std::string_view> names;
  for (const plan::Variant& variant : plan.variants) {
    if (variant.schedule == schedule) return;
    if (std::ranges::count(names, variant.schedule) == 0) names.emplace_back(variant.schedule);
  }
  fail("the schedule {} cannot be used: the model was compiled without it, and has {}", quote(schedule),
       quoteAll(names));
}

}  // namespace
}  // namespace rnnc::cuda

rnnc::Program rnnc::makeCudaProgram(const std::string& modelCu, const std::string& schedule) {
  const plan::Plan plan = plan::extract(modelCu);
  if (!schedule.empty()) cuda::requireSchedule(plan, schedule);
  if (!schedule.empty() && plan.backward) cuda::requireSchedule(*plan.backward, schedule);
  const cuda::Gpu& gpu = cuda::Gpu::current();
  const auto module = std::make_shared<const cuda::Module>(gpu, cuda::compileForDevice(modelCu, gpu.facts().arch));
  const auto load = [&](const plan::Plan& one) {
    return Program(std::make_shared<cuda::CudaExecutable>(gpu, one, module, schedule));
  };
  return plan.backward ? Program(load(plan), load(*plan.backward)) : load(plan);
}

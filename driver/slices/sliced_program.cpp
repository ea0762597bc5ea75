#include <algorithm>

#include "driver/slices/slice_batch.h"
#include "runtime/cpu/tasks/division.h"

namespace rnnc::slices {
namespace {

// Runs can end only between windows. But a CPU's window should stay in its cache, and a GPU's must pay for a wait.
constexpr int64_t kLeastWindowsPerSlice = 8, kMostCpuWindowSteps = 256, kMostGpuWindowSteps = 2048;

using tasks::ceilDiv;

class SlicedExecutable final : public Executable {
 public:
  SlicedExecutable(const Program& model, Plan plan, int64_t slices)
      : Executable(model.signature(), model.precision(), model.device(), model.executable().platform()),
        owner_(model),
        model_(model.executable()),
        plan_(std::move(plan)),
        slices_(slices) {}

  size_t packingCount() const override { return model_.packingCount(); }
  int64_t packedBytes(size_t packing) const override { return model_.packedBytes(packing); }

  void pack(size_t packing, void* const* tensors, void* packed, Stream stream) const override {
    model_.pack(packing, tensors, packed, stream);
  }

  Needs needs(int64_t steps, int64_t batch, int threads) const override {
    Needs needs = model_.needs(steps, batch, threads);
    const Cut cut = cutOf(device(), slices_, steps);
    if (plan_.method == Method::Serial || cut.slices == 1) return needs;
    const SliceBatch layout(model_, plan_, cut, {nullptr, nullptr, steps, batch, threads, {}}, nullptr);
    const Needs sliced = model_.needs(cut.windowSteps, cut.slices * batch, threads);
    needs.scratchBytes = std::max(needs.scratchBytes, layout.scratchBytes());
    needs.workers = sliced.workers;
    needs.schedule = sliced.schedule;
    return needs;
  }

  void run(const Call& call, const void* packed, void* scratch) const override {
    const SliceReport report = runAndReport(call, packed, scratch);
    if (call.sliceReport) *call.sliceReport = report;
  }

 private:
  SliceReport runAndReport(const Call& call, const void* packed, void* scratch) const {
    const auto serially = [&](std::string_view why) {
      model_.run(call, packed, scratch);
      return SliceReport{.rounds = 1, .serialSteps = call.steps, .whySerial = why};
    };
    if (plan_.method == Method::Serial) return serially(plan_.whySerial);
    const Cut cut = cutOf(device(), slices_, call.steps);
    if (cut.slices == 1) return serially(kTooShort);
    if (platform().isCapturing(call.stream)) return serially(kCaptured);

    SliceBatch batch(model_, plan_, cut, call, scratch);
    if (!batch.start(packed)) return serially("a length is out of range");
    return runFromGuesses(batch, model_, call.threads);
  }

  Program owner_;
  const Executable& model_;
  Plan plan_;
  int64_t slices_;
};

}  // namespace

Cut cutOf(Device device, int64_t slices, int64_t steps) {
  if (steps < 2) return {};
  slices = std::min(slices, steps);
  // Long slices are whole windows, or the last would be short by the sum of the others' excess.
  const int64_t most = device == Device::Cuda ? kMostGpuWindowSteps : kMostCpuWindowSteps,
                slice = ceilDiv(steps, slices);
  Cut cut{.windowSteps = slice > kLeastWindowsPerSlice * most ? ceilDiv(slice, ceilDiv(slice, most))
                                                              : std::max<int64_t>(slice / kLeastWindowsPerSlice, 1)};
  cut.windows = ceilDiv(steps, cut.windowSteps);
  cut.windowsPerSlice = ceilDiv(cut.windows, slices);
  cut.slices = ceilDiv(cut.windows, cut.windowsPerSlice);
  return cut;
}

Program makeSlicedProgram(const Program& serial, Plan plan, int64_t slices) {
  return Program(std::make_shared<SlicedExecutable>(serial, std::move(plan), slices));
}

}  // namespace rnnc::slices

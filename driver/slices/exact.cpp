// Exact slices are a model in which chunk-scans has made prefix scans. It gives what the serial model would unless its
// slopes magnify rounding errors or its states leave the finite numbers. It tells of both, and the call then begins
// again.
#include <algorithm>
#include <cmath>

#include "driver/slices/slices.h"
#include "runtime/core/executable.h"
#include "support/abi/specs.h"

namespace rnnc::slices {
namespace {

class ExactExecutable final : public Executable {
 public:
  ExactExecutable(const Program& serial, const Program& chunked, int64_t rounds, int64_t slices)
      : Executable(serial.signature(), serial.precision(), serial.device(), serial.executable().platform()),
        owners_{serial, chunked},
        serial_(serial.executable()),
        chunked_(chunked.executable()),
        rounds_(rounds),
        slices_(slices) {}

  size_t packingCount() const override { return serial_.packingCount() + chunked_.packingCount(); }

  int64_t packedBytes(size_t packing) const override {
    const size_t serial = serial_.packingCount();
    return packing < serial ? serial_.packedBytes(packing) : chunked_.packedBytes(packing - serial);
  }

  void pack(size_t packing, void* const* tensors, void* packed, Stream stream) const override {
    const size_t serial = serial_.packingCount();
    if (packing < serial) return serial_.pack(packing, tensors, packed, stream);
    chunked_.pack(packing - serial, withGrowth(tensors, nullptr).data(), packed, stream);
  }

  Needs needs(int64_t steps, int64_t batch, int threads) const override {
    const Needs serial = serial_.needs(steps, batch, threads);
    if (steps < 2) return serial;
    Needs needs = chunked_.needs(steps, batch, threads);
    needs.packing += serial_.packingCount();
    needs.scratchBytes = static_cast<int64_t>(ownBytes(batch)) +
                         std::max(needs.scratchBytes, packedBytesOf(serial) + serial.scratchBytes);
    return needs;
  }

  void run(const Call& call, const void* packed, void* scratch) const override {
    const std::string_view why = runInChunks(call, packed, static_cast<std::byte*>(scratch));
    if (call.steps < 2) {
      serial_.run(call, packed, scratch);
    } else if (!why.empty()) {
      // That is rare, so it has no weights waiting for it.
      const Needs needs = serial_.needs(call.steps, call.batch, call.threads);
      serial_.pack(needs.packing, call.tensors, scratch, call.stream);
      serial_.run(call, scratch, static_cast<std::byte*>(scratch) + packedBytesOf(needs));
    }
    if (!call.sliceReport) return;
    *call.sliceReport = why.empty()
                            ? SliceReport{.slices = std::min(slices_, call.steps), .rounds = rounds_, .exact = true}
                            : SliceReport{.rounds = 1, .serialSteps = call.steps, .whySerial = why};
  }

 private:
  int64_t packedBytesOf(const Needs& serial) const {
    return static_cast<int64_t>(alignBuffer(serial_.packedBytes(serial.packing)));
  }

  std::vector<void*> withGrowth(void* const* tensors, void* growth) const {
    std::vector<void*> all(tensors, tensors + signature().tensors.size());
    all.push_back(growth);
    return all;
  }

  /// Of a tensor that a call changes, and would need again as it was.
  static size_t bytesToKeep(const TensorSpec& spec, int64_t batch) {
    if (spec.role != Role::State && spec.role != Role::Gradient) return 0;
    return shapeOf(spec, 0, batch).elements() * elementBytes(dtypeOf(spec));
  }

  /// The scratch memory starts with the growth, and then has copies of those tensors.
  size_t ownBytes(int64_t batch) const {
    size_t bytes = alignBuffer(batch * sizeof(float));
    for (const TensorSpec& spec : signature().tensors) bytes += alignBuffer(bytesToKeep(spec, batch));
    return bytes;
  }

  void copyChanged(const Call& call, std::byte* scratch, bool aside) const {
    std::byte* copy = scratch + alignBuffer(call.batch * sizeof(float));
    for (size_t slot = 0; slot < signature().tensors.size(); ++slot) {
      const size_t bytes = bytesToKeep(signature().tensors[slot], call.batch);
      if (bytes == 0) continue;
      platform().copy(aside ? copy : call.tensors[slot], platform().memory(), aside ? call.tensors[slot] : copy,
                      platform().memory(), bytes, call.stream);
      copy += alignBuffer(bytes);
    }
  }

  /// Or leaves the states and gradients as they were, and says why.
  std::string_view runInChunks(const Call& call, const void* packed, std::byte* scratch) const {
    if (call.steps < 2) return kTooShort;
    if (platform().isCapturing(call.stream)) return kCaptured;
    copyChanged(call, scratch, true);
    const std::vector<void*> tensors = withGrowth(call.tensors, scratch);
    Call own = call;
    own.tensors = tensors.data();
    chunked_.run(own, packed, scratch + ownBytes(call.batch));

    std::vector<float> growth(call.batch);
    platform().copy(growth.data(), Memory::Host, scratch, platform().memory(), growth.size() * sizeof(float),
                    call.stream);
    platform().synchronize(call.stream);
    const auto past = std::ranges::find_if_not(growth, [](float each) { return each <= kMostGrowth; });
    if (past == growth.end()) return {};
    copyChanged(call, scratch, false);
    return std::isfinite(*past) ? "slopes above 1 would magnify rounding errors"
                                : "a state is not finite at the end of a chunk";
  }

  std::array<Program, 2> owners_;
  const Executable &serial_, &chunked_;
  int64_t rounds_, slices_;
};

}  // namespace

Program makeExactProgram(const Program& serial, const Program& chunked, const Plan& plan, int64_t slices) {
  return Program(std::make_shared<ExactExecutable>(serial, chunked, plan.rounds, slices));
}

}  // namespace rnnc::slices

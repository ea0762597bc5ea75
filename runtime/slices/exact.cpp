// Where a slice takes each element of a state from h to slope * h + offset, the start of every slice follows from the
// slopes and offsets before it.
#include <cmath>
#include <numeric>

#include "runtime/slices/slice_batch.h"

namespace rnnc::slices {
namespace {

/// False if a start is not finite. The steps themselves may yet give one that is, as 0 * 2 * 2 * ... does.
bool stageStarts(SliceBatch& batch, const std::string& name) {
  const SliceBatch::Tensor& state = batch.tensor(name);
  const Floats slopes = batch.stagedRows(batch.tensor(std::string(kSlopePrefix) + name));
  const Floats offsets = batch.stagedRows(batch.tensor(std::string(kOffsetPrefix) + name));
  const Floats initial = batch.callersRows(state);
  const int64_t slices = batch.cut().slices;

  Floats starts(slopes.size());
  for (size_t element = 0; element < initial.size(); ++element) {
    double value = initial[element];
    for (int64_t turn = 0; turn < slices; ++turn) {
      const size_t at = (state.end == End::Last ? turn : slices - 1 - turn) * initial.size() + element;
      starts[at] = static_cast<float>(value);
      if (!std::isfinite(starts[at])) return false;
      value = slopes[at] * value + offsets[at];
    }
  }
  batch.stage(state, starts);
  return true;
}

}  // namespace

std::optional<SliceReport> runExactly(SliceBatch& batch, const Plan& plan) {
  std::vector<int64_t> windows(batch.cut().windows);
  std::iota(windows.begin(), windows.end(), 0);
  batch.gather(windows);
  for (const Program& stage : plan.stages) {
    for (const TensorSpec& spec : stage.signature().tensors) {
      if (spec.role == Role::State && !stageStarts(batch, spec.name)) return std::nullopt;
    }
    batch.run(stage.executable());
  }
  batch.scatter();
  batch.finish();
  return SliceReport{.slices = batch.cut().slices, .rounds = std::ssize(plan.stages), .exact = true};
}

}  // namespace rnnc::slices

// Where a slice takes each element of a state from h to slope * h + offset, the start of every slice follows from the
// slopes and offsets before it. Those are rounded, so each slice must then be seen to end where the next one began.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "driver/slices/slice_batch.h"

namespace rnnc::slices {
namespace {

bool isFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

size_t sliceAt(const SliceBatch& batch, const SliceBatch::Tensor& state, int64_t turn) {
  return state.end == End::Last ? turn : batch.cut().slices - 1 - turn;
}

Floats startsOf(SliceBatch& batch, const std::string& name) {
  const SliceBatch::Tensor& state = batch.tensor(name);
  const Floats slopes = batch.stagedRows(batch.tensor(std::string(kSlopePrefix) + name));
  const Floats offsets = batch.stagedRows(batch.tensor(std::string(kOffsetPrefix) + name));
  const Floats initial = batch.callersRows(state);

  Floats starts(slopes.size());
  for (size_t element = 0; element < initial.size(); ++element) {
    double value = initial[element];
    for (int64_t turn = 0; turn < batch.cut().slices; ++turn) {
      const size_t at = sliceAt(batch, state, turn) * initial.size() + element;
      starts[at] = static_cast<float>(value);
      value = slopes[at] * value + offsets[at];
    }
  }
  return starts;
}

/// An element may have been far larger inside the slice than at its ends, so a typical one of the state bounds its
/// scale from below.
bool joins(std::span<const float> start, std::span<const float> end, std::span<const float> next, float tolerance) {
  if (!isFinite(end)) return false;
  Floats sizes(end.size());
  std::ranges::transform(start, end, sizes.begin(),
                         [](float a, float b) { return std::max(std::abs(a), std::abs(b)); });
  Floats ordered = sizes;
  const auto median = ordered.begin() + (std::ssize(ordered) - 1) / 2;
  std::ranges::nth_element(ordered, median);
  const float floor = std::max(*median, std::min(std::ranges::max(sizes), 1.0F));
  for (size_t i = 0; i < end.size(); ++i) {
    if (std::abs(end[i] - next[i]) > tolerance * std::max(sizes[i], floor)) return false;
  }
  return true;
}

bool allJoin(SliceBatch& batch, const std::string& name, const Floats& starts) {
  const SliceBatch::Tensor& state = batch.tensor(name);
  const Floats ends = batch.stagedRows(state);
  // A few roundings at each step, which add up as a random walk.
  const float tolerance =
      std::max(toleranceOf(Precision::F32), 0x1p-21F * std::sqrt(static_cast<float>(batch.cut().windowSteps)));
  for (int64_t turn = 0; turn + 1 < batch.cut().slices; ++turn) {
    for (int64_t b = 0; b < batch.sequences(); ++b) {
      const auto rowOf = [&](const Floats& rows, int64_t at) {
        return std::span(rows).subspan((sliceAt(batch, state, at) * batch.sequences() + b) * state.width(),
                                       state.width());
      };
      if (!joins(rowOf(starts, turn), rowOf(ends, turn), rowOf(starts, turn + 1), tolerance)) return false;
    }
  }
  return true;
}

/// Returns why the stage's results cannot be used, or "".
std::string_view runStage(SliceBatch& batch, const Program& stage) {
  std::map<std::string, Floats> starts;
  for (const TensorSpec& spec : stage.signature().tensors) {
    if (spec.role != Role::State) continue;
    const Floats& rows = starts[spec.name] = startsOf(batch, spec.name);
    // The steps themselves may yet give a finite state, as 0 * 2 * 2 * ... does.
    if (!isFinite(rows)) return "a state is not finite where a slice starts";
    batch.stage(batch.tensor(spec.name), rows);
  }
  batch.run(stage.executable());
  const bool joined =
      std::ranges::all_of(starts, [&](const auto& one) { return allJoin(batch, one.first, one.second); });
  return joined ? "" : "rounding kept a slice from ending where the next began";
}

}  // namespace

SliceReport runExactly(SliceBatch& batch, const Plan& plan) {
  std::vector<int64_t> windows(batch.cut().windows);
  std::iota(windows.begin(), windows.end(), 0);
  batch.gather(windows);
  batch.keepGradients();
  for (const Program& stage : plan.stages) {
    if (const std::string_view why = runStage(batch, stage); !why.empty()) {
      batch.restoreGradients();
      return {.whySerial = why};
    }
  }
  batch.scatter();
  batch.finish();
  return SliceReport{.slices = batch.cut().slices, .rounds = std::ssize(plan.stages), .exact = true};
}

}  // namespace rnnc::slices

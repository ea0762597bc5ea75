// Slices from guessed states. Each window remembers the states from which its outputs were last computed. A run goes
// from window to window, and ends where it brings states that meet those. So once no run is left, every window follows
// from the one before it, and the first from the initial states.
#include <algorithm>
#include <cmath>

#include "driver/slices/slice_batch.h"
#include "support/interrupts.h"

namespace rnnc::slices {
namespace {

// In slices' lengths.
constexpr int kMostReruns = 4;

/// The tolerance is a share of the largest element or 1, whichever is less, so neither a state of tiny values nor one
/// huge element hides a miss. A larger element may still differ as f32 can. What is not finite meets nothing.
bool meet(std::span<const float> left, std::span<const float> right, float tolerance) {
  float floor = 0;
  for (const float value : left) floor = std::max(floor, std::min(std::abs(value), 1.0F));
  return std::ranges::equal(left, right, [&](float a, float b) {
    return std::isfinite(a) &&
           std::abs(a - b) <= std::max(tolerance * floor, toleranceOf(Precision::F32) * std::abs(a));
  });
}

class Guesser {
 public:
  Guesser(SliceBatch& batch, const Executable& model, int threads)
      : batch_(batch), model_(model), cut_(batch.cut()), starts_(cut_.windows) {
    for (const TensorSpec& spec : model.signature().tensors) {
      if (spec.role != Role::State) continue;
      states_.push_back(&batch.tensor(spec.name));
      initial_.push_back(batch.callersRows(*states_.back()));
    }
    for (int64_t slice = 0; slice < cut_.slices; ++slice) runs_.push_back({slice * cut_.windowsPerSlice, 0, initial_});

    // A GPU runs all the slices in about the time of one. A CPU pays for each, so it holds them back until a trial
    // run, which starts one window ahead of the true one, has been met.
    onTrial_ = model.device() != Device::Cuda;
    mostPatience_ = cut_.windowsPerSlice * (onTrial_ ? std::clamp(threads - 1, 1, kMostReruns) : kMostReruns);
    patience_ = onTrial_ ? std::max<int64_t>(cut_.windowsPerSlice / 8, 1) : mostPatience_;
    if (onTrial_ && cut_.windowsPerSlice > 1) runs_.insert(runs_.begin() + 1, {1, 1, initial_});
  }

  SliceReport run() {
    SliceReport report{.slices = cut_.slices};
    while (!runs_.empty()) {
      Interruptible::checkIfDue();
      const std::vector<Run*> going = chooseRuns();
      if (going.size() == 1 || onTrial_) report.serialSteps += batch_.stepsOf(windowAt(going.front()->place));
      if (going.size() == 1 && runs_.size() > 1) report.whySerial = "the slices did not meet soon enough";
      advance(going);
      for (const Run* run : going) report.rounds = std::max(report.rounds, (run->done - 1) / cut_.windowsPerSlice + 1);
      endRuns();
    }
    batch_.finish();
    if (!onTrial_) return report;
    return {1, 1, report.serialSteps, false, "a trial run from a guessed state was not met soon enough"};
  }

 private:
  /// For each state, [B, N].
  using States = std::vector<Floats>;

  struct Run {
    /// Its next window, counted in the direction that the states run; and how many it has done.
    int64_t place, done;
    States states;
    /// Since it was last compared.
    bool hasMoved = false;
  };

  bool runsForward() const { return states_.front()->end == End::Last; }
  int64_t windowAt(int64_t place) const { return runsForward() ? place : cut_.windows - 1 - place; }
  int64_t rerunOf(const Run& run) const { return run.done - cut_.windowsPerSlice; }

  /// Whether a sequence has steps on both sides of the boundary before this place.
  bool crosses(int64_t sequence, int64_t place) const {
    const int64_t boundary = (runsForward() ? place : cut_.windows - place) * cut_.windowSteps;
    return boundary > 0 && boundary < batch_.lengthOf(sequence);
  }

  bool trialGoesOn() const { return runs_.front().done <= std::min(mostPatience_, cut_.windows / 4); }

  /// The first run is on the true path, so its work is never lost.
  std::vector<Run*> chooseRuns() {
    std::vector<Run*> going = {&runs_.front()};
    for (size_t i = 1; i < runs_.size(); ++i) {
      if (onTrial_ ? i == 1 && trialGoesOn() : rerunOf(runs_[i]) < patience_) going.push_back(&runs_[i]);
    }
    return going;
  }

  void advance(std::span<Run* const> going) {
    std::vector<int64_t> windows;
    for (const Run* run : going) windows.push_back(windowAt(run->place));
    batch_.choose(windows);
    for (size_t i = 0; i < states_.size(); ++i) {
      const int64_t width = states_[i]->width();
      Floats rows;
      for (const Run* run : going) {
        for (int64_t b = 0; b < batch_.sequences(); ++b) {
          const auto row = (crosses(b, run->place) ? run->states : initial_)[i].begin() + b * width;
          rows.insert(rows.end(), row, row + width);
        }
      }
      batch_.stage(*states_[i], rows);
    }
    batch_.run();

    for (Run* run : going) {
      starts_[run->place++] = run->states;
      ++run->done;
      run->hasMoved = true;
    }
    for (size_t i = 0; i < states_.size(); ++i) {
      const Floats rows = batch_.stagedRows(*states_[i]);
      const size_t count = initial_[i].size();
      for (size_t j = 0; j < going.size(); ++j) std::copy_n(&rows[j * count], count, going[j]->states[i].begin());
    }
  }

  bool hasMet(const Run& run) const {
    const States& earlier = starts_[run.place];
    if (earlier.empty()) return false;
    for (size_t i = 0; i < states_.size(); ++i) {
      const size_t width = states_[i]->width();
      for (int64_t b = 0; b < batch_.sequences(); ++b) {
        const auto rowOf = [&](const States& states) { return std::span(states[i]).subspan(b * width, width); };
        if (!crosses(b, run.place)) continue;
        const std::span<const float> now = rowOf(run.states), before = rowOf(earlier);
        const bool met = states_[i]->spec->isToken ? std::ranges::equal(now, before)
                                                   : meet(now, before, toleranceOf(model_.precision()));
        if (!met) return false;
      }
    }
    return true;
  }

  void endRuns() {
    // A run that has caught up with a waiting one has overwritten its work, and takes its place.
    runs_.erase(std::ranges::unique(runs_, {}, &Run::place).begin(), runs_.end());
    std::erase_if(runs_, [&](const Run& run) {
      if (run.place == cut_.windows) return true;
      if (!run.hasMoved || !hasMet(run)) return false;
      patience_ = std::clamp(2 * (std::exchange(onTrial_, false) ? run.done : rerunOf(run)), patience_, mostPatience_);
      return true;
    });
    for (Run& run : runs_) run.hasMoved = false;
    if (onTrial_ && !runs_.empty() && !trialGoesOn()) runs_.resize(1);
  }

  SliceBatch& batch_;
  const Executable& model_;
  Cut cut_;
  std::vector<const SliceBatch::Tensor*> states_;
  States initial_;
  /// By place. Empty until the window has run.
  std::vector<States> starts_;
  /// In the order of their places.
  std::vector<Run> runs_;
  /// How many windows past its own slice any run but the first may go, before it waits to be the first.
  int64_t patience_, mostPatience_;
  bool onTrial_;
};

}  // namespace

float toleranceOf(Precision precision) {
  if (precision == Precision::F32) return 2e-6F;
  return precision == Precision::Tf32 || precision == Precision::F16 ? 2e-4F : 2e-3F;
}

SliceReport runFromGuesses(SliceBatch& batch, const Executable& model, int threads) {
  return Guesser(batch, model, threads).run();
}

}  // namespace rnnc::slices

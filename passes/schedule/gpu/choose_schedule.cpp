// Gives each scan of a GPU program a schedule and tiles. The batch is not known yet, and a small one wants many blocks
// for each copy of the weights while a large one wants few. So a program may become four, each for some batches.
// More would gain little, and each costs NVRTC's time. Unless a schedule is forced, a stepwise copy comes last.
#include "passes/passes.h"
#include "passes/schedule/gpu/candidates.h"

namespace rnnc {
#define GEN_PASS_DEF_CHOOSESCHEDULEPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::schedule {
namespace {

using namespace kernel;

// Each counts the same in the choice. Larger batches are rare, and have stepwise to fall back on.
constexpr std::array<int64_t, 7> kUsualBatches = {1, 8, 16, 32, 64, 128, 256};
// What each further copy must gain, as a geometric mean over those batches.
constexpr double kWorthACopy = 1.05;
constexpr size_t kMostChoices = 4;

/// Moves each scan's twin to just after it, where only other scans lie between.
void gatherTwins(ProgramOp program) {
  SmallVector<JobOp> waiting;
  for (JobOp job : llvm::to_vector(program.getOps<JobOp>())) {
    const SetVector<Operation*> read = arraysReadBy(job);
    auto feedsJob = [&](Operation* other) {
      return llvm::any_of(arraysWrittenBy(cast<JobOp>(other)), [&](Operation* array) { return read.contains(array); });
    };
    if (!job.isScan()) waiting.clear();
    auto* twin = llvm::find_if(waiting, [&](JobOp earlier) {
      for (Operation* between = earlier; between != job; between = between->getNextNode()) {
        if (!isa<JobOp>(between) || feedsJob(between)) return false;
      }
      return areTwins(earlier, job);
    });
    if (twin != waiting.end()) {
      job->moveAfter(*twin);
      waiting.erase(twin);
    } else if (job.isScan()) {
      waiting.push_back(job);
    }
  }
}

/// Of equals, the first.
const Choice& fastestOf(const Candidates& candidates, ArrayRef<Choice> choices, int64_t batch) {
  return *llvm::min_element(choices, [&](const Choice& a, const Choice& b) {
    return candidates.weigh(a, batch) < candidates.weigh(b, batch);
  });
}

bool takesOnePass(const Choice& choice, int64_t batch) {
  return llvm::all_of(choice, [&](const Candidate* one) {
    return !one || (one->tiling.schedule != Schedule::Stepwise && one->cost.passes(batch) == 1);
  });
}

/// A few choices, those for smaller batches first.
SmallVector<Choice> pickChoices(const Candidates& candidates, ArrayRef<Choice> fallback, TargetAttr target) {
  SmallVector<Choice> winners;
  SmallVector<int64_t> batchesOfOnePass;
  for (const int64_t batch : kUsualBatches) {
    const Choice choice = candidates.bestFor(batch);
    if (!llvm::is_contained(winners, choice)) winners.push_back(choice);
    if (target.getTensorCores() && takesOnePass(choice, batch)) batchesOfOnePass.push_back(batch);
  }
  const auto scoreOf = [&](SmallVector<Choice> choices) {
    double logs = 0, penalties = static_cast<double>(choices.size());
    llvm::append_range(choices, fallback);
    for (const int64_t batch : kUsualBatches) {
      const Choice& taken = fastestOf(candidates, choices, batch);
      logs += std::log(candidates.weigh(taken, batch));
      // On tensor cores a step is mostly waits, which a second pass repeats. A needless one counts as a copy does.
      if (llvm::is_contained(batchesOfOnePass, batch) && !takesOnePass(taken, batch)) ++penalties;
    }
    return std::exp(logs / kUsualBatches.size()) * std::pow(kWorthACopy, penalties);
  };
  SmallVector<Choice> best;
  double least = HUGE_VAL;
  for (unsigned subset = 1; subset < 1U << winners.size(); ++subset) {
    SmallVector<Choice> choices;
    for (const auto& [index, winner] : llvm::enumerate(winners)) {
      if (subset >> index & 1) choices.push_back(winner);
    }
    if (choices.size() > kMostChoices) continue;
    if (const double score = scoreOf(choices); score < least) std::tie(least, best) = std::pair(score, choices);
  }
  return best;
}

/// Notes the batches at which a later one of the choices is faster than the first. A step's time rises in stairs, at
/// each new pass over time, so two choices can overtake each other several times.
void setBatches(ProgramOp program, const Candidates& candidates, ArrayRef<Choice> choices) {
  SmallVector<int64_t> gaps;
  for (int64_t batch = 1; batch <= kLargestBatch; ++batch) {
    if (&fastestOf(candidates, choices, batch) == choices.data()) continue;
    if (gaps.empty() || gaps.back() != batch - 1) gaps.append(2, batch);
    gaps.back() = batch;
  }
  if (!gaps.empty() && gaps.back() == kLargestBatch) {
    gaps.pop_back();
    program.setMaxBatch(gaps.pop_back_val() - 1);
  }
  if (!gaps.empty()) program.setExceptBatches(gaps);
}

/// Scans that are stepwise, or whose blocks send nothing, have no split to keep, and so set no bound.
double mostReceivedBy(const Choice& choice) {
  double most = 0;
  for (const Candidate* candidate : choice) {
    if (!candidate) continue;
    if (candidate->tiling.schedule == Schedule::Stepwise) return HUGE_VAL;
    most = std::max(most, candidate->cost.bytesReceived());
  }
  return most > 0 ? most : HUGE_VAL;
}

// Nearly every model with gradients has some element-wise scan, so lane is named only where there is nothing else.
std::string variantName(const Choice& choice) {
  std::set<Schedule> schedules;
  for (const Candidate* candidate : choice) {
    if (candidate) schedules.insert(candidate->tiling.schedule);
  }
  if (schedules.size() > 1 && schedules != std::set{Schedule::Lane, Schedule::Stepwise})
    schedules.erase(Schedule::Lane);
  return llvm::join(llvm::map_range(schedules, stringifySchedule), "+");
}

/// A forward program fills `forward`, and the backward one after it reads that.
LogicalResult scheduleProgram(ProgramOp program, TargetAttr target, const ScheduleOptions& options,
                              BytesByBatch& forward) {
  if (!program.getBackward()) forward.clear();
  if (options.forced) program.setVariant(stringifySchedule(*options.forced));
  if (llvm::none_of(program.getOps<JobOp>(), hasSteps)) return success();
  gatherTwins(program);
  const OwningOpRef<ProgramOp> trial = program.clone();
  const Candidates candidates(*trial, target, options, forward);
  if (failed(candidates.check())) return failure();

  SmallVector<Choice> fallback;
  if (!options.forced) fallback.push_back(candidates.stepwise());
  SmallVector<Choice> choices = pickChoices(candidates, fallback, target);
  llvm::erase_if(choices, [&](const Choice& choice) { return llvm::is_contained(fallback, choice); });
  llvm::append_range(choices, fallback);
  OpBuilder builder(program);
  for (const auto& [index, choice] : llvm::enumerate(choices)) {
    auto copy = cast<ProgramOp>(builder.clone(*program));
    candidates.apply(choice, copy);
    if (!options.forced) copy.setVariant(variantName(choice));
    setBatches(copy, candidates, ArrayRef(choices).drop_front(index));
    if (copy.getMaxBatch() == 0) copy.erase();
  }
  if (!program.getBackward()) {
    for (int64_t batch = 1; batch <= kLargestBatch; ++batch) {
      forward.push_back(mostReceivedBy(fastestOf(candidates, choices, batch)));
    }
  }
  program.erase();
  return success();
}

LogicalResult chooseSchedules(ModuleOp module, TargetAttr target, const ScheduleOptions& options) {
  if (!target.isGpu() || options.forced == Schedule::Stepwise) return success();
  for (ProgramOp program : allIn<ProgramOp>(module)) {
    // Forward scans are even and backward ones odd, so that a number holds whether or not both parts are here.
    int64_t number = program.getBackward() ? 1 : 0;
    bool exchanges = false;
    for (JobOp job : program.getOps<JobOp>()) {
      // Whoever forces a schedule cannot know which of their recurrences are only delays.
      exchanges |= job.delays();
      if (!hasSteps(job)) continue;
      job->setAttr(kScanAttribute, Builder(module).getI64IntegerAttr(std::exchange(number, number + 2 * kWideNumber)));
      exchanges |= ScanOutline(job).exchanges();
    }
    if (options.forced > Schedule::Block && !exchanges && !program.getBackward()) {
      return program.emitError() << "the schedule '" << stringifySchedule(*options.forced)
                                 << "' cannot be used: no recurrence has units that need each other's values";
    }
  }
  BytesByBatch forward;
  return success(llvm::all_of(allIn<ProgramOp>(module), [&](ProgramOp program) {
    return succeeded(scheduleProgram(program, target, options, forward));
  }));
}

struct ChooseSchedulePass : impl::ChooseSchedulePassBase<ChooseSchedulePass> {
  using Base::Base;

  void runOnOperation() override {
    const ScheduleOptions options{symbolizeSchedule(forced), reserves, remarkBatch};
    if (!forced.empty() && !options.forced) {
      getOperation().emitError() << "there is no schedule '" << forced << "'";
      return signalPassFailure();
    }
    const TargetAttr target = targetOf(getOperation());
    if (!target || failed(chooseSchedules(getOperation(), target, options))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::schedule

#include "passes/schedule/gpu/candidates.h"

#include "passes/schedule/gpu/chunks/chunk_schedule.h"
#include "passes/schedule/gpu/chunks/direct_results.h"
#include "passes/schedule/gpu/operands.h"
#include "passes/schedule/gpu/shares.h"
#include "passes/schedule/gpu/transfers.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

namespace {

// The estimates are rough, so a candidate must gain this much on one that is simpler or has fewer blocks.
constexpr double kClearGain = 1.05;
// The least certain estimates are those of cuBLAS on few rows, and of bytes on their way between blocks. So a scan must
// gain this much to take launches at every step though its weights fit on the chip,
constexpr double kWorthLaunches = 1.25;
// and a backward one to receive more than it would with the forward one's split: sums in f32 for operands in 16 bits.
constexpr double kWorthMoreBytes = 1.5, kMostOverForward = 2;
// A forced schedule is had even if that many registers may spill.
constexpr int64_t kMostOverdrawn = 64;
constexpr int64_t kReserveStep = 16;

SmallVector<JobOp> scansOf(ProgramOp program) { return llvm::filter_to_vector(program.getOps<JobOp>(), hasSteps); }

int64_t numberOf(JobOp scan, const Tiling& tiling) {
  return scan->getAttrOfType<IntegerAttr>(kScanAttribute).getInt() + (tiling.rows > kMmaSequences ? kWideNumber : 0);
}

bool scattersAny(Launch scans) {
  return llvm::any_of(scans, [](const ScanOutline* scan) {
    return llvm::any_of(scan->tasks(),
                        [](const TasksOutline* tasks) { return llvm::any_of(tasks->products, isScattered); });
  });
}

std::string describe(const Shortage& shortage, const Tiling& tiling, TargetAttr target) {
  const std::string block = tiling.blocks > 1 ? fmt::format("each of {} blocks", tiling.blocks) : "its block";
  if (shortage.sharedBytes <= 0) {
    return fmt::format("its gates and states need {} more registers than a thread has", shortage.registers);
  }
  return fmt::format("{} needs {} KiB of shared memory besides its registers, and sm_{} has {} KiB", block,
                     ceilDiv(target.getSharedBytes() + shortage.sharedBytes, 1024), target.getArch(),
                     target.getSharedBytes() / 1024);
}

std::optional<std::string> describeTransfers(const ScanOutline& scan, TargetAttr target) {
  int64_t bytes = 0, trips = 0;
  for (const Transfer& transfer : transfersOf(scan, target)) {
    auto stage = dyn_cast<StageOp>(transfer.holder);
    if (!stage) continue;
    bytes += stage.turns() * transfer.bytesReceived * tilesInHand(scan.job());
    trips += stage.turns() * transfer.trips;
  }
  if (trips == 0) return std::nullopt;
  return fmt::format("a block receives {} bytes a step, tags aside, in {} trip{}{}", bytes, trips, trips > 1 ? "s" : "",
                     scattersAny(&scan) ? ", as partial sums" : "");
}

}  // namespace

bool areTwins(JobOp first, JobOp second) {
  if (!first.isScan() || !second.isScan() || first.getDirection() == second.getDirection()) return false;
  // Twins take mirror images of a chunk, which could not both begin at a checkpoint.
  if (first.groupCount() != second.groupCount() || periodOf(first->getParentOfType<ProgramOp>()) > 1) return false;
  const SetVector<Operation*> written = arraysWrittenBy(first);
  return llvm::none_of(arraysReadBy(second), [&](Operation* array) { return written.contains(array); });
}

Candidates::Candidates(ProgramOp program, TargetAttr target, const ScheduleOptions& options,
                       const BytesByBatch& forward)
    : target_(target), options_(options), forward_(forward) {
  for (JobOp job : scansOf(program)) scans_.push_back({ScanOutline(job)});
  for (auto [index, scan] : llvm::enumerate(scans_)) {
    if (suitsChunkSchedule(scan.outline.job()) && target.getArch() >= oldestArchFor(Schedule::Chunk)) {
      OwningOpRef<JobOp> copy = scan.outline.job().clone();
      scheduleChunks(*copy, target);
      scan.candidates.push_back({{Schedule::Chunk}, StepCost::chunks(*copy, target)});
    } else {
      addCandidates(scan, {&scan.outline});
      addWithBufferedOperands(scan);
    }
    if (!isForced(scan.outline)) scan.candidates.push_back({{}, StepCost::stepwise(scan.outline, target)});
    if (index + 1 == scans_.size()) break;
    const ScanOutline& next = scans_[index + 1].outline;
    if (scan.outline.job()->getNextNode() == next.job() && scan.outline.hasProducts() == next.hasProducts() &&
        scan.outline.exchanges() == next.exchanges() && areTwins(scan.outline.job(), next.job())) {
      addCandidates(scan, {&scan.outline, &next});
    }
  }
}

SmallVector<Schedule> Candidates::schedulesFor(Launch scans) const {
  JobOp job = scans.front()->job();
  if (isForced(*scans.front())) {
    const bool isWide = options_.forced == Schedule::Cluster || options_.forced == Schedule::Grid;
    return {isWide && !scans.front()->exchanges() ? Schedule::Lane : *options_.forced};
  }
  if (target_.getArch() < 80 || job.getUnfused()) return {};
  const auto keepsWeights = [](ProductOp product) { return product.pack().getSets() == 1; };
  if (job.getAlong() && !llvm::all_of(allIn<ProductOp>(job), keepsWeights)) return {};
  if (!scans.front()->exchanges()) return {Schedule::Lane};
  // A map has rows enough for the whole GPU.
  if (job.getAlong()) return {Schedule::Block};
  // Under lane it would be a block of one warp, and no faster.
  return {Schedule::Block, Schedule::Cluster, Schedule::Grid};
}

int64_t Candidates::reserveFor(Launch scans, const Tiling& tiling) const {
  int64_t reserve = 0;
  for (const ScanOutline* scan : scans) {
    for (const int64_t number : {numberOf(scan->job(), {}), numberOf(scan->job(), tiling)}) {
      if (number < std::ssize(options_.reserves)) reserve = std::max(reserve, options_.reserves[number]);
    }
  }
  return reserve;
}

void Candidates::addCandidates(Scan& scan, Launch scans) {
  for (const Schedule schedule : schedulesFor(scans)) {
    std::optional<std::string> obstacle = obstacleTo(schedule, scans, target_);
    if (!obstacle) {
      int64_t reserve = reserveFor(scans);
      obstacle = addTilings(scan, scans, schedule, reserve);
      while (obstacle && isForced(scan.outline) && reserve > -kMostOverdrawn) {
        reserve -= kReserveStep;
        obstacle = addTilings(scan, scans, schedule, reserve);
      }
    }
    if (obstacle && scans.size() == 1) scan.obstacles[schedule] = *obstacle;
  }
}

void Candidates::addWithBufferedOperands(Scan& scan) {
  OwningOpRef<JobOp> copy = scan.outline.job().clone();
  if (!bufferOperands(*copy)) return;
  const ScanOutline outline(*copy);
  const size_t before = scan.candidates.size();
  for (const Schedule schedule : schedulesFor(isForced(outline) ? &scan.outline : &outline)) {
    if (!obstacleTo(schedule, &outline, target_)) addTilings(scan, &outline, schedule, reserveFor(&outline));
  }
  for (Candidate& candidate : llvm::drop_begin(scan.candidates, before)) candidate.buffersOperands = true;
}

std::optional<std::string> Candidates::addTilings(Scan& scan, Launch scans, Schedule schedule, int64_t reserve) {
  const size_t before = scan.candidates.size();
  std::optional<std::pair<Shortage, Tiling>> nearest;
  auto distance = [](const Shortage& shortage) { return std::pair(shortage.sharedBytes, shortage.registers); };
  // A wide operand is gathered only if no way to scatter its product fits.
  for (const bool scatters : {true, false}) {
    if (scatters && !mayScatter(schedule, scans)) continue;
    for (Tiling tiling : tilingsFor(schedule, scans, target_)) {
      tiling.scatters = scatters;
      const int64_t kept = reserve + reserveFor(scans, tiling) - reserveFor(scans);
      const Shortage shortage = applyTiling(tiling, scans, target_, kept);
      if (scatters && !scattersAny(scans)) continue;
      if (!shortage.any())
        scan.candidates.push_back({tiling, StepCost::persistent(scans, target_), scans.size(), kept});
      if (!nearest || distance(shortage) < distance(nearest->first)) nearest = {shortage, tiling};
    }
    if (scan.candidates.size() > before) return std::nullopt;
  }
  return describe(nearest->first, nearest->second, target_);
}

LogicalResult Candidates::check() const {
  for (const Scan& scan : scans_) {
    if (fastest(scan, 1, [](const Candidate& candidate) { return candidate.scans == 1; })) continue;
    JobOp job = scan.outline.job();
    return emitError(job.getLoc()) << "the schedule '" << stringifySchedule(*options_.forced)
                                   << "' cannot be used for the recurrence of '" << job.getLabel()
                                   << "': " << scan.obstacles.begin()->second;
  }
  return success();
}

double Candidates::weigh(const Candidate& candidate, int64_t batch) const {
  const double time = candidate.cost.microseconds(batch);
  if (candidate.tiling.schedule == Schedule::Stepwise) return time * kWorthLaunches;
  if (forward_.empty() || !candidate.tiling.scatters) return time;
  const double most = kMostOverForward * forward_[std::min(batch, kLargestBatch) - 1];
  return candidate.cost.bytesReceived() > most ? time * kWorthMoreBytes : time;
}

double Candidates::weigh(const Choice& choice, int64_t batch) const {
  double total = 0;
  for (const Candidate* candidate : choice) total += candidate ? weigh(*candidate, batch) : 0;
  return total;
}

const Candidate* Candidates::fastest(const Scan& scan, int64_t batch,
                                     function_ref<bool(const Candidate&)> counts) const {
  double least = HUGE_VAL;
  for (const Candidate& candidate : scan.candidates) {
    if (counts(candidate)) least = std::min(least, weigh(candidate, batch));
  }
  for (const Candidate& candidate : scan.candidates) {
    if (counts(candidate) && weigh(candidate, batch) <= least * kClearGain) return &candidate;
  }
  return nullptr;
}

Choice Candidates::bestFor(int64_t batch) const {
  auto best = [&](size_t scan, size_t count) {
    return fastest(scans_[scan], batch, [&](const Candidate& candidate) { return candidate.scans == count; });
  };
  Choice choice;
  while (choice.size() < scans_.size()) {
    const Candidate *alone = best(choice.size(), 1), *both = best(choice.size(), 2);
    if (both && weigh(*both, batch) <= weigh(Choice{alone, best(choice.size() + 1, 1)}, batch) * kClearGain) {
      choice.append({both, nullptr});
    } else {
      choice.push_back(alone);
    }
  }
  return choice;
}

Choice Candidates::stepwise() const {
  return llvm::map_to_vector(scans_, [&](const Scan& scan) {
    return fastest(scan, 1, [](const Candidate& candidate) { return candidate.tiling.schedule == Schedule::Stepwise; });
  });
}

void Candidates::apply(const Choice& choice, ProgramOp copy) const {
  const SmallVector<JobOp> jobs = scansOf(copy);
  for (const auto& [index, candidate] : llvm::enumerate(choice)) {
    if (!candidate) continue;
    if (candidate->buffersOperands) bufferOperands(jobs[index]);
    SmallVector<ScanOutline, 2> outlines;
    for (size_t i = 0; i < candidate->scans; ++i) outlines.emplace_back(jobs[index + i]);
    if (candidate->tiling.schedule == Schedule::Chunk) {
      scheduleChunks(jobs[index], target_);
      writeResultsDirectly(jobs[index]);
    } else if (candidate->tiling.schedule != Schedule::Stepwise) {
      applyTiling(candidate->tiling, llvm::to_vector_of<const ScanOutline*>(llvm::make_pointer_range(outlines)),
                  target_, candidate->reserve);
      for (const ScanOutline& outline : outlines) {
        outline.job()->setAttr(kScanAttribute,
                               Builder(copy).getI64IntegerAttr(numberOf(outline.job(), candidate->tiling)));
      }
    }
    if (options_.remarkBatch == 0) continue;
    SmallVector<std::string> remarks = remarksOn(scans_[index], *candidate);
    if (const std::optional<std::string> traffic = describeTransfers(outlines.front(), target_)) {
      remarks.insert(remarks.begin() + 1, *traffic);
    }
    JobOp(jobs[index]).setRemarksAttr(Builder(copy).getStrArrayAttr(llvm::to_vector_of<StringRef>(remarks)));
  }
}

SmallVector<std::string> Candidates::remarksOn(const Scan& scan, const Candidate& chosen) const {
  const int64_t batch = options_.remarkBatch;
  const double time = chosen.cost.microseconds(batch);
  const Candidate* best = fastest(scan, batch, [&](const Candidate& other) { return other.scans == chosen.scans; });
  const bool isBeaten = weigh(*best, batch) * kClearGain < weigh(chosen, batch);
  std::string why =
      isBeaten ? "it should be the fastest of the variants that were kept" : "it should be the fastest that fits";
  const auto isClearlyFaster = [&](const Candidate& other) {
    return other.scans == chosen.scans && other.cost.microseconds(batch) * kClearGain < time;
  };
  if (!isBeaten && llvm::any_of(scan.candidates, isClearlyFaster)) why = "the faster ones have less certain estimates";
  if (isForced(scan.outline)) why = "it was asked for";
  if (!scan.outline.exchanges() && chosen.tiling.schedule == Schedule::Lane) why = "its units exchange nothing";
  if (chosen.tiling.schedule == Schedule::Chunk) why = "it takes a chunk of steps at a time";
  if (!options_.forced && target_.getArch() < 80) why = fmt::format("sm_{} is given no other", target_.getArch());
  if (!options_.forced && scan.outline.job().getUnfused()) why = "its step was not split into tasks";
  SmallVector<std::string> remarks = {fmt::format("{}: an estimated {:.2f} us a step", why, time)};
  if (const int64_t passes = chosen.cost.passes(batch); passes > 1) {
    remarks.push_back(fmt::format("the batch takes {} passes over time", passes));
  }
  if (chosen.cost.waitsForInputs()) remarks.emplace_back("a step waits for its inputs to arrive");
  if (const int64_t reserve = reserveFor({&scan.outline}, chosen.tiling); chosen.reserve < reserve && options_.forced) {
    remarks.emplace_back("it fits only by using registers that it may need, so it may spill");
  } else if (reserve == 1) {
    remarks.emplace_back("ptxas reported spills, so its weights are packed");
  } else if (reserve > 0) {
    remarks.push_back(fmt::format("ptxas reported spills, so {} more registers were kept free", reserve));
  }
  for (const Schedule schedule : {Schedule::Block, Schedule::Cluster, Schedule::Grid, Schedule::Stepwise}) {
    if (schedule == chosen.tiling.schedule) continue;
    const std::string name = stringifySchedule(schedule).str();
    const Candidate* rival = fastest(scan, batch, [&](const Candidate& candidate) {
      return candidate.tiling.schedule == schedule &&
             (candidate.scans == chosen.scans || schedule == Schedule::Stepwise);
    });
    if (rival) {
      const double its = rival->cost.microseconds(batch) * (rival->scans < chosen.scans ? 2 : 1);
      const char* excuse = ", but gains too little over all batches to earn a variant";
      if (weigh(*rival, batch) > rival->cost.microseconds(batch)) {
        excuse = schedule == Schedule::Stepwise ? ", which gains too little for launches at every step"
                                                : ", but a block would receive over twice what it does forward";
      }
      remarks.push_back(
          fmt::format("not {}: an estimated {:.2f} us{}", name, its, its * kClearGain < time ? excuse : ""));
    } else if (scan.obstacles.contains(schedule)) {
      remarks.push_back(fmt::format("not {}: {}", name, scan.obstacles.at(schedule)));
    }
  }
  return remarks;
}

}  // namespace rnnc::schedule

#include <bitset>

#include "passes/lower/frame.h"
#include "passes/lower/stages.h"
#include "passes/passes.h"
#include "passes/schedule/gpu/cost_model.h"
#include "support/abi/plan.h"

namespace rnnc {
#define GEN_PASS_DEF_ASSIGNSTREAMSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using TaskSet = std::bitset<plan::kMostEvents>;

constexpr double kQueueing = schedule::kQueueTask.microseconds();
constexpr double kStarting = schedule::kStartTask.microseconds();
constexpr double kClearGain = 1.2;
// A wavefront takes a piece for each scan to fill and drain, which is then an eighth of its time.
constexpr int64_t kPiecesPerScan = 8;
constexpr int64_t kLongestTried = 1 << 16;

/// A job, or two scans that share a launch. Its place among the tasks is the number of its event.
struct StreamTask {
  SmallVector<JobOp, 2> jobs;
  size_t phase;
  int64_t stream = 0;
  SmallVector<int64_t> after = {}, readers = {};
  bool isAwaited = false;
};

/// One way to use streams, with what would become the attributes of the jobs, phases and program.
struct Overlap {
  SmallVector<StreamTask, 0> tasks;
  int64_t streams = 1;
  std::map<size_t, std::array<int64_t, 2>> pieces = {};
  int64_t leastSteps = 0, mostBatch = 0;
};

struct Facts {
  /// A gradient is written, and so is a scan's state.
  DenseSet<Operation*> used, written;
  /// Of a scan.
  std::optional<schedule::StepCost> cost;
  /// The earlier tasks that must come before it, directly or not.
  TaskSet needs;

  Facts(ArrayRef<JobOp> jobs, TargetAttr target) {
    for (JobOp job : jobs) {
      written.insert_range(arraysWrittenBy(job));
      for (Operation* array : arraysReadBy(job)) (cast<ArrayOp>(array).getGradient() ? written : used).insert(array);
    }
    // Jobs that write steps to the same array write different columns.
    for (Operation* array : written) {
      if (cast<ArrayOp>(array).getRate() != rnn::Rate::Step) used.insert(array);
    }
    if (JobOp(jobs.front()).isScan()) cost = schedule::StepCost::of(jobs, target);
  }

  bool conflictsWith(const Facts& other) const {
    return llvm::any_of(written, [&](Operation* array) { return other.used.contains(array); }) ||
           llvm::any_of(other.written, [&](Operation* array) { return used.contains(array); });
  }

  /// Whether they do so even while they work on different steps.
  bool addsWith(const Facts& other) const {
    return llvm::any_of(
        written, [&](Operation* array) { return cast<ArrayOp>(array).getGradient() && other.used.contains(array); });
  }
};

class Planner {
 public:
  Planner(const Overlap& serial, TargetAttr target, bool wavefront) : serial_(serial), wavefront_(wavefront) {
    for (const StreamTask& task : serial.tasks) {
      Facts added(task.jobs, target);
      for (const auto& [earlier, facts] : llvm::enumerate(facts_)) {
        if (added.conflictsWith(facts)) added.needs |= TaskSet(facts.needs).set(earlier);
      }
      if (added.cost) scans_.push_back(facts_.size());
      facts_.push_back(std::move(added));
    }
  }

  Overlap plan() const {
    for (size_t scansPerStream = 1; scansPerStream < scans_.size(); ++scansPerStream) {
      Overlap overlap = serial_;
      placeScans(overlap, scansPerStream);
      if (overlap.streams == 1) break;
      if (overlap.streams > plan::kMostStreams || !fits(overlap, 1)) continue;
      placeMaps(overlap);
      link(overlap);
      cut(overlap);
      if (findRange(overlap)) return overlap;
    }
    return serial_;
  }

 private:
  bool follows(size_t later, size_t earlier) const { return facts_[later].needs.test(earlier); }
  bool sharePhase(size_t a, size_t b) const { return serial_.tasks[a].phase == serial_.tasks[b].phase; }
  bool isGrid(size_t task) const { return JobOp(serial_.tasks[task].jobs.front()).getSchedule() == Schedule::Grid; }

  void placeScans(Overlap& overlap, size_t scansPerStream) const {
    SmallVector<SmallVector<size_t>> streams;
    for (const size_t scan : scans_) {
      // Two grids, each with only some of its blocks on the GPU, would wait for ever.
      auto* stream = llvm::find_if(streams, [&](ArrayRef<size_t> placed) {
        return isGrid(scan) && llvm::any_of(placed, [&](size_t other) { return isGrid(other); });
      });
      if (stream == streams.end()) {
        stream = llvm::find_if(streams, [&](ArrayRef<size_t> placed) {
          return follows(scan, placed.back()) && !(wavefront_ && sharePhase(scan, placed.back()));
        });
      }
      if (stream == streams.end()) {
        stream = streams.empty() || streams.back().size() >= scansPerStream ? &streams.emplace_back() : &streams.back();
      }
      stream->push_back(scan);
      overlap.tasks[scan].stream = stream - streams.begin();
    }
    overlap.streams = std::ssize(streams);
  }

  /// A map goes with the first scan that needs it, or else with the last that it needs.
  void placeMaps(Overlap& overlap) const {
    for (const auto& [map, task] : llvm::enumerate(overlap.tasks)) {
      if (facts_[map].cost) continue;
      for (const size_t scan : scans_) {
        if (follows(map, scan) || follows(scan, map)) task.stream = overlap.tasks[scan].stream;
        if (follows(scan, map)) break;
      }
    }
  }

  void link(Overlap& overlap) const {
    for (const auto& [number, task] : llvm::enumerate(overlap.tasks)) {
      for (const auto& [otherNumber, other] : llvm::enumerate(overlap.tasks)) {
        if (other.stream == task.stream || !facts_[number].conflictsWith(facts_[otherNumber])) continue;
        if (otherNumber > number && !sharePhase(number, otherNumber)) continue;
        const bool eachTime = otherNumber < number || facts_[number].addsWith(facts_[otherNumber]);
        (eachTime ? task.after : task.readers).push_back(otherNumber);
        other.isAwaited = true;
      }
    }
  }

  void cut(Overlap& overlap) const {
    for (const size_t scan : scans_) {
      const StreamTask& task = overlap.tasks[scan];
      const auto peers = llvm::filter_to_vector(scans_, [&](size_t other) { return sharePhase(scan, other); });
      auto feedsIt = [&](size_t other) { return follows(scan, other) && overlap.tasks[other].stream != task.stream; };
      if (!wavefront_ || llvm::none_of(peers, feedsIt)) continue;
      // A piece must last long enough for the host to queue the next.
      double slowest = 0;
      for (const size_t peer : peers) slowest = std::max(slowest, facts_[peer].cost->microseconds(1));
      const auto tasks = llvm::count_if(overlap.tasks, [&](const auto& other) { return other.phase == task.phase; });
      overlap.pieces[task.phase] = {std::llround(std::ceil(kQueueing * static_cast<double>(tasks) / slowest)),
                                    kPiecesPerScan * std::ssize(peers)};
    }
  }

  bool fits(const Overlap& overlap, int64_t batch) const {
    SmallVector<double> shares(overlap.streams);
    for (const size_t scan : scans_) {
      double& share = shares[overlap.tasks[scan].stream];
      share = std::max(share, facts_[scan].cost->shareOfGpu(batch));
    }
    return llvm::sum_of(shares) <= 1;
  }

  /// Batched work is left out, since it is the same on any number of streams.
  double microseconds(const Overlap& overlap, int64_t steps) const {
    double host = kQueueing * static_cast<double>(overlap.streams - 1);
    SmallVector<double> streamEnds(overlap.streams), taskEnds(overlap.tasks.size());
    for (size_t phase = 0; phase <= overlap.tasks.back().phase; ++phase) {
      const int64_t piece =
          overlap.pieces.contains(phase) ? pieceLength(overlap.pieces.at(phase), steps).number() : steps;
      for (int64_t done = 0; done < steps; done += piece) {
        for (const auto& [number, task] : llvm::enumerate(overlap.tasks)) {
          if (task.phase != phase) continue;
          double start = std::max(host += kQueueing, streamEnds[task.stream]);
          for (const size_t other : task.after) start = std::max(start, taskEnds[other]);
          const double perStep = facts_[number].cost ? facts_[number].cost->microseconds(1) : 0;
          taskEnds[number] = streamEnds[task.stream] =
              start + kStarting + perStep * static_cast<double>(std::min(piece, steps - done));
        }
      }
    }
    return *llvm::max_element(streamEnds);
  }

  /// Returns whether there is any.
  bool findRange(Overlap& overlap) const {
    for (int64_t steps = kLongestTried;
         steps > 0 && microseconds(overlap, steps) * kClearGain <= microseconds(serial_, steps); steps /= 2) {
      overlap.leastSteps = steps;
    }
    while (overlap.mostBatch < schedule::kLargestBatch && fits(overlap, overlap.mostBatch + 1)) ++overlap.mostBatch;
    return overlap.leastSteps > 0;
  }

  const Overlap& serial_;
  bool wavefront_;
  std::vector<Facts> facts_;
  SmallVector<size_t> scans_;
};

void assignStreams(ProgramOp program, TargetAttr target, bool wavefront) {
  const SmallVector<PhaseOp> phases = allIn<PhaseOp>(program);
  Overlap serial;
  for (const auto& [number, phase] : llvm::enumerate(phases)) {
    for (JobOp job : allIn<JobOp>(phase)) {
      if (!job.getBeside()) serial.tasks.push_back({job.launch(), number});
    }
  }
  if (!target.isGpu() || std::ssize(serial.tasks) > plan::kMostEvents) return;
  const Overlap overlap = Planner(serial, target, wavefront).plan();
  if (overlap.streams == 1) return;
  program.setLeastSteps(overlap.leastSteps);
  program.setMostBatch(overlap.mostBatch);
  for (const auto& [phase, pieces] : overlap.pieces) PhaseOp(phases[phase]).setPieces(pieces);
  for (const auto& [number, task] : llvm::enumerate(overlap.tasks)) {
    JobOp job = task.jobs.front();
    job.setStream(task.stream);
    if (task.isAwaited) job.setEvent(number);
    if (!task.after.empty()) job.setAfter(task.after);
    if (!task.readers.empty()) job.setReaders(task.readers);
  }
}

struct AssignStreamsPass : impl::AssignStreamsPassBase<AssignStreamsPass> {
  using Base::Base;

  void runOnOperation() override {
    const auto assign = [&](ProgramOp program, TargetAttr target) { assignStreams(program, target, wavefront); };
    if (failed(runStage(getOperation(), getArgument(), "form-phases", assign))) signalPassFailure();
  }
};

}  // namespace
}  // namespace rnnc::lower

#include "runtime/cpu/tasks/scheduler.h"

#include <atomic>
#include <cstring>
#include <numeric>
#include <thread>

#include "runtime/cpu/relax.h"
#include "runtime/cpu/tasks/batch_tiles.h"
#include "runtime/cpu/tasks/costs.h"
#include "runtime/cpu/tasks/ring_slots.h"
#include "runtime/cpu/tasks/totals.h"
#include "runtime/cpu/tasks/workers.h"
#include "support/interrupts.h"
#include "support/trace.h"

namespace rnnc::tasks {
namespace {

// A few microseconds, in which a task's home takes it if that team is idle too.
constexpr int kSpinsBeforeTaking = 64;
constexpr int kSpinsPerYield = 256;
// Padding is left out where it is this part of a call, and where a sequence has the work to pay for its sorting.
constexpr double kPaddingWorthSkipping = 1.0 / 16;
constexpr double kWorkPerSortedSequence = 50'000;
// Less work than this ends within a second, even where the weights stream from memory, so it need not pause.
constexpr double kWorkOfLongCall = 1e9;

template <class Condition>
void waitUntil(Condition condition) {
  for (int spins = 1; !condition(); spins = spins % kSpinsPerYield + 1) {
    relax();
    if (spins == kSpinsPerYield) std::this_thread::yield();  // The thread that we wait for may need this core.
  }
}

/// The scratch memory that follows the totals: the flags of the barriers, then each team's part, each tile's arrays,
/// and the gradients' copies.
struct Layout {
  Layout(const Graph& graph, const Division& division, int64_t steps, int64_t batch)
      : slabs(slabsOf(graph, division.tiles, steps, batch)),
        teamBytes(graph.sharedBytes + division.members * graph.ownBytes),
        teams(division.workers() * CpuEntryPoints::kSyncBytes),
        tiles(teams + division.teams * teamBytes) {
    const int64_t rowBytes = graph.sequenceBytes + division.depth * division.chunk * graph.chunkBytes +
                             graph.chunkFor(steps) * graph.wholeBytes;
    const int64_t rows = ceilDiv(batch, slabs * division.tiles);
    tileBytes = ceilDiv(rows * rowBytes, CpuEntryPoints::kAlignment) * CpuEntryPoints::kAlignment;
    copies = tiles + division.tiles * tileBytes;
    end = copies + (division.tiles - 1) * graph.gradientBytes;
  }

  int64_t slabs, teamBytes, teams, tiles, tileBytes, copies, end;
};

/// Where a team's first member leaves each task for the others.
struct alignas(128) Mailbox {
  int64_t posted, unread;
  std::optional<Task> task;
};

/// Each calling thread keeps one, so that a warm call allocates nothing.
struct Workspace {
  Board board;
  RingSlots slots;
  BatchTiles tiles;
  std::vector<double> times;
  std::vector<Mailbox> mailboxes;
};

bool isWorthSorting(const Graph& graph, const Division& division, const Call& call) {
  if (!call.lengths || call.steps <= division.chunk) return false;
  double work = 0;
  for (const Job& job : graph.jobs) work += job.perStep ? static_cast<double>(job.work) * call.steps : 0;
  const double steps = std::accumulate(call.lengths, call.lengths + call.batch, 0.0);
  return work >= kWorkPerSortedSequence && steps <= (1 - kPaddingWorthSkipping) * call.steps * call.batch;
}

/// Runs one slab of the batch.
class Scheduler {
 public:
  Scheduler(const Code& code, const Division& division, const Call& call, int64_t slab, const void* packed,
            void* scratch, Workspace& workspace, const Observer& observer)
      : code_(code),
        division_(division),
        call_(call),
        slab_(slab),
        packed_(packed),
        scratch_(static_cast<std::byte*>(scratch)),
        layout_(code.graph, division, call.steps, call.batch),
        board_(workspace.board),
        slots_(workspace.slots),
        tiles_(workspace.tiles),
        mailboxes_(workspace.mailboxes),
        observer_(observer) {}

  void operator()(int worker) const {
    runTasks(worker);
    if (hasGradientsToJoin()) joinGradients(worker);
  }

  /// The workers return at each pause, and then take up the board where they left it.
  void runWithPauses() {
    while (!board_.isAllFinished()) {
      Interruptible::checkIfDue();
      pause_ = Interruptible::nextPause();
      mailboxes_.assign(division_.teams, {});
      runWorkers(call_, division_.workers(), [this](int worker) { runTasks(worker); });
    }
    if (hasGradientsToJoin()) runWorkers(call_, division_.workers(), [this](int worker) { joinGradients(worker); });
  }

 private:
  bool hasGradientsToJoin() const {
    return slab_ + 1 == layout_.slabs && division_.tiles > 1 && code_.graph.gradientBytes > 0;
  }

  void runTasks(int worker) const { worker % division_.members == 0 ? lead(worker) : follow(worker); }

  std::optional<Task> take(int team) const {
    std::optional<Task> task;
    bool hasWaited = false;
    waitUntil([&] {
      if (pause_ && Interruptible::Time::clock::now() >= *pause_) {
        task.reset();
        return true;
      }
      task = board_.choose(team);
      if (!task) {
        hasWaited = false;
        return board_.isAllClaimed();
      }
      if (board_.homeOf(*task) == team || std::exchange(hasWaited, true)) {
        slots_.settle(board_, *task);
        return board_.claim(*task);
      }
      for (int spins = 0; spins < kSpinsBeforeTaking; ++spins) relax();
      return false;
    });
    return task;
  }

  void post(int team, const std::optional<Task>& task) const {
    if (division_.members == 1) return;
    Mailbox& mailbox = mailboxes_[team];
    waitUntil([&] { return std::atomic_ref(mailbox.unread).load(std::memory_order_acquire) == 0; });
    mailbox.task = task;
    std::atomic_ref(mailbox.unread).store(division_.members - 1, std::memory_order_relaxed);
    std::atomic_ref(mailbox.posted).fetch_add(1, std::memory_order_release);
  }

  void lead(int worker) const {
    const int team = worker / division_.members;
    while (const std::optional<Task> task = take(team)) {
      const Job& job = code_.graph.jobs[task->job];
      const CpuTask arguments = describe(*task, worker);
      const int64_t began = observer_ ? trace::now() : 0;
      clear(job, *task, arguments);
      if (arguments.liveRows > 0) {
        if (job.team > 1) post(team, task);
        code_.entryPoints.runTask(&arguments);
      }
      const int64_t ended = observer_ ? trace::now() : 0;
      board_.finish(*task);
      if (observer_) observer_({*task, worker, arguments.begin, arguments.end, arguments.liveRows, began, ended});
    }
    post(team, std::nullopt);
  }

  void follow(int worker) const {
    Mailbox& mailbox = mailboxes_[worker / division_.members];
    for (int64_t read = 0;; ++read) {
      waitUntil([&] { return std::atomic_ref(mailbox.posted).load(std::memory_order_acquire) > read; });
      const std::optional<Task> task = mailbox.task;
      std::atomic_ref(mailbox.unread).fetch_sub(1, std::memory_order_release);
      if (!task) return;
      const CpuTask arguments = describe(*task, worker);
      const int64_t began = observer_ ? trace::now() : 0;
      code_.entryPoints.runTask(&arguments);
      if (observer_)
        observer_({*task, worker, arguments.begin, arguments.end, arguments.liveRows, began, trace::now()});
    }
  }

  /// The short chunk comes last, as in the generated loops, unless chunks must begin at checkpoints. And where rows are
  /// left out, the phases of both directions must agree on the chunks, or one would read padding that another had not
  /// written.
  std::pair<int64_t, int64_t> stepsOf(const Job& job, int64_t chunk) const {
    if (!job.perStep) return {0, 0};
    int64_t begin = chunk * division_.chunk;
    if (job.reverse) {
      const bool isAligned = tiles_.order() || code_.graph.hasPeriod();
      begin = (isAligned ? division_.chunks(call_.steps) * division_.chunk : call_.steps) - begin - division_.chunk;
    }
    return {std::max<int64_t>(begin, 0), std::min(begin + division_.chunk, call_.steps)};
  }

  std::byte* copiesOf(int64_t tile) const {
    return tile == 0 ? nullptr : scratch_ + layout_.copies + (tile - 1) * code_.graph.gradientBytes;
  }

  CpuTask describe(const Task& task, int worker) const {
    const Job& job = code_.graph.jobs[task.job];
    const auto [begin, end] = stepsOf(job, task.chunk);
    const int team = worker / division_.members;
    std::byte* const memory = scratch_ + layout_.teams + team * layout_.teamBytes;
    const int64_t tile = slab_ * division_.tiles + task.tile, rows = tiles_.rows(tile);
    return {.job = task.job,
            .tensors = call_.tensors,
            .packed = packed_,
            .lengths = call_.lengths,
            .steps = call_.steps,
            .batch = call_.batch,
            .arrays = scratch_ + layout_.tiles + task.tile * layout_.tileBytes,
            .firstRow = tiles_.firstRow(tile),
            .rows = rows,
            .liveRows = !job.perStep  ? rows
                        : begin < end ? tiles_.liveRows(tile, begin)
                                      : 0,
            .order = tiles_.order(),
            .chunk = division_.chunk,
            .begin = begin,
            .end = end,
            .depth = division_.depth,
            .slot = slots_.of(task),
            .gradients = copiesOf(task.tile),
            .totals = scratch_ - Totals::bytes(code_.graph, division_.tiles - task.tile),
            .member = worker % division_.members,
            .members = division_.members,
            .flags = scratch_ + team * division_.members * CpuEntryPoints::kSyncBytes,
            .sharedMemory = memory,
            .ownMemory = memory + code_.graph.sharedBytes};
  }

  /// Zeros what the generated code does not: new copies of gradients, and the outputs of rows that it leaves out.
  void clear(const Job& job, const Task& task, const CpuTask& arguments) const {
    if (slab_ == 0 && task.chunk == 0 && task.tile > 0) {
      for (const Gradient& gradient : job.gradients) {
        std::memset(copiesOf(task.tile) + gradient.offset, 0, gradient.elements * sizeof(float));
      }
    }
    if (arguments.liveRows == arguments.rows) return;
    for (const auto [slot, width] : job.outputs) {
      for (int64_t step = arguments.begin; step < arguments.end; ++step) {
        for (int64_t row = arguments.liveRows; row < arguments.rows; ++row) {
          const int64_t sequence = arguments.order[arguments.firstRow + row];
          std::fill_n(static_cast<float*>(call_.tensors[slot]) + (step * call_.batch + sequence) * width, width, 0.0F);
        }
      }
    }
  }

  /// Each worker takes a part of every gradient, and adds the tiles' copies in their order.
  void joinGradients(int worker) const {
    waitUntil([&] { return board_.isAllFinished(); });
    for (const Job& job : code_.graph.jobs) {
      for (const Gradient& gradient : job.gradients) {
        const int64_t begin = gradient.elements * worker / division_.workers();
        const int64_t end = gradient.elements * (worker + 1) / division_.workers();
        auto* const sum = static_cast<float*>(call_.tensors[gradient.slot]);
        for (int64_t tile = 1; tile < division_.tiles; ++tile) {
          const auto* const copy = reinterpret_cast<const float*>(copiesOf(tile) + gradient.offset);
          std::transform(sum + begin, sum + end, copy + begin, sum + begin, std::plus());
        }
      }
    }
  }

  const Code& code_;
  const Division& division_;
  const Call& call_;
  int64_t slab_;
  const void* packed_;
  std::byte* scratch_;
  const Layout layout_;
  Board& board_;
  RingSlots& slots_;
  const BatchTiles& tiles_;
  std::vector<Mailbox>& mailboxes_;
  const Observer& observer_;
  std::optional<Interruptible::Time> pause_;
};

/// Runs the generated code's own loops, in which one team of up to `members` takes the tasks in order.
void runInOrder(const CpuEntryPoints& code, int members, const Call& call, const void* packed, void* scratch,
                int64_t sweep) {
  const auto workers = static_cast<int>(code.workers(call.steps, call.batch, members));
  std::memset(scratch, 0, workers * CpuEntryPoints::kSyncBytes);
  // More rows gain nothing from the weights that are cached, and would fetch the wrong panel ahead of each tile.
  if (call.steps * call.batch < kRowsInHand)
    static_cast<int64_t*>(scratch)[CpuEntryPoints::kSweepByte / sizeof(int64_t)] = sweep;
  runWorkers(call, workers, [&](int worker) {
    code.run(call.tensors, packed, scratch, call.lengths, call.steps, call.batch, members, worker);
  });
}

void runDivided(const Code& code, const Division& division, std::span<const int> homes, const Call& call,
                const void* packed, void* scratch, const Observer& observer, int64_t sweep) {
  const Graph& graph = code.graph;
  const bool sorts = isWorthSorting(graph, division, call);
  const int64_t slabs = slabsOf(graph, division.tiles, call.steps, call.batch);
  const bool hasChoices =
      division.teams > 1 || slabs * division.tiles > 1 || division.chunk != naturalChunk(graph, call.batch);
  const bool pauses = workOf(graph, {call.steps, call.batch}) >= kWorkOfLongCall && Interruptible::nextPause();
  if (!hasChoices && !sorts && !observer && !pauses) {
    return runInOrder(code.entryPoints, division.members, call, packed, scratch, sweep);
  }

  // This thread may make another call during a pause.
  thread_local Workspace kept;
  Workspace own;
  Workspace& workspace = pauses ? own : kept;
  workspace.times.clear();
  for (const Job& job : graph.jobs) {
    workspace.times.push_back(taskTime(graph, job, division, {call.steps, call.batch, call.threads}));
  }
  workspace.tiles.reset(slabs * division.tiles, call.batch, sorts ? call.lengths : nullptr);
  for (int64_t slab = 0; slab < slabs; ++slab) {
    workspace.board.reset(graph, division, call.steps, workspace.times, homes);
    workspace.slots.reset(graph, division, call.steps);
    workspace.mailboxes.assign(division.teams, {});
    std::memset(scratch, 0, division.workers() * CpuEntryPoints::kSyncBytes);
    Scheduler scheduler(code, division, call, slab, packed, scratch, workspace, observer);
    pauses ? scheduler.runWithPauses() : runWorkers(call, division.workers(), scheduler);
  }
}

}  // namespace

Observer tracer(const Graph& graph) {
  return [&graph](const TaskRun& run) {
    const Job& job = graph.jobs[run.task.job];
    trace::record({trace::Group::Cpu,
                   run.worker,
                   (job.isScan ? "scan " : "map ") + job.label,
                   run.began,
                   run.ended,
                   {{"job", run.task.job},
                    {"tile", run.task.tile},
                    {"chunk", run.task.chunk},
                    {"first_step", run.firstStep},
                    {"steps", run.endStep - run.firstStep},
                    {"sequences", run.rows}}});
  };
}

int64_t scratchBytes(const Graph& graph, const Division& division, int64_t steps, int64_t batch) {
  return Totals::bytes(graph, division.tiles) + Layout(graph, division, steps, batch).end;
}

void run(const Code& code, const Division& division, std::span<const int> homes, const Call& call, const void* packed,
         void* scratch, const Observer& observer, int64_t sweep) {
  const int64_t totalBytes = Totals::bytes(code.graph, division.tiles);
  if (totalBytes == 0) return runDivided(code, division, homes, call, packed, scratch, observer, sweep);
  const Totals totals(code.graph, division.tiles, scratch);
  runDivided(code, division, homes, call, packed, static_cast<std::byte*>(scratch) + totalBytes, observer, sweep);
  totals.addTo(call.tensors);
}

}  // namespace rnnc::tasks

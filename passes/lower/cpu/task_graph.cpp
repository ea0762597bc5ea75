#include "passes/lower/cpu/task_graph.h"

#include "passes/lower/cpu/additions.h"
#include "passes/lower/cpu/pairs.h"
#include "passes/lower/cpu/products.h"
#include "passes/schedule/tiled_contraction.h"
#include "passes/schedule/tiles.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using rnn::Rate;
using tasks::Wait;

class GraphBuilder {
 public:
  void add(JobOp first, int phase) {
    tasks::Job& job = jobs_.emplace_back(
        tasks::Job{.label = {},
                   .phase = phase,
                   .perStep = first.getRate() == Rate::Step,
                   .isScan = first.isScan(),
                   .reverse = first->getParentOfType<PhaseOp>().getDirection() == rnn::Direction::Reverse,
                   .team = first.getTeam(),
                   .stages = 0});
    SetVector<Operation*> used, written;
    for (JobOp op : jobsWith(first)) {
      job.label += (op == first ? "" : " and ") + op.getLabel().str();
      job.inOrder |= op.isScan() && !op.replays();
      job.work += schedule::workPerRow(op) / op.getPeriod();
      for (ProductOp product : allIn<ProductOp>(op)) job.weightBytes += product.pack().bytes();
      // Groups wait for nothing between their stages.
      if (!op.isScan() || !op.getGroups()) job.stages += ceilDiv(schedule::stagesPerRow(op), op.getPeriod());
      used.insert_range(arraysReadBy(op));
      written.insert_range(arraysWrittenBy(op));
    }
    used.insert_range(written);
    for (Operation* array : used) {
      use(cast<ArrayOp>(array), written.contains(array) || cast<ArrayOp>(array).getGradient());
    }
  }

  std::vector<tasks::Job> take() { return std::move(jobs_); }

 private:
  struct Users {
    SmallVector<int> readers, writers;
  };

  /// The last job reads or writes this array.
  void use(ArrayOp array, bool writes) {
    const int job = static_cast<int>(jobs_.size()) - 1;
    Users& users = users_[array];
    for (const int writer : users.writers) order(writer, job, array, !writes);
    if (!writes) return users.readers.push_back(job);

    for (const int reader : users.readers) order(reader, job, array, false);
    if (array.getRate() != Rate::Step) jobs_[job].inOrder = true;
    if (users.writers.empty() && array.getGradient()) {
      jobs_[job].gradients.push_back({*array.getSlot(), *array.getEntries() * array.getWidth(),
                                      placeOf(array, Space::Gradients).getOffset(), countedGroupsOf(array)});
    } else if (users.writers.empty() && array.getSlot() && array.getRate() == Rate::Step && !array.getPeriod()) {
      jobs_[job].outputs.push_back({*array.getSlot(), array.getWidth() * (array.getToken() ? 2 : 1)});
    }
    users.writers.push_back(job);
  }

  /// Makes two jobs use an array in the order that one worker would.
  void order(int earlier, int later, ArrayOp array, bool passesValues) {
    const int64_t bytes = passesValues ? 4 * array.getWidth() : 0;
    if (jobs_[earlier].phase != jobs_[later].phase) return wait(later, earlier, Wait::AllChunks, bytes);
    wait(later, earlier, Wait::SameChunk, bytes);
    if (array.getRate() != Rate::Step) {
      wait(earlier, later, Wait::ChunkBefore, 0);
      // Waiting for the chunk before then means waiting for all before.
      jobs_[earlier].inOrder = jobs_[later].inOrder = true;
    } else if (placeOf(array, Space::Chunk)) {
      wait(earlier, later, Wait::FreeSlot, 0);
    }
  }

  void wait(int job, int other, Wait kind, int64_t bytes) {
    std::vector<tasks::Dependence>& after = jobs_[job].after;
    const auto known = llvm::find_if(after, [&](const auto& one) { return one.job == other && one.wait == kind; });
    if (known == after.end()) return after.push_back({other, kind, bytes});
    known->bytes += bytes;
  }

  std::vector<tasks::Job> jobs_;
  DenseMap<Operation*, Users> users_;
};

/// Replayed states are large, so a chunk outgrows its period only to pay for the weights and gradients that it fetches.
int64_t rowsWorthReplaying(const tasks::Graph& graph) {
  int64_t fetched = graph.gradientBytes;
  for (const tasks::Job& job : graph.jobs) fetched += job.perStep ? job.weightBytes : 0;
  return std::clamp<int64_t>(fetched / std::max<int64_t>(graph.chunkBytes, 1), 1, graph.chunkRows);
}

/// A reduction has a partial result for each member, and members that divide rows cut them into other register tiles.
bool membersKeepBits(JobOp job) {
  if (job.getTeam() == 1 || (job.isScan() && job.getGroups())) return true;
  return llvm::all_of(allIn<TasksOp>(job), [](TasksOp tasks) {
    return tasks.getOps<AccumulateOp>().empty() && sharedPartsOf(tasks) == 1 && !schedule::TiledContraction::in(tasks);
  });
}

}  // namespace

tasks::Graph describeProgram(ProgramOp program) {
  const ArrayMemory arrays(program);
  tasks::Graph graph{.jobs = {},
                     .lanes = targetOf(program).getLanes(),
                     .chunkRows = *program.getChunkRows(),
                     .sequenceBytes = arrays.sequenceBytes,
                     .chunkBytes = arrays.chunkBytes,
                     .wholeBytes = arrays.wholeBytes,
                     .gradientBytes = bytesIn(program, Space::Gradients),
                     .period = arrays.period,
                     .membersKeepBits = llvm::all_of(allIn<JobOp>(program), membersKeepBits)};
  GraphBuilder builder;
  for (const auto [number, phase] : llvm::enumerate(program.getOps<PhaseOp>())) {
    for (JobOp job : workItemsOf(phase)) builder.add(job, static_cast<int>(number));
    graph.sharedBytes = std::max(graph.sharedBytes, bytesIn(phase, Space::Team));
    graph.ownBytes = std::max(graph.ownBytes, bytesIn(phase, Space::Own));
  }
  for (ArrayOp array : program.getOps<ArrayOp>()) graph.ownBytes = std::max(graph.ownBytes, bytesIn(array, Space::Own));
  graph.jobs = builder.take();
  if (graph.hasPeriod()) graph.chunkRows = rowsWorthReplaying(graph);
  // A scan copies its states in and out for each work item, which must take several of its steps to pay for that.
  constexpr int64_t kLeastSteps = 8;
  for (JobOp job : allIn<JobOp>(program)) {
    if (job.getPeriod() > 1) graph.chunkRows = std::max(graph.chunkRows, kLeastSteps * job.getPeriod());
  }
  return graph;
}

}  // namespace rnnc::lower

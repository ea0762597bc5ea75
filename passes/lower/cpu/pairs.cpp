#include "passes/lower/cpu/pairs.h"

#include "passes/lower/sequel.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

SmallVector<ArrayOp> arraysBetween(JobOp first, JobOp second) {
  const SetVector<Operation*> read = arraysReadBy(second);
  SmallVector<ArrayOp> arrays;
  for (Operation* array : arraysWrittenBy(first)) {
    if (read.contains(array)) arrays.push_back(cast<ArrayOp>(array));
  }
  return arrays;
}

bool isFreeToPair(JobOp job) {
  return job.isScan() && job.getGroups() && allIn<ProductOp>(job).empty() && !job.getPaired() &&
         jobsWith(job).size() == 1;
}

/// Whether only these two use an array, and each group only its own part.
bool staysInGroups(ArrayOp array, JobOp first, JobOp second) {
  if (array.getSlot() || array.getRate() != rnn::Rate::Step) return false;
  const auto isOwnPart = [&](Start start) {
    return first.getGroups() == 1 || (start.stride * first.getGroups() == array.getWidth() && start.share == 1);
  };
  return llvm::all_of(array->getUses(), [&](OpOperand& use) {
    Operation* user = use.getOwner();
    if (auto write = dyn_cast<WriteOp>(user)) return first->isAncestor(user) && isOwnPart({0, write.getStride()});
    if (!second->isAncestor(user)) return false;
    if (auto read = dyn_cast<ReadOp>(user)) return isOwnPart({0, read.getStride(), read.getShare()});
    auto contraction = dyn_cast<ContractOp>(user);
    return contraction && isOwnPart(contraction.startOf(use.getOperandNumber()));
  });
}

void narrow(ArrayOp array, int64_t groups) {
  array.setWidth(array.getWidth() / groups);
  for (OpOperand& use : array->getUses()) {
    if (auto write = dyn_cast<WriteOp>(use.getOwner())) write.setStride(0);
    if (auto read = dyn_cast<ReadOp>(use.getOwner())) read.setStride(0);
    if (auto contraction = dyn_cast<ContractOp>(use.getOwner()); contraction && !contraction.getStarts().empty()) {
      SmallVector<int64_t> starts(contraction.getStarts());
      starts[3 * use.getOperandNumber() + 1] = 0;
      contraction.setStarts(starts);
    }
  }
}

/// Moves the jobs between two out of their way, unless the second needs one that needs the first.
bool bringTogether(JobOp first, JobOp second) {
  Sequel afterFirst, afterOthers;
  afterFirst.add(first);
  SmallVector<JobOp> earlier, later;
  for (auto job = cast<JobOp>(first->getNextNode()); job != second; job = cast<JobOp>(job->getNextNode())) {
    if (job.getPaired()) continue;
    const SmallVector<JobOp, 2> item = jobsWith(job);
    const bool waits = llvm::any_of(item, [&](JobOp each) { return afterFirst.includes(each); });
    (waits ? later : earlier).append(item);
    if (!waits) continue;
    for (JobOp each : item) {
      afterFirst.add(each);
      afterOthers.add(each);
    }
  }
  if (afterOthers.includes(second)) return false;
  for (JobOp job : earlier) job->moveBefore(first);
  for (JobOp job : llvm::reverse(later)) job->moveAfter(second);
  return true;
}

bool tryToPair(JobOp first, JobOp second) {
  if (!first->isBeforeInBlock(second) || !isFreeToPair(first) || !isFreeToPair(second) ||
      first.getGroups() != second.getGroups()) {
    return false;
  }
  const SmallVector<ArrayOp> arrays = arraysBetween(first, second);
  const auto stays = [&](ArrayOp array) { return staysInGroups(array, first, second); };
  if (arrays.empty() || !llvm::all_of(arrays, stays) || !bringTogether(first, second)) return false;
  for (ArrayOp array : arrays) narrow(array, first.getGroups());
  second.setPaired(true);
  first.setTeam(std::max(first.getTeam(), second.getTeam()));
  second.setTeam(first.getTeam());
  return true;
}

}  // namespace

void formPairs(PhaseOp phase) {
  const auto scans = llvm::filter_to_vector(phase.getOps<JobOp>(), [](JobOp job) { return job.isScan(); });
  for (JobOp replay : scans) {
    if (!replay.replays()) continue;
    for (JobOp other : scans) {
      if (tryToPair(replay, other) || tryToPair(other, replay)) break;
    }
  }
}

SmallVector<JobOp> workItemsOf(PhaseOp phase) {
  return llvm::filter_to_vector(phase.getOps<JobOp>(), [](JobOp job) { return !job.getPaired(); });
}

SmallVector<JobOp, 2> jobsWith(JobOp first) {
  auto next = dyn_cast_or_null<JobOp>(first->getNextNode());
  if (next && next.getPaired()) return {first, next};
  return {first};
}

SmallVector<ArrayOp> arraysWithin(JobOp first) {
  const SmallVector<JobOp, 2> jobs = jobsWith(first);
  return jobs.size() == 1 ? SmallVector<ArrayOp>() : arraysBetween(first, jobs.back());
}

}  // namespace rnnc::lower

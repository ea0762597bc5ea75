// The schedules that a program's scans could have, and the best of them for a batch.
#pragma once

#include "passes/schedule/gpu/cost_model.h"

namespace rnnc::schedule {

/// The options of choose-schedule.
struct ScheduleOptions {
  std::optional<kernel::Schedule> forced;
  llvm::ArrayRef<int64_t> reserves;
  int64_t remarkBatch;
};

/// Tiles of over eight sequences may spill where others do not. So with them a scan's number is higher by this, and has
/// a reserve of its own.
constexpr int64_t kWideNumber = 2;

/// One way to run a scan, or that scan and the next in one launch.
struct Candidate {
  Tiling tiling;
  StepCost cost;
  size_t scans = 1;
  int64_t reserve = 0;
  /// Whether the scan first has `bufferOperands`.
  bool buffersOperands = false;
};

/// A candidate for each scan of a program; null for one that runs beside the scan before it.
using Choice = llvm::SmallVector<const Candidate*>;

/// For each batch from 1 to `kLargestBatch`, the most that a block of any of a program's scans receives in a step.
using BytesByBatch = std::vector<double>;

class Candidates {
 public:
  /// Tries tilings on `program`, and so leaves its attributes in no useful state. `forward` is empty unless the
  /// program is a backward one.
  Candidates(kernel::ProgramOp program, kernel::TargetAttr target, const ScheduleOptions& options,
             const BytesByBatch& forward);

  /// Reports a scan that cannot have the forced schedule.
  mlir::LogicalResult check() const;

  /// The microseconds that a step counts as in the choice.
  double weigh(const Choice& choice, int64_t batch) const;
  Choice bestFor(int64_t batch) const;
  /// Every scan stepwise. Only without a forced schedule.
  Choice stepwise() const;

  /// Schedules a copy of the program as it was before.
  void apply(const Choice& choice, kernel::ProgramOp copy) const;

 private:
  struct Scan {
    ScanOutline outline;
    std::vector<Candidate> candidates = {};
    std::map<kernel::Schedule, std::string> obstacles = {};
  };

  bool isForced(const ScanOutline& scan) const { return options_.forced && scan.job().isScan(); }
  llvm::SmallVector<kernel::Schedule> schedulesFor(Launch scans) const;
  int64_t reserveFor(Launch scans, const Tiling& tiling = {}) const;
  void addCandidates(Scan& scan, Launch scans);
  void addWithBufferedOperands(Scan& scan);
  /// Returns why none fits.
  std::optional<std::string> addTilings(Scan& scan, Launch scans, kernel::Schedule schedule, int64_t reserve);
  double weigh(const Candidate& candidate, int64_t batch) const;
  const Candidate* fastest(const Scan& scan, int64_t batch, llvm::function_ref<bool(const Candidate&)> counts) const;
  llvm::SmallVector<std::string> remarksOn(const Scan& scan, const Candidate& chosen) const;

  kernel::TargetAttr target_;
  const ScheduleOptions& options_;
  const BytesByBatch& forward_;
  std::vector<Scan> scans_;
};

/// Whether two scans run in opposite directions and neither needs the other.
bool areTwins(kernel::JobOp first, kernel::JobOp second);

}  // namespace rnnc::schedule

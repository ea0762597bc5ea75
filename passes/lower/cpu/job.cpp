#include "passes/lower/cpu/job.h"

#include <deque>

#include "passes/lower/cpu/additions.h"
#include "passes/lower/cpu/apart.h"
#include "passes/lower/cpu/delays.h"
#include "passes/lower/cpu/narrow_additions.h"
#include "passes/lower/cpu/pairs.h"
#include "passes/lower/cpu/shares.h"
#include "passes/lower/units.h"
#include "passes/schedule/tiled_contraction.h"
#include "passes/schedule/tiles.h"
#include "support/abi/cpu_entry_points.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

void CpuTeam::meet(Emitter& emit) const {
  if (size.is(1)) return;
  emit.when(emit.less(1, size), [&] {
    func::CallOp::create(emit, cpu_symbol::kBarrier, TypeRange(),
                         ValueRange{emit.valueOf(flags), emit.valueOf(member), emit.valueOf(size)});
  });
}

namespace {

constexpr size_t kMostStagesTogether = 12;

class JobWriter {
 public:
  explicit JobWriter(JobView& view)
      : view_(view), emit_(view.emitter()), target_(view.target()), job_(view.job()), team_(view.team()) {}

  void write(const Frame& frame) {
    view_.forEachHandful([&] {
      job_.isScan() ? writeScan(frame) : job_.getAlong() ? writeGroupsInTurn() : writeStages();
      writeAdditions();
    });
    if (!job_.delays()) return;
    emit_.when(emit_.equal(team_.member, 0), [&] { emitCpuShifts(view_); });
    team_.meet(emit_);
  }

 private:
  void writeScan(const Frame& frame) {
    copyStates(0, true);
    writeExchange(ExchangeOp::ofStates(job_));
    const Int steps = stepsOf(job_, frame.begin, frame.end);
    emit_.loop("step", 0, steps, 1, [&](Int step) {
      view_.setStep(timeOf(job_, step, frame.begin, frame.end), step % 2);
      writeStages();
    });
    copyStates(steps % 2, false);
    team_.meet(emit_);
  }

  void writeGroupsInTurn() {
    copyStates(0, true);
    writeExchange(ExchangeOp::ofStates(job_));
    emit_.loop("turn", 0, job_.getGroups(), 1, [&](Int turn) {
      view_.setGroup(job_.getAlong() == rnn::Direction::Reverse ? (job_.getGroups() - 1) - turn : turn);
      view_.setStep(0, turn % 2);
      writeStages();
    });
  }

  void copyStates(Int parity, bool intoBuffers) {
    const int64_t most = 2 * target_.getLanes();
    auto copy = [&](BufferOp buffer, Span span) {
      if (job_.isScan()) span.time = checkpointOf(job_, view_.frame().begin, view_.frame().end, span.length);
      const Int part = job_.isScan() ? view_.group() * buffer.getWidth() : 0;
      const Int inArray = view_.indexIn(buffer.getState(), span, false) + part,
                inBuffer = view_.indexIn(buffer, span, false);
      const Value array = view_.viewOf(buffer.getState());
      if (!intoBuffers)
        return view_.store(view_.load(view_.viewOf(buffer), inBuffer + span.unit, span), array, inArray + span.unit);
      view_.store(view_.rounded(view_.load(array, inArray + span.unit, span), buffer), view_.viewOf(buffer),
                  inBuffer + span.unit);
    };
    view_.setStep(0, parity);
    emit_.when(emit_.equal(team_.member, 0), [&] {
      view_.forEachRow([&](Int row) {
        for (BufferOp buffer : job_.getOps<BufferOp>()) {
          if (intoBuffers ? !buffer.getState() : !isWrittenBack(buffer)) continue;
          const int64_t width = buffer.getWidth(), whole = width / most * most;
          emit_.loop("unit", 0, whole, most, [&](Int unit) { copy(buffer, view_.spanOf(row, unit, most)); });
          if (whole < width) copy(buffer, view_.spanOf(row, whole, width - whole));
        }
      });
    });
  }

  void writeExchange(ExchangeOp exchange) {
    if (!exchange) return;
    if (exchange.getScope() == Scope::Team) team_.meet(emit_);
    for (BufferOp buffer : exchange.completes()) {
      if (buffer.getReduction()) view_.forEachRow([&](Int row) { joinPartials(buffer, row); });
    }
  }

  void writeStages() {
    const bool isLong = allIn<StageOp>(job_).size() > kMostStagesTogether;
    forEachStage(emit_, *job_.getBody(), [&](StageOp stage) {
      isLong ? emitApart(emit_, "stage_" + job_.getLabel().str(), [&] { writeStage(stage); }) : writeStage(stage);
    });
  }

  void writeStage(StageOp stage) {
    for (BufferOp fold : foldsOf(stage)) {
      view_.forEachRow([&](Int row) { emit_.store(identityOf(emit_, fold), view_.viewOf(fold), row); });
    }
    for (FoldOp fold : allIn<FoldOp>(stage)) clear(fold.getBuffer().getDefiningOp<BufferOp>());
    for (TasksOp tasks : stage.getOps<TasksOp>()) {
      const bool isNest = job_.isScan() && job_.getGroups() && tasks.getOps<ProductOp>().empty() &&
                          !schedule::TiledContraction::in(tasks);
      if (tasks.isNeeded()) isNest ? emitCpuNest(view_, tasks) : emitCpuTasks(view_, tasks);
    }
    writeExchange(ExchangeOp::after(stage));
  }

  /// A row's pitch leaves room for whole vectors. -0 keeps the sign of a lone zero.
  void clear(BufferOp buffer) {
    view_.forEachRow([&](Int row) {
      emit_.loop("unit", 0, buffer.getWidth(), target_.getLanes(), [&](Int unit) {
        const Span span = view_.spanOf(row, unit, target_.getLanes());
        view_.store(emit_.number(-0.0, span.type), view_.viewOf(buffer), view_.indexIn(buffer, span, true) + unit);
      });
    });
  }

  void joinPartials(BufferOp fold, Int row) {
    auto partial = [&](Int member) {
      return emit_.load(emit_.view(view_.ownAddress(fold, member), emit_.getF32Type()), row);
    };
    emit_.store(partial(0), view_.viewOf(fold), row + job_.getRows());
    emit_.loop("member", 1, team_.size, 1,
               [&](Int member) { view_.foldInto(fold, partial(member), row + job_.getRows()); });
  }

  void writeAdditions() {
    const auto additions =
        llvm::filter_to_vector(llvm::make_pointer_range(*job_.getBody()), llvm::IsaPred<AddOuterOp, AddRowsOp>);
    if (additions.empty()) return;
    for (Operation* op : additions) {
      if (auto outer = dyn_cast<AddOuterOp>(op); outer && narrowOuterBytes(outer) > 0) {
        emitNarrowOuter(emit_, outer, team_, view_.viewOf(outer.getGradient()), view_.viewOf(outer.getLeft()),
                        view_.viewOf(outer.getRight()), view_.rows(), view_.ownAddress(outer, team_.member));
      } else if (outer) {
        emitCpuOuter(emit_, outer, target_, team_, view_.viewOf(outer.getGradient()), view_.viewOf(outer.getLeft()),
                     view_.viewOf(outer.getRight()), view_.rows());
      } else {
        addRows(cast<AddRowsOp>(op));
      }
      writeExchange(ExchangeOp::after(op));
    }
    emit_.when(emit_.equal(team_.member, 0), [&] {
      for (Operation* op : additions) count(op);
    });
    team_.meet(emit_);
  }

  void count(Operation* addition) {
    auto gradient = addition->getOperand(0).getDefiningOp<ArrayOp>();
    auto countIn = [&](Int group) {
      emitCpuCount(emit_, target_, gradient, view_.viewOf(gradient), view_.totalsOf(gradient), group);
    };
    auto add = dyn_cast<AddRowsOp>(addition);
    if (!add || !add.getToken()) {
      emit_.loop("group", 0, countedGroupsOf(gradient), 1, countIn);
      return;
    }
    view_.forEachRow([&](Int row) {
      const Span span = view_.spanOf(row, 0, 1);
      // A token in the padding would change when sums move, and so their last bits.
      emit_.when(job_.getRate() == rnn::Rate::Step ? emit_.less(span.time, span.length) : nullptr,
                 [&] { countIn(view_.entryOf(*gradient.getEntries(), add.getToken(), span)); });
    });
  }

  void addRows(AddRowsOp add) {
    const int64_t width = add.getRows().getDefiningOp<ArrayOp>().getWidth();
    const Value gradient = view_.viewOf(add.getGradient());
    auto rowAt = [&](Int row) {
      return Run{view_.viewOf(add.getRows()), view_.indexIn(add.getRows(), view_.spanOf(row, 0, 1), false)};
    };
    if (!add.getToken()) {
      return emitCpuRowSum(emit_, target_, team_, {gradient, add.getOffset()}, rowAt, view_.rows(), width);
    }
    auto table = add.getGradient().getDefiningOp<ArrayOp>();
    view_.forEachRow([&](Int row) {
      const Run entry{gradient,
                      view_.entryOf(*table.getEntries(), add.getToken(), view_.spanOf(row, 0, 1)) * table.getWidth() +
                          add.getOffset()};
      emitCpuSum(emit_, target_, entry, rowAt(row), width, team_.member, team_.size);
    });
  }

  JobView& view_;
  Emitter& emit_;
  TargetAttr target_;
  JobOp job_;
  const CpuTeam& team_;
};

/// Sets `part` to each of the frame's sequences, and to each period of its chunk in the order of the job's phase.
void forEachRun(Emitter& emit, JobOp job, const Frame& frame, Frame& part, function_ref<void()> body) {
  Frame steps;
  steps.steps = frame.end - frame.begin;
  steps.chunk = periodOf(job->getParentOfType<ProgramOp>());
  emit.loop("sequence", 0, frame.liveRows, 1, [&](Int row) {
    part.firstRow = frame.firstRow + row;
    part.liveRows = 1;
    forEachChunk(emit, job->getParentOfType<PhaseOp>(), steps, [&](const Frame& run) {
      part.begin = frame.begin + run.begin;
      part.end = frame.begin + run.end;
      body();
    });
  });
}

}  // namespace

void emitCpuJob(Emitter& emit, JobOp job, const ArrayMemory& arrays, const Frame& frame, const CpuTeam& team) {
  if (!job.isScan() || !job.getGroups()) {
    JobView view(emit, job, arrays, frame, team);
    return JobWriter(view).write(frame);
  }
  const Int own = team.ownMemory + team.member * team.ownBytes;
  const SmallVector<JobOp, 2> scans = jobsWith(job);
  // The views take the addresses of arrays from the whole frame, and then follow `part`.
  Frame part = frame;
  std::deque<CpuTeam> alone;
  std::deque<JobView> views;
  for (JobOp scan : scans) {
    alone.push_back({0, 1, 0, own + placeOf(*scan.getOps<StageOp>().begin(), Space::Own).getOffset(), own});
    views.emplace_back(emit, scan, arrays, part, alone.back());
  }
  const int64_t leastRows = ceilDiv(kWorkPerClaim * job.getGroups() * job.getPeriod(), schedule::workPerRow(job) + 1);
  const Value helps = emit.less(leastRows - 1, frame.liveRows * (frame.end - frame.begin));
  forEachClaimedPiece(emit, team, job.getGroups(), 0, helps, [&](Int group) {
    for (JobView& view : views) view.setGroup(group);
    const auto write = [&] {
      for (JobView& view : views) JobWriter(view).write(part);
    };
    scans.size() == 1 ? write() : forEachRun(emit, job, frame, part, write);
  });
  team.meet(emit);
}

}  // namespace rnnc::lower

#include "passes/lower/cpu/job.h"

#include "passes/lower/cpu/additions.h"
#include "passes/lower/cpu/job_view.h"
#include "passes/lower/units.h"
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

class JobWriter {
 public:
  explicit JobWriter(JobView& view)
      : view_(view), emit_(view.emitter()), target_(view.target()), job_(view.job()), team_(view.team()) {}

  void write(const Frame& frame) {
    view_.forEachHandful([&] {
      job_.isScan() ? writeScan(frame) : writeStages();
      writeAdditions();
    });
  }

 private:
  void writeScan(const Frame& frame) {
    copyStates(0, true);
    writeExchange(ExchangeOp::ofStates(job_));
    const Int steps = frame.end - frame.begin;
    emit_.loop("step", 0, steps, 1, [&](Int step) {
      view_.setStep(timeOf(job_, step, frame.begin, frame.end), step % 2);
      writeStages();
    });
    copyStates(steps % 2, false);
    team_.meet(emit_);
  }

  void copyStates(Int parity, bool intoBuffers) {
    const int64_t most = 2 * target_.getLanes();
    auto copy = [&](BufferOp buffer, const Span& span) {
      const Int inArray = view_.indexIn(buffer.getState(), span, false), inBuffer = view_.indexIn(buffer, span, false);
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
          if (!buffer.getState() || (!intoBuffers && buffer.getDepth())) continue;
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
    for (StageOp stage : job_.getOps<StageOp>()) {
      for (BufferOp fold : foldsOf(stage)) {
        view_.forEachRow([&](Int row) { emit_.store(identityOf(emit_, fold), view_.viewOf(fold), row); });
      }
      for (TasksOp tasks : stage.getOps<TasksOp>()) {
        if (tasks.isNeeded()) emitCpuTasks(view_, tasks);
      }
      writeExchange(ExchangeOp::after(stage));
    }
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
      if (auto outer = dyn_cast<AddOuterOp>(op)) {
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
                 [&] { countIn(view_.entryOf(gradient, add.getToken(), span) / gradient.getWidth()); });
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
    view_.forEachRow([&](Int row) {
      const Run entry{gradient,
                      view_.entryOf(add.getGradient(), add.getToken(), view_.spanOf(row, 0, 1)) + add.getOffset()};
      emitCpuSum(emit_, target_, entry, rowAt(row), width, team_.member, team_.size);
    });
  }

  JobView& view_;
  Emitter& emit_;
  TargetAttr target_;
  JobOp job_;
  const CpuTeam& team_;
};

}  // namespace

void emitCpuJob(Emitter& emit, JobOp job, const ArrayMemory& arrays, const Frame& frame, const CpuTeam& team) {
  JobView view(emit, job, arrays, frame, team);
  JobWriter(view).write(frame);
}

}  // namespace rnnc::lower

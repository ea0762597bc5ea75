// Turns a program into CPU functions.
//
// Each job becomes a function of a tile of the batch and a chunk of time. One entry point calls them in order, for one
// team, whose members divide each row's units so that each keeps its own part of the weights, and meet after every
// stage. Another calls any one of them, for the scheduler in the runtime, which gives several teams their tasks.
#include "passes/lower/cpu/channels.h"
#include "passes/lower/cpu/job.h"
#include "passes/lower/cpu/pack_weights.h"
#include "passes/lower/cpu/pairs.h"
#include "passes/lower/cpu/row_products.h"
#include "passes/lower/cpu/task_graph.h"
#include "passes/lower/stages.h"
#include "passes/passes.h"
#include "support/abi/cpu_entry_points.h"

namespace rnnc {
#define GEN_PASS_DEF_LOWERCPUPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

class CpuLowering {
 public:
  CpuLowering(ProgramOp program, TargetAttr target)
      : module_(program->getParentOfType<ModuleOp>()),
        program_(program),
        target_(target),
        emit_(program.getContext()),
        arrays_(program),
        graph_(describeProgram(program)),
        loneChunk_(program.getLoneChunk()) {}

  void lower() {
    func::FuncOp barrier = emit_.beginFunction(module_, cpu_symbol::kBarrier, 3);
    barrier.eraseBody();
    barrier.setPrivate();
    writePrepare();
    writeQuery(cpu_symbol::kPackedBytes, 0, [&](ArrayRef<Int>) { return bytesIn(program_, Space::Packed); });
    writeQuery(cpu_symbol::kWorkers, 3, [&](ArrayRef<Int> in) { return membersFor(in[2]); });
    writeQuery(cpu_symbol::kScratchBytes, 3, [&](ArrayRef<Int> in) {
      return arraysFor(membersFor(in[2])) + arrays_.bytes(wholeBatch(in[0], in[1]));
    });
    // This comes first, since it leaves the most of the jobs' arguments open.
    if (!loneChunk_) writeRunTask();
    writeRun();
  }

 private:
  struct Outlined {
    func::FuncOp function;
    /// Of the values that it was written for, those that were not known.
    SmallVector<size_t> parameters;
  };

  SmallVector<Int> begin(StringRef name, unsigned arguments, unsigned results = 0) {
    func::FuncOp function = emit_.beginFunction(module_, name, arguments, results);
    return llvm::map_to_vector(function.getArguments(), [&](Value argument) { return emit_.wrap(argument); });
  }

  void writeQuery(StringRef name, unsigned arguments, function_ref<Int(ArrayRef<Int>)> answer) {
    const SmallVector<Int> in = begin(name, arguments, 1);
    func::ReturnOp::create(emit_, emit_.valueOf(answer(in)));
  }

  /// Moves `body` into a function of its own, which keeps LLVM's work linear and names it for a profiler. Later calls
  /// for the same op use that function again, so what was known in the first must be the same in them.
  void outline(Operation* op, StringRef name, ArrayRef<Int> values, function_ref<void(ArrayRef<Int>)> body) {
    if (!outlined_.contains(op)) {
      const OpBuilder::InsertionGuard guard(emit_);
      Outlined callee;
      for (const auto [i, value] : llvm::enumerate(values)) {
        if (!value.isKnown()) callee.parameters.push_back(i);
      }
      callee.function = emit_.beginFunction(module_, name, callee.parameters.size());
      callee.function.setPrivate();
      SmallVector<Int> inside(values);
      for (const auto [i, argument] : llvm::zip(callee.parameters, callee.function.getArguments())) {
        inside[i] = emit_.wrap(argument);
      }
      body(inside);
      func::ReturnOp::create(emit_);
      outlined_[op] = callee;
    }
    const Outlined& callee = outlined_.at(op);
    func::CallOp::create(emit_, callee.function,
                         llvm::map_to_vector(callee.parameters, [&](size_t i) { return emit_.valueOf(values[i]); }));
  }

  Int tensorAddress(Int tensors, int64_t slot) {
    return emit_.loadInt(emit_.view(tensors, emit_.getIndexType()), slot);
  }

  void callJob(JobOp job, Int tensors, Frame frame, CpuTeam team) {
    if (job.getTeam() == 1)
      team = {0, 1, 0, team.sharedMemory, team.ownMemory, 0, team.gradients, team.totals, team.sweep};
    if (graph_.gradientBytes == 0) team.gradients = team.totals = 0;
    const std::array places = {&tensors,        &frame.steps,    &frame.batch, &frame.lengths,     &frame.packed,
                               &frame.arrays,   &frame.firstRow, &frame.rows,  &frame.chunk,       &frame.begin,
                               &frame.end,      &frame.depth,    &frame.slot,  &frame.liveRows,    &frame.order,
                               &team.member,    &team.size,      &team.flags,  &team.sharedMemory, &team.ownMemory,
                               &team.gradients, &team.totals,    &team.sweep};
    const SmallVector<Int> values = llvm::map_to_vector(places, [](Int* place) { return *place; });
    outline(job, (job.isScan() ? "scan_" : "map_") + job.getLabel().str(), values, [&](ArrayRef<Int> inside) {
      for (const auto [place, value] : llvm::zip(places, inside)) *place = value;
      frame.tensor = [&](int64_t slot) { return tensorAddress(tensors, slot); };
      emitCpuJob(emit_, job, arrays_, frame, team);
    });
  }

  void writePack(PackOp pack, Int tensors, Int packed) {
    emit_.loop("set", 0, pack.getSets(), 1, [&](Int set) {
      SmallVector<Value> params;
      for (const auto [i, piece] : llvm::enumerate(pack.sources())) {
        const Int moved = pack.getSets() > 1 ? set * (4 * pack.getStrides()[i]) : 0;
        params.push_back(emit_.view(tensorAddress(tensors, piece.slot) + moved, emit_.getF32Type()));
      }
      emitCpuPack(emit_, pack, target_, params,
                  packed + placeOf(pack, Space::Packed).getOffset() + set * pack.setBytes());
    });
  }

  void writePrepare() {
    const SmallVector<Int> in = begin(cpu_symbol::kPrepare, 2);
    for (PackOp pack : program_.getOps<PackOp>()) {
      if (!pack.getUnpacked()) outline(pack, "pack", in, [&](ArrayRef<Int> in) { writePack(pack, in[0], in[1]); });
    }
    Frame frame;
    frame.packed = in[1];
    for (JobOp job : program_.getOps<JobOp>()) {
      const Int memory = packedAddress(job, frame);
      callJob(job, in[0], frame, {0, 1, 0, memory, memory + bytesIn(job, Space::Team)});
    }
    func::ReturnOp::create(emit_);
  }

  Int membersFor(Int threads) const {
    return loneChunk_ || graph_.largestTeam() == 1 ? 1 : min(threads, graph_.largestTeam());
  }

  /// Where the arrays start in the scratch memory: after the team's flags, its shared memory and its members' own.
  Int arraysFor(Int members) const {
    return members * (CpuEntryPoints::kSyncBytes + graph_.ownBytes) + graph_.sharedBytes;
  }

  Frame wholeBatch(Int steps, Int batch) const {
    Frame frame;
    frame.steps = steps;
    frame.batch = frame.rows = frame.liveRows = loneChunk_ ? channelsOf(program_) : max(batch, 1);
    const Int natural = (frame.rows + (graph_.chunkRows - 1)) / frame.rows;
    frame.chunk = loneChunk_ ? *loneChunk_ : arrays_.wholePeriods(natural);
    return frame;
  }

  Int sweepOf(Int flags) {
    return loneChunk_ ? 0 : emit_.loadInt(emit_.view(flags + CpuEntryPoints::kSweepByte, emit_.getIndexType()), 0);
  }

  void writeRun() {
    const SmallVector<Int> in = begin(cpu_symbol::kRun, 8);
    const Int tensors = in[0], scratch = in[2], members = membersFor(in[6]);
    const Int memory = scratch + members * CpuEntryPoints::kSyncBytes;
    const CpuTeam team{members.is(1) ? 0 : in[7],
                       members,
                       scratch,
                       memory,
                       memory + graph_.sharedBytes,
                       graph_.ownBytes,
                       0,
                       scratch - graph_.gradientBytes,
                       sweepOf(scratch)};
    Frame frame = wholeBatch(in[4], in[5]);
    frame.packed = in[1];
    frame.lengths = loneChunk_ ? 0 : in[3];
    frame.arrays = scratch + arraysFor(members);
    for (PhaseOp phase : program_.getOps<PhaseOp>()) {
      forEachChunk(emit_, phase, frame, [&](const Frame& chunk) {
        for (JobOp job : workItemsOf(phase)) {
          const bool isShared = job.getTeam() > 1;
          emit_.when(isShared ? nullptr : emit_.equal(team.member, 0), [&] { callJob(job, tensors, chunk, team); });
          if (!isShared) team.meet(emit_);
        }
      });
    }
    func::ReturnOp::create(emit_);
  }

  void writeRunTask() {
    const Value task = emit_.view(begin(cpu_symbol::kRunTask, 1).front(), emit_.getIndexType());
    auto field = [&](size_t offset) { return emit_.loadInt(task, static_cast<int64_t>(offset / sizeof(int64_t))); };
    const Frame frame{.steps = field(offsetof(CpuTask, steps)),
                      .batch = field(offsetof(CpuTask, batch)),
                      .lengths = field(offsetof(CpuTask, lengths)),
                      .packed = field(offsetof(CpuTask, packed)),
                      .tensor = {},
                      .arrays = field(offsetof(CpuTask, arrays)),
                      .firstRow = field(offsetof(CpuTask, firstRow)),
                      .rows = field(offsetof(CpuTask, rows)),
                      .chunk = field(offsetof(CpuTask, chunk)),
                      .begin = field(offsetof(CpuTask, begin)),
                      .end = field(offsetof(CpuTask, end)),
                      .depth = field(offsetof(CpuTask, depth)),
                      .slot = field(offsetof(CpuTask, slot)),
                      .liveRows = field(offsetof(CpuTask, liveRows)),
                      .order = field(offsetof(CpuTask, order))};
    const CpuTeam team{.member = field(offsetof(CpuTask, member)),
                       .size = field(offsetof(CpuTask, members)),
                       .flags = field(offsetof(CpuTask, flags)),
                       .sharedMemory = field(offsetof(CpuTask, sharedMemory)),
                       .ownMemory = field(offsetof(CpuTask, ownMemory)),
                       .ownBytes = graph_.ownBytes,
                       .gradients = field(offsetof(CpuTask, gradients)),
                       .totals = field(offsetof(CpuTask, totals)),
                       .sweep = sweepOf(field(offsetof(CpuTask, flags)))};
    const Int tensors = field(offsetof(CpuTask, tensors)), chosen = field(offsetof(CpuTask, job));
    int64_t number = 0;
    for (PhaseOp phase : program_.getOps<PhaseOp>()) {
      for (JobOp job : workItemsOf(phase))
        emit_.when(emit_.equal(chosen, number++), [&] { callJob(job, tensors, frame, team); });
    }
    func::ReturnOp::create(emit_);
  }

  ModuleOp module_;
  ProgramOp program_;
  TargetAttr target_;
  Emitter emit_;
  const ArrayMemory arrays_;
  const tasks::Graph graph_;
  const std::optional<int64_t> loneChunk_;
  DenseMap<Operation*, Outlined> outlined_;
};

struct LowerCpuPass : impl::LowerCpuPassBase<LowerCpuPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    const TargetAttr target = targetOf(module);
    if (target && (target.isGpu() || !llvm::hasSingleElement(module.getOps<ProgramOp>()))) {
      module.emitError("lower-cpu needs one program and a CPU target");
      return signalPassFailure();
    }
    const auto lower = [&](ProgramOp program, TargetAttr) {
      CpuLowering(program, target).lower();
      program.erase();
    };
    if (!target || failed(runStage(module, getArgument(), "make-exchanges", lower))) return signalPassFailure();
    tidy(module);
  }
};

}  // namespace
}  // namespace rnnc::lower

// Turns a program into CPU functions.
//
// Every worker runs the whole plan. The batch is divided among teams, which never wait for each other, and so keep
// their chunks in their own caches. Where there are too few sequences for that, the members of a team divide each
// row's tiles, so that each keeps its own part of the weights, and meet after every stage. Each team but the first
// adds to its own copies of the gradients, and all join those at the end, in a fixed order.
#include "passes/lower/cpu/additions.h"
#include "passes/lower/cpu/pack_weights.h"
#include "passes/lower/passes.h"
#include "passes/module_pass.h"
#include "passes/schedule/layouts.h"
#include "passes/schedule/tiles.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// These two are promises of runtime/cpu_entry_points.h.
constexpr int64_t kAlignment = 128;
constexpr int64_t kSyncBytes = 128;
// Within each worker's sync bytes, where the barrier of all workers keeps its flag apart from that of the team.
constexpr int64_t kEveryoneFlag = 8;

// The multiply-adds that pay for waking one more thread.
constexpr int64_t kWorkPerWorker = 1'500'000;
// With fewer sequences than this each, threads do better to divide the weights.
constexpr int64_t kRowsPerTeam = 6;
// The multiply-adds that pay for clearing and joining one more copy of an element of a gradient.
constexpr int64_t kWorkPerGradient = 64;
// A chunk's arrays should stay in L2, but a chunk must also pay for bringing each job's weights back.
constexpr int64_t kChunkBytes = 256 << 10;
constexpr int64_t kChunkRowUnit = 96;
constexpr int64_t kMostChunkRows = 8 * kChunkRowUnit;

class CpuLowering {
 public:
  CpuLowering(ProgramOp program, TargetAttr target)
      : module_(program->getParentOfType<ModuleOp>()),
        program_(program),
        target_(target),
        emit_(program.getContext()),
        phases_(program, packed_) {
    for (ProductOp product : allIn<ProductOp>(program)) {
      offsets_[product] = packed_.take(4 * schedule::packedElements(product, schedule::layoutOf(product, target)));
    }
    for (ArrayOp array : program.getOps<ArrayOp>()) {
      if (!array.getGradient() || array->use_empty()) continue;
      gradients_.push_back(array);
      offsets_[array] = gradientCopies_.take(4 * elementsOf(array));
    }
    for (JobOp job : program.getOps<JobOp>()) {
      if (job.getRate() == rnn::Rate::Constant) continue;
      const CpuJobMemory memory(job, target);
      sharedBytes_ = std::max(sharedBytes_, memory.shared.bytes());
      ownBytes_ = std::max(ownBytes_, memory.own.bytes());
      largestTeam_ = std::max(largestTeam_, job.getTeam());
      (job.getRate() == rnn::Rate::Step ? stepWork_ : sequenceWork_) += schedule::workPerRow(job);
      if (job.isScan() && job.getTeam() == 1) soloWork_ += schedule::workPerRow(job);
    }
  }

  void lower() {
    func::FuncOp barrier = emit_.beginFunction(module_, cpu_symbol::kBarrier, 3);
    barrier.eraseBody();
    barrier.setPrivate();
    writePrepare();
    writeQuery(cpu_symbol::kPackedBytes, 0, [&](ArrayRef<Int>) { return packed_.bytes(); });
    writeQuery(cpu_symbol::kWorkers, 3, [&](ArrayRef<Int> in) { return divide(in[0], in[1], in[2]).workers(); });
    writeQuery(cpu_symbol::kScratchBytes, 3, [&](ArrayRef<Int> in) {
      const Division division = divide(in[0], in[1], in[2]);
      return copiesOf(division, division.teams);
    });
    writeRun();
    program_.erase();
  }

 private:
  struct Division {
    Int teams, members, chunk, teamBytes;
    Int workers() const { return teams * members; }
  };

  static int64_t elementsOf(ArrayOp gradient) { return *gradient.getEntries() * gradient.getWidth(); }

  /// Where a team's copies of the gradients are in the scratch memory. They come last, and team 0 has none.
  Int copiesOf(const Division& division, Int team) const {
    return division.workers() * kSyncBytes + division.teams * division.teamBytes + (team - 1) * gradientCopies_.bytes();
  }

  SmallVector<Int> begin(StringRef name, unsigned arguments, unsigned results = 0) {
    func::FuncOp function = emit_.beginFunction(module_, name, arguments, results);
    return llvm::map_to_vector(function.getArguments(), [&](Value argument) { return emit_.wrap(argument); });
  }

  void writeQuery(StringRef name, unsigned arguments, function_ref<Int(ArrayRef<Int>)> answer) {
    const SmallVector<Int> in = begin(name, arguments, 1);
    func::ReturnOp::create(emit_, emit_.valueOf(answer(in)));
  }

  /// Moves `body` into a function of its own, which keeps LLVM's work linear and names it for a profiler.
  void outline(StringRef name, ArrayRef<Int> values, function_ref<void(ArrayRef<Int>)> body) {
    SmallVector<Value> operands;
    for (const Int value : values) {
      if (!value.isKnown()) operands.push_back(emit_.valueOf(value));
    }
    func::FuncOp callee;
    {
      const OpBuilder::InsertionGuard guard(emit_);
      callee = emit_.beginFunction(module_, name, operands.size());
      callee.setPrivate();
      unsigned next = 0;
      body(llvm::map_to_vector(
          values, [&](Int value) { return value.isKnown() ? value : emit_.wrap(callee.getArgument(next++)); }));
      func::ReturnOp::create(emit_);
    }
    func::CallOp::create(emit_, callee, operands);
  }

  Int tensorAddress(Int tensors, int64_t slot) {
    return emit_.loadInt(emit_.view(tensors, emit_.getIndexType()), slot);
  }

  void callJob(JobOp job, Int tensors, const Frame& f, const CpuTeam& t) {
    const Int values[] = {tensors,    f.steps, f.batch,        f.lengths,   f.packed,   f.arrays,
                          f.firstRow, f.rows,  f.chunk,        f.begin,     f.end,      t.member,
                          t.size,     t.flags, t.sharedMemory, t.ownMemory, t.gradients};
    outline((job.isScan() ? "scan_" : "map_") + job.getLabel().str(), values, [&](ArrayRef<Int> in) {
      auto tensor = [&](int64_t slot) { return tensorAddress(in[0], slot); };
      emitCpuJob(emit_, job, {target_, phases_, offsets_},
                 {in[1], in[2], in[3], in[4], tensor, in[5], in[6], in[7], in[8], in[9], in[10], 1, 0, in[7]},
                 {in[11], in[12], in[13], in[14], in[15], t.ownBytes, in[16]});
    });
  }

  void writePack(ProductOp product, Int tensors, Int packed) {
    const Value to = emit_.view(packed + offsets_.at(product), emit_.getF32Type());
    const auto params = llvm::map_to_vector(product.sources(), [&](const Piece& piece) {
      return emit_.view(tensorAddress(tensors, piece.slot), emit_.getF32Type());
    });
    emitCpuPack(emit_, product, target_, params, to);
  }

  void writePrepare() {
    const SmallVector<Int> in = begin(cpu_symbol::kPrepare, 2);
    for (ProductOp product : allIn<ProductOp>(program_)) {
      outline("pack", in, [&](ArrayRef<Int> in) { writePack(product, in[0], in[1]); });
    }
    for (JobOp job : phases_.constantJobs()) {
      const CpuJobMemory memory(job, target_);
      Frame frame;
      frame.packed = in[1];
      callJob(job, in[0], frame,
              {0, 1, 0, in[1] + packed_.take(memory.shared.bytes()), in[1] + packed_.take(memory.own.bytes())});
    }
    func::ReturnOp::create(emit_);
  }

  Division divide(Int steps, Int batch, Int threads) {
    // Bounding each factor keeps the product from overflowing, and is already enough for any number of threads.
    constexpr int64_t kBound = 1 << 20;
    const Int rowWork = min(steps, kBound) * std::min(stepWork_, kBound << 10) + sequenceWork_;
    const Int work = min(rowWork, kBound << 20) * min(batch, kBound);
    const Int useful = max(min(threads, work / kWorkPerWorker), 1);
    const Int mostTeams =
        gradients_.empty() ? useful : min(useful, work / (kWorkPerGradient * gradientCopies_.bytes() / 4));
    Division division;
    // Teams as small as the batch allows, then as many teams as there are threads for.
    const int64_t rowsPerTeam = 8 * soloWork_ > stepWork_ ? 1 : kRowsPerTeam;
    division.members = min(useful / max(min(batch / rowsPerTeam, mostTeams), 1), largestTeam_);
    division.teams = max(min(useful / division.members, min(batch, mostTeams)), 1);

    const int64_t fitting = kChunkBytes / std::max<int64_t>(phases_.chunkBytes(), 1) / kChunkRowUnit * kChunkRowUnit;
    Frame frame;
    frame.steps = steps;
    frame.rows = max((batch + division.teams - 1) / division.teams, 1);
    frame.chunk = division.chunk = (frame.rows + (std::clamp(fitting, kChunkRowUnit, kMostChunkRows) - 1)) / frame.rows;
    const Int arrays = (phases_.arrayBytes(frame) + (kAlignment - 1)) / kAlignment * kAlignment;
    division.teamBytes = division.members * ownBytes_ + sharedBytes_ + arrays;
    return division;
  }

  void writeRun() {
    const SmallVector<Int> in = begin(cpu_symbol::kRun, 8);
    const Int tensors = in[0], scratch = in[2], worker = in[7];
    Frame frame;
    frame.packed = in[1];
    frame.lengths = in[3];
    frame.steps = in[4];
    frame.batch = in[5];
    const Division division = divide(frame.steps, frame.batch, in[6]);
    const Int members = largestTeam_ > 1 ? division.members : 1, number = worker / members;
    const Int memory = scratch + division.workers() * kSyncBytes + number * division.teamBytes;
    CpuTeam team{worker % members,      members,  scratch + number * members * kSyncBytes, memory,
                 memory + sharedBytes_, ownBytes_};
    frame.arrays = team.ownMemory + members * ownBytes_;
    frame.firstRow = number * frame.batch / division.teams;
    frame.rows = (number + 1) * frame.batch / division.teams - frame.firstRow;
    frame.chunk = division.chunk;
    if (!gradients_.empty()) {
      team.gradients = emit_.select(emit_.equal(number, 0), 0, scratch + copiesOf(division, number));
      emit_.when(emit_.less(0, number), [&] {
        const Run copies{emit_.view(team.gradients, emit_.getF32Type()), 0};
        emitCpuSum(emit_, target_, copies, {}, gradientCopies_.bytes() / 4, team.member, team.size);
        team.meet(emit_);
      });
    }

    for (const Phase& phase : phases_.phases()) {
      forEachChunk(emit_, phase, frame, [&](const Frame& chunk) {
        for (JobOp job : phase.jobs) {
          if (job.getTeam() > 1) {
            callJob(job, tensors, chunk, team);
            continue;
          }
          emit_.when(emit_.equal(team.member, 0), [&] {
            callJob(job, tensors, chunk, {0, 1, 0, team.sharedMemory, team.ownMemory, 0, team.gradients});
          });
          team.meet(emit_);
        }
      });
    }
    if (!gradients_.empty())
      emit_.when(emit_.less(1, division.teams), [&] { joinGradients(division, tensors, scratch, worker); });
    func::ReturnOp::create(emit_);
  }

  void joinGradients(const Division& division, Int tensors, Int scratch, Int worker) {
    const CpuTeam everyone{worker, division.workers(), scratch + kEveryoneFlag, 0, 0};
    everyone.meet(emit_);
    emit_.loop("team", 1, division.teams, 1, [&](Int team) {
      const Value copies = emit_.view(scratch + copiesOf(division, team), emit_.getF32Type());
      for (ArrayOp gradient : gradients_) {
        const Value tensor = emit_.view(tensorAddress(tensors, *gradient.getSlot()), emit_.getF32Type());
        emitCpuSum(emit_, target_, {tensor, 0}, {copies, offsets_.at(gradient) / 4}, elementsOf(gradient), worker,
                   everyone.size);
      }
    });
  }

  ModuleOp module_;
  ProgramOp program_;
  TargetAttr target_;
  Emitter emit_;
  Arena packed_{kAlignment}, gradientCopies_{kAlignment};
  SmallVector<ArrayOp> gradients_;
  Phases phases_;
  DenseMap<Operation*, int64_t> offsets_;
  int64_t sharedBytes_ = 0, ownBytes_ = 0, largestTeam_ = 1, stepWork_ = 0, sequenceWork_ = 0;
  /// The part of a step's work that is in scans too small for a team to share.
  int64_t soloWork_ = 0;
};

LogicalResult lowerCpu(ModuleOp module, TargetAttr target) {
  const SmallVector<ProgramOp> programs = allIn<ProgramOp>(module);
  if (target.isGpu() || programs.size() != 1) return module.emitError("lower-cpu needs one program and a CPU target");
  CpuLowering(programs.front(), target).lower();
  tidy(module);
  return success();
}

}  // namespace
}  // namespace rnnc::lower

std::unique_ptr<Pass> rnnc::createLowerCpuPass(tasks::Graph*) {
  return std::make_unique<ModulePass>("lower-cpu", "Turn tasks into loops on vectors and threads", lower::lowerCpu);
}

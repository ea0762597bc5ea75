#include "passes/lower/cpu/additions.h"

#include "ir/rnn/compensation.h"
#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/registers.h"
#include "support/abi/task_graph.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;

// The other products' register tile, with units in place of rows.
constexpr int64_t kUnits = tasks::kTileRows;
// With several parts, about this many terms are added at a time, so that the operands stay in a near cache.
constexpr int64_t kTermsPerPass = 2 * tasks::kRowsInHand;

VectorType floats(Emitter& emit, int64_t count) { return VectorType::get({count}, emit.getF32Type()); }

Value loadRun(Emitter& emit, Run run, int64_t count) {
  return vector::LoadOp::create(emit, floats(emit, count), run.memory, emit.valueOf(run.first));
}

void storeRun(Emitter& emit, Run run, Value value) {
  vector::StoreOp::create(emit, value, run.memory, emit.valueOf(run.first));
}

void addTo(Emitter& emit, Run run, Value value) {
  const Value old = loadRun(emit, run, cast<VectorType>(value.getType()).getNumElements());
  storeRun(emit, run, arith::AddFOp::create(emit, old, value));
}

/// Calls `body` for each piece of one member's share of `count` floats.
void forEachPiece(Emitter& emit, TargetAttr target, int64_t count, Int member, Int members,
                  function_ref<void(Int at, int64_t size)> body) {
  const int64_t piece = 4 * target.getLanes(), pieces = count / piece;
  emit.loop("piece", member * pieces / members, (member + 1) * pieces / members, 1,
            [&](Int i) { body(i * piece, piece); });
  if (count % piece != 0) emit.when(emit.equal(member + 1, members), [&] { body(pieces * piece, count % piece); });
}

class OuterWriter {
 public:
  OuterWriter(Emitter& emit, AddOuterOp outer, TargetAttr target, Value gradient, Value left, Value right)
      : emit_(emit),
        outer_(outer),
        lanes_(target.getLanes()),
        strip_(std::max<int64_t>(1, (target.getRegisters() - 2) / (kUnits + 1)) * lanes_),
        termsPerIteration_(std::max<int64_t>(2, groupFmasPerIteration(target) * lanes_ / (kUnits * strip_))),
        leftPitch_(placeOf(outer.getLeft().getDefiningOp(), Space::Team).getPitch()),
        rightPitch_(placeOf(outer.getRight().getDefiningOp(), Space::Team).getPitch()),
        gradient_(gradient),
        left_(left),
        right_(right) {}

  void write(const CpuTeam& team, Int rows) {
    const int64_t most = ceilDiv(kTermsPerPass, outer_.getParts());
    auto pass = [&](Int first) {
      firstRow_ = first;
      endRow_ = outer_.getParts() == 1 ? rows : min(first + most, rows);
      writePass(team);
    };
    outer_.getParts() == 1 ? pass(0) : void(emit_.loop("pass", 0, rows, most, pass));
  }

 private:
  using Sums = SmallVector<Value>;

  void writePass(const CpuTeam& team) {
    const int64_t units = outer_.units(), perBlock = ceilDiv(units, kUnits), tiles = outer_.blocks() * perBlock;
    emit_.loop("tile", team.member * tiles / team.size, (team.member + 1) * tiles / team.size, 1, [&](Int tile) {
      const Int block = outer_.blocks() > 1 ? tile / perBlock : 0, first = (tile - block * perBlock) * kUnits;
      auto whole = [&] { writeUnits(block, first, kUnits); };
      auto rest = [&] { writeUnits(block, first, units % kUnits); };
      if (units % kUnits == 0) return whole();
      units < kUnits ? rest() : emit_.when(emit_.less(first, units - units % kUnits), whole, rest);
    });
  }

  // These units' part of the left operand stays in L1, while the gradient's rows are walked in order.
  void writeUnits(Int block, Int first, int64_t units) {
    const int64_t columns = outer_.columns(), whole = columns / strip_ * strip_;
    emit_.loop("column", 0, whole, strip_, [&](Int column) { writeTile(block, first, units, column, strip_); });
    if (whole < columns) writeTile(block, first, units, whole, columns - whole);
  }

  void writeTile(Int block, Int first, int64_t units, Int column, int64_t columns) {
    const int64_t vectors = ceilDiv(columns, lanes_);
    const Int unit = block * outer_.units() + first, source = block * outer_.columns() + column;
    const int64_t pitch = outer_.getGradient().getDefiningOp<ArrayOp>().getWidth();
    const Int corner = unit * pitch + column + outer_.getOffset();
    // The gradient rarely stays in a near cache, and has the whole loop to arrive. A line that the tile only enters
    // partway was fetched for the tile before.
    for (int64_t u = 0; u < units; ++u) {
      for (int64_t last = columns - 1; last >= 0; last -= kFloatsPerLine) {
        memref::PrefetchOp::create(emit_, gradient_, emit_.valueOf(corner + (u * pitch + last)), /*isWrite=*/false,
                                   /*localityHint=*/3, /*isDataCache=*/true);
      }
    }
    // The last vector may run into the buffer's padding. Those lanes are dropped at the end.
    const VectorType type = floats(emit_, lanes_);
    // The terms of rows, or of the parts of one.
    auto addTerms = [&](Sums sums, Int count, Int left, int64_t leftStep, Int right, int64_t rightStep) {
      auto addSome = [&](Int begin, Int end, int64_t step) {
        sums = foldSums(emit_, begin, end, step, sums, [&](Int term, MutableArrayRef<Value> sofar) {
          const Int leftAt = term * leftStep + left, rightAt = term * rightStep + right;
          for (int64_t r = 0; r < step; ++r) {
            SmallVector<Value> loaded;
            for (int64_t v = 0; v < vectors; ++v) {
              loaded.push_back(loadRun(emit_, {right_, rightAt + (r * rightStep + v * lanes_)}, lanes_));
            }
            for (int64_t u = 0; u < units; ++u) {
              const Value factor =
                  vector::BroadcastOp::create(emit_, type, emit_.load(left_, leftAt + (r * leftStep + u)));
              for (int64_t v = 0; v < vectors; ++v) {
                sofar[u * vectors + v] = vector::FMAOp::create(emit_, loaded[v], factor, sofar[u * vectors + v]);
              }
            }
          }
        });
      };
      const int64_t step = units == kUnits ? termsPerIteration_ : 2;
      const Int whole = count / step * step;
      addSome(0, whole, step);
      addSome(whole, count, 1);
      return sums;
    };
    Sums sums(units * vectors, emit_.number(0, type));
    if (outer_.getParts() == 1) {
      sums = addTerms(sums, endRow_, unit, leftPitch_, source, rightPitch_);
    } else {
      sums = foldSums(emit_, firstRow_, endRow_, 1, sums, [&](Int row, MutableArrayRef<Value> sofar) {
        llvm::copy(addTerms(Sums(sofar), outer_.getParts(), row * leftPitch_ + unit, outer_.blocks() * outer_.units(),
                            row * rightPitch_ + source, outer_.blocks() * outer_.columns()),
                   sofar.begin());
      });
    }

    for (int64_t u = 0; u < units; ++u) {
      for (int64_t v = 0; v < vectors; ++v) {
        Value sum = sums[u * vectors + v];
        if (const int64_t real = columns - v * lanes_; real < lanes_) {
          sum = vector::ShuffleOp::create(emit_, sum, sum, llvm::to_vector(llvm::seq(real)));
        }
        addTo(emit_, {gradient_, corner + (u * pitch + v * lanes_)}, sum);
      }
    }
  }

  Emitter& emit_;
  AddOuterOp outer_;
  const int64_t lanes_, strip_, termsPerIteration_, leftPitch_, rightPitch_;
  Value gradient_, left_, right_;
  Int firstRow_, endRow_;
};

}  // namespace

void emitCpuOuter(Emitter& emit, AddOuterOp outer, TargetAttr target, const CpuTeam& team, Value gradient, Value left,
                  Value right, Int rows) {
  OuterWriter(emit, outer, target, gradient, left, right).write(team, rows);
}

void emitCpuSum(Emitter& emit, TargetAttr target, Run to, Run from, int64_t count, Int member, Int members) {
  forEachPiece(emit, target, count, member, members, [&](Int at, int64_t size) {
    if (from.memory) {
      addTo(emit, {to.memory, to.first + at}, loadRun(emit, {from.memory, from.first + at}, size));
    } else {
      storeRun(emit, {to.memory, to.first + at}, emit.number(0, floats(emit, size)));
    }
  });
}

void emitCpuRowSum(Emitter& emit, TargetAttr target, const CpuTeam& team, Run to, function_ref<Run(Int row)> rowAt,
                   Int rows, int64_t width) {
  forEachPiece(emit, target, width, team.member, team.size, [&](Int at, int64_t size) {
    const Value sum = emit.fold(0, rows, 1, emit.number(0, floats(emit, size)), [&](Int number, Value sofar) -> Value {
      const Run row = rowAt(number);
      return arith::AddFOp::create(emit, sofar, loadRun(emit, {row.memory, row.first + at}, size));
    });
    addTo(emit, {to.memory, to.first + at}, sum);
  });
}

int64_t countedGroupsOf(ArrayOp gradient) {
  const bool isTable = llvm::any_of(gradient->getUsers(), [](Operation* user) {
    auto add = dyn_cast<AddRowsOp>(user);
    return add && add.getToken();
  });
  return isTable ? *gradient.getEntries() : 1;
}

void emitCpuCount(Emitter& emit, TargetAttr target, ArrayOp gradient, Value sums, Int totals, Int group) {
  const int64_t elements = *gradient.getEntries() * gradient.getWidth(), width = elements / countedGroupsOf(gradient);
  const Value counts = emit.view(totals + tasks::countsOffset(elements), emit.getIndexType());
  const Int count = emit.loadInt(counts, group) + 1;
  emit.store(emit.valueOf(count), counts, group);
  emit.when(emit.equal(count % tasks::kAdditionsPerMove, 0), [&] {
    forEachPiece(emit, target, width, 0, 1, [&](Int at, int64_t size) {
      const Run sum{sums, group * width + at}, total{emit.view(totals, emit.getF32Type()), sum.first};
      const auto number = [&](double value) { return emit.number(value, floats(emit, size)); };
      const Value isFirst = emit.equal(count, tasks::kAdditionsPerMove), stored = loadRun(emit, total, size);
      const Value old = emit.select(isFirst, number(0), stored);
      const rnn::SumAndRest moved = rnn::addKeepingRest(
          [&](rnn::Function function, ValueRange operands) { return emitFunction(emit, function, operands); }, number,
          old, loadRun(emit, sum, size));
      storeRun(emit, total, moved.sum);
      storeRun(emit, sum, moved.rest);
    });
  });
}

}  // namespace rnnc::lower

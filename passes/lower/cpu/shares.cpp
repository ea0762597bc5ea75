#include "passes/lower/cpu/shares.h"

#include "support/abi/cpu_entry_points.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

// Claims count on from this multiple of the barriers so far, so that no one has to clear them.
constexpr int64_t kClaimsPerBarrier = 1 << 24;

struct Share {
  Share(const CpuTeam& team, Int member, Int count)
      : begin(member * count / team.size), end((member + 1) * count / team.size) {}

  Int pieceAt(Emitter& emit, Int turn, Int sweep) const {
    return sweep.is(0) ? begin + turn : emit.select(emit.equal(sweep, 0), begin + turn, end - 1 - turn);
  }

  Int begin, end;
};

Int flagsOf(const CpuTeam& team, Int member) { return team.flags + member * CpuEntryPoints::kSyncBytes; }

/// Returns what the count was before.
Int updateClaims(Emitter& emit, const CpuTeam& team, Int member, arith::AtomicRMWKind kind, Int operand) {
  const Value claims = emit.view(flagsOf(team, member) + CpuEntryPoints::kClaimsByte, emit.getI64Type());
  const Value number = arith::IndexCastOp::create(emit, emit.getI64Type(), emit.valueOf(operand));
  const Value before = memref::AtomicRMWOp::create(emit, kind, number, claims, emit.valueOf(0));
  return emit.wrap(arith::IndexCastOp::create(emit, emit.getIndexType(), before));
}

void countWhile(Emitter& emit, function_ref<Value(Int)> condition, Emitter::Body body) {
  const Type index = emit.getIndexType();
  auto loop = scf::WhileOp::create(emit, index, emit.valueOf(0));
  const OpBuilder::InsertionGuard guard(emit);
  const Value next = emit.createBlock(&loop.getBefore(), {}, index, emit.getLoc())->getArgument(0);
  scf::ConditionOp::create(emit, condition(emit.wrap(next)), next);
  const Int turn = emit.wrap(emit.createBlock(&loop.getAfter(), {}, index, emit.getLoc())->getArgument(0));
  body(turn);
  scf::YieldOp::create(emit, emit.valueOf(turn + 1));
}

}  // namespace

void forEachShare(Emitter& emit, const CpuTeam& team, Int lines, Int length,
                  function_ref<void(Int line, Int begin, Int end)> body) {
  if (team.size.is(1)) {
    emit.loop("line", 0, lines, 1, [&](Int line) { body(line, 0, length); });
    return;
  }
  const Share share(team, team.member, lines * length);
  emit.loop("line", share.begin / length, (share.end + length - 1) / length, 1,
            [&](Int line) { body(line, max(share.begin - line * length, 0), min(share.end - line * length, length)); });
}

void forEachOwnPiece(Emitter& emit, const CpuTeam& team, Int count, Int sweep, Emitter::Body body) {
  const Share share(team, team.member, count);
  emit.loop("piece", 0, share.end - share.begin, 1, [&](Int turn) { body(share.pieceAt(emit, turn, sweep)); });
}

// A share has two takers, who go towards each other. So one count tells both when they have met.
void forEachClaimedPiece(Emitter& emit, const CpuTeam& team, Int count, Int sweep, Value helps, Emitter::Body body) {
  if (team.size.is(1)) return forEachOwnPiece(emit, team, count, sweep, body);
  helps = emit.both(helps, emit.less(1, team.size));
  const Int base = emit.loadInt(emit.view(flagsOf(team, team.member), emit.getIndexType()), 0) * kClaimsPerBarrier;
  emit.loop("neighbour", 0, emit.select(helps, 2, Int(1)), 1, [&](Int neighbour) {
    const Int owner = emit.select(emit.less(team.member + neighbour, team.size), team.member + neighbour, 0);
    const Share share(team, owner, count);
    emit.when(helps, [&] { updateClaims(emit, team, owner, arith::AtomicRMWKind::maxs, base); });
    const auto isLeft = [&](Int turn) {
      const auto claim = [&] {
        return emit.valueOf(updateClaims(emit, team, owner, arith::AtomicRMWKind::addi, 1) - base);
      };
      return emit.less(emit.wrap(emit.choose(helps, claim, emit.valueOf(turn))), share.end - share.begin);
    };
    countWhile(emit, isLeft, [&](Int turn) { body(share.pieceAt(emit, turn, (sweep + neighbour) % 2)); });
  });
}

}  // namespace rnnc::lower

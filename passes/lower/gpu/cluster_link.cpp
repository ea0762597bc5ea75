// A block stores straight into the shared memory of the others. There a meter counts the bytes as they arrive.
#include "passes/lower/gpu/link.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::Partials;

class ClusterLink : public Link {
 public:
  ClusterLink(const TileMemory& memory, const WarpTiles& tiles, JobOp scan, schedule::Transfer transfer)
      : Link(memory, tiles, scan, std::move(transfer)),
        meters_(memory.of(transfer_.holder, "meters", emit_.getIndexType())),
        byWarps_(!partials().empty() && !(scan.getInterleaved() && memory.isOfFirstTile())),
        arrivals_(byWarps_ ? tiles.warps() : 1) {
    emit_.when(emit_.less(thread_, 2), [&] { OpenMeterOp::create(emit_, meters_, emit_.valueOf(thread_), arrivals_); });
  }

  void sendRuns(Int parity) override {
    expected_ = 0;
    for (const auto& [number, run] : llvm::enumerate(transfer_.runs)) {
      const Range range = rangeOf(number, run.grain, parity);
      forEachOwn(range, range.ownLast, run.longestPart, blocks_ - 1, [&](Int line, Int column, Int other) {
        const Int index = range.indexOf(line, column);
        send(emit_.load(range.memory, index), range.memory, index, peer(other));
      });
      expected_ = expected_ + (range.last - range.first - (range.ownLast - range.ownFirst)) * (run.lines * run.grain);
    }
    if (!transfer_.callsRoll) return;
    const Value roll = memory_.of(transfer_.holder, "roll", emit_.getF32Type(), 2 * schedule::kMeterBytes);
    emit_.when(emit_.less(thread_, blocks_ - 1),
               [&] { send(emit_.number(0), roll, copy() * blocks_ + rank_, peer(thread_)); });
    expected_ = expected_ + 4 * (blocks_ - 1);
  }

  // `st.async` is not for a block's own memory.
  void sendSums(const Partials& sums, Int tile, Int piece, Value value) override {
    const int64_t perBlock = tilesOf(sums);
    const Int owner = emit_.named(tile / perBlock, "owner"), index = indexOf(sums, tile % perBlock, rank_, piece);
    const Value inbox = inboxOf(sums);
    emit_.when(
        emit_.equal(owner, rank_), [&] { emit_.store(value, inbox, index); },
        [&] { send(value, inbox, index, owner); });
  }

  void endSends() override {
    for (const Partials& sums : partials()) {
      const int64_t all = ProductOp(sums.product).tasks().tiles();
      expected_ = expected_ + min(all - rank_ * tilesOf(sums), tilesOf(sums)) * (sums.tileBytes * (blocks_ - 1));
    }
    if (byWarps_) BarrierOp::create(emit_, "The warp has stored its block's own sums.", Sync::Warp);
    emit_.when(byWarps_ ? emit_.equal(tiles_.lane(), 0) : emit_.equal(thread_, threads_ - 1), [&] {
      const Int bytes = byWarps_ ? (expected_ + tiles_.warp()) / arrivals_ : expected_;
      ExpectOp::create(emit_, meters_, emit_.valueOf(copy()), emit_.valueOf(bytes));
    });
  }

  void wait(Int /*parity*/, StringRef reason, bool /*isLast*/) override {
    AwaitMeterOp::create(emit_, meters_, emit_.valueOf(copy()), emit_.valueOf(phase()), reason);
  }

  void forEachSum(const Partials& sums, const WarpTile& tile, function_ref<void(int64_t, Value)> take) override {
    const Value inbox = inboxOf(sums);
    emit_.unrolled("i", 0, sums.sources, [&](Int i) {
      const Int source = tile.slice * sums.sources + i;
      emit_.when(sums.isEven ? nullptr : emit_.less(source, blocks_), [&] {
        for (int64_t piece = 0; piece < sums.pieces; ++piece) {
          take(piece, emit_.named(emit_.load(inbox, indexOf(sums, tile.inBlock, source, piece)), "part"));
        }
      });
    });
  }

 private:
  static int64_t tilesOf(const Partials& sums) { return schedule::TaskShare(ProductOp(sums.product).tasks()).tiles; }

  Int peer(Int other) const { return (rank_ + 1 + other) % blocks_; }

  Value inboxOf(const Partials& sums) const {
    return memory_.of(transfer_.holder, "inbox", pieceType(4 * sums.width), sums.offset);
  }

  Int indexOf(const Partials& sums, Int inBlock, Int source, Int piece) const {
    return (((copy() * tilesOf(sums) + inBlock) * blocks_ + source) * sums.pieces + piece) * sums.slots +
           tiles_.lane() / sums.sharers;
  }

  void send(Value value, Value memory, Int index, Int rank) {
    SendOp::create(emit_, value, memory, emit_.valueOf(index), meters_, emit_.valueOf(copy()), emit_.valueOf(rank));
  }

  Value meters_;
  /// A warp that has stored sums for its own block must arrive too, and then each expects its share of the bytes. The
  /// first of two interleaved tiles needs none of that, since the second one's barrier comes before its sums are read.
  bool byWarps_;
  int64_t arrivals_;
  /// The bytes that the other blocks send in this use.
  Int expected_;
};

}  // namespace

std::unique_ptr<Link> openClusterLink(const TileMemory& memory, const WarpTiles& tiles, JobOp scan,
                                      schedule::Transfer transfer) {
  return std::make_unique<ClusterLink>(memory, tiles, scan, std::move(transfer));
}

}  // namespace rnnc::lower

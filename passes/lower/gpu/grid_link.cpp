// A block posts packets to a mailbox in global memory, and the others poll the packets themselves until each has the
// tag of this use.
#include "passes/lower/gpu/link.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::Partials;

class GridLink : public Link {
 public:
  GridLink(const TileMemory& memory, const WarpTiles& tiles, JobOp scan, schedule::Transfer transfer,
           const GridPlace& place)
      : Link(memory, tiles, scan, std::move(transfer)), place_(place) {}

  // The mailbox has the lines of each run in turn, and then any roll.
  void sendRuns(Int parity) override {
    if (transfer_.runs.empty()) return;
    const Mailbox box = mailboxOfRuns();
    int64_t start = 0;
    for (const auto& [number, run] : llvm::enumerate(transfer_.runs)) {
      const Range range = rangeOf(number, transfer_.grain, parity);
      const int64_t length = run.length / range.grain;
      // Every piece is polled at every turn, so the last block fills what a shorter range leaves.
      const Int end = run.slack > 0 ? emit_.select(emit_.equal(rank_, blocks_ - 1), range.first + length, range.ownLast)
                                    : range.ownLast;
      forEachOwn(range, end, run.longestPart + run.slack, 1, [&](Int line, Int column, Int) {
        const auto load = [&] { return emit_.load(range.memory, range.indexOf(line, column)); };
        const Value value = run.slack > 0 ? emit_.choose(emit_.less(column, range.ownLast), load, zero(box)) : load();
        post(box, line * length + (column - range.first) + start, value);
      });
      start += run.lines * length;
    }
    if (transfer_.callsRoll)
      emit_.when(emit_.equal(thread_, threads_ - 1), [&] { post(box, rank_ + start, zero(box)); });
  }

  void sendSums(const Partials& sums, Int tile, Int piece, Value value) override {
    post(mailboxOf(sums), indexOf(sums, tile, rank_, piece), value);
  }

  void wait(Int parity, StringRef reason, bool isLast) override {
    if (transfer_.runs.empty()) return;
    SmallVector<Range> ranges;
    for (size_t run = 0; run < transfer_.runs.size(); ++run) ranges.push_back(rangeOf(run, transfer_.grain, parity));
    const int64_t whole = transfer_.pieces / threads_, rest = transfer_.pieces % threads_;
    const Int count = rest > 0 ? emit_.select(emit_.less(thread_, rest), whole + 1, whole) : whole;
    poll(mailboxOfRuns(), thread_, threads_, count, ceilDiv(transfer_.pieces, threads_), [&](int64_t i, Value value) {
      int64_t first = i * threads_;
      for (const Range& range : ranges) {
        putAway(range, first, value);
        first -= range.run.lines * range.run.length / range.grain;
      }
    });
    if (isLast) BarrierOp::create(emit_, reason);
  }

  void forEachSum(const Partials& sums, const WarpTile& tile, function_ref<void(int64_t, Value)> take) override {
    const Int first = tile.slice * sums.sources,
              sources = sums.isEven ? sums.sources : min(blocks_ - first, sums.sources);
    poll(mailboxOf(sums), indexOf(sums, tile.number, first, 0), sums.slots, sources * sums.pieces,
         sums.sources * sums.pieces, [&](int64_t i, Value value) { take(i % sums.pieces, value); });
  }

 private:
  /// The copy that this use takes.
  struct Mailbox {
    Value memory;
    Int base;
    Type piece;
    bool isTight;
  };

  Mailbox mailboxAt(int64_t offset, int64_t copyBytes, int64_t pieceBytes, bool isTight) {
    const int64_t posted = isTight ? pieceBytes : 2 * pieceBytes;
    const Value memory = memory_.kernel.pointer(
        transfer_.holder, offset == 0 ? "mailbox" : fmt::format("mailbox_{}", offset),
        VectorType::get({posted / 4}, emit_.getI32Type()),
        [&] { return place_.address + (placeOf(transfer_.holder, Space::Grid).getOffset() + offset); });
    const Int base = place_.number * (place_.stride / posted) + copy() * (copyBytes / posted);
    return {memory, base, pieceType(pieceBytes), isTight};
  }

  Mailbox mailboxOfRuns() { return mailboxAt(0, transfer_.copyBytes, transfer_.grain, false); }
  Mailbox mailboxOf(const Partials& sums) {
    return mailboxAt(sums.offset, sums.copyBytes, 4 * sums.width, sums.isTight);
  }

  Int indexOf(const Partials& sums, Int tile, Int source, Int piece) const {
    return ((tile * blocks_ + source) * sums.pieces + piece) * sums.slots + tiles_.lane() / sums.sharers;
  }

  /// One bit, which differs from the last in the same copy. The first differs from a cleared packet's.
  Value tag() const { return emit_.valueOf(1 - phase()); }

  Value zero(const Mailbox& box) {
    auto vector = dyn_cast<VectorType>(box.piece);
    if (!vector) return emit_.number(0);
    return vector::FromElementsOp::create(emit_, vector, SmallVector<Value>(vector.getNumElements(), emit_.number(0)));
  }

  void post(const Mailbox& box, Int index, Value value) {
    PostOp::create(emit_, value, box.memory, emit_.valueOf(box.base + index), tag(), box.isTight);
  }

  /// `take` gets each of the `most` pieces that a thread can have. Those past its `count` are zero.
  void poll(const Mailbox& box, Int first, int64_t stride, Int count, int64_t most,
            function_ref<void(int64_t, Value)> take) {
    const int64_t atOnce = ceilDiv(most, ceilDiv(most, schedule::kMostPolled));
    for (int64_t done = 0; done < most; done += atOnce) {
      const int64_t size = std::min(atOnce, most - done);
      const Value values = emit_.local("arrived", box.piece, size);
      PollOp::create(emit_, values, box.memory, emit_.valueOf(box.base + (first + done * stride)),
                     emit_.valueOf(count - done), tag(), stride, box.isTight);
      for (int64_t i = 0; i < size; ++i) take(done + i, emit_.load(values, i));
    }
  }

  /// Stores a piece of another block's, if it is the range's. `first` is the number that thread 0's would have there.
  void putAway(const Range& range, int64_t first, Value value) {
    const int64_t length = range.run.length / range.grain, size = range.run.lines * length;
    if (first + threads_ <= 0 || first >= size) return;
    const Value from = first < 0 ? emit_.less(-first - 1, thread_) : nullptr;
    emit_.when(emit_.both(from, first + threads_ > size ? emit_.less(thread_, size - first) : nullptr), [&] {
      const Int number = thread_ + first, column = range.first + number % length;
      const Value isOthers =
          arith::OrIOp::create(emit_, emit_.less(column, range.ownFirst), emit_.less(range.ownLast - 1, column));
      emit_.when(emit_.both(isOthers, range.run.slack > 0 ? emit_.less(column, range.last) : nullptr),
                 [&] { emit_.store(value, range.memory, range.indexOf(number / length, column)); });
    });
  }

  GridPlace place_;
};

}  // namespace

std::unique_ptr<Link> openGridLink(const TileMemory& memory, const WarpTiles& tiles, JobOp scan,
                                   schedule::Transfer transfer, const GridPlace& place) {
  return std::make_unique<GridLink>(memory, tiles, scan, std::move(transfer), place);
}

}  // namespace rnnc::lower

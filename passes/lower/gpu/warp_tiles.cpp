#include "passes/lower/gpu/warp_tiles.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;
using schedule::TaskShare;

Value TileMemory::of(Operation* op, StringRef name, Type element, int64_t skip) const {
  Emitter& emit = kernel.emit();
  const int64_t offset = placeOf(op, Space::Shared).getOffset() - below + skip;
  return emit.named(SharedOp::create(emit, emit.flat(element), offset), name);
}

WarpTiles::WarpTiles(KernelWriter& kernel, JobOp scan, Int rank)
    : emit_(kernel.emit()),
      warps_(scan.getWarps()),
      blocks_(scan.getBlocks()),
      rows_(schedule::rowsOf(scan)),
      rowLanes_(schedule::rowLanesOf(scan)),
      takesRuns_(!allIn<FoldOp>(scan).empty()),
      rank_(rank) {
  // NVRTC must see that units are not negative, or it gives each of a thread's its own place on every axis.
  const bool hasAxes = takesRuns_ || !allIn<ContractOp>(scan).empty();
  const Int thread = hasAxes ? max(kernel.thread(), 0) : kernel.thread();
  lane_ = emit_.named(thread % kWarpSize, "lane");
  warp_ = warps_ > 1 ? emit_.named(thread / kWarpSize, "warp") : 0;
}

Int WarpTiles::rowAt(Int inThread) const {
  if (rows_ == 1) return 0;
  const int64_t inGroup = std::min(rows_, schedule::kMmaSequences) / rowLanes_;
  const Int first = lane_ % rowLanes_ * inGroup;
  return first + (rows_ > schedule::kMmaSequences ? inThread / inGroup * schedule::kMmaSequences + inThread % inGroup
                                                  : inThread);
}

// A register cannot be picked by an index that is only known at run time.
Value WarpTiles::ofRow(Value perRow, const Element& element) const {
  if (element.inThread.isKnown()) return emit_.load(perRow, element.inThread);
  Value picked = emit_.load(perRow, 0);
  for (int64_t row = 1; row < rowsPerThread(); ++row) {
    picked = emit_.select(emit_.equal(element.inThread, row), emit_.load(perRow, row), picked);
  }
  return picked;
}

void WarpTiles::forEachTile(TasksOp tasks, int64_t slices, TileBody body) {
  const TaskShare share(tasks);
  emit_.unrolled("turn", 0, share.turns, [&](Int turn) {
    const Int slot = takesRuns_ ? warp_ * share.turns + turn : warp_ + turn * warps_;
    WarpTile tile;
    tile.turn = turn;
    tile.inBlock = slices > 1 || share.tiles == 1 ? slot % share.tiles : slot;
    tile.slice = slices > 1 ? emit_.named(slot / share.tiles, "slice") : 0;
    tile.number = emit_.named(rank_ * share.tiles + tile.inBlock, "tile");
    Value exists;
    if (share.tiles * slices < share.turns * warps_) exists = emit_.less(slot, share.tiles * slices);
    if (share.tiles * blocks_ > tasks.tiles()) exists = emit_.both(exists, emit_.less(tile.number, tasks.tiles()));
    emit_.when(exists, [&] {
      tile.segment = tasks.segments() > 1 ? tile.number / tasks.tilesPerSegment() : 0;
      tile.firstInSegment = (tasks.segments() > 1 ? tile.number % tasks.tilesPerSegment() : tile.number) * share.units;
      body(tile);
    });
  });
}

void WarpTiles::forEachSlice(TasksOp tasks, TileBody body) { forEachTile(tasks, tasks.getTile().getSlices(), body); }

void WarpTiles::forEachOwned(TasksOp tasks, TileBody body) { forEachTile(tasks, TaskShare(tasks).spread, body); }

void WarpTiles::forEachScattered(TasksOp tasks, const schedule::ProductShare& share, TileBody body) {
  emit_.unrolled("turn", 0, share.turns, [&](Int turn) {
    WarpTile tile;
    tile.turn = turn;
    tile.inBlock = warp_ + turn * warps_;
    tile.number = emit_.named(tile.inBlock * share.tiles, "first_tile");
    const bool someIdle = (share.slots - 1) * share.tiles >= tasks.tiles();
    emit_.when(someIdle ? emit_.less(tile.number, tasks.tiles()) : nullptr, [&] { body(tile); });
  });
}

void WarpTiles::forEachElement(TasksOp tasks, const WarpTile& tile, function_ref<void(const Element&)> body) {
  const TaskShare share(tasks);
  const int64_t count = share.elements / share.spread, segment = tasks.getSegment();
  const int64_t lanes = rows_ > 1 ? 4 : schedule::lanesOf(tasks.getTile());
  emit_.unrolled("e", 0, count, [&](Int e) {
    Element element;
    element.inThread = share.spread > 1 ? tile.slice * count + e : e;
    element.held = tile.turn * count + e;
    element.row = emit_.named(rowAt(element.inThread), "row");
    const Int inSegment = tile.firstInSegment + lane_ / lanes + (rowLanes_ == 2 ? lane_ % 4 / 2 * 8 : 0);
    const bool ragged = segment % share.units != 0;
    element.column = emit_.named(tile.segment * segment + (ragged ? min(inSegment, segment - 1) : inSegment), "unit");
    if (ragged) element.ownsColumn = emit_.less(inSegment, segment);
    if (share.units * rows_ < kWarpSize)
      element.ownsColumn = emit_.both(element.ownsColumn, emit_.equal(lane_ % lanes, 0));
    body(element);
  });
}

}  // namespace rnnc::lower

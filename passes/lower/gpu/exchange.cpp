#include "passes/lower/gpu/exchange.h"

#include "passes/lower/gpu/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;
using schedule::Partials;

Exchange::Exchange(const TileMemory& memory, const schedule::ScanOutline& scan, WarpTiles& tiles,
                   WarpProducts& products, const GridPlace& grid)
    : kernel_(memory.kernel), emit_(kernel_.emit()), scan_(scan.job()), tiles_(tiles), products_(products) {
  for (BufferOp buffer : scan.buffers()) {
    const PlaceAttr shape = shapeOf(buffer);
    if (!shape) continue;
    memories_[buffer] = memory.of(buffer, buffer.getLabel(), shape.getElement());
    if (buffer.getDepth()) clearPadding(buffer);
  }
  for (const schedule::Transfer& transfer : schedule::transfersOf(scan, kernel_.target())) {
    links_[transfer.holder] = scan_.getSchedule() == Schedule::Grid ? openGridLink(memory, tiles, scan_, transfer, grid)
                                                                    : openClusterLink(memory, tiles, scan_, transfer);
  }
}

void Exchange::open() {
  if (scan_.getSchedule() == Schedule::Cluster) BarrierOp::create(emit_, "This block is ready.", Sync::ClusterArrive);
}

void Exchange::awaitOpen() {
  if (scan_.getSchedule() == Schedule::Cluster) {
    BarrierOp::create(emit_, "Every block is ready before any sends to another.", Sync::ClusterWait);
  } else if (hasCleared_) {
    BarrierOp::create(emit_, "The operands are cleared before any thread writes them.");
  }
}

// The weights that pad K are zero, but a NaN left in the operand's padding would still spread. The columns that a block
// does not have of a scattered operand have weights.
void Exchange::clearPadding(BufferOp operand) {
  const PlaceAttr shape = shapeOf(operand);
  int64_t depth = *operand.getDepth(), parts = operand.getWidth() / depth;
  if (const ProductOp product = schedule::scatteredReaderOf(operand)) {
    if (!schedule::ScatterShare(product, kernel_.target()).hasZeros) return;
    depth = 0;
    hasCleared_ = true;
  }
  const int64_t padding = shape.getDepth() - depth, rows = tiles_.rows();
  if (padding == 0) return;
  emit_.loop("i", kernel_.thread(), shape.getCopies() * rows * parts * padding, tiles_.warps() * kWarpSize, [&](Int i) {
    const Int part = i / padding, row = part / parts;
    const Int index = row / rows * shape.elements() + row % rows * shape.getPitch() + part % parts * shape.getDepth();
    emit_.store(roundFor(emit_, operand, emit_.number(0), shape.getElement(), kernel_.target()), memories_.at(operand),
                index + depth + i % padding);
  });
}

Int Exchange::baseOf(BufferOp buffer, bool writing) const {
  return copyOf(buffer, parity_, writing) * shapeOf(buffer).elements();
}

Operand Exchange::operandOf(BufferOp buffer) const {
  return {memories_.at(buffer), baseOf(buffer, false), shapeOf(buffer)};
}

Value Exchange::read(BufferOp buffer, Int index) {
  return emit_.load(memories_.at(buffer), baseOf(buffer, false) + index);
}

void Exchange::write(BufferOp buffer, Int index, Value value) {
  emit_.store(roundFor(emit_, buffer, value, shapeOf(buffer).getElement(), kernel_.target()), memories_.at(buffer),
              baseOf(buffer, true) + index);
}

Int Exchange::scatteredPosition(WriteOp write, Int unit) {
  ProductOp product = schedule::scatteredReaderOf(write.getMemory().getDefiningOp<BufferOp>());
  const schedule::ScatterShare share(product, kernel_.target());
  const int64_t step = schedule::stepDepth(product.tasks().getTile(), kernel_.target());
  const int64_t part = write.getOffset() / product.tasks().getWidth();
  const Int first = tiles_.rank() * share.units;
  const Int before = share.window > share.units ? (first + write.getOffset()) % step : 0;
  return unit - first + before + part * share.window;
}

Link* Exchange::linkOf(ExchangeOp exchange) const {
  Operation* stage = exchange->getPrevNode();
  const auto* found = links_.find(isa<StageOp>(stage) ? stage : JobOp(scan_).getOperation());
  return found == links_.end() ? nullptr : found->second.get();
}

void Exchange::arrive(ExchangeOp exchange, bool isFirst) {
  Link* link = linkOf(exchange);
  if (!link) return;
  link->begin(parity_);
  if (isFirst) BarrierOp::create(emit_, "The whole block has read and written before any of it sends.");
  link->sendRuns(parity_);
  for (const Partials& sums : link->partials()) scatter(*link, sums);
  link->endSends();
}

void Exchange::wait(ExchangeOp exchange, bool isLast) {
  if (Link* link = linkOf(exchange)) return link->wait(parity_, reasonFor(exchange), isLast);
  if (!isLast) return;
  BarrierOp::create(emit_, reasonFor(exchange), exchange.getScope() == Scope::Warp ? Sync::Warp : Sync::Block);
}

void Exchange::scatter(Link& link, const Partials& sums) {
  ProductOp product = sums.product;
  TasksOp tasks = product.tasks();
  const schedule::ProductShare share(product, kernel_.target());
  const int64_t elements = schedule::TaskShare(tasks).elements;
  tiles_.forEachScattered(tasks, share, [&](const WarpTile& first) {
    const Value own = emit_.local("for_others", emit_.getF32Type(), share.gates * elements);
    products_.at(product).multiply(first, operandOf(product.buffer()),
                                   [&](Int gate, Int e, Value sum) { emit_.store(sum, own, gate * elements + e); });
    emit_.unrolled("next", 0, share.tiles, [&](Int next) {
      const Int tile = first.number + next;
      const Value exists = tasks.tiles() % share.tiles != 0 ? emit_.less(tile, tasks.tiles()) : nullptr;
      emit_.when(emit_.both(exists, emit_.equal(tiles_.lane() % sums.sharers, 0)), [&] {
        emit_.unrolled("piece", 0, sums.pieces, [&](Int piece) {
          SmallVector<Value> floats;
          for (int64_t i = 0; i < sums.width; ++i) {
            floats.push_back(emit_.load(own, (next * sums.pieces + piece) * sums.width + i));
          }
          Value value = floats.front();
          if (sums.width > 1) {
            value = vector::FromElementsOp::create(emit_, VectorType::get({sums.width}, value.getType()), floats);
          }
          link.sendSums(sums, tile, piece, value);
        });
      });
    });
  });
}

void Exchange::collect(ProductOp product, const WarpTile& tile, function_ref<void(Int, Int, Value)> take) {
  Link& link = *linkOf(cast<ExchangeOp>(product.tasks()->getParentOp()->getPrevNode()));
  const Partials& sums = *llvm::find_if(link.partials(), [&](const Partials& some) { return some.product == product; });
  const int64_t elements = schedule::TaskShare(product.tasks()).elements, count = sums.pieces * sums.width;
  const Value totals = emit_.local("own_sums", emit_.getF32Type(), count);
  emit_.unrolled("i", 0, count, [&](Int i) { emit_.store(emit_.number(0), totals, i); });
  link.forEachSum(sums, tile, [&](int64_t piece, Value value) {
    for (int64_t i = 0; i < sums.width; ++i) {
      const Value term = sums.width > 1 ? vector::ExtractOp::create(emit_, value, i).getResult() : value;
      emit_.store(add(emit_, emit_.load(totals, piece * sums.width + i), term), totals, piece * sums.width + i);
    }
  });
  emit_.unrolled("i", 0, count, [&](Int i) { take(i / elements, i % elements, emit_.load(totals, i)); });
}

}  // namespace rnnc::lower

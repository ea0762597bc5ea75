#include "passes/lower/gpu/exchange.h"

#include "passes/lower/gpu/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

Exchange::Exchange(KernelWriter& kernel, JobOp scan, const GridPlace& grid)
    : kernel_(kernel),
      emit_(kernel.emit()),
      scan_(scan),
      schedule_(scan.getSchedule()),
      blocks_(scan.getBlocks()),
      threads_(scan.getWarps() * kWarpSize),
      grid_(grid) {
  for (BufferOp buffer : scan.getOps<BufferOp>()) {
    if (const PlaceAttr shape = shapeOf(buffer))
      memories_[buffer] = kernel.shared(buffer, buffer.getLabel(), shape.getElement());
  }
}

void Exchange::open() {
  if (schedule_ == Schedule::Grid) {
    signals_ = emit_.local("signals", emit_.getIndexType(), 1);
    mirror_ = emit_.local("mirror", emit_.getIndexType(), 1);
    for (const Value count : {signals_, mirror_}) emit_.store(emit_.valueOf(0), count, 0);
    return;
  }
  if (schedule_ == Schedule::Cluster) BarrierOp::create(emit_, "This block has started.", Sync::ClusterArrive);
  for (BufferOp buffer : scan_.getOps<BufferOp>()) {
    if (buffer.getDepth()) clearPadding(buffer);
  }
}

void Exchange::awaitOpen() {
  if (schedule_ != Schedule::Cluster) return;
  BarrierOp::create(emit_, "Every block has started before any writes to another.", Sync::ClusterWait);
}

// The weights that pad K are zero, but a NaN left in the operand's padding would still spread. A grid's padding comes
// from its mirrors, which the plan clears.
void Exchange::clearPadding(BufferOp operand) {
  const PlaceAttr shape = shapeOf(operand);
  const int64_t depth = *operand.getDepth(), padding = shape.getDepth() - depth;
  const int64_t parts = operand.getWidth() / depth, rows = schedule::rowsOf(scan_);
  if (padding == 0) return;
  emit_.loop("i", kernel_.thread(), shape.getCopies() * rows * parts * padding, threads_, [&](Int i) {
    const Int part = i / padding, row = part / parts;
    const Int index = row / rows * shape.elements() + row % rows * shape.getPitch() + part % parts * shape.getDepth();
    emit_.store(roundFor(emit_, operand, emit_.number(0), shape.getElement(), kernel_.target()), memories_.at(operand),
                index + depth + i % padding);
  });
}

Int Exchange::baseOf(BufferOp buffer, bool writing) const {
  if (shapeOf(buffer).getCopies() == 1) return 0;
  return (writing && buffer.getState() ? 1 - parity_ : parity_) * shapeOf(buffer).elements();
}

Operand Exchange::operandOf(BufferOp buffer) const {
  return {memories_.at(buffer), baseOf(buffer, false), shapeOf(buffer)};
}

Value Exchange::read(BufferOp buffer, Int index) {
  return emit_.load(memories_.at(buffer), baseOf(buffer, false) + index);
}

std::pair<Value, Int> Exchange::mirrorOf(BufferOp buffer) {
  const PlaceAttr shape = shapeOf(buffer);
  const Value memory = kernel_.pointer(buffer, buffer.getLabel().str() + "_mirror", shape.getElement(),
                                       [&] { return grid_.address + placeOf(buffer, Space::Grid).getOffset(); });
  return {memory,
          grid_.number * (grid_.stride / shape.elementBytes()) + emit_.loadInt(mirror_, 0) % 2 * shape.elements()};
}

std::pair<Value, Value> Exchange::counter() {
  return {kernel_.pointer(nullptr, "counters", emit_.getIndexType(), [&] { return grid_.address; }),
          emit_.valueOf(grid_.number * (grid_.stride / 8))};
}

void Exchange::write(BufferOp buffer, Int index, Value value) {
  value = roundFor(emit_, buffer, value, shapeOf(buffer).getElement(), kernel_.target());
  if (schedule_ == Schedule::Grid) {
    const auto [mirror, base] = mirrorOf(buffer);
    return emit_.store(value, mirror, base + index);
  }
  index = baseOf(buffer, true) + index;
  if (schedule_ != Schedule::Cluster) return emit_.store(value, memories_.at(buffer), index);
  emit_.unrolled("peer", 0, blocks_, [&](Int peer) {
    StoreRemoteOp::create(emit_, value, memories_.at(buffer), emit_.valueOf(index), emit_.valueOf(peer));
  });
}

// The last warp is the likeliest to have nothing else to do.
void Exchange::inLastThread(function_ref<void()> body) {
  emit_.when(emit_.equal(kernel_.thread(), threads_ - 1), body);
}

void Exchange::arrive(ExchangeOp exchange) {
  if (exchange.getScope() == Scope::Cluster) {
    BarrierOp::create(emit_, exchange.getBuffers().empty() ? "This thread has read." : "This thread has written.",
                      Sync::ClusterArrive);
  }
  if (exchange.getScope() != Scope::Grid) return;
  BarrierOp::create(emit_, "The whole block has written before one thread signals for it.");
  inLastThread([&] {
    const auto [counters, index] = counter();
    SignalOp::create(emit_, counters, index);
  });
}

void Exchange::wait(ExchangeOp exchange, function_ref<void()> startCopies) {
  if (const Scope scope = exchange.getScope(); scope != Scope::Grid) {
    const Sync kind = scope == Scope::Cluster ? Sync::ClusterWait : scope == Scope::Warp ? Sync::Warp : Sync::Block;
    BarrierOp::create(emit_, reasonFor(exchange), kind);
    return;
  }
  emit_.store(emit_.valueOf(emit_.loadInt(signals_, 0) + blocks_), signals_, 0);
  inLastThread([&] {
    const auto [counters, index] = counter();
    AwaitOp::create(emit_, counters, index, emit_.load(signals_, 0));
  });
  BarrierOp::create(emit_, "Every block has signalled before any thread copies.");
  for (BufferOp buffer : exchange.completes()) {
    const PlaceAttr shape = shapeOf(buffer);
    const int64_t piece = schedule::kPieceBytes / shape.elementBytes();
    const std::pair<Value, Int> mirror = mirrorOf(buffer);
    emit_.loop("i", kernel_.thread() * piece, shape.elements(), threads_ * piece, [&](Int i) {
      CopyOp::create(emit_, mirror.first, emit_.valueOf(mirror.second + i), memories_.at(buffer),
                     emit_.valueOf(baseOf(buffer, true) + i), schedule::kPieceBytes);
    });
  }
  if (startCopies) {
    EndCopiesOp::create(emit_);
    startCopies();
  }
  AwaitCopiesOp::create(emit_, "This thread's copies have arrived.",
                        startCopies ? emit_.getI64IntegerAttr(0) : nullptr);
  BarrierOp::create(emit_, reasonFor(exchange));
}

void Exchange::endRound() {
  if (mirror_) emit_.store(emit_.valueOf(1 - emit_.loadInt(mirror_, 0) % 2), mirror_, 0);
}

}  // namespace rnnc::lower

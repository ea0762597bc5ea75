#include "passes/lower/cpu/products.h"

#include <numeric>

#include "passes/lower/cpu/elements.h"
#include "passes/lower/cpu/registers.h"
#include "passes/schedule/tiles.h"
#include "support/abi/task_graph.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

constexpr int64_t kLoneRowSums = 12;
// Weights past this size do not stay in L2 from one use to the next.
constexpr int64_t kCachedWeightBytes = 256 << 10;
constexpr int64_t kLineBytes = 64;
// The groups of rows that share the fetching of the next panel.
constexpr int64_t kFetchingGroups = 4;
// No more steps than this can overflow a sum of bytes' products.
constexpr int64_t kMostByteSteps = INT32_MAX / (4 * 127 * 127);

}  // namespace

int64_t stripOf(ProductOp product, TargetAttr target) {
  return product.layout().getForm() == Form::Plain ? schedule::plainStrip(product, target)
                                                   : product.layout().getPanel();
}

int64_t sharedPartsOf(TasksOp tasks) {
  int64_t parts = 0;
  for (ProductOp product : tasks.getOps<ProductOp>()) parts = std::gcd(parts, product.parts());
  return std::max<int64_t>(parts, 1);
}

int64_t sumRowsOf(TasksOp tasks) {
  return std::min(tasks->getParentOfType<JobOp>().getRows() * sharedPartsOf(tasks), tasks::kRowsInHand);
}

CpuProduct::CpuProduct(Emitter& emit, ProductOp product, TargetAttr target, const Memory& memory, Int segment, Int tile)
    : emit_(emit),
      product_(product),
      target_(target),
      layout_(product.layout()),
      map_(layout_),
      memory_(memory),
      weights_(emit.view(memory.weights, layout_.getElement())),
      strip_(stripOf(product, target)),
      steps_(layout_.getDepth() / layout_.getInterleave()),
      width_(layout_.getLanes() * layout_.getInterleave()),
      fetchesAhead_(layout_.getForm() != Form::Plain && product.pack().bytes() > kCachedWeightBytes) {
  if (layout_.getQuantised()) scales_ = emit.view(memory.weights + product.pack().scalesOffset(), emit.getF32Type());
  if (product.parts() > 1) segment = segment % product.pack().segments();
  firstPanel_ = segment * product.pack().panelsPerSegment();
  // Where there is more than one tile, each has whole strips.
  firstStrip_ = tile * (product.tasks().getTile().getUnits() / target.getLanes() * product.gateCount() / strip_);
}

void CpuProduct::emitRowGroups(Int rows, Int vectors, Emitter::Body fetch) {
  if (rows.is(1)) return;
  const int64_t most = product_.tasks().getTile().getRows();
  const int64_t tileColumns = product_.tasks().getTile().getUnits() / target_.getLanes() * product_.gateCount();
  const int64_t fetchesPerBlock = ceilDiv(most, ceilDiv(tileColumns, strip_));
  emit_.when(emit_.less(1, rows), [&] {
    const Int groups = rows / most, whole = groups * most;
    auto fetchFor = [&](Int block) {
      if (fetch) emit_.loop("fetched", block * fetchesPerBlock, min((block + 1) * fetchesPerBlock, rows), 1, fetch);
    };
    emit_.loop("strip", 0, (vectors * product_.gateCount() + (strip_ - 1)) / strip_, 1, [&](Int strip) {
      const Int before = strip * (groups + 1);
      fetchFor(before);
      emit_.loop("group", 0, groups, 1, [&](Int group) {
        fetchFor(before + group + 1);
        emitBlock(group * most, most, strip, 1, fetchesAhead_);
      });
      for (int64_t rest = 2; rest < most; ++rest) {
        emit_.when(emit_.equal(rows - whole, rest), [&] { emitBlock(whole, rest, strip, 1, fetchesAhead_); });
      }
    });
  });
}

void CpuProduct::emitRow(Int row, int64_t vectors) {
  const int64_t strips = ceilDiv(vectors * product_.gateCount(), strip_);
  const int64_t passes = ceilDiv(strips, std::max<int64_t>(1, (scales_ ? kChains : kLoneRowSums) / strip_));
  const int64_t together = ceilDiv(strips, passes), whole = strips / together * together;
  // A short run is written out, so that the places of its sums are constants.
  if (passes <= 2) {
    for (int64_t strip = 0; strip < whole; strip += together) emitBlock(row, 1, strip, together);
  } else {
    emit_.loop("strip", 0, whole, together, [&](Int strip) { emitBlock(row, 1, strip, together); });
  }
  if (whole < strips) emitBlock(row, 1, whole, strips - whole);
}

void CpuProduct::emitBlock(Int firstRow, int64_t rows, Int firstStrip, int64_t strips, bool fetchesAhead) {
  Block block{firstRow, firstStrip, rows, strips * strip_, waysFor(rows, strips * strip_)};
  for (int64_t row = 0; row < rows; ++row) block.inputs.push_back(memory_.startOfRow(firstRow + row));
  const int64_t most = scales_ ? kMostByteSteps : steps_;
  for (int64_t begin = 0; begin < steps_; begin += most) {
    storeSums(block, sumSteps(block, begin, std::min(begin + most, steps_), fetchesAhead), begin > 0);
  }
}

// With too few sums to fill the pipes, alternate steps of K go to separate ones.
int64_t CpuProduct::waysFor(int64_t rows, int64_t columns) const {
  const int64_t spare = target_.getRegisters() - (rows > 1 ? columns : 0) - (scales_ ? 6 : 2), count = rows * columns;
  return std::clamp<int64_t>(std::min(ceilDiv(kChains, count), spare / count), 1, steps_);
}

LayoutPlace CpuProduct::startOf(const Block& block) const {
  const Int strip = firstStrip_ + block.firstStrip;
  if (layout_.getPanel() == strip_) return {.panel = firstPanel_ + strip};
  return {.panel = firstPanel_, .column = strip * strip_};
}

SmallVector<Value> CpuProduct::sumSteps(const Block& block, int64_t begin, int64_t end, bool fetchesAhead) {
  const int64_t sumCount = block.ways * block.count();
  const bool isWholeGroup = block.rows == product_.tasks().getTile().getRows();
  const int64_t fmas = isWholeGroup ? groupFmasPerIteration(target_) : kFmasPerIteration;
  // Given several steps of integers, LLVM reorders their additions and then runs out of registers.
  const int64_t turns = scales_ ? 1 : std::max<int64_t>(1, fmas / sumCount);
  const int64_t unroll = block.ways * turns;
  const auto type = VectorType::get({layout_.getLanes()}, scales_ ? Type(emit_.getI32Type()) : emit_.getF32Type());
  SmallVector<Value> sums(sumCount, arith::ConstantOp::create(emit_, emit_.getZeroAttr(type)));
  const int64_t looped = begin + (end - begin >= 2 * unroll ? (end - begin) / unroll * unroll : 0);
  sums = foldSums(emit_, begin, looped, unroll, sums, [&](Int step, MutableArrayRef<Value> sofar) {
    if (fetchesAhead) fetchNextPanel(block, step, unroll);
    addSteps(block, sofar, step, unroll);
  });
  addSteps(block, sums, looped, end - looped);
  return sums;
}

void CpuProduct::addSteps(const Block& block, MutableArrayRef<Value> sums, Int first, int64_t steps) {
  const int64_t panel = layout_.getPanel();
  const Int weights = map_.indexOf(startOf(block)) + map_.indexOf({.step = first});
  for (int64_t step = 0; step < steps; ++step) {
    SmallVector<Value> loaded(block.columns);
    for (int64_t row = 0; row < block.rows; ++row) {
      const Value word = emit_.load(memory_.input, block.inputs[row] + first + (step + (scales_ ? 1 : 0)));
      Value x = vector::BroadcastOp::create(emit_, sums.front().getType(), word);
      if (scales_) x = vector::BitCastOp::create(emit_, VectorType::get({width_}, layout_.getElement()), x);
      for (int64_t c = 0; c < block.columns; ++c) {
        const Int offset = map_.indexOf({.panel = c / panel, .step = step, .column = c % panel});
        if (!loaded[c]) loaded[c] = loadWeights(emit_, layout_, weights_, weights + offset);
        Value& sum = sums[step % block.ways * block.count() + row * block.columns + c];
        if (!scales_) {
          sum = vector::FMAOp::create(emit_, loaded[c], x, sum);
        } else if (block.rows > block.columns) {
          // x86 takes the magnitudes of the second factor, so that is the one that more sums share.
          sum = DotOp::create(emit_, sum, x, loaded[c]);
        } else {
          sum = DotOp::create(emit_, sum, loaded[c], x);
        }
      }
    }
  }
}

// The first group of rows would wait for each panel to come from L3, while the others leave that path idle.
void CpuProduct::fetchNextPanel(const Block& block, Int first, int64_t steps) {
  const int64_t perStep = layout_.getPanel() * width_, share = ceilDiv(perStep, kFetchingGroups);
  const Int group = block.firstRow / product_.tasks().getTile().getRows() % kFetchingGroups;
  const Int part = map_.indexOf(startOf(block)) + map_.indexOf({.panel = 1}) + group * (steps_ * share);
  for (int64_t at = 0; at < steps * share; at += kLineBytes / layout_.elementBytes()) {
    memref::PrefetchOp::create(emit_, weights_, emit_.valueOf(part + first * share + at), /*isWrite=*/false,
                               /*localityHint=*/2, /*isDataCache=*/true);
  }
}

void CpuProduct::storeSums(const Block& block, ArrayRef<Value> sums, bool adds) {
  const int64_t lanes = layout_.getLanes(), gates = product_.gateCount();
  const int64_t pitch = placeOf(product_, Space::Own).getPitch();
  const auto type = VectorType::get({lanes}, emit_.getF32Type());
  auto load = [&](Value memory, Int index) {
    return vector::LoadOp::create(emit_, type, memory, emit_.valueOf(index));
  };
  auto scaled = [&](Value sum, int64_t row, int64_t column) -> Value {
    const Value word = emit_.load(memory_.input, block.inputs[row]);
    const Value ofRow =
        vector::BroadcastOp::create(emit_, type, arith::BitcastOp::create(emit_, emit_.getF32Type(), word));
    const Value ofUnits = load(scales_, map_.rowOf(startOf(block)) + column * lanes);
    return arith::MulFOp::create(
        emit_, arith::MulFOp::create(emit_, arith::SIToFPOp::create(emit_, type, sum), ofUnits), ofRow);
  };
  for (int64_t c = 0; c < block.columns; ++c) {
    const Int column = block.firstStrip * strip_ + c;
    const Int at = block.firstRow * pitch + column % gates * (pitch / gates) + column / gates * lanes;
    for (int64_t row = 0; row < block.rows; ++row) {
      Value sum = sums[row * block.columns + c];
      for (int64_t way = 1; way < block.ways; ++way) {
        const Value part = sums[way * block.count() + row * block.columns + c];
        sum = scales_ ? Value(arith::AddIOp::create(emit_, sum, part)) : arith::AddFOp::create(emit_, sum, part);
      }
      if (scales_) sum = scaled(sum, row, c);
      if (adds) sum = arith::AddFOp::create(emit_, sum, load(memory_.sums, at + row * pitch));
      vector::StoreOp::create(emit_, sum, memory_.sums, emit_.valueOf(at + row * pitch));
    }
  }
}

}  // namespace rnnc::lower

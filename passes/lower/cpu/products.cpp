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

// A block of few rows takes several strips, up to this many sums, to need fewer loads for each multiplication.
constexpr int64_t kThinSums = 12, kMostThinRows = 3;
// The groups of rows that share the fetching of the next panel.
constexpr int64_t kFetchingGroups = 4;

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
  if (NarrowProduct::serves(product)) narrow_.emplace(emit, product, memory.weights, memory.input, memory.sums);
  if (product.parts() > 1) segment = segment % product.pack().segments();
  firstPanel_ = segment * product.pack().panelsPerSegment();
  // Where there is more than one tile, each has whole strips.
  firstStrip_ = tile * (product.tasks().getTile().getUnits() / target.getLanes() * product.gateCount() / strip_);
}

void CpuProduct::emitRowGroups(Int rows, Int vectors, Emitter::Body fetch) {
  if (rows.is(1)) return;
  const Int columns = vectors * product_.gateCount(), strips = (columns + (strip_ - 1)) / strip_;
  if (narrow_) rows = narrow_->beginTile(rows, strips, startOf({}), memory_.startOfRow, fetch);
  const int64_t most = product_.tasks().getTile().getRows();
  const int64_t tileColumns = product_.tasks().getTile().getUnits() / target_.getLanes() * product_.gateCount();
  const int64_t fetchesPerBlock = ceilDiv(most, ceilDiv(tileColumns, strip_));
  emit_.when(emit_.less(1, rows), [&] {
    // One row alone would load all the weights again for little work, so it and the last group are cut anew.
    const Value recuts = emit_.equal(recutsLoneRow() ? rows % most : Int(0), 1);
    const Int groups = rows / most - emit_.select(recuts, 1, Int(0)), whole = groups * most;
    const Int thin =
        emit_.select(recuts, kMostThinRows, emit_.select(emit_.less(kMostThinRows, rows - whole), 0, rows - whole));
    const int64_t ragged = narrow_ ? 0 : lastTileColumns() % strip_;
    auto fetchFor = [&](Int block) {
      if (fetch) emit_.loop("fetched", block * fetchesPerBlock, min((block + 1) * fetchesPerBlock, rows), 1, fetch);
    };
    emit_.loop("strip", 0, strips, 1, [&](Int strip) {
      const Int before = strip * (groups + 1);
      fetchFor(before);
      emit_.loop("group", 0, groups, 1, [&](Int group) {
        fetchFor(before + group + 1);
        auto emitGroup = [&](int64_t count) { emitBlock(group * most, most, strip, count, fetchesAhead_); };
        if (ragged == 0) return emitGroup(strip_);
        emit_.when(emit_.less(strip, columns / strip_), [&] { emitGroup(strip_); }, [&] { emitGroup(ragged); });
      });
      for (int64_t rest = 2; rest < most; ++rest) {
        if (rest <= kMostThinRows) {
          emit_.when(emit_.equal(thin, rest), [&] { emitThinBlock(rows - rest, rest, strip, strips); });
        } else {
          emit_.when(emit_.equal(rows - whole - thin, rest),
                     [&] { emitBlock(whole, rest, strip, strip_, fetchesAhead_); });
        }
      }
    });
  });
}

// A map's rows depend on the length of a chunk, which must not change the order of a row's sums.
bool CpuProduct::recutsLoneRow() const {
  TasksOp tasks = ProductOp(product_).tasks();
  return !narrow_ && tasks->getParentOfType<JobOp>().isScan() && tasks.getTile().getRows() >= 2 * kMostThinRows;
}

int64_t CpuProduct::lastTileColumns() const {
  TasksOp tasks = ProductOp(product_).tasks();
  const int64_t units = (tasks.getSegment() - 1) % tasks.getTile().getUnits() + 1;
  return ceilDiv(units, target_.getLanes()) * ProductOp(product_).gateCount();
}

// It follows the last of its strips, while the groups of rows have left them all in a near cache.
void CpuProduct::emitThinBlock(Int firstRow, int64_t rows, Int strip, Int strips) {
  TasksOp tasks = product_.tasks();
  const int64_t last = ceilDiv(lastTileColumns(), strip_);
  const int64_t usual = tasks.tilesPerSegment() == 1
                            ? last
                            : tasks.getTile().getUnits() / target_.getLanes() * product_.gateCount() / strip_;
  const int64_t fitting = (target_.getRegisters() - rows - 1) / (rows * strip_);
  int64_t together = narrow_ ? 1 : std::min({ceilDiv(kThinSums, rows * strip_), fitting, usual});
  if (together > 2 && usual % together != 0) together = 2;
  auto alone = [&] { emitBlock(firstRow, rows, strip, strip_, fetchesAhead_); };
  if (together <= 1) return alone();
  auto joined = [&] {
    emit_.when(emit_.equal(strip % together, together - 1),
               [&] { emitBlock(firstRow, rows, strip - (together - 1), together * strip_); });
  };
  if (usual % together == 0 && last % together == 0) return joined();
  emit_.when(emit_.less(strip, strips / together * together), joined, alone);
}

void CpuProduct::emitRow(Int row, int64_t vectors) {
  const int64_t columns = roundUp(vectors * product_.gateCount(), narrow_ ? strip_ : 1),
                strips = ceilDiv(columns, strip_);
  const int64_t passes =
      ceilDiv(strips, std::max<int64_t>(1, (narrow_ ? narrow_->loneRowColumns() : kThinSums) / strip_));
  const int64_t together = ceilDiv(strips, passes), width = together * strip_, whole = columns / width * together;
  emit_.when(recutsLoneRow() ? emit_.equal(row, 0) : nullptr, [&] {
    // A short run is written out, so that the places of its sums are constants.
    if (passes <= 2) {
      for (int64_t strip = 0; strip < whole; strip += together) emitBlock(row, 1, strip, width);
    } else {
      emit_.loop("strip", 0, whole, together, [&](Int strip) { emitBlock(row, 1, strip, width); });
    }
    if (whole < strips) emitBlock(row, 1, whole, columns - whole * strip_);
  });
}

void CpuProduct::emitBlock(Int firstRow, int64_t rows, Int firstStrip, int64_t columns, bool fetchesAhead) {
  Block block{firstRow, firstStrip, rows, columns, waysFor(rows, columns)};
  for (int64_t row = 0; row < rows; ++row) block.inputs.push_back(memory_.startOfRow(firstRow + row));
  if (!narrow_) return storeSums(block, sumSteps(block, fetchesAhead));
  auto fetch = [&](Int first, int64_t steps) { fetchNextPanel(block, first, steps); };
  narrow_->emitBlock({firstRow, block.inputs, startOf(block), firstStrip * strip_, block.columns},
                     fetchesAhead ? NarrowProduct::Fetch(fetch) : nullptr);
}

// With too few sums to fill the pipes, alternate steps of K go to separate ones.
int64_t CpuProduct::waysFor(int64_t rows, int64_t columns) const {
  const int64_t spare = target_.getRegisters() - (rows > 1 ? columns : 0) - 2, count = rows * columns;
  return std::clamp<int64_t>(std::min(ceilDiv(kChains, count), spare / count), 1, steps_);
}

LayoutPlace CpuProduct::startOf(const Block& block) const {
  const Int strip = firstStrip_ + block.firstStrip;
  if (layout_.getPanel() == strip_) return {.panel = firstPanel_ + strip};
  return {.panel = firstPanel_, .column = strip * strip_};
}

SmallVector<Value> CpuProduct::sumSteps(const Block& block, bool fetchesAhead) {
  const int64_t sumCount = block.ways * block.count();
  const bool isWholeGroup = block.rows == product_.tasks().getTile().getRows();
  const int64_t fmas = isWholeGroup ? groupFmasPerIteration(target_) : kFmasPerIteration;
  const int64_t turns = std::max<int64_t>(1, fmas / sumCount);
  const int64_t unroll = block.ways * turns;
  const auto type = VectorType::get({layout_.getLanes()}, emit_.getF32Type());
  SmallVector<Value> sums(sumCount, arith::ConstantOp::create(emit_, emit_.getZeroAttr(type)));
  const int64_t looped = steps_ >= 2 * unroll ? steps_ / unroll * unroll : 0;
  sums = foldSums(emit_, 0, looped, unroll, sums, [&](Int step, MutableArrayRef<Value> sofar) {
    if (fetchesAhead) fetchNextPanel(block, step, unroll);
    addSteps(block, sofar, step, unroll);
  });
  addSteps(block, sums, looped, steps_ - looped);
  return sums;
}

void CpuProduct::addSteps(const Block& block, MutableArrayRef<Value> sums, Int first, int64_t steps) {
  const int64_t panel = layout_.getPanel();
  const Int weights = map_.indexOf(startOf(block)) + map_.indexOf({.step = first});
  for (int64_t step = 0; step < steps; ++step) {
    SmallVector<Value> loaded(block.columns), operands(block.rows);
    for (int64_t i = 0; i < block.count(); ++i) {
      // Of the two factors, the one with fewer vectors stays in registers.
      const bool holdsRows = block.rows < block.columns;
      const int64_t row = holdsRows ? i % block.rows : i / block.columns,
                    c = holdsRows ? i / block.rows : i % block.columns;
      Value& x = operands[row];
      if (!x)
        x = vector::BroadcastOp::create(emit_, sums.front().getType(),
                                        emit_.load(memory_.input, block.inputs[row] + first + step));
      const Int offset = map_.indexOf({.panel = c / panel, .step = step, .column = c % panel});
      if (!loaded[c]) loaded[c] = loadWeights(emit_, layout_, weights_, weights + offset);
      Value& sum = sums[step % block.ways * block.count() + row * block.columns + c];
      sum = vector::FMAOp::create(emit_, loaded[c], x, sum);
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

void CpuProduct::storeSums(const Block& block, ArrayRef<Value> sums) {
  const int64_t lanes = layout_.getLanes(), gates = product_.gateCount();
  const int64_t pitch = placeOf(product_, Space::Own).getPitch();
  for (int64_t c = 0; c < block.columns; ++c) {
    const Int column = block.firstStrip * strip_ + c;
    const Int at = block.firstRow * pitch + column % gates * (pitch / gates) + column / gates * lanes;
    for (int64_t row = 0; row < block.rows; ++row) {
      Value sum = sums[row * block.columns + c];
      for (int64_t way = 1; way < block.ways; ++way) {
        const Value part = sums[way * block.count() + row * block.columns + c];
        sum = arith::AddFOp::create(emit_, sum, part);
      }
      vector::StoreOp::create(emit_, sum, memory_.sums, emit_.valueOf(at + row * pitch));
    }
  }
}

}  // namespace rnnc::lower

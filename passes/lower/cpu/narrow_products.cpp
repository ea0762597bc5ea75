#include "passes/lower/cpu/narrow_products.h"

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/amx.h"
#include "passes/lower/cpu/elements.h"
#include "passes/lower/cpu/products.h"
#include "passes/lower/cpu/registers.h"
#include "passes/schedule/cpu_weights.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::kAmxRows;

// Two pipes of dot products with a latency of six need this many independent sums.
constexpr int64_t kDotChains = 12;
// Widened floats past this size would push the rest out of L2.
constexpr int64_t kMostKeptFloats = 96 << 10;

/// On Sapphire Rapids an AMX product takes 16 cycles for any number of rows, and its tiles are slow to fill and to
/// drain. Each row takes 16 cycles of FMA, or 8 of `vpdpbusd`.
int64_t leastAmxRows(TasksOp tasks) {
  // A team divides the rows of parts among its members, and a sum must not depend on that.
  if (sharedPartsOf(tasks) > 1) return 1;
  return targetOf(tasks).getPrecision() == Precision::Int8 ? 7 : 4;
}

bool usesAmx(ProductOp product) {
  if (!NarrowProduct::serves(product) || !schedule::suitsAmx(product.pack(), targetOf(product))) return false;
  // A tile's rows are equally far apart.
  const int64_t parts = sharedPartsOf(product.tasks());
  const bool isEven = parts == 1 || (product.parts() == parts && NarrowOperand(product.buffer()).blocks() == parts);
  return isEven && product.depth() <= 4 * kRunWords && sumRowsOf(product.tasks()) >= leastAmxRows(product.tasks());
}

int64_t keptFloatsOf(ProductOp product) {
  const TargetAttr target = targetOf(product);
  const int64_t floats = product.depth() * stripOf(product, target) * target.getLanes();
  const bool widens = NarrowProduct::serves(product) && !NarrowOperand::isReadBy(product);
  return widens && !target.getCompact() && floats <= kMostKeptFloats ? floats : 0;
}

Value spread(Emitter& emit, Value scalar, int64_t lanes) {
  return vector::BroadcastOp::create(emit, VectorType::get({lanes}, scalar.getType()), scalar);
}

}  // namespace

int64_t ownBytesOf(ProductOp product, int64_t rows, int64_t pitch) {
  return 4 * ((usesAmx(product) ? roundUp(rows, kAmxRows) : rows) * pitch + keptFloatsOf(product));
}

void withAmxFor(Emitter& emit, TasksOp tasks, Int rows, function_ref<void()> body) {
  if (llvm::none_of(tasks.getOps<ProductOp>(), usesAmx)) return body();
  const Value isEnough = emit.less(leastAmxRows(tasks) - 1, rows);
  emit.when(isEnough, [&] { AmxConfigureOp::create(emit); });
  body();
  emit.when(isEnough, [&] { AmxReleaseOp::create(emit); });
}

NarrowProduct::NarrowProduct(Emitter& emit, ProductOp product, Int weights, Value input, Value sums)
    : emit_(emit),
      product_(product),
      target_(targetOf(product)),
      layout_(product.layout()),
      map_(layout_),
      operand_(product.buffer()),
      weights_(weights),
      input_(input),
      sums_(sums),
      lanes_(layout_.getLanes()),
      strip_(stripOf(product, target_)),
      pitch_(placeOf(product, Space::Own).getPitch()),
      usesFma_(!layout_.getQuantised() && (layout_.getInterleave() == 1 || target_.getProducts() == Products::Amx)),
      usesSquares_(!usesFma_ && target_.getProducts() == Products::Squares),
      usesAmx_(usesAmx(product)),
      widensSlowly_(layout_.getElement().isF16() && lanes_ == 4 && target_.getRegisters() <= 16) {}

int64_t NarrowProduct::loneRowColumns() const {
  if (widensSlowly_) return kChains / 2;
  const bool hasRegistersToSpare = target_.getRegisters() > 16 || !layout_.getQuantised();
  return hasRegistersToSpare && !usesSquares_ ? kDotChains : kChains;
}

Int NarrowProduct::beginTile(Int rows, Int strips, const LayoutPlace& start, function_ref<Int(Int)> startOfRow,
                             Emitter::Body fetch) {
  keptStride_ = emit_.select(emit_.less(rows, 2 * product_.tasks().getTile().getRows()), 0, lanes_);
  if (!usesAmx_) return rows;
  const int64_t least = leastAmxRows(product_.tasks());
  const Value isEnough = emit_.less(least - 1, rows);
  emit_.when(isEnough, [&] {
    emit_.loop("strip", 0, strips, 1, [&](Int strip) {
      if (fetch) emit_.loop("fetched", strip * rows / strips, (strip + 1) * rows / strips, 1, fetch);
      LayoutPlace place = start;
      layout_.getPanel() == strip_ ? place.panel = start.panel + strip : place.column = start.column + strip * strip_;
      emit_.loop("first", 0, rows, 2 * kAmxRows, [&](Int first) {
        auto multiply = [&](int64_t halves) {
          emitAmx(first, halves, place, strip * strip_, startOfRow(first), first / (2 * kAmxRows) % 2);
        };
        emit_.when(emit_.less(first + kAmxRows, rows), [&] { multiply(2); }, [&] { multiply(1); });
      });
      if (!layout_.getQuantised()) return;
      emit_.loop("row", 0, rows, 1, [&](Int row) {
        for (int64_t c = 0; c < strip_; ++c) {
          const Int at = placeOfSums(row, strip * strip_ + c);
          const Value sum = asVectorOf(emit_, loadFloats(sums_, at), emit_.getI32Type());
          vector::StoreOp::create(emit_, scaled(sum, startOfRow(row), map_.rowOf(place) + c * lanes_, 0), sums_,
                                  emit_.valueOf(at));
        }
      });
    });
  });
  return min(emit_.select(isEnough, 0, rows), least - 1);
}

void NarrowProduct::emitAmx(Int firstRow, int64_t halves, const LayoutPlace& start, Int firstColumn, Int input,
                            Int fetchedPart) {
  const int64_t bytes = layout_.elementBytes(), stepBytes = map_.indexOf({.step = 1}).number() * bytes;
  const int64_t rowBytes = 4 * (sharedPartsOf(product_.tasks()) == 1 ? operand_.rowWords() : operand_.blockWords());
  const int64_t steps = layout_.getDepth() / layout_.getInterleave();
  const Int weights = weights_ + map_.indexOf(start) * bytes;
  const AmxProduct amx(emit_, factorsOf(target_), halves, strip_);
  emit_.loop("step", 0, steps, kAmxRows, [&](Int step) {
    // Two blocks of rows share the fetching of the next panel.
    if (schedule::outgrowsCache(product_.pack()) && layout_.getPanel() == strip_) {
      const Value next = emit_.view(weights + (fetchedPart + 2) * (steps * stepBytes / 2), emit_.getI8Type());
      for (int64_t at = 0; at < kAmxRows * stepBytes / 2; at += kLineBytes) {
        memref::PrefetchOp::create(emit_, next, emit_.valueOf(step * (stepBytes / 2) + at), /*isWrite=*/false,
                                   /*localityHint=*/2, /*isDataCache=*/true);
      }
    }
    amx.addStep(addressOf(emit_, input_, input + step), rowBytes, kAmxRows * rowBytes, weights + step * stepBytes,
                stepBytes);
  });
  amx.store(4 * pitch_, [&](int64_t half, int64_t column) {
    return addressOf(emit_, sums_, placeOfSums(firstRow + half * kAmxRows, firstColumn + column));
  });
}

void NarrowProduct::emitBlock(const Block& block, Fetch fetch) {
  if (usesAmx_) {
    if (block.rows() >= leastAmxRows(product_.tasks())) return;
    return emit_.when(emit_.less(block.firstRow + block.rows(), leastAmxRows(product_.tasks())),
                      [&] { emitRuns(block, Floats::Widened, fetch); });
  }
  const bool isGroup = block.rows() == product_.tasks().getTile().getRows() && block.columns == strip_;
  if (!isGroup || keptFloatsOf(product_) == 0) return emitRuns(block, Floats::Widened, fetch);
  emit_.when(
      emit_.equal(block.firstRow, 0), [&] { emitRuns(block, Floats::Keeps, fetch); },
      [&] { emitRuns(block, Floats::Kept, fetch); });
}

void NarrowProduct::emitRuns(const Block& block, Floats floats, Fetch fetch) {
  const int64_t steps = ceilDiv(product_.depth(), layout_.getInterleave());
  const int64_t perRun = layout_.getQuantised() ? 4 * kRunWords / layout_.getInterleave() : steps;
  for (int64_t begin = 0; begin < steps; begin += perRun) {
    SmallVector<Value> sums = sumSteps(block, floats, begin, std::min(begin + perRun, steps), fetch);
    if (usesSquares_) unpackSquares(block, sums);
    for (int64_t c = 0; c < block.columns; ++c) {
      const Int column = placeOfSums(block.firstRow, block.firstColumn + c);
      for (int64_t row = 0; row < block.rows(); ++row) {
        Value sum = sums[row * block.columns + c];
        if (layout_.getQuantised())
          sum = scaled(sum, block.inputs[row], map_.rowOf(block.start) + c * lanes_, begin / perRun);
        if (begin > 0) sum = add(sum, loadFloats(sums_, column + row * pitch_));
        vector::StoreOp::create(emit_, sum, sums_, emit_.valueOf(column + row * pitch_));
      }
    }
  }
}

SmallVector<Value> NarrowProduct::sumSteps(const Block& block, Floats floats, int64_t begin, int64_t end, Fetch fetch) {
  const int64_t count = roundUp(block.rows(), usesSquares_ ? 2 : 1) * block.columns;
  // With too few sums to fill the pipes, alternate steps go to separate ones. Integers are added in one cycle.
  const bool hasShortChains = widensSlowly_ || target_.getProducts() == Products::Magnitudes;
  const int64_t chains = hasShortChains ? 1 : usesFma_ ? kChains : kDotChains;
  const int64_t spare = target_.getRegisters() - (block.rows() > 1 ? block.columns : 0) - (usesFma_ ? 2 : 6);
  const int64_t ways = std::clamp<int64_t>(std::min(ceilDiv(chains, count), spare / count), 1, end - begin);
  // Given several steps of integers, LLVM reorders their additions and then runs out of registers.
  const int64_t fmas = block.rows() > 2 ? groupFmasPerIteration(target_) : kFmasPerIteration;
  const int64_t unroll =
      ways * (usesFma_ && !widensSlowly_ ? std::max<int64_t>(1, fmas / (ways * count * layout_.getInterleave())) : 1);

  auto addSteps = [&](Sums all, Int first, int64_t steps) {
    for (int64_t step = 0; step < steps; ++step) {
      const Sums sums = all.slice(step % ways * count, count);
      usesFma_       ? addWidened(block, floats, sums, first, step)
      : usesSquares_ ? addSquares(block, sums, first, step)
                     : addDots(block, sums, first, step);
    }
  };
  const auto type = VectorType::get({lanes_}, layout_.getQuantised() ? Type(emit_.getI32Type()) : emit_.getF32Type());
  SmallVector<Value> sums(ways * count, arith::ConstantOp::create(emit_, emit_.getZeroAttr(type)));
  const int64_t looped = begin + (end - begin >= 2 * unroll ? (end - begin) / unroll * unroll : 0);
  sums = foldSums(emit_, begin, looped, unroll, sums, [&](Int step, Sums sofar) {
    if (fetch) fetch(step, unroll);
    addSteps(sofar, step, unroll);
  });
  addSteps(sums, looped, end - looped);
  for (int64_t i = count; i < ways * count; ++i) sums[i % count] = add(sums[i % count], sums[i]);
  sums.truncate(count);
  return sums;
}

Value NarrowProduct::widened(const Block& block, Int first, int64_t step, int64_t column, int64_t half) {
  if (layout_.getInterleave() == 2)
    return halfOfWords(emit_, loadWords(indexOf(block, first, step, column)), half == 1);
  if (layout_.getForm() == Form::Pairs)
    return halfOfWords(emit_, loadWords(indexOf(block, first, step, column / 2 * 2)), column % 2 == 1);
  const Value memory = emit_.view(weights_, layout_.getElement());
  if (layout_.getElement().isF16()) {
    // Two columns of four lanes fill a register.
    const int64_t together = lanes_ == 4 && strip_ % 2 == 0 ? 2 : 1;
    const Value halves =
        vector::LoadOp::create(emit_, VectorType::get({together * lanes_}, layout_.getElement()), memory,
                               emit_.valueOf(indexOf(block, first, step, column / together * together)));
    const Value floats = arith::ExtFOp::create(emit_, like(halves.getType(), emit_.getF32Type()), halves);
    return vector::ShuffleOp::create(emit_, floats, floats, progression(lanes_, column % together * lanes_));
  }
  const Value stored = loadWeights(emit_, layout_, memory, indexOf(block, first, step, column));
  const Value words = arith::ExtUIOp::create(emit_, like(stored.getType(), emit_.getI32Type()),
                                             asVectorOf(emit_, stored, emit_.getI16Type()));
  return halfOfWords(emit_, words, false);
}

void NarrowProduct::addWidened(const Block& block, Floats floats, Sums sums, Int first, int64_t step) {
  const int64_t halves = layout_.getInterleave(), kept = sumRowsOf(product_.tasks()) * pitch_;
  auto weightsOf = [&](int64_t column, int64_t half) {
    const int64_t number = step * strip_ + column;
    if (floats == Floats::Kept) return loadFloats(sums_, first * (strip_ * lanes_) + (kept + number * lanes_));
    const Value weights = widened(block, first, step, column, half);
    if (floats == Floats::Keeps) {
      vector::StoreOp::create(emit_, weights, sums_,
                              emit_.valueOf(first * strip_ * keptStride_ + (kept + number * lanes_)));
    }
    return weights;
  };
  for (int64_t half = 0; half < halves; ++half) {
    SmallVector<Value> weights(block.columns);
    for (const auto [row, input] : llvm::enumerate(block.inputs)) {
      Value x =
          emit_.load(input_, input + first * halves + (step * halves + half + (halves - 1) * operand_.secondPart()));
      if (halves > 1) x = arith::BitcastOp::create(emit_, emit_.getF32Type(), x);
      x = spread(emit_, x, lanes_);
      for (int64_t c = 0; c < block.columns; ++c) {
        if (!weights[c]) weights[c] = weightsOf(c, half);
        Value& sum = sums[row * block.columns + c];
        sum = vector::FMAOp::create(emit_, weights[c], x, sum);
      }
    }
  }
}

void NarrowProduct::addDots(const Block& block, Sums sums, Int first, int64_t step) {
  SmallVector<Value> weights(block.columns);
  for (const auto [row, input] : llvm::enumerate(block.inputs)) {
    auto partAt = [&, input = input](int64_t place) {
      return asVectorOf(emit_, spread(emit_, emit_.load(input_, input + first + (step + place)), lanes_),
                        emit_.getI8Type());
    };
    for (int64_t c = 0; c < block.columns; ++c) {
      if (!weights[c]) weights[c] = asVectorOf(emit_, loadWords(indexOf(block, first, step, c)), emit_.getI8Type());
      Value& sum = sums[row * block.columns + c];
      sum = operand_.addProducts(emit_, sum, weights[c], partAt);
    }
  }
}

// A step of a column is two vectors, each with two words of two units. Two rows have a square of sums for each vector.
// A last odd row meets the vectors in plain dot products, and so has two sums for each unit.
void NarrowProduct::addSquares(const Block& block, Sums sums, Int first, int64_t step) {
  auto runOf = [&](int64_t row) -> Value {
    return vector::LoadOp::create(emit_, VectorType::get({2}, emit_.getI32Type()), input_,
                                  emit_.valueOf(block.inputs[std::min(row, block.rows() - 1)] + first * 2 + 2 * step));
  };
  SmallVector<Value> pairs;
  for (int64_t row = 0; row < block.rows(); row += 2) {
    pairs.push_back(asVectorOf(emit_, vector::ShuffleOp::create(emit_, runOf(row), runOf(row + 1), progression(4)),
                               emit_.getI8Type()));
  }
  for (int64_t c = 0; c < block.columns; ++c) {
    for (int64_t half = 0; half < 2; ++half) {
      const Value words = loadWords(indexOf(block, first, step, c) + half * 2 * layout_.getInterleave());
      const Value weights = asVectorOf(emit_, words, emit_.getI8Type());
      for (int64_t row = 0; row < block.rows(); row += 2) {
        Value& sum = sums[(row + half) * block.columns + c];
        sum = DotOp::create(emit_, sum, pairs[row / 2], weights, factorsOf(target_), row + 1 < block.rows());
      }
    }
  }
}

void NarrowProduct::unpackSquares(const Block& block, Sums sums) {
  for (int64_t row = 0; row < block.rows(); row += 2) {
    for (int64_t c = 0; c < block.columns; ++c) {
      Value &first = sums[row * block.columns + c], &second = sums[(row + 1) * block.columns + c];
      auto take = [&, a = first, b = second](ArrayRef<int64_t> lanes) -> Value {
        return vector::ShuffleOp::create(emit_, a, b, lanes);
      };
      if (row + 1 < block.rows()) {
        first = take({0, 1, 4, 5});
        second = take({2, 3, 6, 7});
      } else {
        const Value even = take({0, 2, 4, 6});
        first = add(even, take({1, 3, 5, 7}));
      }
    }
  }
}

Int NarrowProduct::indexOf(const Block& block, Int first, int64_t step, int64_t column) const {
  const int64_t panel = layout_.getPanel();
  return map_.indexOf(block.start) + map_.indexOf({.step = first}) +
         map_.indexOf({.panel = column / panel, .step = step, .column = column % panel});
}

Value NarrowProduct::loadWords(Int index) {
  const Type element = emit_.getIntegerType(8 * layout_.elementBytes());
  const Value stored =
      vector::LoadOp::create(emit_, VectorType::get({4 * lanes_ / layout_.elementBytes()}, element),
                             emit_.view(weights_, element), emit_.valueOf(index), false, llvm::Align(4 * lanes_));
  return asVectorOf(emit_, stored, emit_.getI32Type());
}

Value NarrowProduct::loadFloats(Value memory, Int index) {
  return vector::LoadOp::create(emit_, VectorType::get({lanes_}, emit_.getF32Type()), memory, emit_.valueOf(index));
}

Value NarrowProduct::add(Value a, Value b) {
  if (getElementTypeOrSelf(a).isF32()) return arith::AddFOp::create(emit_, a, b);
  return arith::AddIOp::create(emit_, a, b);
}

Value NarrowProduct::scaled(Value sum, Int input, Int unit, int64_t run) {
  auto word = [&](Int place) { return spread(emit_, emit_.load(input_, input + place), lanes_); };
  if (operand_.hasBias()) sum = arith::SubIOp::create(emit_, sum, word(operand_.biasOf(run)));
  const Value ofUnits = loadFloats(emit_.view(weights_ + product_.pack().scalesOffset(), emit_.getF32Type()), unit);
  const Value floats = arith::MulFOp::create(emit_, arith::SIToFPOp::create(emit_, ofUnits.getType(), sum), ofUnits);
  return arith::MulFOp::create(emit_, floats, asVectorOf(emit_, word(operand_.scale()), emit_.getF32Type()));
}

Int NarrowProduct::placeOfSums(Int row, Int column) const {
  const int64_t gates = ProductOp(product_).gateCount();
  return row * pitch_ + column % gates * (pitch_ / gates) + column / gates * lanes_;
}

}  // namespace rnnc::lower

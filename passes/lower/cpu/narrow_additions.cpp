// The sum runs over the rows here, so a word must hold one element of two rows. A member copies the right operand in
// that form, and then the left one a slab of units at a time.
#include "passes/lower/cpu/narrow_additions.h"

#include "passes/lower/cpu/amx.h"
#include "passes/lower/cpu/elements.h"
#include "passes/lower/cpu/narrow_operands.h"
#include "passes/lower/cpu/registers.h"
#include "passes/schedule/cpu_weights.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

using namespace kernel;
using schedule::kAmxRows;

// The terms that are copied at a time. Each part of each row is one.
constexpr int64_t kTerms = 96;
// With fewer units or columns, the copies cost what the dot products gain.
constexpr int64_t kLeastSize = 32;

/// The copies hold `step`s of terms. In a step, each element has `words` words.
struct Shape {
  explicit Shape(AddOuterOp outer) : target(targetOf(outer)), lanes(target.getLanes()) {
    usesAmx = target.getProducts() == Products::Amx;
    words = target.getProducts() == Products::Squares ? 2 : 1;
    units = usesAmx ? 2 * kAmxRows : 6;
    slab = usesAmx ? units : 8 * units;
    strip = (usesAmx || target.getRegisters() < 32 ? 2 : 4) * lanes;
    rightPitch = roundUp(outer.columns(), strip) * words | kFloatsPerLine;
  }

  int64_t steps() const { return kTerms / (2 * words); }
  int64_t leftPitch() const { return slab * words; }
  int64_t left() const { return steps() * rightPitch; }
  int64_t sums() const { return left() + steps() * leftPitch(); }
  int64_t end() const { return sums() + (usesAmx ? units * strip : 0); }

  TargetAttr target;
  bool usesAmx;
  /// A tile of sums is `units` by `strip`.
  int64_t lanes, words, units, slab, strip, rightPitch;
};

class NarrowOuter {
 public:
  NarrowOuter(Emitter& emit, AddOuterOp outer, Value gradient, Int own)
      : emit_(emit),
        outer_(outer),
        shape_(outer),
        lanes_(shape_.lanes),
        gradientPitch_(outer.getGradient().getDefiningOp<ArrayOp>().getWidth()),
        floats_(VectorType::get({lanes_}, emit.getF32Type())),
        words_(VectorType::get({lanes_}, emit.getI32Type())),
        gradient_(gradient),
        own_(emit.view(own, emit.getI32Type())) {}

  void write(const CpuTeam& team, Value left, Value right, Int rows) {
    const int64_t perBlock = ceilDiv(outer_.units(), shape_.slab), slabs = outer_.blocks() * perBlock;
    const Int begin = team.member * slabs / team.size, end = (team.member + 1) * slabs / team.size;
    const Int terms = rows * outer_.getParts();
    if (shape_.usesAmx) AmxConfigureOp::create(emit_);
    emit_.loop("pass", 0, terms, kTerms, [&](Int first) {
      const int64_t perStep = 2 * shape_.words, together = shape_.usesAmx ? kAmxRows : 1;
      firstTerm_ = first;
      terms_ = min(terms - first, kTerms);
      steps_ = (terms_ + (perStep * together - 1)) / (perStep * together) * together;
      emit_.loop("slab", begin, end, 1, [&](Int slab) {
        const Int block = outer_.blocks() > 1 ? slab / perBlock : 0, unit = (slab - block * perBlock) * shape_.slab;
        emit_.when(emit_.equal(min(slab - begin, unit), 0), [&] {
          copy(outer_.getRight(), right, block * outer_.columns(), outer_.columns(), 0, shape_.rightPitch);
        });
        const Int units = min(outer_.units() - unit, shape_.slab), firstUnit = block * outer_.units() + unit;
        copy(outer_.getLeft(), left, firstUnit, units, shape_.left(), shape_.leftPitch());
        if (shape_.usesAmx) transposeLeft();
        emit_.loop("unit", 0, units, shape_.units, [&](Int at) { writeUnits(firstUnit + at, at, units - at); });
      });
    });
    if (shape_.usesAmx) AmxReleaseOp::create(emit_);
  }

 private:
  using Sums = SmallVector<Value>;

  Value loadWords(Int index) { return vector::LoadOp::create(emit_, words_, own_, emit_.valueOf(index)); }
  Value bytesOf(Value words) { return asVectorOf(emit_, words, emit_.getI8Type()); }

  /// Terms past the last are zeros. The last vector may run into the buffer's padding, and those sums are dropped.
  void copy(Value buffer, Value memory, Int first, Int count, int64_t to, int64_t pitch) {
    const int64_t parts = outer_.getParts(), rowPitch = placeOf(buffer.getDefiningOp(), Space::Team).getPitch();
    const int64_t partPitch = buffer.getDefiningOp<BufferOp>().getWidth() / parts;
    emit_.loop("step", 0, steps_, 1, [&](Int step) {
      SmallVector<std::pair<Value, Int>> terms;
      for (int64_t i = 0; i < 2 * shape_.words; ++i) {
        const Int number = step * (2 * shape_.words) + i, term = firstTerm_ + min(number, terms_ - 1);
        terms.emplace_back(emit_.less(number, terms_), term / parts * rowPitch + term % parts * partPitch + first);
      }
      emit_.loop("element", 0, count, lanes_, [&](Int at) {
        const auto floats = llvm::map_to_vector(terms, [&](const auto& term) {
          const Value loaded = vector::LoadOp::create(emit_, floats_, memory, emit_.valueOf(term.second + at));
          return emit_.select(term.first, loaded, emit_.number(0, floats_));
        });
        SmallVector<Value> words;
        for (size_t i = 0; i < floats.size(); i += 2) words.push_back(wordsOfHalves(emit_, floats[i], floats[i + 1]));
        vector::StoreOp::create(emit_, interleaveWords(emit_, words), own_,
                                emit_.valueOf(step * pitch + at * shape_.words + to));
      });
    });
  }

  /// In a left tile the terms run along the rows.
  void transposeLeft() {
    emit_.loop("step", 0, steps_, kAmxRows, [&](Int step) {
      emit_.loop("unit", 0, shape_.slab, lanes_, [&](Int unit) {
        const Int corner = step * shape_.leftPitch() + unit + shape_.left();
        auto rows = llvm::map_to_vector(llvm::seq(lanes_),
                                        [&](int64_t row) { return loadWords(corner + row * shape_.leftPitch()); });
        transposeLanes(emit_, rows);
        for (int64_t row = 0; row < lanes_; ++row)
          vector::StoreOp::create(emit_, rows[row], own_, emit_.valueOf(corner + row * shape_.leftPitch()));
      });
    });
  }

  /// The tiles of the units from `inSlab` on, of which `real` exist.
  void writeUnits(Int unit, Int inSlab, Int real) {
    const int64_t columns = outer_.columns(), whole = columns / shape_.strip * shape_.strip;
    const Int row = unit * gradientPitch_ + outer_.getOffset();
    auto write = [&](Int column, int64_t count) {
      const Int units = min(real, shape_.units);
      // The gradient rarely stays in a near cache.
      emit_.loop("fetched", 0, units, 1, [&](Int u) {
        for (int64_t last = count - 1; last >= 0; last -= kFloatsPerLine) {
          memref::PrefetchOp::create(emit_, gradient_, emit_.valueOf(row + column + u * gradientPitch_ + last),
                                     /*isWrite=*/false, /*localityHint=*/3, /*isDataCache=*/true);
        }
      });
      shape_.usesAmx ? writeAmxTile(row + column, units, column, count)
                     : writeTile(row + column, inSlab, units, column, count);
    };
    emit_.loop("column", 0, whole, shape_.strip, [&](Int column) { write(column, shape_.strip); });
    if (whole < columns) write(whole, columns - whole);
  }

  void addToGradient(Int index, int64_t count, function_ref<Value(int64_t vector)> sumOf) {
    for (int64_t at = 0; at < count; at += lanes_) {
      Value sum = sumOf(at / lanes_);
      if (count - at < lanes_) sum = vector::ShuffleOp::create(emit_, sum, sum, progression(count - at));
      const Value place = emit_.valueOf(index + at);
      const Value old = vector::LoadOp::create(emit_, cast<VectorType>(sum.getType()), gradient_, place);
      vector::StoreOp::create(emit_, arith::AddFOp::create(emit_, old, sum), gradient_, place);
    }
  }

  void writeAmxTile(Int corner, Int units, Int column, int64_t count) {
    const AmxProduct amx(emit_, Factors::Bf16, 2, ceilDiv(count, lanes_));
    emit_.loop("step", 0, steps_, kAmxRows, [&](Int step) {
      amx.addStep(addressOf(emit_, own_, step * shape_.leftPitch() + shape_.left()), 4 * shape_.leftPitch(), 4 * lanes_,
                  addressOf(emit_, own_, step * shape_.rightPitch + column), 4 * shape_.rightPitch);
    });
    amx.store(4 * shape_.strip, [&](int64_t half, int64_t vector) {
      return addressOf(emit_, own_, shape_.sums() + half * kAmxRows * shape_.strip + vector * lanes_);
    });
    emit_.loop("unit", 0, units, 1, [&](Int u) {
      addToGradient(corner + u * gradientPitch_, count, [&](int64_t vector) {
        return asVectorOf(emit_, loadWords(u * shape_.strip + (shape_.sums() + vector * lanes_)), emit_.getF32Type());
      });
    });
  }

  // A vector of squares holds two elements, so there each factor has half as many as a vector of words.
  void writeTile(Int corner, Int inSlab, Int units, Int column, int64_t count) {
    const int64_t words = shape_.words, lefts = shape_.units / words, rights = ceilDiv(count, lanes_) * words;
    Sums sums(lefts * rights, emit_.number(0, floats_));
    sums = foldSums(emit_, 0, steps_, 1, sums, [&](Int step, MutableArrayRef<Value> sofar) {
      const Int left = step * shape_.leftPitch() + inSlab * words + shape_.left();
      const Int right = step * shape_.rightPitch + column * words;
      auto add = [&](int64_t u, int64_t v) {
        const Value ofUnits = words == 2 ? loadWords(left + u * lanes_)
                                         : vector::BroadcastOp::create(emit_, words_, emit_.load(own_, left + u));
        Value& sum = sofar[u * rights + v];
        sum = DotOp::create(emit_, sum, bytesOf(ofUnits), bytesOf(loadWords(right + v * lanes_)),
                            factorsOf(shape_.target), words == 2);
      };
      // The factor with fewer vectors stays in registers.
      for (int64_t i = 0; i < lefts * rights; ++i)
        lefts < rights ? add(i % lefts, i / lefts) : add(i / rights, i % rights);
    });
    for (int64_t u = 0; u < shape_.units; ++u) {
      emit_.when(emit_.less(u, units), [&] {
        addToGradient(corner + u * gradientPitch_, count, [&](int64_t v) -> Value {
          if (words == 1) return sums[u * rights + v];
          const int64_t square = u / 2 * rights + 2 * v, lane = u % 2 * 2;
          return vector::ShuffleOp::create(emit_, sums[square], sums[square + 1],
                                           ArrayRef{lane, lane + 1, lane + 4, lane + 5});
        });
      });
    }
  }

  Emitter& emit_;
  AddOuterOp outer_;
  const Shape shape_;
  const int64_t lanes_, gradientPitch_;
  const VectorType floats_, words_;
  const Value gradient_, own_;
  /// Of this pass.
  Int firstTerm_, terms_, steps_;
};

}  // namespace

int64_t narrowOuterBytes(AddOuterOp outer) {
  const TargetAttr target = targetOf(outer);
  const bool gains = target.getPrecision() == Precision::Bf16 && target.getProducts() != Products::Plain &&
                     std::min(outer.units(), outer.columns()) >= kLeastSize;
  return gains ? 4 * Shape(outer).end() : 0;
}

void emitNarrowOuter(Emitter& emit, AddOuterOp outer, const CpuTeam& team, Value gradient, Value left, Value right,
                     Int rows, Int own) {
  NarrowOuter(emit, outer, gradient, own).write(team, left, right, rows);
}

}  // namespace rnnc::lower

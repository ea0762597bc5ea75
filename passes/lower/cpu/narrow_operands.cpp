#include "passes/lower/cpu/narrow_operands.h"

#include "passes/lower/cpu/activations.h"
#include "passes/lower/cpu/elements.h"
#include "passes/lower/cpu/registers.h"
#include "passes/schedule/cpu_weights.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

void storeWords(Emitter& emit, Value value, Int block, Int word) {
  vector::StoreOp::create(emit, asVectorOf(emit, value, emit.getI32Type()), emit.view(block, emit.getI32Type()),
                          emit.valueOf(word));
}

}  // namespace

Factors factorsOf(TargetAttr target) {
  const Products products = target.getProducts();
  if (target.getPrecision() == Precision::Bf16) return products == Products::Squares ? Factors::ArmBf16 : Factors::Bf16;
  if (products == Products::Magnitudes) return Factors::Magnitudes;
  return products == Products::Dots || products == Products::Amx ? Factors::Unsigned : Factors::Signed;
}

NarrowOperand::NarrowOperand(BufferOp buffer)
    : target_(targetOf(buffer)),
      isBytes_(target_.getPrecision() == Precision::Int8),
      depth_(*buffer.getDepth()),
      blocks_(buffer.getWidth() / depth_),
      piece_((isBytes_ ? 4 : 2) * target_.getLanes()),
      words_(ceilDiv(depth_, piece_) * target_.getLanes()) {}

int64_t NarrowOperand::bytesOf(BufferOp buffer) {
  const auto reads = [](Operation* user) { return isa<ProductOp>(user) && isReadBy(cast<ProductOp>(user)); };
  if (llvm::none_of(buffer->getUsers(), reads)) return 0;
  const NarrowOperand operand(buffer);
  // A tile of AMX always loads all its rows.
  const int64_t beyond = operand.target_.getProducts() == Products::Amx ? schedule::kAmxRows - 1 : 0;
  return 4 * (buffer->getParentOfType<JobOp>().getRows() + beyond) * operand.rowWords();
}

int64_t NarrowOperand::scale() const {
  if (target_.getProducts() == Products::Magnitudes) return 2 * words_;
  return target_.getProducts() == Products::Amx && !isBytes_ ? 3 * words_ : words_;
}

bool NarrowOperand::hasBias() const { return isBytes_ && factorsOf(target_) != Factors::Signed; }

// An odd number of vectors spreads the rows over the cache's sets.
int64_t NarrowOperand::blockWords() const {
  const int64_t end = scale() + (isBytes_ ? 1 : 0) + (hasBias() ? ceilDiv(words_, kRunWords) : 0);
  return (ceilDiv(end, target_.getLanes()) | 1) * target_.getLanes();
}

// x86 multiplies unsigned bytes by signed ones. With VNNI the weights are the unsigned ones, with 128 added. Without
// it, two such products could saturate, so the operand's sign moves to the weight, as a complement: a true negation
// would compete with the multiplications for their pipes. Either way the sum is off by the same for every unit.
Value NarrowOperand::addProducts(Emitter& emit, Value sums, Value weights, function_ref<Value(int64_t)> partAt) const {
  const Factors factors = factorsOf(target_);
  if (factors != Factors::Magnitudes) return DotOp::create(emit, sums, weights, partAt(0), factors);
  return DotOp::create(emit, sums, partAt(0), arith::XOrIOp::create(emit, weights, partAt(secondPart())), factors);
}

Value NarrowOperand::foldPieces(Emitter& emit, Value floats, Int first, int64_t begin, int64_t end, Value carried,
                                Pieces body) const {
  const int64_t whole = depth_ / piece_, rest = depth_ % piece_;
  auto load = [&](Int piece, int64_t count) -> Value {
    return vector::LoadOp::create(emit, VectorType::get({count}, emit.getF32Type()), floats,
                                  emit.valueOf(first + piece * piece_));
  };
  carried = foldSums(emit, begin, std::min(end, whole), 1, carried, [&](Int piece, MutableArrayRef<Value> sofar) {
              sofar.front() = body(piece, load(piece, piece_), sofar.front());
            }).front();
  if (end <= whole) return carried;
  SmallVector<int64_t> lanes = progression(rest);
  lanes.resize(piece_, rest);
  const Value last = load(whole, rest);
  return body(whole, vector::ShuffleOp::create(emit, last, emit.number(0, last.getType()), lanes), carried);
}

void NarrowOperand::emitBytes(Emitter& emit, Value floats, Int first, Int address) const {
  const int64_t lanes = target_.getLanes(), pieces = words_ / lanes;
  const auto type = VectorType::get({piece_}, emit.getF32Type());
  const auto words = VectorType::get({lanes}, emit.getI32Type());
  const Value largest = foldPieces(emit, floats, first, 0, pieces, ByteScale::least(emit, type),
                                   [&](Int, Value some, Value sofar) { return ByteScale::larger(emit, sofar, some); });
  const ByteScale byteScale(emit, vector::ReductionOp::create(emit, vector::CombiningKind::MAXSI, largest));
  emit.store(byteScale.value, emit.view(address, emit.getF32Type()), scale());
  const Value inverse = vector::BroadcastOp::create(emit, type, byteScale.inverse);
  const Value zeros = asVectorOf(emit, integers(emit, words, 0), emit.getI8Type());
  const Value weightsOfZero = asVectorOf(emit, storedBytes(emit, target_, integers(emit, words, 0)), emit.getI8Type());

  auto writePiece = [&](Int piece, Value some, Value bias) {
    Value bytes = arith::TruncIOp::create(emit, zeros.getType(), roundToBytes(emit, some, inverse)), signs;
    if (target_.getProducts() == Products::Magnitudes) {
      signs = arith::ExtSIOp::create(emit, zeros.getType(),
                                     arith::CmpIOp::create(emit, arith::CmpIPredicate::slt, bytes, zeros));
      bytes = math::AbsIOp::create(emit, bytes);
      storeWords(emit, signs, address, piece * lanes + secondPart());
    }
    storeWords(emit, bytes, address, piece * lanes);
    return hasBias() ? addProducts(emit, bias, weightsOfZero, [&](int64_t place) { return place == 0 ? bytes : signs; })
                     : bias;
  };
  const int64_t perRun = kRunWords / lanes;
  for (int64_t begin = 0; begin < pieces; begin += perRun) {
    const Value bias =
        foldPieces(emit, floats, first, begin, std::min(begin + perRun, pieces), integers(emit, words, 0), writePiece);
    if (!hasBias()) continue;
    emit.store(vector::ReductionOp::create(emit, vector::CombiningKind::ADD, bias),
               emit.view(address, emit.getI32Type()), biasOf(begin / perRun));
  }
}

// The floats were rounded when they were written.
void NarrowOperand::emitPairs(Emitter& emit, Value floats, Int first, Int address) const {
  const int64_t lanes = target_.getLanes();
  foldPieces(emit, floats, first, 0, words_ / lanes, emit.number(0), [&](Int piece, Value some, Value nothing) {
    const Value halves = asVectorOf(emit, some, emit.getI16Type());
    storeWords(emit, vector::ShuffleOp::create(emit, halves, halves, progression(piece_, 1, 2)), address,
               piece * lanes);
    if (target_.getProducts() == Products::Amx) storeWords(emit, some, address, piece * piece_ + secondPart());
    return nothing;
  });
}

void NarrowOperand::emitRow(Emitter& emit, Value floats, Int first, Int address) const {
  emit.loop("block", 0, blocks_, 1, [&](Int block) {
    const Int from = first + block * depth_, to = address + block * (4 * blockWords());
    isBytes_ ? emitBytes(emit, floats, from, to) : emitPairs(emit, floats, from, to);
  });
}

}  // namespace rnnc::lower

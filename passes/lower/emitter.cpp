#include "passes/lower/emitter.h"

#include "ir/rnn/float_math.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace rnnc::lower {
namespace {

/// A sum as quotient * divisor + rest, with the rest from 0 to `most`.
struct Divided {
  Int quotient, rest;
  int64_t most = 0;
};

/// Of sums and multiples of the counters of fixed loops. LLVM, which does not know that they cannot overflow, would
/// divide the whole in the innermost one.
std::optional<Divided> divideTerms(Emitter& emit, Value value, int64_t factor, int64_t divisor) {
  if (const std::optional<int64_t> number = getConstantIntValue(value)) {
    const int64_t term = *number * factor;
    return term < 0 ? std::nullopt : std::optional(Divided{term / divisor, term % divisor, term % divisor});
  }
  if (scf::ForOp loop = scf::getForInductionVarOwner(value)) {
    const int64_t end = getConstantIntValue(loop.getUpperBound()).value_or(0);
    if (getConstantIntValue(loop.getLowerBound()) != 0 || end <= 0) return std::nullopt;
    const int64_t step = getConstantIntValue(loop.getStep()).value_or(1);
    if (factor % divisor == 0) return Divided{emit.wrap(value) * (factor / divisor), 0};
    return Divided{0, emit.wrap(value) * factor, (end - 1) / step * step * factor};
  }
  if (auto product = value.getDefiningOp<arith::MulIOp>()) {
    const int64_t number = getConstantIntValue(product.getRhs()).value_or(0);
    return number > 0 ? divideTerms(emit, product.getLhs(), factor * number, divisor) : std::nullopt;
  }
  auto sum = value.getDefiningOp<arith::AddIOp>();
  const std::optional<Divided> a = sum ? divideTerms(emit, sum.getLhs(), factor, divisor) : std::nullopt;
  const std::optional<Divided> b = a ? divideTerms(emit, sum.getRhs(), factor, divisor) : std::nullopt;
  return b ? std::optional(Divided{a->quotient + b->quotient, a->rest + b->rest, a->most + b->most}) : std::nullopt;
}

std::optional<Divided> divideExactly(Emitter* emit, Value value, Int divisor) {
  const auto divided = divisor.isKnown() ? divideTerms(*emit, value, 1, divisor.number()) : std::nullopt;
  return divided && divided->most < divisor.number() ? divided : std::nullopt;
}

}  // namespace

template <typename Op>
Int Int::combine(Int a, Int b) {
  Emitter& emitter = a.emitter_ ? *a.emitter_ : *b.emitter_;
  return emitter.wrap(Op::create(emitter, emitter.valueOf(a), emitter.valueOf(b)));
}

Int operator+(Int a, Int b) {
  if (a.isKnown() && b.isKnown()) return a.number_ + b.number_;
  return a.is(0) ? b : b.is(0) ? a : Int::combine<arith::AddIOp>(a, b);
}

Int operator-(Int a, Int b) {
  if (a.isKnown() && b.isKnown()) return a.number_ - b.number_;
  return b.is(0) ? a : Int::combine<arith::SubIOp>(a, b);
}

Int operator*(Int a, Int b) {
  if (a.isKnown() && b.isKnown()) return a.number_ * b.number_;
  if (a.is(0) || b.is(0)) return 0;
  return a.is(1) ? b : b.is(1) ? a : Int::combine<arith::MulIOp>(a, b);
}

Int operator/(Int a, Int b) {
  if (a.isKnown() && b.isKnown()) return a.number_ / b.number_;
  if (a.is(0) || b.is(1)) return a;
  const std::optional<Divided> divided = divideExactly(a.emitter_, a.value_, b);
  return divided ? divided->quotient : Int::combine<arith::DivUIOp>(a, b);
}

Int operator%(Int a, Int b) {
  if (a.isKnown() && b.isKnown()) return a.number_ % b.number_;
  if (a.is(0) || b.is(1)) return 0;
  const std::optional<Divided> divided = divideExactly(a.emitter_, a.value_, b);
  return divided ? divided->rest : Int::combine<arith::RemUIOp>(a, b);
}

Int min(Int a, Int b) {
  return a.isKnown() && b.isKnown() ? Int(std::min(a.number_, b.number_)) : Int::combine<arith::MinSIOp>(a, b);
}

Int max(Int a, Int b) {
  return a.isKnown() && b.isKnown() ? Int(std::max(a.number_, b.number_)) : Int::combine<arith::MaxSIOp>(a, b);
}

Value Emitter::valueOf(Int index) {
  return index.isKnown() ? arith::ConstantIndexOp::create(*this, index.number()) : index.value_;
}

Value Emitter::named(Value value, StringRef name) {
  if (rnn::nameOf(value.getLoc()).empty()) value.setLoc(NameLoc::get(getStringAttr(name), value.getLoc()));
  return value;
}

Int Emitter::named(Int index, StringRef name) { return index.isKnown() ? index : wrap(named(index.value_, name)); }

Value Emitter::less(Int a, Int b) {
  if (a.isKnown() && b.isKnown() && a.number() < b.number()) return {};
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::slt, valueOf(a), valueOf(b));
}

Value Emitter::equal(Int a, Int b) {
  if (a.isKnown() && b.is(a.number())) return {};
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::eq, valueOf(a), valueOf(b));
}

Value Emitter::both(Value a, Value b) { return !a ? b : !b ? a : arith::AndIOp::create(*this, a, b); }

Value Emitter::select(Value condition, Value yes, Value no) {
  return condition ? arith::SelectOp::create(*this, condition, yes, no) : yes;
}

Int Emitter::select(Value condition, Int yes, Int no) {
  return condition ? wrap(select(condition, valueOf(yes), valueOf(no))) : yes;
}

Value Emitter::number(double value, Type type) {
  if (!type) type = getF32Type();
  TypedAttr attribute = getFloatAttr(getElementTypeOrSelf(type), value);
  if (auto vector = dyn_cast<VectorType>(type)) attribute = SplatElementsAttr::get(vector, attribute);
  return arith::ConstantOp::create(*this, attribute);
}

Value Emitter::view(Int address, Type element) {
  return kernel::ViewOp::create(*this, flat(element), valueOf(address));
}

Value Emitter::local(StringRef name, Type element, int64_t size) {
  return named(memref::AllocaOp::create(*this, MemRefType::get({size}, element)), name);
}

Value Emitter::load(Value memory, Int index) { return memref::LoadOp::create(*this, memory, valueOf(index)); }

Int Emitter::loadInt(Value memory, Int index) { return wrap(load(memory, index)); }

void Emitter::store(Value value, Value memory, Int index) {
  memref::StoreOp::create(*this, value, memory, valueOf(index));
}

// The host has checked that a token inside its sequence is below 2^24.
Value Emitter::asFloat(Value stored) {
  const Type type = stored.getType();
  if (!getElementTypeOrSelf(type).isIndex()) return stored;
  const Value narrow = arith::IndexCastOp::create(*this, rnn::like(type, getI32Type()), stored);
  return arith::SIToFPOp::create(*this, rnn::like(type, getF32Type()), narrow);
}

Value Emitter::asElementOf(Value memory, Value value) {
  return getElementTypeOrSelf(memory).isIndex() ? valueOf(asIndex(value)) : value;
}

Int Emitter::asIndex(Value stored) {
  const Type type = stored.getType();
  if (type.isIndex()) return wrap(stored);
  const Value narrow = arith::FPToSIOp::create(*this, rnn::like(type, getI32Type()), stored);
  return wrap(arith::IndexCastOp::create(*this, rnn::like(type, getIndexType()), narrow));
}

Value Emitter::fold(Int begin, Int end, Int step, Value start, function_ref<Value(Int, Value)> body) {
  auto op = scf::ForOp::create(*this, valueOf(begin), valueOf(end), valueOf(step), ValueRange(start));
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(*this, body(wrap(op.getInductionVar()), op.getRegionIterArg(0)));
  return op.getResult(0);
}

scf::ForOp Emitter::loop(StringRef counter, Int begin, Int end, Int step, Body body) {
  if (begin.isKnown() && end.isKnown() && step.isKnown() && end.number() <= begin.number() + step.number()) {
    if (begin.number() < end.number()) body(begin);
    return {};
  }
  auto op = scf::ForOp::create(*this, valueOf(begin), valueOf(end), valueOf(step));
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  body(wrap(named(op.getInductionVar(), counter)));
  return op;
}

void Emitter::unrolled(StringRef counter, Int begin, Int end, Body body) {
  if (scf::ForOp op = loop(counter, begin, end, 1, body)) op->setAttr(kernel::kUnrollAttribute, getUnitAttr());
}

void Emitter::when(Value condition, function_ref<void()> yes, function_ref<void()> no) {
  if (!condition) return yes();
  auto op = scf::IfOp::create(*this, condition, static_cast<bool>(no));
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  yes();
  if (!no) return;
  setInsertionPointToStart(op.elseBlock());
  no();
}

Value Emitter::choose(Value condition, function_ref<Value()> yes, Value no) {
  if (!condition) return yes();
  auto op = scf::IfOp::create(*this, no.getType(), condition, true);
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  scf::YieldOp::create(*this, yes());
  setInsertionPointToStart(op.elseBlock());
  scf::YieldOp::create(*this, no);
  return op.getResult(0);
}

func::FuncOp Emitter::beginFunction(ModuleOp module, StringRef name, unsigned arguments, unsigned results) {
  std::string unique = kernel::identifierOf(name);
  if (module.lookupSymbol(unique)) {
    size_t number = module.getBody()->getOperations().size();
    while (module.lookupSymbol(fmt::format("{}_{}", unique, number))) ++number;
    unique = fmt::format("{}_{}", unique, number);
  }
  setInsertionPointToEnd(module.getBody());
  const SmallVector<Type> inputs(arguments, getIndexType()), outputs(results, getIndexType());
  auto function = func::FuncOp::create(*this, unique, getFunctionType(inputs, outputs));
  setInsertionPointToEnd(function.addEntryBlock());
  return function;
}

void tidy(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  DominanceInfo dominance(module);
  eliminateCommonSubExpressions(rewriter, dominance, module);
  module.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation* op) {
    if (isOpTriviallyDead(op)) op->erase();
  });
}

}  // namespace rnnc::lower

#include "passes/rnn/chunks/lifting.h"

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

// What lies further back stays a value of steps, which also bounds the recursion.
constexpr int kDeepest = 24;

/// How many of the first axes make up the heads.
std::optional<size_t> axesOfHeads(const Contraction& contraction, int64_t heads) {
  size_t count = 0;
  int64_t size = 1;
  while (size < heads && count < contraction.kept) size *= contraction.axes[count++];
  return size == heads ? std::optional(count) : std::nullopt;
}

}  // namespace

Value Lifter::gathered(Value value, int64_t heads, double fill) {
  return ChunkOp::create(algebra_, value, period_, slots_, widthOf(value) / heads, APFloat(fill));
}

Value Lifter::repeated(Value chunk, int64_t rest) {
  return contract(algebra_, {{widthOf(chunk), rest}, 2, {wholeOf(widthOf(chunk))}}, chunk);
}

Value Lifter::filled(Value chunk, int64_t heads, double fill) {
  const Value hasStep =
      contract(algebra_, {{heads, slots_, widthOf(chunk) / (heads * slots_)}, 3, {{{slots_, {{1, 1}}}}}},
               gathered(algebra_.number(1), 1, 0));
  return algebra_.apply(Function::Where, {hasStep, chunk, algebra_.number(fill)});
}

Value Lifter::chunk(Value value, int64_t heads, double fill) {
  const Value lifted = lift(value, heads, 0);
  return lifted.getDefiningOp<ChunkOp>() ? gathered(value, heads, fill) : filled(lifted, heads, fill);
}

// The selection keeps readers from seeing through the broadcast, so that their gradients meet in one sum over the
// heads.
Value Lifter::spread(Value value, int64_t heads, double fill) {
  if (heads == 1) return chunk(value, 1, fill);
  const int64_t width = slots_ * widthOf(value);
  return filled(contract(algebra_, {{heads, width}, 2, {{{width, {{1, 1}}}}}}, gathered(value, 1, 0)), heads, fill);
}

void Lifter::takeInOutput(UnchunkOp steps) {
  Value end = steps;
  // Any other operand might itself need the chunks' results.
  const auto isAtHand = [&](Value input) {
    return input == end || rateOf(input) == Rate::Constant || input.getDefiningOp<InputOp>();
  };
  for (int depth = 0; end.hasOneUse() && depth < kDeepest; ++depth) {
    Operation* user = *end.user_begin();
    if (!isa<ApplyOp>(user) || widthOf(user->getResult(0)) != widthOf(steps) ||
        !llvm::all_of(user->getOperands(), isAtHand))
      break;
    end = user->getResult(0);
  }
  if (end == steps || !end.hasOneUse() || !isa<OutputOp>(*end.user_begin())) return;
  const int64_t heads = widthOf(steps) / steps.getInner();
  // The selection also stops the gradient of a slot without a step, which may be NaN.
  lifted_[{steps, heads}] = filled(steps.getInput(), heads, 0);
  end.replaceAllUsesWith(UnchunkOp::create(algebra_, lift(end, heads, 0), slots_, steps.getInner()));
}

Value Lifter::lift(Value value, int64_t heads, int depth) {
  if (const Value known = lifted_.lookup({value, heads})) return known;
  const bool mayMove = depth < kDeepest && (rateOf(value) == Rate::Step || value.getDefiningOp<RepeatOp>());
  const Value lifted = mayMove ? liftOp(value.getDefiningOp(), heads, depth + 1) : Value();
  return lifted_[{value, heads}] = lifted ? lifted : gathered(value, heads, 0);
}

Value Lifter::liftOp(Operation* op, int64_t heads, int depth) {
  const int64_t width = widthOf(op->getResult(0));
  const auto broadcast = [&](Value scalar) { return repeated(spread(scalar, heads, 0), width / heads); };
  if (auto repeat = dyn_cast<RepeatOp>(op)) return broadcast(repeat.getInput());
  if (auto call = dyn_cast<ApplyOp>(op)) {
    return algebra_.apply(call.getFunction(), llvm::map_to_vector(call.getInputs(), [&](Value input) {
                            if (input.getDefiningOp<ConstantOp>()) return input;
                            return widthOf(input) == width ? lift(input, heads, depth) : broadcast(input);
                          }));
  }
  if (auto sum = dyn_cast<ReduceOp>(op); sum && sum.getKind() == Reduction::Sum) {
    const int64_t terms = widthOf(sum.getInput());
    return liftContraction({{terms}, 0, {wholeOf(terms)}}, sum.getInput(), heads, depth);
  }
  auto contraction = dyn_cast<ContractOp>(op);
  return contraction ? liftContraction(Contraction::of(contraction.getContraction()), op->getOperands(), heads, depth)
                     : Value();
}

Value Lifter::liftContraction(Contraction contraction, ValueRange operands, int64_t heads, int depth) {
  const std::optional<size_t> count = axesOfHeads(contraction, heads);
  if (!count || contraction.kind != Reduction::Sum || llvm::product_of(contraction.axes) > heads * widest_) return {};
  const auto seesHeads = [&](const Coordinate& each) {
    return !each.steps.empty() && each.steps.begin()->first < *count;
  };
  SmallVector<bool, 2> isShared;
  for (auto [access, operand] : llvm::zip(contraction.accesses, operands)) {
    // Coordinates of one place only say where a term exists, so they can stand anywhere.
    const auto* first = llvm::find_if(access, [](const Coordinate& each) { return each.size > 1; });
    std::rotate(access.begin(), access.begin() + (first - access.begin()), access.end());
    const auto seen = static_cast<size_t>(llvm::count_if(access, seesHeads));
    const auto isHead = [&](size_t axis) {
      return contraction.isPlain(access[axis]) && access[axis].steps.contains(axis);
    };
    if (seen > 0 && (seen != *count || !llvm::all_of(llvm::seq(seen), isHead))) return {};
    if (widthOf(operand) > (seen > 0 ? heads : 1) * widest_) return {};
    isShared.push_back(seen < *count);
  }
  contraction.axes.insert(contraction.axes.begin() + *count, slots_);
  ++contraction.kept;
  const Access outer = wholeOf(ArrayRef(contraction.axes).take_front(*count + 1));
  SmallVector<Value, 2> lifted;
  for (auto [access, operand, shared] : llvm::zip(contraction.accesses, operands, isShared)) {
    Access moved = outer;
    for (const Coordinate& coordinate : llvm::drop_begin(access, shared ? 0 : *count)) {
      moved.push_back({coordinate.size, {}, coordinate.offset, coordinate.divisor});
      for (const auto& [axis, step] : coordinate.steps) moved.back().steps[axis + 1] = step;
    }
    access = moved;
    lifted.push_back(shared ? spread(operand, heads, 0) : lift(operand, heads, depth));
  }
  return contract(algebra_, contraction, lifted);
}

}  // namespace rnnc::rnn::chunks

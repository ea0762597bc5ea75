// The costs are nanoseconds for each step of each head, fitted to one AVX2 core. Only their ratios count.
#include "passes/rnn/chunks/choice.h"

#include "passes/rnn/chunks/linear_step.h"
#include "passes/rnn/scans.h"

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

struct Rates {
  /// For each element of the state: in each of its products step by step, in the pass that a correction adds there, and
  /// in each product of a chunk.
  double step, correction, chunk;
  /// Scales the work within a chunk, which goes by the length of a key and a value.
  double within;
};

constexpr Rates kInference{0.044, 0.085, 0.035, 1}, kTraining{0.25, 0, 0.145, 3.3};
constexpr double kWithinChunk = 0.55, kForChannels = 0.9, kForCorrection = 1;
// Step by step, a head runs in pieces of this many elements. Each further one reads its operands again or leaves
// partial sums, and that traffic gains little from a second core.
constexpr double kPiece = 2048, kForPiece = 0.175;
// Below f32 a step rounds all of the state for its products, and a chunk does not. In a small one other work hides
// that.
constexpr double kForRounding = 2;
constexpr int64_t kRoundedState = 1024;
// The fit is rough, and a second form must also be compiled.
constexpr double kClearGain = 0.95;
// A larger state is worth moving half as often.
constexpr int64_t kShortChunk = 16, kLongChunk = 32, kLargeState = 8192;
// From here on, a last chunk that is mostly empty costs too little to matter.
constexpr int64_t kEnoughChunks = 8;

struct Costs {
  double steps = 0, chunks = 0;
  int64_t largest = 0;

  void add(const LinearStep& step, const Tensors& tensors, const Rates& rates) {
    const auto sizeOf = [&](const Layout& layout) { return static_cast<double>(tensors.axes.sizeOf(layout)); };
    const auto corrections =
        static_cast<double>(llvm::count_if(step.updates, [](const Update& each) { return bool(each.query); }));
    double products = static_cast<double>(step.updates.size()) + corrections;
    for (const auto& [result, terms] : step.results) {
      for (const Term& term : terms)
        products += term.query ? sizeOf(tensors.without(term.query.layout, step.layout)) : 0;
    }
    const double within =
        kWithinChunk + (tensors.hasAny(step.decay, step.keys) ? kForChannels : 0) + kForCorrection * corrections;
    const double vectors = sizeOf(step.groups) * (sizeOf(step.keys) + sizeOf(step.values));
    const double pieces = std::max(sizeOf(step.keys) * sizeOf(step.values) / kPiece - 1, 0.0);
    steps +=
        sizeOf(step.layout) * (rates.step * products + rates.correction * corrections) + vectors * pieces * kForPiece;
    chunks +=
        sizeOf(step.layout) * rates.chunk * products + vectors * rates.within * within * (products - corrections) / 2;
    largest = std::max(largest, tensors.axes.sizeOf(step.keys) * tensors.axes.sizeOf(step.values));
  }
};

void forEachStep(ModelOp original, function_ref<void(const LinearStep&, const Tensors&)> visit) {
  const OwningOpRef<ModelOp> copy = original.clone();
  ModelOp model = *copy;
  eraseDeadOps(model);
  const Dependences dependences(model);
  Algebra algebra(model.getLoc(), model.getBody(), model.getBody()->end());
  for (StateOp state : llvm::to_vector(model.getOps<StateOp>())) {
    if (state.getAlong()) continue;
    try {
      Tensors tensors(algebra);
      visit(LinearStep(state, LinearOps(state, dependences, tensors), tensors), tensors);
    } catch (const Obstacle&) {
      continue;
    }
  }
}

}  // namespace

std::optional<Choice> suggestForGpu(ModelOp model, bool trains) {
  bool isLarge = false;
  forEachStep(model, [&](const LinearStep& step, const Tensors& tensors) {
    isLarge |= std::min(tensors.axes.sizeOf(step.keys), tensors.axes.sizeOf(step.values)) >= kLongChunk;
  });
  // The values of a long backward chunk would not fit on the chip.
  return isLarge ? std::optional(Choice{trains ? kShortChunk : kLongChunk, 2 * kLongChunk}) : std::nullopt;
}

std::optional<Choice> choose(ModelOp model, bool trains, bool rounds) {
  Costs costs;
  forEachStep(model, [&](const LinearStep& step, const Tensors& tensors) {
    costs.add(step, tensors, trains ? kTraining : kInference);
  });
  if (rounds && costs.largest >= kRoundedState) costs.steps *= kForRounding;
  if (costs.chunks >= kClearGain * costs.steps) return std::nullopt;
  const int64_t length = costs.largest >= kLargeState ? kLongChunk : kShortChunk;
  const auto chunks = static_cast<int64_t>(std::ceil(costs.chunks / (costs.steps - costs.chunks)));
  return Choice{length, length * std::min(chunks, kEnoughChunks)};
}

}  // namespace rnnc::rnn::chunks

// The chunk-scans pass.
#include "passes/passes.h"
#include "passes/rnn/chunks/chunk_form.h"
#include "passes/rnn/chunks/notes.h"
#include "passes/rnn/scans.h"

namespace rnnc {
#define GEN_PASS_DEF_CHUNKSCANSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

std::string formOf(const LinearStep& step, const Tensors& tensors) {
  const auto rank = llvm::count_if(step.updates, [](const Update& update) { return bool(update.query); });
  const char* decay = !step.decay                             ? "no decay"
                      : tensors.hasAny(step.decay, step.keys) ? "a decay for each channel"
                                                              : "one decay for each head";
  return fmt::format("{}{}, {} x {} in {} head{}", decay,
                     rank > 0 ? fmt::format(" plus rank {}, with a triangular solve", rank) : "",
                     tensors.axes.sizeOf(step.keys), tensors.axes.sizeOf(step.values), tensors.axes.sizeOf(step.groups),
                     step.groups.empty() ? "" : "s");
}

/// Gives the note.
std::string chunk(ModelOp model, StateOp state, int64_t length, bool wholeHeads) try {
  const std::string name = nameOf(state).str();
  Algebra algebra(state.getLoc(), model.getBody(), model.getBody()->end());
  Tensors tensors(algebra);
  const LinearOps linear(state, Dependences(model), tensors);
  const LinearStep step(state, linear, tensors);
  const std::string form = formOf(step, tensors);
  if (length == 1) return fmt::format("'{}' runs step by step; in chunks it would have this form: {}", name, form);
  writeChunkForm(state, step, length, wholeHeads, tensors);
  state.getNext().erase();
  for (Operation* op : llvm::reverse(linear.ops)) op->erase();
  putInOrder(*model.getBody());
  return fmt::format("'{}' is chunked by {} steps: {}", name, length, form);
} catch (const Obstacle& obstacle) {
  return fmt::format("'{}' runs step by step: it {}", nameOf(state).str(), obstacle.reason);
}

struct ChunkScansPass : impl::ChunkScansPassBase<ChunkScansPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<std::string> notes;
    for (ModelOp model : getOperation().getOps<ModelOp>()) {
      for (StateOp state : llvm::to_vector(model.getOps<StateOp>())) {
        auto initial = state.getInitial().getDefiningOp<InitialOp>();
        // Nobody expects a vector to have this form, unless they ask.
        if (!initial || (length == 1 && !initial.getShape())) continue;
        eraseDeadOps(model);
        notes.push_back(chunk(model, state, length, wholeHeads));
      }
      eraseDeadOps(model);
    }
    getOperation()->setAttr(kNotesAttribute,
                            Builder(&getContext()).getStrArrayAttr(llvm::to_vector_of<StringRef>(notes)));
  }
};

}  // namespace
}  // namespace rnnc::rnn::chunks

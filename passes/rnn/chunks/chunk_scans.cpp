// The chunk-scans pass.
#include "passes/passes.h"
#include "passes/rnn/chunks/chunk_form.h"
#include "passes/rnn/chunks/notes.h"
#include "passes/rnn/chunks/prefix_form.h"
#include "passes/rnn/scans.h"
#include "support/abi/slice_plan.h"

namespace rnnc {
#define GEN_PASS_DEF_CHUNKSCANSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn::chunks {
namespace {

constexpr size_t kLargestBlock = 4;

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

/// No rewrite touches the recurrence of another state, so they all go by the dependences of the model as it came.
class Chunker {
 public:
  Chunker(ModelOp model, int64_t length) : model_(model), dependences_(model), length_(length) {}

  /// Gives a note for each state.
  SmallVector<std::string> chunk() {
    // Nobody expects a vector to have a chunked form, unless they ask.
    const auto states = llvm::filter_to_vector(model_.getOps<StateOp>(), [&](StateOp state) {
      return state.getInitial().getDefiningOp<InitialOp>() && (length_ > 1 || hasAxes(state));
    });
    for (StateOp state : states) notes_[state].name = nameOf(state).str();
    const auto products = llvm::count_if(states, [&](StateOp state) { return takeProducts(state); });
    // Beside a matrix in chunks a vector's steps cost little, and a prefix scan would only add work.
    if (products == 0 && length_ > 1) {
      length_ = prefixLengthFor(length_, countSlopes());
      for (const Dependences::Component* recurrence : recurrences()) takePrefixScan(*recurrence);
    }
    eraseDeadOps(model_);
    return llvm::map_to_vector(llvm::make_second_range(notes_),
                               [](const Note& note) { return fmt::format("'{}' {}", note.name, note.text); });
  }

  /// This may follow autodiff, whose compensated sums have two states and so stay as they are.
  void chunkForSlices() {
    SmallVector<Value> growths;
    for (const Dependences::Component* recurrence : recurrences()) {
      if (whyNotAffine(*recurrence, 1).empty()) growths.push_back(writePrefixForm(*recurrence, length_, true));
    }
    Algebra algebra(model_.getLoc(), model_.getBody(), model_.getBody()->end());
    const Value most = growths.empty() ? algebra.number(1) : algebra.amax(algebra.concat(growths));
    OutputOp::create(algebra, slices::kGrowthOutput, most);
    putInOrder(*model_.getBody());
    eraseDeadOps(model_);
  }

 private:
  struct Note {
    std::string name, text;
  };

  static bool hasAxes(StateOp state) {
    auto initial = state.getInitial().getDefiningOp<InitialOp>();
    return initial && initial.getShape();
  }

  SmallVector<const Dependences::Component*> recurrences() const {
    SetVector<const Dependences::Component*> found;
    for (StateOp state : ModelOp(model_).getOps<StateOp>()) {
      if (!state.getAlong()) found.insert(&dependences_.components()[dependences_.componentOf(state)]);
    }
    return llvm::to_vector(found);
  }

  int64_t countSlopes() const {
    int64_t slopes = 0;
    for (const Dependences::Component* recurrence : recurrences()) {
      const int64_t states = std::ssize(statesOf(*recurrence));
      if (whyNotAffine(*recurrence, kLargestBlock).empty()) slopes += states * states;
    }
    return slopes;
  }

  bool takeProducts(StateOp state) try {
    eraseDeadOps(model_);
    Algebra algebra(state.getLoc(), model_.getBody(), model_.getBody()->end());
    Tensors tensors(algebra);
    const LinearOps linear(state, dependences_, tensors);
    const LinearStep step(state, linear, tensors);
    const std::string form = formOf(step, tensors);
    notes_[state].text = length_ == 1 ? "runs step by step; in chunks it would have this form: " + form
                                      : fmt::format("is chunked by {} steps: {}", length_, form);
    if (length_ == 1) return true;
    writeChunkForm(state, step, length_, tensors);
    state.getNext().erase();
    for (Operation* op : llvm::reverse(linear.ops)) op->erase();
    putInOrder(*model_.getBody());
    return true;
  } catch (const Obstacle& obstacle) {
    notes_[state].text = "runs step by step: it " + obstacle.reason;
    return false;
  }

  void takePrefixScan(const Dependences::Component& recurrence) {
    const SmallVector<StateOp, 2> states = statesOf(recurrence);
    if (llvm::any_of(states, [&](StateOp state) { return hasAxes(state) || !notes_.contains(state); })) return;
    std::string why = whyNotAffine(recurrence, kLargestBlock);
    for (Operation* op : recurrence) {
      if (auto call = dyn_cast<ApplyOp>(op); why.empty() && call && call.getFunction() == Function::StopGrad)
        why = "passes through " + describe(op);
    }
    const std::string form = states.size() == 1 ? "a slope for each element"
                                                : fmt::format("a {0} x {0} block for each element", states.size());
    for (StateOp state : states) {
      notes_[state].text = why.empty() ? fmt::format("is chunked by {} steps: a prefix scan, with {}", length_, form)
                                       : "runs step by step: it " + why;
    }
    if (!why.empty()) return;
    writePrefixForm(recurrence, length_, false);
    putInOrder(*model_.getBody());
  }

  ModelOp model_;
  const Dependences dependences_;
  int64_t length_;
  llvm::MapVector<Operation*, Note> notes_;
};

struct ChunkScansPass : impl::ChunkScansPassBase<ChunkScansPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<std::string> notes;
    for (ModelOp model : getOperation().getOps<ModelOp>()) {
      eraseDeadOps(model);
      Chunker chunker(model, length);
      if (forSlices && length > 1) {
        chunker.chunkForSlices();
      } else {
        notes.append(chunker.chunk());
      }
    }
    getOperation()->setAttr(kNotesAttribute,
                            Builder(&getContext()).getStrArrayAttr(llvm::to_vector_of<StringRef>(notes)));
  }
};

}  // namespace
}  // namespace rnnc::rnn::chunks

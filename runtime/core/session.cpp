#include "rnnc/session.h"

#include <algorithm>
#include <optional>

#include "runtime/core/backward_call.h"
#include "runtime/core/runner.h"
#include "runtime/core/tape.h"
#include "runtime/programs.h"
#include "support/text.h"

namespace rnnc {
namespace {

int chooseThreads(const SessionOptions& options) {
  if (options.threads < 0 || options.threads > SessionOptions::kMaxThreads) {
    fail<UsageError>("threads is {}, but must be from 0 to {}", options.threads, SessionOptions::kMaxThreads);
  }
  return options.threads == 0 ? defaultThreads() : options.threads;
}

}  // namespace

/// Orders the work of a session's calls. The weights come with each call, since an update may replace them.
class Session::Impl {
 public:
  Impl(const Program& program, int threads)
      : program_(program),
        platform_(program.executable().platform()),
        forward_(program.executable(), threads, sliceReport_),
        lastCall_(platform_.makeFence()) {
    if (!program.hasGradients()) return;
    backward_.emplace(program.backward().executable(), threads, sliceReport_);
    backwardCall_.emplace(program);
  }

  void run(WeightStore& weights, std::span<const Argument> arguments, std::span<const Result> results, Stream stream) {
    beginCall(stream);
    forward_.bind(arguments, results);
    forward_.checkIntegers();
    if (!forward_.hasWork()) return;
    queue(stream, forward_.usesHostMemory(),
          [&] { forward_.launch(weights.forward(), weights.revision(), scratch_, stream, captured_); });
  }

  void forward(WeightStore& weights, std::span<const Argument> arguments, std::span<const Result> results,
               SavedValues& saved, Stream stream) {
    requireGradients();
    beginCall(stream);
    const Binding& call = forward_.bind(arguments, results);
    forward_.checkIntegers();
    saved.prepare(program_, call, captured_);
    resultsAndSaved_.assign(results.begin(), results.end());
    resultsAndSaved_.insert(resultsAndSaved_.end(), saved.values().begin(), saved.values().end());
    forward_.bind(arguments, resultsAndSaved_);
    if (forward_.hasWork()) {
      queue(stream, forward_.usesHostMemory(), [&] {
        forward_.launch(weights.forward(), weights.revision(), scratch_, stream, captured_);
        if (const ConstView* from = call.lengths().argument) {
          platform_.copy(saved.lengths()->data, platform_.memory(), from->data, from->memory, from->bytes(), stream);
        }
      });
    }
    saved.complete(weights);
  }

  void backward(WeightStore& weights, const SavedValues* saved, std::span<const Argument> arguments,
                std::span<const Argument> outputGrads, std::span<const Result> grads, Stream stream) {
    requireGradients();
    beginCall(stream);
    if (!saved || !saved->isComplete()) fail("the tape is empty: call forward first");
    const Binding& call = forward_.bind(arguments, {});
    saved->requireMatch(weights, call);
    backwardCall_->translate(*saved, call, outputGrads, grads);
    backward_->bind(backwardCall_->arguments(), backwardCall_->results());
    backward_->checkIntegers();
    if (!backward_->hasWork()) return;
    queue(stream, backward_->usesHostMemory(),
          [&] { backward_->launch(weights.backward(), weights.revision(), scratch_, stream, captured_); });
  }

  void update(std::shared_ptr<WeightStore>& weights, std::span<const Argument> params, Stream stream) {
    beginCall(stream);
    if (captured_) fail("an update of the weights cannot be captured");
    const std::vector<const ConstView*> views = bindParams(program_.signature(), platform_, params, ParamSet::Any);
    // Dropping the copy orders what follows after the last other holder's work, as reading the count would not.
    if (std::shared_ptr(weights).use_count() > 2) {
      if (std::exchange(weightsAreInGraph_, false)) replacedWeights_.push_back(weights);
      return queue(stream, true,
                   [&] { weights = std::make_shared<WeightStore>(program_, views, weights.get(), stream); });
    }
    const bool waits = std::ranges::any_of(params, [](const Argument& one) { return one.view.memory == Memory::Host; });
    queue(stream, waits, [&] { weights->overwrite(views, stream); });
  }

  Tensors allocateResults(std::span<const Argument> arguments) {
    const Binding& call = forward_.bind(arguments, {});
    Tensors results;
    for (const TensorSpec& spec : program_.signature().tensors) {
      if (!isResult(spec) || isSaved(spec)) continue;
      results.try_emplace(spec.name, shapeOf(spec, call.steps(), call.batch()), dtypeOf(spec));
    }
    return results;
  }

  Tensors allocateGradients(std::span<const Argument> arguments) {
    requireGradients();
    const Binding& call = forward_.bind(arguments, {});
    Tensors gradients;
    for (const TensorSpec* spec : backwardCall_->differentiated(call)) {
      gradients.emplace(spec->name, shapeOf(*spec, call.steps(), call.batch()));
    }
    return gradients;
  }

  const SliceReport& sliceReport() const { return sliceReport_; }

 private:
  void requireGradients() const {
    if (!backward_) fail<UsageError>("{} was compiled without gradients; set 'grad'", quote(program_.signature().cell));
  }

  void beginCall(Stream stream) {
    captured_ = platform_.isCapturing(stream);
    if (!captured_) checkLateIntegers(" (in an earlier call, whose tensor was on the GPU)");
  }

  void checkLateIntegers(const char* context) {
    forward_.checkLateIntegers(context);
    if (backward_) backward_->checkLateIntegers(context);
  }

  /// Lets `work` queue on `stream`, after the session's earlier work. If it `waits`, returns when that has finished.
  template <class Work>
  void queue(Stream stream, bool waits, const Work& work) {
    if (captured_ && waits) fail("a call on a stream that is being captured needs all its tensors in device memory");
    if (captured_) {  // It runs later and out of our sight, so it cannot be ordered.
      weightsAreInGraph_ = true;
      return work();
    }

    // Even the same handle may be another stream: each thread has its own default one.
    if (inFlight_) lastCall_->holdBack(stream);
    try {
      work();
    } catch (const Error&) {
      platform_.synchronize(stream);  // The caller may free its memory next.
      throw;
    }
    inFlight_ = !waits;
    if (waits) {
      platform_.synchronize(stream);
      checkLateIntegers("");
    } else {
      lastCall_->record(stream);
    }
  }

  Program program_;
  const Platform& platform_;
  SliceReport sliceReport_;
  Runner forward_;
  std::optional<Runner> backward_;
  std::optional<BackwardCall> backwardCall_;
  std::vector<Result> resultsAndSaved_;
  /// Both directions use it, since no call leaves anything there.
  GrowingBuffer scratch_;
  bool captured_ = false, weightsAreInGraph_ = false;
  /// Those that a graph may still read.
  std::vector<std::shared_ptr<WeightStore>> replacedWeights_;

  /// Keeps a call on one stream off the memory that the last call, on another, may still be using.
  std::unique_ptr<Fence> lastCall_;
  bool inFlight_ = false;
};

Session::Session(const Program& program, const Tensors& params, const SessionOptions& options)
    : Session(Weights(program, params), options) {}

Session::Session(Weights weights, const SessionOptions& options)
    : weights_(std::move(weights)), impl_(std::make_unique<Impl>(weights_.program(), chooseThreads(options))) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

void Session::run(std::span<const Argument> arguments, std::span<const Result> results, Stream stream) {
  impl_->run(*weights_.store_, arguments, results, stream);
}

Tensors Session::run(const Tensors& arguments) {
  const std::vector<Argument> views = toArguments(arguments);
  Tensors results = impl_->allocateResults(views);
  run(views, toResults(results));
  return results;
}

void Session::forward(List<Argument> arguments, List<Result> results, Tape& tape, Stream stream) {
  if (!tape.saved_) tape.saved_ = std::make_unique<SavedValues>();
  impl_->forward(*weights_.store_, arguments, results, *tape.saved_, stream);
}

Tensors Session::forward(const Tensors& arguments, Tape& tape) {
  const std::vector<Argument> views = toArguments(arguments);
  Tensors results = impl_->allocateResults(views);
  forward(views, toResults(results), tape);
  return results;
}

void Session::backward(const Tape& tape, List<Argument> arguments, List<Argument> outputGrads, List<Result> grads,
                       Stream stream) {
  impl_->backward(*weights_.store_, tape.saved_.get(), arguments, outputGrads, grads, stream);
}

Tensors Session::backward(const Tape& tape, const Tensors& arguments, const Tensors& outputGrads) {
  const std::vector<Argument> views = toArguments(arguments);
  Tensors gradients = impl_->allocateGradients(views);
  backward(tape, views, toArguments(outputGrads), toResults(gradients));
  return gradients;
}

const SliceReport& Session::sliceReport() const { return impl_->sliceReport(); }

void Session::update(std::span<const Argument> params, Stream stream) {
  impl_->update(weights_.store_, params, stream);
}

void Session::update(const Tensors& params) { update(toArguments(params)); }

}  // namespace rnnc

#include "rnnc/session.h"

#include <algorithm>

#include "runtime/binding.h"
#include "runtime/executable.h"
#include "runtime/late_checks.h"
#include "runtime/programs.h"
#include "runtime/text.h"
#include "runtime/weight_store.h"

namespace rnnc {
namespace {

/// Memory that only grows, and loses its contents when it does.
class GrowingBuffer {
 public:
  void* reserve(const Platform& platform, size_t bytes) {
    if (!buffer_ || bytes > capacity_) {
      buffer_.reset();
      buffer_ = platform.allocate(bytes);
      capacity_ = bytes;
    }
    return buffer_.get();
  }

 private:
  Buffer buffer_;
  size_t capacity_ = 0;
};

size_t elementBytes(DType dtype) { return dtype == DType::F32 ? sizeof(float) : sizeof(int64_t); }

int chooseThreads(const SessionOptions& options) {
  if (options.threads < 0 || options.threads > SessionOptions::kMaxThreads) {
    fail<UsageError>("threads is {}, but must be from 0 to {}", options.threads, SessionOptions::kMaxThreads);
  }
  return options.threads == 0 ? defaultThreads() : options.threads;
}

}  // namespace

class Session::Impl {
 public:
  Impl(std::shared_ptr<WeightStore> weights, int threads)
      : weights_(std::move(weights)),
        executable_(weights_->program().executable()),
        platform_(executable_.platform()),
        memory_(platform_.memory()),
        threads_(threads),
        binding_(executable_.signature(), platform_),
        tensors_(weights_->tensors()),
        stages_(binding_.slots().size()),
        lateChecks_(executable_.signature(), platform_),
        lastCall_(platform_.makeFence()) {}

  void run(std::span<const Argument> arguments, std::span<const Result> results, Stream stream) {
    // A captured call runs later and out of our sight, so it can neither be ordered nor checked.
    const bool captured = platform_.isCapturing(stream);
    if (!captured) lateChecks_.checkArrived(" (in an earlier call, whose tensor was on the GPU)");
    binding_.bind(arguments, results);
    const bool checkedAll = checkHostIntegers();
    if (binding_.batch() == 0) return;

    const bool waits = usesHostMemory();
    if (captured && waits) fail("a call on a stream that is being captured needs all its tensors in device memory");
    if (!captured && inFlight_ && stream.handle != lastStream_.handle) lastCall_->holdBack(stream);
    try {
      const Call call = launch(stream, captured);
      if (!checkedAll && !captured) lateChecks_.queue(call);
    } catch (const Error&) {
      if (!captured) platform_.synchronize(stream);  // The caller may free its memory next.
      throw;
    }
    if (captured) return;

    inFlight_ = !waits;
    lastStream_ = stream;
    if (waits) {
      platform_.synchronize(stream);
      lateChecks_.checkArrived("");
    } else {
      lastCall_->record(stream);
    }
  }

  Tensors allocateResults(std::span<const Argument> arguments) {
    binding_.bind(arguments, {});
    Tensors results;
    for (const TensorSpec& spec : executable_.signature().tensors) {
      if (isResult(spec)) results.emplace(spec.name, shapeOf(spec, binding_.steps(), binding_.batch()));
    }
    return results;
  }

 private:
  using Slot = Binding::Slot;

  /// Returns whether that was all of them.
  bool checkHostIntegers() const {
    const ConstView* lengths = binding_.lengths().argument;
    if (lengths && lengths->memory != Memory::Host) return false;
    if (lengths) checkLengths(lengths->data, binding_.steps(), binding_.batch());
    bool all = true;
    for (const Slot& slot : binding_.slots()) {
      if (slot.spec->tokenLimit == 0) continue;
      if (slot.argument->memory != Memory::Host) {
        all = false;
        continue;
      }
      checkTokens(*slot.spec, slot.argument->data, lengths ? lengths->data : nullptr, binding_.steps(),
                  binding_.batch());
    }
    return all;
  }

  bool usesHostMemory() const {
    return std::ranges::any_of(binding_.slots(), [](const Slot& slot) {
      return (slot.argument && slot.argument->memory == Memory::Host) ||
             (slot.result && slot.result->memory == Memory::Host);
    });
  }

  Call launch(Stream stream, bool captured) {
    Call call{tensors_.data(), nullptr, binding_.steps(), binding_.batch(), threads_, stream};
    const Needs needs = executable_.needs(call.steps, call.batch, threads_);
    if (captured && (!packed_ || needs.packing != packing_)) {
      fail("a call that is captured must follow one of the same shape that is not");
    }
    const void* packed = packedWeights(needs.packing, stream);
    void* scratch = scratch_.reserve(platform_, needs.scratchBytes);

    const std::span<const Slot> slots = binding_.slots();
    for (size_t i = 0; i + 1 < slots.size(); ++i) address(slots[i]) = place(slots[i], stages_[i], stream);
    if (slots.back().argument) call.lengths = static_cast<int64_t*>(place(slots.back(), stages_.back(), stream));
    executable_.run(call, packed, scratch);
    for (const Slot& slot : slots) {
      const View* result = slot.result;
      if (!result || result->data == address(slot)) continue;
      platform_.copy(result->data, result->memory, address(slot), memory_, result->bytes(), stream);
    }
    return call;
  }

  const void* packedWeights(size_t packing, Stream stream) {
    if (!packed_ || packing != packing_) {
      const WeightStore::Packed& packed = weights_->packed(packing, stream);
      packed.filled->holdBack(stream);
      packed_ = packed.buffer.get();
      packing_ = packing;
    }
    return packed_;
  }

  void*& address(const Slot& slot) { return tensors_[slot.spec - executable_.signature().tensors.data()]; }

  template <class Void>
  bool isUsableInPlace(const BasicView<Void>* view) const {
    return view && view->data && view->memory == memory_ &&
           reinterpret_cast<uintptr_t>(view->data) % elementBytes(view->dtype) == 0;
  }

  /// Where the code will find a tensor: the caller's memory if it can, else `stage`. Puts its first value there.
  void* place(const Slot& slot, GrowingBuffer& stage, Stream stream) {
    const TensorSpec& spec = *slot.spec;
    if (!isResult(spec) && isUsableInPlace(slot.argument)) return const_cast<void*>(slot.argument->data);

    const size_t count =
        slot.result ? slot.result->shape.elements() : shapeOf(spec, binding_.steps(), binding_.batch()).elements();
    const size_t bytes = count * elementBytes(dtypeOf(spec));
    void* home = isUsableInPlace(slot.result) ? slot.result->data : stage.reserve(platform_, bytes);
    if (slot.argument && slot.argument->data != home) {
      platform_.copy(home, memory_, slot.argument->data, slot.argument->memory, bytes, stream);
    } else if (!slot.argument && spec.role == Role::State) {
      platform_.fill(home, static_cast<float>(spec.fill), count, stream);
    }
    return home;
  }

  std::shared_ptr<WeightStore> weights_;
  const Executable& executable_;
  const Platform& platform_;
  Memory memory_;
  int threads_;
  Binding binding_;
  std::vector<void*> tensors_;
  std::vector<GrowingBuffer> stages_;
  GrowingBuffer scratch_;
  const void* packed_ = nullptr;
  size_t packing_ = 0;
  LateChecks lateChecks_;

  /// Keeps a call on one stream off the scratch memory that the last call, on another, may still be using.
  std::unique_ptr<Fence> lastCall_;
  Stream lastStream_;
  bool inFlight_ = false;
};

Session::Session(const Program& program, const Tensors& params, const SessionOptions& options)
    : Session(Weights(program, params), options) {}

Session::Session(Weights weights, const SessionOptions& options)
    : weights_(std::move(weights)), impl_(std::make_unique<Impl>(weights_.store_, chooseThreads(options))) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

void Session::run(std::span<const Argument> arguments, std::span<const Result> results, Stream stream) {
  impl_->run(arguments, results, stream);
}

Tensors Session::run(const Tensors& arguments) {
  const std::vector<Argument> argumentViews = toArguments(arguments);
  Tensors results = impl_->allocateResults(argumentViews);
  std::vector<Result> resultViews;
  for (auto& [name, tensor] : results) resultViews.push_back({name, tensor});
  run(argumentViews, resultViews);
  return results;
}

}  // namespace rnnc

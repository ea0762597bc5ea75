#include "runtime/core/runner.h"

#include <algorithm>

#include "support/text.h"

namespace rnnc {
namespace {

bool isWantedGradient(const Binding::Slot& slot) { return slot.spec->role == Role::Gradient && slot.result; }

}  // namespace

Runner::Runner(const Executable& executable, int threads, SliceReport& sliceReport)
    : executable_(executable),
      platform_(executable.platform()),
      memory_(platform_.memory()),
      threads_(threads),
      sliceReport_(sliceReport),
      binding_(executable.signature(), platform_),
      lateChecks_(executable.signature(), platform_),
      tensors_(executable.signature().tensors.size()),
      stages_(binding_.slots().size()),
      hasRead_(executable.packingCount()) {}

const Binding& Runner::bind(std::span<const Argument> arguments, std::span<const Result> results) {
  binding_.bind(arguments, results);
  return binding_;
}

void Runner::checkIntegers() {
  const ConstView* lengths = binding_.lengths().argument;
  checkedAll_ = !lengths || lengths->memory == Memory::Host;
  if (!checkedAll_) return;
  if (lengths) checkLengths(lengths->data, binding_.steps(), binding_.batch());
  for (const Slot& slot : binding_.slots()) {
    if (slot.spec->tokenLimit == 0 || !slot.argument) continue;
    if (slot.argument->memory != Memory::Host) {
      checkedAll_ = false;
      continue;
    }
    checkTokens(*slot.spec, slot.argument->data, lengths ? lengths->data : nullptr, binding_.steps(), binding_.batch());
  }
}

bool Runner::hasWork() const { return binding_.batch() > 0 || std::ranges::any_of(binding_.slots(), isWantedGradient); }

bool Runner::usesHostMemory() const {
  return std::ranges::any_of(binding_.slots(), [](const Slot& slot) {
    return (slot.argument && slot.argument->memory == Memory::Host) ||
           (slot.result && slot.result->memory == Memory::Host);
  });
}

void Runner::launch(PackedParams& params, uint64_t revision, GrowingBuffer& scratch, Stream stream, bool captured) {
  captured_ = captured;
  const std::span<const Slot> slots = binding_.slots().first(binding_.slots().size() - 1);
  if (binding_.batch() == 0) {  // No code runs, and a sum over no sequences is zero.
    for (const Slot& slot : slots) {
      if (!isWantedGradient(slot)) continue;
      address(slot) = place(slot, stream);
      deliver(slot, stream);
    }
    return;
  }

  Call call{tensors_.data(), nullptr, binding_.steps(), binding_.batch(), threads_, stream};
  call.sliceReport = &sliceReport_;
  const Needs needs = executable_.needs(call.steps, call.batch, threads_);
  const void* packed = packedWeights(params, revision, needs.packing, stream);
  void* scratchMemory = scratch.reserve(platform_, needs.scratchBytes, captured);
  for (const Slot& slot : slots) address(slot) = place(slot, stream);
  if (binding_.lengths().argument) call.lengths = static_cast<int64_t*>(place(binding_.lengths(), stream));
  if (!checkedAll_) lateChecks_.queueStates(call);
  executable_.run(call, packed, scratchMemory);
  for (const Slot& slot : slots) deliver(slot, stream);
  if (!checkedAll_) lateChecks_.queueInputs(call);
}

const void* Runner::packedWeights(PackedParams& params, uint64_t revision, size_t packing, Stream stream) {
  if (packed_ && packing == packing_ && revision == revision_) return packed_;
  if (captured_ && !(hasRead_[packing] && params.isPacked(packing))) refuseColdCapture();
  const PackedParams::Packed& packed = params.packed(packing, stream);
  std::ranges::copy(params.tensors(), tensors_.begin());
  if (captured_) return packed.buffer.get();  // A capture cannot wait for work outside it.
  packed.filled->holdBack(stream);
  hasRead_[packing] = true;
  packing_ = packing;
  revision_ = revision;
  return packed_ = packed.buffer.get();
}

template <class Void>
bool Runner::isUsableInPlace(const BasicView<Void>* view) const {
  return view && view->data && view->memory == memory_ &&
         reinterpret_cast<uintptr_t>(view->data) % elementBytes(view->dtype) == 0;
}

/// Where the code will find a tensor: the caller's memory if it can, else the slot's stage. Puts its first value there.
void* Runner::place(const Slot& slot, Stream stream) {
  const TensorSpec& spec = *slot.spec;
  if (!isResult(spec) && isUsableInPlace(slot.argument)) return const_cast<void*>(slot.argument->data);

  const size_t count =
      slot.result ? slot.result->shape.elements() : shapeOf(spec, binding_.steps(), binding_.batch()).elements();
  const size_t bytes = count * elementBytes(dtypeOf(spec));
  GrowingBuffer& stage = stages_[&slot - binding_.slots().data()];
  void* home = isUsableInPlace(slot.result) ? slot.result->data : stage.reserve(platform_, bytes, captured_);
  if (slot.argument && slot.argument->data != home) {
    platform_.copy(home, memory_, slot.argument->data, slot.argument->memory, bytes, stream);
  } else if (!slot.argument && spec.role != Role::Output && count > 0) {
    platform_.fill(home, dtypeOf(spec), spec.role == Role::State ? spec.fill : 0, count, stream);
  }
  return home;
}

/// Copies a result to the caller, unless it was computed there.
void Runner::deliver(const Slot& slot, Stream stream) {
  const View* result = slot.result;
  if (!result || result->data == address(slot)) return;
  platform_.copy(result->data, result->memory, address(slot), memory_, result->bytes(), stream);
}

}  // namespace rnnc

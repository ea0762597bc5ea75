// Calls one executable with the caller's views, and owns the memory that they do not provide.
#pragma once

#include <span>
#include <vector>

#include "runtime/core/binding.h"
#include "runtime/core/executable.h"
#include "runtime/core/growing_buffer.h"
#include "runtime/core/late_checks.h"
#include "runtime/core/weight_store.h"

namespace rnnc {

class Runner {
 public:
  /// Each launch may write `sliceReport`.
  Runner(const Executable& executable, int threads, SliceReport& sliceReport);

  /// Checks names, shapes and types. The views must last until launch().
  const Binding& bind(std::span<const Argument> arguments, std::span<const Result> results);
  /// Checks the lengths and tokens that the host can read. launch() has the device scan the others.
  void checkIntegers();
  /// Throws for a fault in those that have arrived. `context` ends the message.
  void checkLateIntegers(const char* context) { lateChecks_.checkArrived(context); }

  /// False if the bound call has nothing to write.
  bool hasWork() const;
  bool usesHostMemory() const;
  /// Queues the bound call. `revision` is that of the store which holds `params`.
  void launch(PackedParams& params, uint64_t revision, GrowingBuffer& scratch, Stream stream, bool captured);

 private:
  using Slot = Binding::Slot;

  const void* packedWeights(PackedParams& params, uint64_t revision, size_t packing, Stream stream);
  void*& address(const Slot& slot) { return tensors_[slot.spec - executable_.signature().tensors.data()]; }
  template <class Void>
  bool isUsableInPlace(const BasicView<Void>* view) const;
  void* place(const Slot& slot, Stream stream);
  void deliver(const Slot& slot, Stream stream);

  const Executable& executable_;
  const Platform& platform_;
  Memory memory_;
  int threads_;
  SliceReport& sliceReport_;
  Binding binding_;
  LateChecks lateChecks_;
  bool checkedAll_ = false, captured_ = false;
  std::vector<void*> tensors_;
  /// By slot.
  std::vector<GrowingBuffer> stages_;

  /// By packing: whether a call has waited for it.
  std::vector<bool> hasRead_;
  /// What the last call that was not captured read.
  const void* packed_ = nullptr;
  size_t packing_ = 0;
  uint64_t revision_ = 0;
};

}  // namespace rnnc

// Repeats a short call on other arrays of the same shapes. A frame's weights push all else out of the caches, so
// what a stream pays for Python is the number of cache lines that a call touches.
#pragma once

#include <memory>
#include <vector>

#include "python/native/call_results.h"
#include "rnnc/session.h"
#include "runtime/core/executable.h"
#include "runtime/core/growing_buffer.h"

namespace rnnc::python {

/// A call that ran in the caller's memory, with a result for each output and state. The arrays hold the results.
struct FinishedCall {
  const Weights& weights;
  int threads;
  std::span<const Argument> arguments;
  std::span<const Result> results;
  std::span<const nb::object> arrays;
  const CallResults& returned;
};

/// One thread at a time may use it.
class RepeatedCall {
 public:
  /// Null unless the call is a short one on the CPU, without lengths.
  static std::unique_ptr<RepeatedCall> of(const FinishedCall& call);
  RepeatedCall(const FinishedCall& call, int64_t steps, int64_t batch);

  /// Notes how Python gave the arguments of that call. False if they were not just its NumPy arrays, alone or in dicts.
  bool learn(nb::handle positional, nb::handle named);
  /// Takes over the memory of one that it replaces.
  void succeed(RepeatedCall& earlier);
  /// Null if the arguments differ from those in more than their values. `named` may be null.
  nb::object run(nb::handle positional, nb::handle named, SliceReport& report);

 private:
  struct Given {
    enum class Kind { None, Array, Dict } kind;
    /// Null for a positional argument.
    nb::object key;
    /// A dict's items, which follow it; or an array's place among the inputs.
    size_t number;
  };
  struct Port {
    size_t tensor;
    /// Of the array, which may differ from the cell's by axes of 1 or in its grouping.
    Shape shape;
    DType dtype;
  };
  struct Input : Port {
    const void* data;
    nb::object array;
    bool hasTokens;
  };
  struct Output : Port {
    /// The input that a state starts from.
    const Input* start;
    bool isState;
  };

  bool note(nb::handle key, nb::handle value);
  bool take(const Given*& next, nb::handle key, nb::handle value);
  nb::object launch(SliceReport& report);

  std::vector<Given> given_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<void*> tensors_;
  std::vector<nb::object> arrays_;
  const Executable& executable_;
  Call call_;
  const void* packed_ = nullptr;
  void* scratch_ = nullptr;
  RecycledArrays recycled_;
  CallResults returned_;
  Weights weights_;
  GrowingBuffer scratchMemory_;
};

}  // namespace rnnc::python

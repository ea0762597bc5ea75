// Runs a program with given weights.
#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "rnnc/program.h"
#include "rnnc/tensor.h"

namespace rnnc {

/// A tensor that a call reads: an input, a static, an initial state, or "lengths".
struct Argument {
  std::string_view name;
  ConstView view;
};

/// A tensor that a call writes: an output or a final state.
struct Result {
  std::string_view name;
  View view;
};

/// A CUstream or cudaStream_t of the device's primary context. Null is the default stream.
struct Stream {
  void* handle = nullptr;
};

/// Arguments or results, given in braces or as a span.
template <class Item>
struct List : std::span<const Item> {
  using std::span<const Item>::span;
  List(std::span<const Item> items) : std::span<const Item>(items) {}
  List(std::initializer_list<Item> items) : std::span<const Item>(items.begin(), items.size()) {}
};

class SavedValues;
class WeightStore;

/// What one call of Session::forward keeps for Session::backward, in the memory of the program's device. The next
/// forward call that is given the tape overwrites it, and allocates only if it needs more memory.
class Tape {
 public:
  Tape();
  Tape(Tape&&) noexcept;
  Tape& operator=(Tape&&) noexcept;
  ~Tape();

  /// The size of what it holds; 0 before a forward call.
  size_t bytes() const;

 private:
  friend class Session;
  std::unique_ptr<SavedValues> saved_;
};

/// A copy of a program's params, checked and packed. Copies are cheap and share it, also between threads.
class Weights {
 public:
  Weights(const Program& program, const Tensors& params);
  /// Views of device memory are read on `stream`, which has finished with them on return.
  Weights(const Program& program, std::span<const Argument> params, Stream stream = {});

  const Program& program() const;
  /// A copy on the host.
  Tensors params() const;
  /// For bindings that call Program::executable() themselves. See runtime/core/weight_store.h.
  WeightStore& store() const { return *store_; }

 private:
  friend class Session;
  std::shared_ptr<WeightStore> store_;
};

struct SessionOptions {
  static constexpr int kMaxThreads = 1024;

  /// The most CPU threads that a call uses. 0 is as many as the process's affinity and CPU quota allow.
  int threads = 0;
};

/// How a call used CompileOptions::timeSlices.
struct SliceReport {
  /// 1 if it ran serially. For exact scans, the steps of a chunk.
  int64_t slices = 1;
  /// How far the longest run got, in slices' lengths, rounded up.
  /// For exact scans, one more than the states are deep.
  int64_t rounds = 0;
  /// The steps that ran with no other slice beside them.
  int64_t serialSteps = 0;
  /// Whether every scan was exact, so that no state was guessed.
  bool exact = false;
  /// Why it ran serially, or finished so; else empty. The text lasts as long as the process.
  std::string_view whySerial = {};
};

/// In one line.
std::string toString(const SliceReport& report);

/// Weights and the scratch memory to run them. One thread at a time may use a session. It keeps no state of the model
/// between calls.
class Session {
 public:
  Session(const Program& program, const Tensors& params, const SessionOptions& options = {});
  explicit Session(Weights weights, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  const Weights& weights() const { return weights_; }

  /// Runs in the caller's memory. Initial states, lengths and any result may be left out. An initial and a final state
  /// may be the same memory; no other result may overlap another tensor. A call allocates only if it needs more
  /// memory or threads than those before it, as one in a quick run of short calls may. If every view is of device
  /// memory, the call queues its work on `stream` and returns.
  void run(std::span<const Argument> arguments, std::span<const Result> results, Stream stream = {});
  void run(std::initializer_list<Argument> arguments, std::initializer_list<Result> results, Stream stream = {}) {
    run(std::span(arguments.begin(), arguments.size()), std::span(results.begin(), results.size()), stream);
  }

  /// Returns every output and final state.
  Tensors run(const Tensors& arguments);

  /// As run(), and fills `tape`. The program must have been compiled with `grad`.
  void forward(List<Argument> arguments, List<Result> results, Tape& tape, Stream stream = {});
  Tensors forward(const Tensors& arguments, Tape& tape);

  /// The gradients of the call that filled `tape`, whose `arguments` must be given again, with the inputs and statics
  /// unchanged. `outputGrads` are named as the outputs and final states are, and a missing one counts as zero. `grads`
  /// are named as the params, inputs, statics and initial states are; each is overwritten, and any may be left out.
  /// The tape is only read, so the call can be repeated. Memory and streams are as for run().
  void backward(const Tape& tape, List<Argument> arguments, List<Argument> outputGrads, List<Result> grads,
                Stream stream = {});
  /// Returns the gradient of every param, float input, static and given initial state that is not frozen.
  Tensors backward(const Tape& tape, const Tensors& arguments, const Tensors& outputGrads);

  /// Of the last run, forward or backward call that had sequences.
  const SliceReport& sliceReport() const;

  /// Replaces the given params for this session's later calls; tapes from before can no longer be used. Other holders
  /// of its weights keep the old values. With none, and all views in device memory, it only queues work on `stream`.
  void update(std::span<const Argument> params, Stream stream = {});
  void update(std::initializer_list<Argument> params, Stream stream = {}) {
    update(std::span(params.begin(), params.size()), stream);
  }
  void update(const Tensors& params);

 private:
  class Impl;
  Weights weights_;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rnnc

// Runs a program with given weights.
#pragma once

#include <initializer_list>
#include <memory>
#include <span>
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

class WeightStore;

/// A copy of a program's params, checked and packed. Copies are cheap and share it, also between threads.
class Weights {
 public:
  Weights(const Program& program, const Tensors& params);
  /// Views of device memory are read on `stream`, which has finished with them on return.
  Weights(const Program& program, std::span<const Argument> params, Stream stream = {});

  const Program& program() const;

 private:
  friend class Session;
  std::shared_ptr<WeightStore> store_;
};

struct SessionOptions {
  static constexpr int kMaxThreads = 1024;

  /// The most CPU threads that a call uses. 0 is as many as the process's affinity and CPU quota allow.
  int threads = 0;
};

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
  /// memory than those before it. If every view is of device memory, the call queues its work on `stream` and returns.
  void run(std::span<const Argument> arguments, std::span<const Result> results, Stream stream = {});
  void run(std::initializer_list<Argument> arguments, std::initializer_list<Result> results, Stream stream = {}) {
    run(std::span(arguments.begin(), arguments.size()), std::span(results.begin(), results.size()), stream);
  }

  /// Returns every output and final state.
  Tensors run(const Tensors& arguments);

 private:
  class Impl;
  Weights weights_;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rnnc

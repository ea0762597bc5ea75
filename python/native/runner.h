// The call of an rnnc.Model, all in C++ so that a call of one step stays cheap.
#pragma once

#include <memory>
#include <vector>

#include "python/native/arrays.h"
#include "rnnc/session.h"

namespace rnnc::python {

/// Any number of threads may call one at once.
class Runner {
 public:
  /// `weights` holds arrays by name. `outputsType` is the named tuple for several outputs.
  Runner(const Program& program, const nb::dict& weights, int threads, nb::object outputsType);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// Returns the outputs and the final states.
  nb::tuple call(const nb::args& positional, const nb::kwargs& named);

  /// Of the call that finished last.
  SliceReport sliceReport() const { return sliceReport_; }

 private:
  struct Arguments;

  void gather(const nb::args& positional, const nb::kwargs& named, Arguments& arguments) const;
  void run(std::span<const Argument> arguments, std::span<const Result> results, bool onDevice);

  Weights weights_;
  SessionOptions options_;
  /// The inputs and statics; the outputs; the states, with their names as Python strings.
  std::vector<const TensorSpec*> inputs_, outputs_, states_;
  std::vector<nb::str> stateNames_;
  nb::object outputsType_;
  SliceReport sliceReport_;
  /// Sessions that no call is using. The GIL guards them, so a fork finds no lock held.
  std::vector<std::unique_ptr<Session>> idle_;
};

}  // namespace rnnc::python

// The call of an rnnc.Model, all in C++ so that a call of one step stays cheap.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "python/native/repeated_call.h"
#include "rnnc/session.h"

namespace rnnc::python {

/// Weights, with a session for each call that is under way. The GIL guards it, so a fork finds no lock held.
class Sessions {
 public:
  Sessions(Weights weights, int threads);

  const Weights& weights() const { return weights_; }
  const Signature& signature() const { return weights_.program().signature(); }
  int threads() const { return options_.threads; }
  /// Releases the GIL meanwhile.
  SliceReport run(std::span<const Argument> arguments, std::span<const Result> results, bool onDevice = false);

 private:
  Weights weights_;
  SessionOptions options_;
  std::vector<std::unique_ptr<Session>> idle_;
};

/// What one call reads. Each name and array is kept alive, whatever other threads do meanwhile.
class CallArguments {
 public:
  explicit CallArguments(size_t expected);

  /// The name lasts as long as the call.
  void add(std::string_view name, nb::handle object);
  /// Each array of a mapping, under its key. None stands for one that is left out.
  void addAll(nb::handle mapping);
  /// Calls `use` with each name and array in place of `add`.
  void forEach(nb::handle mapping, const std::function<void(std::string_view, nb::handle)>& use);

  std::vector<Argument> views;
  std::vector<ImportedArray> arrays;

 private:
  std::vector<nb::object> keys_;
};

/// The characters belong to `key`.
std::string_view nameOf(nb::handle key);
bool isMapping(nb::handle object);
/// Throws unless it is a mapping.
void checkState(nb::handle state);

/// What a call leaves behind.
struct CallRecord {
  SliceReport sliceReport;
  /// Null if it cannot be repeated.
  std::unique_ptr<RepeatedCall> repeated;
};

/// A cell or an ONNX graph. Any number of threads may call one at once.
class Callee {
 public:
  virtual ~Callee() = default;

  /// Returns the outputs and the final states.
  virtual nb::tuple call(const nb::args& positional, const nb::kwargs& named, CallRecord& record) = 0;

  /// Of the call that finished last.
  CallRecord last;
};

class CompiledCell final : public Callee {
 public:
  /// `weights` holds arrays by name.
  CompiledCell(const Program& program, const nb::dict& weights, int threads, nb::object outputsType);
  CompiledCell(const CompiledCell&) = delete;
  CompiledCell& operator=(const CompiledCell&) = delete;

  nb::tuple call(const nb::args& positional, const nb::kwargs& named, CallRecord& record) override;

  const Weights& weights() const { return sessions_.weights(); }

 private:
  void gather(const nb::args& positional, const nb::kwargs& named, CallArguments& arguments) const;

  Sessions sessions_;
  /// The inputs and statics; the outputs and then the states.
  std::vector<const TensorSpec*> inputs_, results_;
  CallResults returned_;
  RecycledArrays recycled_;
};

/// Defines Callee, CompiledCell and Runner, which is the base of rnnc.Model.
void defineRunner(nb::module_& module);

}  // namespace rnnc::python

// Turns the lists of Session::backward, which use the model's names, into those of the backward program.
#pragma once

#include <span>
#include <vector>

#include "runtime/core/binding.h"
#include "runtime/core/tape.h"

namespace rnnc {

/// Keeps its lists, so that a warm call allocates nothing.
class BackwardCall {
 public:
  explicit BackwardCall(const Program& program)
      : forward_(program.signature()), backward_(program.backward().signature()) {}

  /// `call` has bound the forward program's arguments.
  void translate(const SavedValues& saved, const Binding& call, std::span<const Argument> outputGrads,
                 std::span<const Result> grads);
  std::span<const Argument> arguments() const { return arguments_; }
  std::span<const Result> results() const { return results_; }

  /// The forward program's tensors whose gradients are computed, less the initial states that `call` leaves out.
  std::vector<const TensorSpec*> differentiated(const Binding& call) const;

 private:
  void addOutputGrad(const Argument& grad, const Binding& call);
  void addGrad(const Result& grad);
  /// The backward program's tensor for the gradient of `spec`; null if it is not computed.
  const TensorSpec* gradientOf(const TensorSpec& spec) const;

  const Signature &forward_, &backward_;
  std::vector<Argument> arguments_;
  std::vector<Result> results_;
};

/// The output or final state that an output gradient of this name belongs to. Throws if there is none.
const TensorSpec& outputNamed(const Signature& signature, std::string_view name);

}  // namespace rnnc

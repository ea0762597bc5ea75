#include "runtime/core/backward_call.h"

#include <algorithm>

#include "support/text.h"

namespace rnnc {
namespace {

bool isModelResult(const TensorSpec& spec) { return isResult(spec) && !isSaved(spec); }

bool canHaveGradient(const TensorSpec& spec) { return spec.role != Role::Output && !spec.isToken; }

bool lists(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

/// The tensor of this name among those that `suits` accepts. The error begins with `problem`.
const TensorSpec& require(const Signature& signature, std::string_view name, bool (*suits)(const TensorSpec&),
                          std::string_view problem, std::string_view kinds) {
  if (const TensorSpec* spec = findTensor(signature, name); spec && suits(*spec)) return *spec;
  std::vector<std::string_view> names;
  for (const TensorSpec& spec : signature.tensors) {
    if (suits(spec)) names.emplace_back(spec.name);
  }
  // The name of a tensor of another kind is no misspelling.
  const std::string hint =
      didYouMean(findTensor(signature, name) ? "" : name, names, names.empty() ? "" : "it has " + quoteAll(names));
  fail("{} {}, but {} has no {} of that name{}", problem, quote(name), quote(signature.cell), kinds, hint);
}

}  // namespace

const TensorSpec& outputNamed(const Signature& signature, std::string_view name) {
  const TensorSpec& spec = require(signature, name, isModelResult, "an output gradient is named", "output or state");
  if (spec.isToken) fail("a gradient is given for {}, but an int has none", describe(spec, /*written=*/true));
  return spec;
}

void BackwardCall::translate(const SavedValues& saved, const Binding& call, std::span<const Argument> outputGrads,
                             std::span<const Result> grads) {
  arguments_.clear();
  results_.clear();
  for (const Binding::Slot& slot : call.slots()) {
    if (slot.argument && !isResult(*slot.spec) && &slot != &call.lengths()) {
      arguments_.push_back({slot.spec->name, *slot.argument});
    }
  }
  for (const Result& value : saved.values()) {
    if (findTensor(backward_, value.name)) arguments_.push_back({value.name, value.view});
  }
  if (saved.lengths()) arguments_.push_back({kLengthsName, *saved.lengths()});
  for (const Argument& grad : outputGrads) addOutputGrad(grad, call);
  for (const Result& grad : grads) addGrad(grad);
}

void BackwardCall::addOutputGrad(const Argument& grad, const Binding& call) {
  const TensorSpec& spec = outputNamed(forward_, grad.name);
  const bool isState = spec.role == Role::State;
  const TensorSpec* seed = findTensor(backward_, spec.name, isState ? kGradPrefix : kSeedPrefix);
  if (lists(backward_.unused, spec.name) || (!seed && !isState)) {
    fail("a gradient is given for {}, which the program was compiled to treat as unused", quote(spec.name));
  }
  if (seed) return arguments_.push_back({seed->name, grad.view});
  // No wanted gradient flows through this state.
  if (const Shape expected = shapeOf(spec, call.steps(), call.batch()); grad.view.shape != expected) {
    fail("the gradient of final state {} has shape {}, but the model needs {}", quote(spec.name),
         toString(grad.view.shape), toString(expected));
  }
}

void BackwardCall::addGrad(const Result& grad) {
  if (const TensorSpec* token = findTensor(forward_, grad.name);
      token && token->isToken && token->role == Role::State) {
    fail("a gradient is asked for {}, but an int has none", describe(*token));
  }
  const TensorSpec& spec = require(forward_, grad.name, canHaveGradient, "a gradient is asked for",
                                   "param, state, or float input or static");
  const TensorSpec* gradient = gradientOf(spec);
  if (!gradient)
    fail("a gradient is asked for {}, which the program was compiled to treat as frozen", quote(spec.name));
  results_.push_back({gradient->name, grad.view});
}

const TensorSpec* BackwardCall::gradientOf(const TensorSpec& spec) const {
  return lists(backward_.frozen, spec.name) ? nullptr : findTensor(backward_, spec.name, kGradPrefix);
}

std::vector<const TensorSpec*> BackwardCall::differentiated(const Binding& call) const {
  std::vector<const TensorSpec*> specs;
  for (const TensorSpec& spec : forward_.tensors) {
    if (gradientOf(spec)) specs.push_back(&spec);
  }
  for (const Binding::Slot& slot : call.slots()) {
    if (!slot.argument) std::erase(specs, slot.spec);
  }
  return specs;
}

}  // namespace rnnc

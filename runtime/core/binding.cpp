#include "runtime/core/binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "support/param_names.h"
#include "support/text.h"

namespace rnnc {
namespace {

const TensorSpec kLengthsSpec{.name = std::string(kLengthsName), .role = Role::Static, .shape = {}, .isToken = true};

/// In the model's own names, without the prefixes that link a forward and a backward program.
std::string describe(const TensorSpec& spec, bool written = false) {
  if (&spec == &kLengthsSpec) return quote(spec.name);
  const auto plain = [&](std::string_view prefix) { return quote(std::string_view(spec.name).substr(prefix.size())); };
  if (isSaved(spec)) return "saved value " + plain(kSavedPrefix);
  if (isSeed(spec)) return "the gradient of output " + plain(kSeedPrefix);
  if (spec.name.starts_with(kGradPrefix)) {
    const std::string_view state = spec.role != Role::State ? "" : written ? "initial state " : "final state ";
    return fmt::format("the gradient of {}{}", state, plain(kGradPrefix));
  }
  const std::string_view stage = spec.role != Role::State ? "" : written ? "final " : "initial ";
  return fmt::format("{}{} {}", stage, kRoleNames[spec.role], quote(spec.name));
}

/// "[T, B, 24]".
std::string symbolicShape(const TensorSpec& spec) {
  return fmt::format("[{}B{}{}]", spec.perStep ? "T, " : "", spec.shape.empty() ? "" : ", ",
                     fmt::join(spec.shape, ", "));
}

/// As `shape == shapeOf(...)`, but quicker, which a call of one step notices.
bool hasShape(const Shape& shape, const TensorSpec& spec, int64_t steps, int64_t batch) {
  const size_t batchAxis = spec.perStep ? 1 : 0;
  return shape.rank() == batchAxis + 1 + spec.shape.size() && (!spec.perStep || shape[0] == steps) &&
         shape[batchAxis] == batch && std::equal(spec.shape.begin(), spec.shape.end(), shape.begin() + batchAxis + 1);
}

bool isReorderingOf(const Shape& given, const Shape& expected) {
  return std::is_permutation(given.begin(), given.end(), expected.begin(), expected.end());
}

bool differsByUnitAxes(const Shape& given, const Shape& expected) {
  std::vector<int64_t> a(given.begin(), given.end()), b(expected.begin(), expected.end());
  std::erase(a, 1);
  std::erase(b, 1);
  return given.rank() != expected.rank() && a == b;
}

std::string shapeHint(const Shape& given, const Shape& expected) {
  if (isReorderingOf(given, expected)) return "; it looks transposed";
  if (differsByUnitAxes(given, expected)) return "; they differ only in axes of length 1, so reshape it";
  return "";
}

void checkStorage(const TensorSpec& spec, const ConstView& view, const Platform& platform, bool written = false) {
  if (view.dtype != dtypeOf(spec)) {
    fail("{} holds {}", describe(spec, written),
         spec.isToken ? "floats, but must hold integers" : "integers, but must hold floats");
  }
  if (view.shape.elements() == 0) return;
  if (!view.data) fail("{} has a null address", describe(spec, written));
  if (const char* refusal = platform.refusal(view.data, view.memory)) fail("{} {}", describe(spec, written), refusal);
}

template <class Void>
bool overlap(const View& a, const BasicView<Void>& b) {
  const auto aBegin = reinterpret_cast<uintptr_t>(a.data), bBegin = reinterpret_cast<uintptr_t>(b.data);
  return a.memory == b.memory && std::max(aBegin, bBegin) < std::min(aBegin + a.bytes(), bBegin + b.bytes());
}

void checkFixedShape(const TensorSpec& spec, const Shape& given) {
  if (std::ranges::equal(given, spec.shape)) return;
  fail("{} has shape {}, but the model needs {}{}", describe(spec), toString(given), toString(spec.shape),
       shapeHint(given, spec.shape));
}

/// Whether `given` would be the param, perhaps but for a prefix such as "module.".
bool standsFor(std::string_view given, const std::string& param) {
  return std::ranges::any_of(paramNamesFor(given),
                             [&](const std::string& name) { return name == param || name.ends_with("." + param); });
}

/// A slip adds a letter at most. Names such as "log_W", "W_raw" and "W.original" hold something other than W.
bool mayBeSlipFor(std::string_view given, std::string_view param) {
  const auto lastPart = [](std::string_view name) { return name.substr(name.rfind('.') + 1); };
  return std::abs(std::ssize(lastPart(given)) - std::ssize(lastPart(param))) <= 1;
}

std::string hintForMissing(const std::string& param, std::span<const std::string_view> unused) {
  std::vector<std::string_view> slips;
  for (const std::string_view name : unused) {
    const std::optional<Ingredient> ingredient = asIngredient(name, unused);
    if (!ingredient && mayBeSlipFor(name, param)) slips.push_back(name);
    if (!ingredient || !standsFor(ingredient->param, param)) continue;
    return fmt::format(
        "; PyTorch computes it by {}, and {} is not the result. Before taking the state_dict, call the module's "
        "eval() and then torch.nn.utils.{}",
        ingredient->method, quote(name), ingredient->remover);
  }
  const auto isFromPyTorch = [](std::string_view name) { return paramNamesFor(name).size() > 1; };
  if (const auto other = std::ranges::find_if(unused, isFromPyTorch); other != unused.end()) {
    return fmt::format("; they have PyTorch's {}, which is for a param named {}", quote(*other),
                       quote(paramNamesFor(*other)[1]));
  }
  if (const auto near = nearestName(param, slips)) return fmt::format("; is it the one named {}?", quote(*near));
  return unused.empty() ? "" : fmt::format("; they have {}, which the model does not use", quoteAll(unused));
}

}  // namespace

std::vector<Argument> toArguments(const Tensors& tensors) {
  std::vector<Argument> arguments;
  arguments.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) arguments.push_back({name, tensor});
  return arguments;
}

std::vector<Result> toResults(Tensors& tensors) {
  std::vector<Result> results;
  results.reserve(tensors.size());
  for (auto& [name, tensor] : tensors) results.push_back({name, tensor});
  return results;
}

std::vector<const ConstView*> bindParams(const Signature& signature, const Platform& platform,
                                         std::span<const Argument> params, ParamSet set) {
  const std::vector<TensorSpec>& specs = signature.tensors;
  std::map<std::string_view, size_t> indices;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].role == Role::Param) indices[specs[i].name] = i;
  }

  std::vector<const ConstView*> views(specs.size());
  std::vector<std::string_view> unused;
  for (const Argument& param : params) {
    auto found = indices.find(param.name);
    if (found == indices.end()) {
      for (const std::string& name : paramNamesFor(param.name)) {
        if (found == indices.end()) found = indices.find(name);
      }
    }
    if (found == indices.end()) {
      unused.push_back(param.name);
    } else if (std::exchange(views[found->second], &param.view)) {
      fail("{} is given twice", describe(specs[found->second]));
    }
  }

  for (size_t i = 0; i < specs.size(); ++i) {
    const TensorSpec& spec = specs[i];
    if (spec.role != Role::Param || (!views[i] && set == ParamSet::Any)) continue;
    if (!views[i]) {
      fail("the weights lack {}, of shape {}{}", describe(spec), toString(spec.shape),
           hintForMissing(spec.name, unused));
    }
    checkFixedShape(spec, views[i]->shape);
    checkStorage(spec, *views[i], platform);
  }
  // A bias or a layer that the model leaves out would give plausible, wrong numbers.
  if (!unused.empty()) fail("the weights have {}, for which {} has no param", quoteAll(unused), quote(signature.cell));
  return views;
}

std::string describeBadToken(const TensorSpec& spec, int64_t step, int64_t sequence, int64_t token, bool hasLengths) {
  return fmt::format("{} is {} {} sequence {}, but a token must be from 0 to {}{}", describe(spec), token,
                     spec.perStep ? fmt::format("at step {} of", step) : "for", sequence, spec.tokenLimit - 1,
                     spec.perStep && !hasLengths && token < 0 ? "; if that is padding, give 'lengths'" : "");
}

void checkTokens(const TensorSpec& spec, const void* tokens, const void* lengths, int64_t steps, int64_t batch) {
  if (spec.tokenLimit == 0 || batch == 0) return;
  for (int64_t step = 0; step < (spec.perStep ? steps : 1); ++step) {
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      const int64_t token = integerAt(tokens, step * batch + sequence);
      if (token >= 0 && token < spec.tokenLimit) continue;
      if (spec.perStep && lengths && step >= integerAt(lengths, sequence)) continue;
      throw Error(describeBadToken(spec, step, sequence, token, lengths != nullptr));
    }
  }
}

Binding::Binding(const Signature& signature, const Platform& platform) : signature_(signature), platform_(platform) {
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role != Role::Param) slots_.push_back({&spec});
  }
  slots_.push_back({&kLengthsSpec});
}

void Binding::bind(std::span<const Argument> arguments, std::span<const Result> results) {
  for (Slot& slot : slots_) slot = {slot.spec};
  for (const Argument& argument : arguments) {
    Slot& slot = findSlot(argument.name, Use::Read);
    if (std::exchange(slot.argument, &argument.view)) fail("{} is given twice", describe(*slot.spec));
  }
  for (const Result& result : results) {
    Slot& slot = findSlot(result.name, Use::Write);
    if (std::exchange(slot.result, &result.view)) fail("{} is given twice", describe(*slot.spec, true));
  }
  findStepsAndBatch();
  for (const Slot& slot : slots_) {
    if (slot.argument) checkView(*slot.spec, *slot.argument, Use::Read);
    if (slot.result) checkView(*slot.spec, *slot.result, Use::Write);
  }
  checkOverlaps();
}

Binding::Slot& Binding::findSlot(std::string_view name, Use use) {
  for (Slot& slot : slots_) {
    if (slot.spec->name == name && allows(*slot.spec, use)) return slot;
  }
  refuseName(name, use);
}

void Binding::refuseName(std::string_view name, Use use) const {
  const std::string_view wanted = use == Use::Read ? "input, static or state" : "output or state";
  for (const TensorSpec& spec : signature_.tensors) {
    if (spec.name != name) continue;
    fail("{} is no {}; it is {}", describe(spec), wanted,
         spec.role == Role::Param ? "given with the weights"
         : use == Use::Read       ? "a result"
                                  : "only read");
  }
  std::vector<std::string_view> names;
  for (const Slot& slot : slots_) {
    if (allows(*slot.spec, use) && !isSaved(*slot.spec)) names.push_back(slot.spec->name);
  }
  const auto near = nearestName(name, names);
  fail("{} has no {} named {}; {}", quote(signature_.cell), wanted, quote(name),
       near ? fmt::format("did you mean {}?", quote(*near)) : fmt::format("it has {}", quoteAll(names)));
}

void Binding::findStepsAndBatch() {
  firstInput_ = nullptr;
  for (const Slot& slot : slots_) {
    const TensorSpec& spec = *slot.spec;
    if (isResult(spec) || &spec == &kLengthsSpec) continue;
    if (!slot.argument && !isSeed(spec)) fail("{} is missing; it has shape {}", describe(spec), symbolicShape(spec));
    if (firstInput_ || !isModelInput(spec)) continue;

    const Shape& shape = slot.argument->shape;
    const size_t rank = spec.shape.size() + 2;
    if (shape.rank() != rank || !std::equal(spec.shape.begin(), spec.shape.end(), shape.begin() + 2)) {
      fail("{} has shape {}, but the model needs {}{}", describe(spec), toString(shape), symbolicShape(spec),
           shape.rank() + 1 == rank ? "; a single sequence or step still needs its axis of length 1" : "");
    }
    firstInput_ = &spec;
    steps_ = shape[0];
    batch_ = shape[1];
  }
}

void Binding::checkView(const TensorSpec& spec, const ConstView& view, Use use) const {
  if (hasFixedShape(spec)) {
    checkFixedShape(spec, view.shape);
  } else if (!hasShape(view.shape, spec, steps_, batch_)) {
    const Shape expected = shapeOf(spec, steps_, batch_);
    const bool batchFirst = hasShape(view.shape, spec, batch_, steps_);
    fail("{} has shape {}, but the model needs {} = {}, with T and B from {}{}", describe(spec, use == Use::Write),
         toString(view.shape), symbolicShape(spec), toString(expected), describe(*firstInput_),
         batchFirst ? "; time is an input's first axis, and the batch its second" : shapeHint(view.shape, expected));
  }
  checkStorage(spec, view, platform_, use == Use::Write);
}

void Binding::checkOverlaps() const {
  for (const Slot& written : slots_) {
    if (!written.result) continue;
    const View& result = *written.result;
    for (const Slot& other : slots_) {
      const bool same = &other == &written;
      if (other.argument && overlap(result, *other.argument) && !(same && result.data == other.argument->data)) {
        fail("{} overlaps {} in memory", describe(*written.spec, true), describe(*other.spec));
      }
      if (other.result && &other > &written && overlap(result, *other.result)) {
        fail("{} overlaps {} in memory", describe(*written.spec, true), describe(*other.spec, true));
      }
    }
  }
}

}  // namespace rnnc

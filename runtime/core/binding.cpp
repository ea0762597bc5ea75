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

/// As `shape == shapeOf(...)`, but quicker, which a call of one step notices.
bool hasShape(const Shape& shape, const TensorSpec& spec, int64_t steps, int64_t batch) {
  const size_t batchAxis = spec.perStep ? 1 : 0;
  return shape.rank() == batchAxis + 1 + spec.shape.size() && (!spec.perStep || shape[0] == rowsOf(spec, steps)) &&
         shape[batchAxis] == batch && std::equal(spec.shape.begin(), spec.shape.end(), shape.begin() + batchAxis + 1);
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

/// Sorting spares most calls the comparison of each pair. Arguments that share memory also make it true.
bool mayOverlap(std::span<const Binding::Slot> slots) {
  struct Extent {
    uintptr_t begin, end;
  };
  std::array<Extent, 256> extents;
  if (2 * slots.size() > extents.size()) return true;
  Extent* last = extents.data();
  const auto add = [&](const auto& view) {
    const auto begin = reinterpret_cast<uintptr_t>(view.data);
    *last++ = {begin, begin + view.bytes()};
  };
  for (const Binding::Slot& slot : slots) {
    if (slot.result) add(*slot.result);
    if (slot.argument && !(slot.result && slot.result->data == slot.argument->data)) add(*slot.argument);
  }
  std::ranges::sort(extents.data(), last, {}, &Extent::begin);
  return std::adjacent_find(extents.data(), last, [](Extent a, Extent b) { return b.begin < a.end; }) != last;
}

void checkFixedShape(const TensorSpec& spec, const Shape& given) {
  if (std::ranges::equal(given, spec.shape)) return;
  fail("{} has shape {}, but the model needs {}{}", describe(spec), toString(given), toString(spec.shape),
       shapeHint(given, spec.shape));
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

Binding::Binding(const Signature& signature, const Platform& platform) : signature_(signature), platform_(platform) {
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role != Role::Param) slots_.push_back({&spec});
  }
  slots_.push_back({&kLengthsSpec});
}

void Binding::bind(std::span<const Argument> arguments, std::span<const Result> results) {
  for (Slot& slot : slots_) slot = {slot.spec};
  // Callers mostly keep the signature's order.
  Slot *next = slots_.data(), *end = next + slots_.size();
  const auto find = [&](std::string_view name, Use use) -> Slot& {
    const auto isNamed = [&](std::string_view own) {
      return (own.data() == name.data() && own.size() == name.size()) || own == name;
    };
    if (next == end || !isNamed(next->spec->name) || !allows(*next->spec, use)) next = &findSlot(name, use);
    return *next++;
  };
  for (const Argument& argument : arguments) {
    Slot& slot = find(argument.name, Use::Read);
    if (std::exchange(slot.argument, &argument.view)) fail("{} is given twice", describe(*slot.spec));
  }
  for (const Result& result : results) {
    Slot& slot = find(result.name, Use::Write);
    if (std::exchange(slot.result, &result.view)) fail("{} is given twice", describe(*slot.spec, true));
  }
  findStepsAndBatch();
  for (const Slot& slot : slots_) {
    if (slot.argument) checkView(*slot.spec, *slot.argument, Use::Read);
    if (slot.result) checkView(*slot.spec, *slot.result, Use::Write);
  }
  if (mayOverlap(slots_)) checkOverlaps();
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
  fail("{} has no {} named {}{}", quote(signature_.cell), wanted, quote(name),
       didYouMean(name, names, "it has " + quoteAll(names)));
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

#include "python/native/repeated_call.h"

#include <algorithm>
#include <cstring>

#include "python/native/gil.h"
#include "runtime/core/binding.h"
#include "runtime/core/weight_store.h"

namespace rnnc::python {
namespace {

/// A longer call would gain nothing for a second scratch memory.
constexpr int64_t kMostRows = 64, kMostScratchBytes = 16 << 20;

template <class Visit>
bool allItems(nb::handle dict, const Visit& visit) {
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t position = 0; dict.is_valid() && PyDict_Next(dict.ptr(), &position, &key, &value);) {
    if (!visit(key, value)) return false;
  }
  return true;
}

template <class Visit>
bool allArguments(nb::handle positional, nb::handle named, const Visit& visit) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(positional.ptr()); ++i) {
    if (!visit(nb::handle(), PyTuple_GET_ITEM(positional.ptr(), i))) return false;
  }
  return allItems(named, visit);
}

bool isSameKey(nb::handle a, nb::handle b) {
  return a.is(b) || (a.is_valid() && b.is_valid() && PyUnicode_CheckExact(a.ptr()) && PyUnicode_CheckExact(b.ptr()) &&
                     PyUnicode_Compare(a.ptr(), b.ptr()) == 0);
}

}  // namespace

std::unique_ptr<RepeatedCall> RepeatedCall::of(const FinishedCall& call) {
  const Executable& executable = call.weights.program().executable();
  const Signature& signature = executable.signature();
  if (executable.device() != Device::Cpu || std::ranges::count(call.arguments, kLengthsName, &Argument::name) > 0 ||
      std::ranges::count_if(signature.tensors, isResult) != std::ssize(call.results)) {
    return nullptr;
  }
  const std::string_view lead = std::ranges::find(signature.tensors, Role::Input, &TensorSpec::role)->name;
  const Shape& shape = std::ranges::find(call.arguments, lead, &Argument::name)->view.shape;
  const int64_t steps = shape[0], batch = shape[1];
  if (steps * batch == 0 || steps * batch > kMostRows) return nullptr;
  if (executable.needs(steps, batch, call.threads).scratchBytes > kMostScratchBytes) return nullptr;
  return std::make_unique<RepeatedCall>(call, steps, batch);
}

RepeatedCall::RepeatedCall(const FinishedCall& call, int64_t steps, int64_t batch)
    : tensors_(call.weights.store().forward().tensors()),
      arrays_(call.results.size()),
      executable_(call.weights.program().executable()),
      call_{.tensors = tensors_.data(), .steps = steps, .batch = batch, .threads = call.threads, .stream = {}},
      returned_(call.returned),
      weights_(call.weights) {
  const Signature& signature = executable_.signature();
  const auto tensorOf = [&](const TensorSpec* spec) { return static_cast<size_t>(spec - signature.tensors.data()); };
  inputs_.reserve(call.arguments.size());
  for (const auto& [name, view] : call.arguments) {
    const TensorSpec* spec = findTensor(signature, name);
    inputs_.push_back({{tensorOf(spec), {}, view.dtype}, view.data, {}, spec->tokenLimit > 0});
  }
  outputs_.reserve(call.results.size());
  for (size_t i = 0; i < call.results.size(); ++i) {
    const TensorSpec* spec = findTensor(signature, call.results[i].name);
    const auto start = std::ranges::find(inputs_, tensorOf(spec), &Input::tensor);
    outputs_.push_back({{tensorOf(spec), numpyView(call.arrays[i])->shape, dtypeOf(*spec)},
                        start == inputs_.end() ? nullptr : &*start,
                        spec->role == Role::State});
  }
}

bool RepeatedCall::learn(nb::handle positional, nb::handle named) {
  return allArguments(positional, named, [this](nb::handle key, nb::handle value) { return note(key, value); }) &&
         std::ranges::count(inputs_, nullptr, &Input::data) == std::ssize(inputs_);
}

void RepeatedCall::succeed(RepeatedCall& earlier) {
  recycled_ = std::move(earlier.recycled_);
  scratchMemory_ = std::move(earlier.scratchMemory_);
}

bool RepeatedCall::note(nb::handle key, nb::handle value) {
  if (value.is_none()) {
    given_.push_back({Given::Kind::None, nb::borrow(key), 0});
    return true;
  }
  if (PyDict_CheckExact(value.ptr())) {
    given_.push_back({Given::Kind::Dict, nb::borrow(key), nb::len(value)});
    return allItems(value,
                    [this](nb::handle name, nb::handle item) { return !PyDict_Check(item.ptr()) && note(name, item); });
  }
  // An address shows which input an array was, unless the array was given twice.
  const std::optional<ConstView> view = numpyView(value);
  if (!view || !view->data || std::ranges::count(inputs_, view->data, &Input::data) != 1) return false;
  const auto input = std::ranges::find(inputs_, view->data, &Input::data);
  input->shape = view->shape;
  input->data = nullptr;
  given_.push_back({Given::Kind::Array, nb::borrow(key), static_cast<size_t>(input - inputs_.begin())});
  return true;
}

bool RepeatedCall::take(const Given*& next, nb::handle key, nb::handle value) {
  if (next == given_.data() + given_.size() || !isSameKey(next->key, key)) return false;
  const Given& given = *next++;
  switch (given.kind) {
    case Given::Kind::None: return value.is_none();
    case Given::Kind::Dict:
      return PyDict_CheckExact(value.ptr()) && PyDict_GET_SIZE(value.ptr()) == static_cast<Py_ssize_t>(given.number) &&
             allItems(value, [&](nb::handle name, nb::handle item) { return take(next, name, item); });
    case Given::Kind::Array: break;
  }
  Input& input = inputs_[given.number];
  input.array = nb::borrow(value);
  input.data = numpyData(value, input.shape, input.dtype);
  return input.data != nullptr;
}

nb::object RepeatedCall::run(nb::handle positional, nb::handle named, SliceReport& report) {
  const Given* next = given_.data();
  const bool fits =
      allArguments(positional, named, [&](nb::handle key, nb::handle value) { return take(next, key, value); }) &&
      next == given_.data() + given_.size();
  nb::object results = fits ? launch(report) : nb::object();
  for (Input& input : inputs_) input.array.reset();
  for (nb::object& array : arrays_) array.reset();
  return results;
}

nb::object RepeatedCall::launch(SliceReport& report) {
  const std::vector<TensorSpec>& specs = executable_.signature().tensors;
  if (!packed_) {
    const Needs needs = executable_.needs(call_.steps, call_.batch, call_.threads);
    scratch_ = scratchMemory_.reserve(executable_.platform(), needs.scratchBytes, false);
    packed_ = weights_.store().forward().packed(needs.packing, {}).buffer.get();
  }
  for (const Input& input : inputs_) {
    if (input.hasTokens) checkTokens(specs[input.tensor], input.data, nullptr, call_.steps, call_.batch);
    tensors_[input.tensor] = const_cast<void*>(input.data);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    FreshArray fresh = recycled_.make(i, output.shape, output.dtype);
    tensors_[output.tensor] = fresh.view.data;
    arrays_[i] = std::move(fresh.object);
    if (output.start) {
      std::memcpy(fresh.view.data, output.start->data, fresh.view.bytes());
    } else if (output.isState) {
      executable_.platform().fill(fresh.view.data, output.dtype, specs[output.tensor].fill, output.shape.elements(),
                                  {});
    }
  }
  SliceReport own;
  call_.sliceReport = &own;
  {
    const WithoutGil released;
    executable_.run(call_, packed_, scratch_);
  }
  report = own;
  return returned_.of(arrays_, nb::handle());
}

}  // namespace rnnc::python

#include "python/native/runner.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "python/native/gil.h"
#include "runtime/core/binding.h"
#include "runtime/core/executable.h"
#include "support/text.h"

namespace rnnc::python {
namespace {

/// The characters belong to `key`.
std::string_view nameOf(nb::handle key) {
  std::string_view name;
  if (!nb::try_cast(key, name)) fail("a tensor's name must be a string, not {}", nb::repr(key).c_str());
  return name;
}

Weights importWeights(const Program& program, const nb::dict& weights) {
  std::vector<ImportedArray> arrays;
  std::vector<Argument> params;
  for (const auto [key, value] : weights) {
    params.push_back({nameOf(key), arrays.emplace_back(value, nameOf(key)).view()});
  }
  const WithoutGil released;
  return {program, params};
}

}  // namespace

/// What one call reads. Each name and array is kept alive, whatever other threads do meanwhile.
struct Runner::Arguments {
  void add(std::string_view name, nb::handle object) {
    views.push_back({name, arrays.emplace_back(object, name).view()});
  }

  std::vector<Argument> views;
  std::vector<ImportedArray> arrays;
  nb::dict state;
};

Runner::Runner(const Program& program, const nb::dict& weights, int threads, nb::object outputsType)
    : weights_(importWeights(program, weights)), options_{threads}, outputsType_(std::move(outputsType)) {
  for (const TensorSpec& spec : weights_.program().signature().tensors) {
    if (spec.role == Role::Input || spec.role == Role::Static) inputs_.push_back(&spec);
    if (spec.role == Role::Output) outputs_.push_back(&spec);
    if (spec.role == Role::State) {
      states_.push_back(&spec);
      stateNames_.emplace_back(spec.name.c_str());
    }
  }
  idle_.push_back(std::make_unique<Session>(weights_, options_));
}

void Runner::gather(const nb::args& positional, const nb::kwargs& named, Arguments& arguments) const {
  if (positional.size() > inputs_.size()) {
    const std::string message =
        fmt::format("{} takes {} inputs and statics, but {} were given; 'lengths' and 'state' go by keyword",
                    quote(weights_.program().signature().cell), inputs_.size(), positional.size());
    throw nb::type_error(message.c_str());
  }
  const size_t most = inputs_.size() + states_.size() + 1;
  arguments.views.reserve(most);
  arguments.arrays.reserve(most);

  for (size_t i = 0; i < positional.size(); ++i) arguments.add(inputs_[i]->name, positional[i]);
  for (const auto [key, value] : named) {
    const std::string_view name = nameOf(key);
    if (name != "state") {
      if (name != kLengthsName || !value.is_none()) arguments.add(name, value);
    } else if (!value.is_none()) {
      if (!nb::isinstance<nb::dict>(value) && !nb::hasattr(value, "keys")) {
        throw nb::type_error("'state' must be a dict of arrays by name, such as a call returns");
      }
      arguments.state.update(value);
    }
  }
  for (const auto [key, value] : arguments.state) {
    if (!value.is_none()) arguments.add(nameOf(key), value);
  }
}

nb::tuple Runner::call(const nb::args& positional, const nb::kwargs& named) {
  const FramelessCall seenAtExit;
  Arguments arguments;
  gather(positional, named, arguments);

  // The first input gives T, B, and the place and library of the results.
  const TensorSpec& lead = **std::ranges::find(inputs_, Role::Input, &TensorSpec::role);
  const size_t index = std::ranges::find(arguments.views, lead.name, &Argument::name) - arguments.views.begin();
  const Executable& executable = weights_.program().executable();
  const ConstView* first = index < arguments.views.size() ? &arguments.views[index].view : nullptr;
  if (!first || first->shape.rank() < 2 || first->shape != shapeOf(lead, first->shape[0], first->shape[1]) ||
      (first->memory == Memory::Device && executable.device() != Device::Cuda)) {
    Binding(executable.signature(), executable.platform()).bind(arguments.views, {});
    fail("{} is in device memory, but the program runs on the CPU", quote(lead.name));
  }
  const bool onDevice = first->memory == Memory::Device;

  std::vector<Result> results;
  std::vector<nb::object> arrays;
  results.reserve(outputs_.size() + states_.size());
  arrays.reserve(results.capacity());
  for (const std::vector<const TensorSpec*>* specs : {&outputs_, &states_}) {
    for (const TensorSpec* spec : *specs) {
      const Shape shape = shapeOf(*spec, first->shape[0], first->shape[1]);
      FreshArray array =
          onDevice ? makeOnDevice(shape, dtypeOf(*spec), executable.platform(), arguments.arrays[index].ordinal())
                   : makeOnHost(shape, dtypeOf(*spec));
      results.push_back({spec->name, array.view});
      arrays.push_back(std::move(array.object));
    }
  }
  run(arguments.views, results, onDevice);

  for (nb::object& array : arrays) array = adopt(std::move(array), arguments.arrays[index].object());
  nb::dict state;
  for (size_t i = 0; i < states_.size(); ++i) state[stateNames_[i]] = arrays[outputs_.size() + i];
  if (outputs_.size() == 1) return nb::make_tuple(arrays.front(), state);
  nb::list outputs;
  for (size_t i = 0; i < outputs_.size(); ++i) outputs.append(arrays[i]);
  return nb::make_tuple(outputsType_(*outputs), state);
}

void Runner::run(std::span<const Argument> arguments, std::span<const Result> results, bool onDevice) {
  if (idle_.empty()) idle_.push_back(std::make_unique<Session>(weights_, options_));
  const auto giveBack = [this](Session* session) { idle_.emplace_back(session); };
  const std::unique_ptr<Session, decltype(giveBack)> session(idle_.back().release(), giveBack);
  idle_.pop_back();

  {
    const WithoutGil released;
    session->run(arguments, results);
    // Nothing orders the owners of the arrays after our stream.
    if (onDevice) weights_.program().executable().platform().synchronize({});
  }
  sliceReport_ = session->sliceReport();
}

}  // namespace rnnc::python

#include "python/native/runner.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "python/native/gil.h"
#include "runtime/core/binding.h"
#include "runtime/core/executable.h"
#include "runtime/programs.h"
#include "support/text.h"

namespace rnnc::python {
namespace {

Weights importWeights(const Program& program, const nb::dict& weights) {
  std::vector<ImportedArray> arrays;
  std::vector<Argument> params;
  for (const auto [key, value] : weights) {
    params.push_back({nameOf(key), arrays.emplace_back(value, nameOf(key)).view()});
  }
  const WithoutGil released;
  return {program, params};
}

std::vector<std::string> namesOf(const Signature& signature, Role role) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role == role) names.push_back(spec.name);
  }
  return names;
}

struct Runner {
  std::shared_ptr<Callee> callee;
};

nb::tuple callInFull(const Runner& runner, const nb::tuple& positional, const nb::dict& named) {
  CallRecord record;
  nb::tuple results = runner.callee->call(nb::borrow<nb::args>(positional), nb::borrow<nb::kwargs>(named), record);
  if (record.repeated && !record.repeated->learn(positional, named)) record.repeated.reset();
  CallRecord& last = runner.callee->last;
  if (record.repeated && last.repeated) record.repeated->succeed(*last.repeated);
  std::swap(last, record);
  return results;
}

/// callInFull, as a function that translates its exceptions.
nb::handle inFull;

nb::object repeat(CallRecord& last, nb::handle positional, nb::handle named) {
  // Other threads find none meanwhile.
  std::unique_ptr<RepeatedCall> repeated = std::move(last.repeated);
  if (!repeated) return {};
  nb::object results;
  try {
    results = repeated->run(positional, named, last.sliceReport);
  } catch (const Error&) {
    return {};  // The full call will meet it again.
  }
  std::swap(last.repeated, repeated);
  return results;
}

/// A slot, since the way through `__call__` and nanobind takes as long as all else in a repeated call.
PyObject* callRunner(PyObject* self, PyObject* positional, PyObject* named) {
  try {
    const FramelessCall seenAtExit;
    nb::object results;
    if (nb::inst_ready(self)) results = repeat(nb::inst_ptr<Runner>(self)->callee->last, positional, named);
    if (!results.is_valid()) {
      results = inFull(nb::handle(self), nb::handle(positional), named ? nb::borrow<nb::dict>(named) : nb::dict());
    }
    return results.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace

Sessions::Sessions(Weights weights, int threads)
    : weights_(std::move(weights)), options_{threads == 0 ? defaultThreads() : threads} {
  idle_.push_back(std::make_unique<Session>(weights_, options_));
}

SliceReport Sessions::run(std::span<const Argument> arguments, std::span<const Result> results, bool onDevice) {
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
  return session->sliceReport();
}

CallArguments::CallArguments(size_t expected) {
  views.reserve(expected);
  arrays.reserve(expected);
  keys_.reserve(expected);
}

void CallArguments::add(std::string_view name, nb::handle object) {
  views.push_back({name, arrays.emplace_back(object, name).view()});
}

void CallArguments::addAll(nb::handle mapping) {
  forEach(mapping, [this](std::string_view name, nb::handle object) { add(name, object); });
}

void CallArguments::forEach(nb::handle mapping, const std::function<void(std::string_view, nb::handle)>& use) {
  if (!PyDict_CheckExact(mapping.ptr())) {
    nb::dict copy;
    copy.update(mapping);
    return forEach(copy, use);
  }
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(mapping.ptr(), &position, &key, &value);) {
    if (value != Py_None) use(nameOf(keys_.emplace_back(nb::borrow(key))), nb::borrow(value));
  }
}

std::string_view nameOf(nb::handle key) {
  std::string_view name;
  if (!nb::try_cast(key, name)) fail("a tensor's name must be a string, not {}", nb::repr(key).c_str());
  return name;
}

bool isMapping(nb::handle object) {
  return PyDict_Check(object.ptr()) || (!isNumpy(object) && nb::hasattr(object, "keys"));
}

void checkState(nb::handle state) {
  if (!isMapping(state)) throw nb::type_error("'state' must be a dict of arrays by name, such as a call returns");
}

CompiledCell::CompiledCell(const Program& program, const nb::dict& weights, int threads, nb::object outputsType)
    : sessions_(importWeights(program, weights), threads),
      returned_(namesOf(program.signature(), Role::Output).size(), namesOf(program.signature(), Role::State),
                std::move(outputsType)) {
  for (const TensorSpec& spec : sessions_.signature().tensors) {
    if (spec.role == Role::Input || spec.role == Role::Static) inputs_.push_back(&spec);
    if (spec.role == Role::Output) results_.push_back(&spec);
  }
  for (const TensorSpec& spec : sessions_.signature().tensors) {
    if (spec.role == Role::State) results_.push_back(&spec);
  }
}

void CompiledCell::gather(const nb::args& positional, const nb::kwargs& named, CallArguments& arguments) const {
  if (positional.size() == 1 && isMapping(positional[0])) {
    arguments.addAll(positional[0]);
  } else if (positional.size() > inputs_.size()) {
    const std::string message =
        fmt::format("{} takes {} inputs and statics, but {} were given; 'lengths' and 'state' go by keyword",
                    quote(sessions_.signature().cell), inputs_.size(), positional.size());
    throw nb::type_error(message.c_str());
  } else {
    for (size_t i = 0; i < positional.size(); ++i) arguments.add(inputs_[i]->name, positional[i]);
  }
  for (const auto [key, value] : named) {
    const std::string_view name = nameOf(key);
    if (value.is_none() && (name == "state" || name == kLengthsName)) continue;
    if (name == "state" && (isMapping(value) || std::ranges::count(inputs_, name, &TensorSpec::name) == 0)) {
      checkState(value);
      arguments.addAll(value);
    } else {
      arguments.add(name, value);
    }
  }
}

nb::tuple CompiledCell::call(const nb::args& positional, const nb::kwargs& named, CallRecord& record) {
  CallArguments arguments(inputs_.size() + results_.size());
  gather(positional, named, arguments);

  // The first input gives T, B, and the place and library of the results.
  const TensorSpec& lead = **std::ranges::find(inputs_, Role::Input, &TensorSpec::role);
  const size_t index = std::ranges::find(arguments.views, lead.name, &Argument::name) - arguments.views.begin();
  const Executable& executable = weights().program().executable();
  const ConstView* first = index < arguments.views.size() ? &arguments.views[index].view : nullptr;
  if (!first || first->shape.rank() < 2 || first->shape != shapeOf(lead, first->shape[0], first->shape[1]) ||
      (first->memory == Memory::Device && executable.device() != Device::Cuda)) {
    Binding(executable.signature(), executable.platform()).bind(arguments.views, {});
    fail("{} is in device memory, but the program runs on the CPU", quote(lead.name));
  }
  const bool onDevice = first->memory == Memory::Device;

  std::vector<Result> results;
  std::vector<nb::object> arrays;
  results.reserve(results_.size());
  arrays.reserve(results_.size());
  for (const TensorSpec* spec : results_) {
    const Shape shape = shapeOf(*spec, first->shape[0], first->shape[1]);
    FreshArray array =
        onDevice ? makeOnDevice(shape, dtypeOf(*spec), executable.platform(), arguments.arrays[index].ordinal())
                 : recycled_.make(results.size(), shape, dtypeOf(*spec));
    results.push_back({spec->name, array.view});
    arrays.push_back(std::move(array.object));
  }
  record.sliceReport = sessions_.run(arguments.views, results, onDevice);
  record.repeated = RepeatedCall::of({weights(), sessions_.threads(), arguments.views, results, arrays, returned_});
  return returned_.of(arrays, arguments.arrays[index].object());
}

void defineRunner(nb::module_& module) {
  const nb::class_<Callee> callee(module, "Callee");
  nb::class_<CompiledCell, Callee>(module, "CompiledCell")
      .def(nb::init<const Program&, const nb::dict&, int, nb::object>())
      .def("params", [](const CompiledCell& cell) { return toNumpy(cell.weights().params()); });
  static const PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(callRunner)}, {0, nullptr}};
  nb::class_<Runner>(module, "Runner", nb::type_slots(slots))
      .def(nb::init<std::shared_ptr<Callee>>())
      .def_prop_ro("slice_report", [](const Runner& runner) { return runner.callee->last.sliceReport; });
  inFull = nb::cpp_function(callInFull).release();
}

}  // namespace rnnc::python

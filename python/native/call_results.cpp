#include "python/native/call_results.h"

namespace rnnc::python {

CallResults::CallResults(size_t outputs, const std::vector<std::string>& states, nb::object outputsType)
    : outputs_(outputs), outputsType_(std::move(outputsType)) {
  for (const std::string& name : states) blankState_[stateNames_.emplace_back(toPython(name))] = nb::none();
}

nb::tuple CallResults::of(std::span<nb::object> arrays, nb::handle like) const {
  const auto checked = [](PyObject* object) { return object ? nb::steal(object) : throw nb::python_error(); };
  if (like.is_valid() && !isNumpy(like)) {
    for (nb::object& array : arrays) array = adopt(array, like);
  }
  const nb::object state = checked(PyDict_Copy(blankState_.ptr()));
  for (size_t i = 0; i < stateNames_.size(); ++i) {
    if (PyDict_SetItem(state.ptr(), stateNames_[i].ptr(), arrays[outputs_ + i].ptr()) < 0) throw nb::python_error();
  }
  if (outputs_ == 1) return nb::make_tuple(arrays.front(), state);
  // This is what a named tuple's constructor does, but that is written in Python.
  auto* type = reinterpret_cast<PyTypeObject*>(outputsType_.ptr());
  const nb::object plain = checked(PyTuple_New(static_cast<Py_ssize_t>(outputs_)));
  for (size_t i = 0; i < outputs_; ++i) PyTuple_SET_ITEM(plain.ptr(), i, arrays[i].release().ptr());
  return nb::make_tuple(checked(PyTuple_Type.tp_new(type, nb::make_tuple(plain).ptr(), nullptr)), state);
}

}  // namespace rnnc::python

#include "python/native/onnx.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "frontend/onnx/import.h"
#include "python/native/arrays.h"
#include "python/native/gil.h"
#include "support/text.h"

namespace rnnc::python {
namespace {

using onnx::Imported;
using Arguments = onnx::Boundary::Arguments;

Tensors copyOf(const nb::dict& arrays) {
  Tensors tensors;
  for (const auto [key, value] : arrays) {
    const std::string name = nb::str(key).c_str();
    const ImportedArray array(value, name);
    const ConstView view = array.view();
    if (view.memory != Memory::Host) {
      fail(
          "{} is on a GPU, but an ONNX model takes arrays in the host's memory; the cell that 'rnnc import' writes "
          "takes both",
          quote(name));
    }
    const View copy = tensors[name] = Tensor(view.shape, view.dtype);
    if (view.bytes() > 0) std::memcpy(copy.data, view.data, view.bytes());
  }
  return tensors;
}

}  // namespace

void defineOnnx(nb::module_& module) {
  nb::class_<Arguments>(module, "OnnxArguments").def("arrays", [](const Arguments& arguments) {
    return toNumpy(arguments.tensors);
  });
  nb::class_<Imported>(module, "OnnxImport")
      .def_prop_ro("source", [](const Imported& imported) { return imported.source; })
      .def_prop_ro("input_names", [](const Imported& imported) { return imported.inputs; })
      .def_prop_ro("output_names",
                   [](const Imported& imported) {
                     onnx::Names names;
                     for (const onnx::Sink& sink : imported.boundary.sinks) names.push_back(sink.name);
                     return names;
                   })
      .def_prop_ro("states_of_one_call", [](const Imported& imported) { return imported.boundary.statesOfOneCall; })
      .def("check_state",
           [](const Imported& imported, const onnx::Names& names) { imported.boundary.checkCarried(names); })
      .def("take_weights", [](Imported& imported) { return toNumpy(std::exchange(imported.weights, {})); })
      .def("to_cell",
           [](const Imported& imported, const nb::dict& inputs) { return imported.boundary.toCell(copyOf(inputs)); })
      .def("to_graph", [](const Imported& imported, const Arguments& arguments, const nb::dict& results) {
        return toNumpy(imported.boundary.toGraph(arguments, copyOf(results)));
      });
  module.def("import_onnx", [](const std::filesystem::path& path, const nb::dict& arrays) {
    const Tensors weights = copyOf(arrays);
    const WithoutGil released;
    Imported imported = onnx::importModel(path, {.weights = &weights, .isCalledAsGraph = true});
    imported.requireWeights("give them as the weights");
    return imported;
  });
}

}  // namespace rnnc::python

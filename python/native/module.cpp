// The extension module rnnc._core. python/rnnc/_core.pyi has its types.
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <shared_mutex>

#include "driver/choices.h"
#include "driver/short_calls.h"
#include "driver/structure.h"
#include "python/native/gil.h"
#include "python/native/noise.h"
#include "python/native/onnx.h"
#include "python/native/openmp.h"
#include "python/native/raw_program.h"
#include "python/native/runner.h"
#include "rnnc/compile.h"
#include "runtime/core/binding.h"
#include "runtime/cuda/library.h"
#include "runtime/programs.h"
#include "support/param_names.h"
#include "support/text.h"

namespace rnnc::python {
namespace {

using namespace nb::literals;
using ReleaseGil = nb::call_guard<WithoutGil>;

std::shared_mutex compiling;

/// Makes os.fork wait for compiles on other threads, or its child would find LLVM's locks held for ever. These are
/// Python's hooks and not pthread_atfork, since the CUDA driver may itself fork during a compile.
void guardForks() {
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function([] { compiling.lock(); }),
      "after_in_parent"_a = nb::cpp_function([] { compiling.unlock(); }),
      "after_in_child"_a = nb::cpp_function([] { new (&compiling) std::shared_mutex; }));
}

template <class Enum, size_t Count>
Enum parse(const Spellings<Enum, Count>& spellings, std::string_view what, std::string_view name) {
  if (const std::optional<Enum> value = spellings.find(name)) return *value;
  fail<UsageError>("there is no {} {}: there are {}", what, quote(name), quoteAll(spellings.names));
}

/// Sizes and consts, as -D gives them.
using Numbers = std::map<std::string, std::variant<int64_t, double>>;

CompileOptions withNumbers(CompileOptions options, const Numbers& numbers) {
  for (const auto& [name, number] : numbers) {
    if (const auto* whole = std::get_if<int64_t>(&number)) {
      options.sizes[name] = *whole;
    } else {
      options.constants[name] = std::get<double>(number);
    }
  }
  return options;
}

/// Unlike nb::exception, this allows for messages that are not UTF-8, as one with a path in it may be.
template <class Kind>
nb::handle defineError(nb::module_& module, const std::string& name, nb::handle base, const char* description) {
  PyObject* type = PyErr_NewExceptionWithDoc(("rnnc." + name).c_str(), description, base.ptr(), nullptr);
  if (!type) throw nb::python_error();
  module.attr(name.c_str()) = nb::handle(type);
  const auto translate = [](const std::exception_ptr& thrown, void* pythonType) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Kind& error) {
      const std::string_view text = error.what();
      const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
      PyErr_SetObject(static_cast<PyObject*>(pythonType), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type);
  return type;
}

void defineProgram(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def_prop_ro("device", [](const Program& program) { return kDeviceNames[program.device()]; })
      .def_prop_ro("cell", [](const Program& program) { return program.signature().cell; })
      .def_prop_ro("sizes", [](const Program& program) { return program.signature().sizes; })
      .def_prop_ro("tensors", [](const Program& program) {
        nb::list tensors;
        for (const TensorSpec& spec : program.signature().tensors) {
          tensors.append(nb::make_tuple(spec.name, kRoleNames[spec.role], nb::tuple(nb::cast(spec.shape)), spec.perStep,
                                        spec.isToken, kInitializerNames[spec.initializer], spec.fill));
        }
        return tensors;
      });

  using Names = std::vector<std::string>;
  module.def(
      "compile",
      [](std::string name, const nb::bytes& text, std::string cell, const Numbers& sizes,
         std::map<std::string, std::vector<int64_t>> shapes, std::string_view device, std::string_view precision,
         std::string schedule, Names disable, bool grad, Names frozen, Names unused, int64_t timeSlices, int64_t chunk,
         bool shortCalls, bool unpacked) {
        const Source source{std::move(name), {text.c_str(), text.size()}};
        const CompileOptions options{.cell = std::move(cell),
                                     .shapes = std::move(shapes),
                                     .device = parse(kDeviceNames, "device", device),
                                     .precision = parse(kPrecisionNames, "precision", precision),
                                     .schedule = std::move(schedule),
                                     .disable = std::move(disable),
                                     .grad = grad,
                                     .frozen = std::move(frozen),
                                     .unused = std::move(unused),
                                     .timeSlices = timeSlices,
                                     .chunk = chunk,
                                     .gpuUnpacked = unpacked};
        const WithoutGil released;
        const std::shared_lock noFork(compiling);
        return (shortCalls ? compileForShortCalls : compile)(source, withNumbers(options, sizes));
      },
      "name"_a, "text"_a, nb::kw_only(), "cell"_a, "sizes"_a, "shapes"_a = nb::dict(), "device"_a,
      "precision"_a = "f32", "schedule"_a = "", "disable"_a = nb::tuple(), "grad"_a = false, "frozen"_a = nb::tuple(),
      "unused"_a = nb::tuple(), "time_slices"_a = 1, "chunk"_a = 0, "short_calls"_a = false, "unpacked"_a = false);
}

void defineStructure(nb::module_& module) {
  const auto define = [&](const char* function, auto query) {
    module.def(
        function,
        [query](std::string name, const nb::bytes& text, std::string cell, const Numbers& sizes,
                std::vector<std::string> unused, const std::optional<std::vector<std::string>>& frozen,
                const std::string& layer) {
          const Source source{std::move(name), {text.c_str(), text.size()}};
          const CompileOptions options{.cell = std::move(cell),
                                       .grad = frozen.has_value(),
                                       .frozen = frozen.value_or(std::vector<std::string>()),
                                       .unused = std::move(unused)};
          const WithoutGil released;
          const std::shared_lock noFork(compiling);
          if constexpr (std::is_invocable_v<decltype(query), Source, CompileOptions>) {
            return query(source, withNumbers(options, sizes));
          } else {
            return query(source, withNumbers(options, sizes), layer);
          }
        },
        "name"_a, "text"_a, "cell"_a, "sizes"_a, "unused"_a = nb::tuple(), "frozen"_a = nb::none(), "layer"_a = "");
  };
  define("tensors_reaching_loss", tensorsReachingLoss);
  define("library_layers", libraryLayers);
  define("layer_alone", layerAlone);
  define("equations", equationsOf);
}

void defineFiles(nb::module_& module) {
  module.def("read_source", [](const std::filesystem::path& path) {
    const std::string text = readSource(path).text;
    return nb::bytes(text.data(), text.size());
  });
  module.def("load_weights", [](const std::filesystem::path& path) {
    Tensors tensors;
    {
      const WithoutGil released;
      tensors = loadTensors(path);
    }
    return toNumpy(std::move(tensors));
  });
  module.def("shapes_of", [](const nb::dict& weights) {
    std::map<std::string, std::vector<int64_t>> shapes, aliases;
    for (const auto [key, value] : weights) {
      const std::string name = nb::str(key).c_str();
      const Shape shape = ImportedArray(value, name).view().shape;
      shapes[name] = {shape.begin(), shape.end()};
      for (const std::string& alias : paramNamesFor(name)) aliases[alias] = shapes[name];
    }
    shapes.merge(aliases);
    return shapes;
  });
}

void defineRawProgram(nb::module_& module) {
  nb::class_<RawCall>(module, "RawCall")
      .def(nb::init<int64_t, int64_t, std::optional<RawTensor>, Address, Address, int, Address>(), "steps"_a, "batch"_a,
           "lengths"_a.none(), "saved"_a, "workspace"_a, "threads"_a, "stream"_a);
  nb::class_<RawProgram>(module, "RawProgram")
      .def(nb::init<Program>())
      .def_prop_ro("saved_floats",
                   [](const RawProgram& program) {
                     const RawProgram::SavedFloats floats = program.savedFloats();
                     return nb::make_tuple(floats.perRow, floats.perSequence, floats.padding);
                   })
      .def("workspace_bytes", &RawProgram::workspaceBytes)
      .def("forward", &RawProgram::forward, ReleaseGil())
      .def("backward", &RawProgram::backward, ReleaseGil());
  module.def("check_lengths", [](Address lengths, int64_t steps, int64_t count) {
    checkLengths(reinterpret_cast<const void*>(lengths), steps, count);
  });
  module.def("share_openmp_with", shareOpenMpWith);
}

void defineNoise(nb::module_& module) {
  nb::enum_<Law>(module, "Law")
      .value("uniform", Law::Uniform)
      .value("normal", Law::Normal)
      .value("exponential", Law::Exponential)
      .value("bernoulli", Law::Bernoulli);
  const auto fill = [](Address address, size_t count, std::array<int64_t, 2> key, Law law, double first, double second,
                       int threads) {
    fillNoise({key, law, first, second}, {reinterpret_cast<float*>(address), count}, threads);
  };
  module.def("fill_noise", fill, ReleaseGil());
}

}  // namespace

NB_MODULE(_core, module) {
  // Compiled cells are cached for the life of the process.
  nb::set_leak_warnings(false);
  module.attr("version") = RNNC_VERSION;
  module.attr("longest_chunk") = kLongestChunk;
  module.attr("max_threads") = SessionOptions::kMaxThreads;
  const nb::handle error =
      defineError<Error>(module, "Error", PyExc_ValueError, "A bad model, tensor, file or device.");
  defineError<UsageError>(module, "UsageError", error,
                          "An option that is unknown, out of range, or at odds with another.");
  importNumpy();
  guardForks();
  holdGpuMemory();
  module.def("empty_cache", freeHeldGpuMemory, ReleaseGil(),
             "Waits for the GPU, and frees the memory of the models and results that are gone.");
  module.def("set_package_folders", cuda::setPackageFolders);
  defineExit(module);
  defineProgram(module);
  defineStructure(module);
  defineFiles(module);
  defineRawProgram(module);
  defineNoise(module);
  nb::class_<SliceReport>(module, "SliceReport")
      .def_ro("slices", &SliceReport::slices)
      .def_ro("rounds", &SliceReport::rounds)
      .def_ro("serial_steps", &SliceReport::serialSteps)
      .def_ro("exact", &SliceReport::exact)
      .def_ro("why_serial", &SliceReport::whySerial)
      .def("__repr__", [](const SliceReport& report) { return toString(report); });
  defineRunner(module);
  defineOnnx(module);
}

}  // namespace rnnc::python

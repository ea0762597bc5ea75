#include "python/native/onnx.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/native/gil.h"
#include "python/native/graph_cell.h"
#include "support/abi/specs.h"
#include "support/text.h"

namespace rnnc::python {
namespace {

using namespace nb::literals;
using onnx::Names;

/// The cells that a graph keeps, for the shapes that it was last called with.
constexpr size_t kMostCells = 16;

bool contains(const Names& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

nb::tuple toPython(const Names& names) {
  nb::list list;
  for (const std::string& name : names) list.append(python::toPython(name));
  return nb::tuple(list);
}

/// A graph's input may hold bools, which the runtime has no type for.
nb::object asNumbers(nb::handle array) {
  if (!mayHoldBools(array)) return nb::borrow(array);
  return nb::module_::import_("rnnc._arrays").attr("without_bools")(array);
}

nb::dict itemsOf(std::string_view sequence, nb::handle list) {
  nb::dict items;
  for (const nb::handle item : list)
    items[python::toPython(onnx::nameOfItem(std::string(sequence), items.size()))] = item;
  return items;
}

Tensors tensorsOf(const nb::dict& arrays) {
  CallArguments arguments(arrays.size());
  for (const auto [key, value] : arrays) arguments.add(nameOf(key), asNumbers(value));
  return copyOf(arguments);
}

onnx::Importer open(const std::filesystem::path& path, const onnx::ImportOptions& options) {
  const WithoutGil released;
  onnx::Importer importer(path, options);
  importer.requireWeights("give them as the weights");
  return importer;
}

class CompiledGraph final : public Callee {
 public:
  /// `compile` makes a Program of source text, and `outputsType` a named tuple of names.
  CompiledGraph(const std::filesystem::path& path, const nb::dict& weights, onnx::ImportOptions options,
                nb::object compile, int threads, const nb::object& outputsType)
      : weights_(tensorsOf(weights)),
        importer_(open(path, withWeights(std::move(options)))),
        compile_(std::move(compile)),
        threads_(threads),
        outputsType_(outputsType(toPython(importer_.outputs()))) {
    std::optional<onnx::Imported> imported;
    {
      const WithoutGil released;
      imported = importer_.beforeCall();
    }
    if (imported) add(std::move(*imported));
  }

  nb::tuple call(const nb::args& positional, const nb::kwargs& named, CallRecord& record) override {
    GraphCall call = gather(positional, named);
    const std::shared_ptr<GraphCell> cell = cellFor(call);
    return cell->run(call, record);
  }

  nb::tuple flush(const nb::args& positional, const nb::kwargs& named) {
    GraphCall call = gather(positional, named);
    return latest()->flush(call, last.sliceReport);
  }

  const onnx::Importer& importer() const { return importer_; }
  const Tensors& weights() const { return weights_; }
  size_t cellCount() const { return cells_.size(); }

  /// That of the last call. Before any, the one for sizes that go without saying.
  std::shared_ptr<GraphCell> latest() {
    return cells_.empty() ? cellFor({CallArguments(0), CallArguments(0)}) : cells_[0];
  }

 private:
  onnx::ImportOptions withWeights(onnx::ImportOptions options) const {
    options.weights = &weights_;
    return options;
  }

  GraphCall gather(const nb::args& positional, const nb::kwargs& named) const {
    const Names& names = importer_.inputs();
    const onnx::FedPairs& feeds = importer_.options().feeds;
    GraphCall call{CallArguments(names.size()), CallArguments(expectedStates_)};
    const auto addItem = [&](std::string_view name, nb::handle value) { call.inputs.add(name, asNumbers(value)); };
    const auto addInput = [&](std::string_view name, nb::handle value) {
      if (value.is_none()) return;
      if (importer_.isSequence(name) && nb::len(value) > 0) return call.inputs.forEach(itemsOf(name, value), addItem);
      const bool isFed = std::ranges::count(feeds, name, &onnx::FedPair::input) > 0;
      if (!isFed && call.input(name)) throw nb::type_error(fmt::format("input {} is given twice", quote(name)).c_str());
      (isFed ? call.states : call.inputs).add(name, asNumbers(value));
    };
    if (positional.size() == 1 && isMapping(positional[0])) {
      call.inputs.forEach(positional[0], addInput);
    } else if (positional.size() > names.size()) {
      throw nb::type_error(
          fmt::format("the graph has {} inputs, but {} were given", names.size(), positional.size()).c_str());
    } else {
      for (size_t i = 0; i < positional.size(); ++i) addInput(names[i], positional[i]);
    }
    for (const auto [key, value] : named) {
      const std::string_view name = nameOf(key);
      if (value.is_none()) continue;
      if (name == "state" && (isMapping(value) ||
                              !(contains(names, name) || std::ranges::count(feeds, name, &onnx::FedPair::input) > 0))) {
        checkState(value);
        call.carriesState = true;
        call.states.addAll(value);
      } else if (name == kLengthsName && !contains(names, name)) {
        call.lengths.add(name, value);
      } else {
        addInput(name, value);
      }
    }
    return call;
  }

  std::shared_ptr<GraphCell> cellFor(const GraphCall& call) {
    const auto found = std::ranges::find_if(cells_, [&](const auto& cell) { return cell->suits(call); });
    if (found != cells_.end()) {
      std::rotate(cells_.begin(), found, found + 1);
      return cells_.front();
    }
    onnx::Shapes shapes;
    const auto addShapes = [&](const CallArguments& arguments) {
      for (const auto& [name, view] : arguments.views)
        shapes[std::string(name)].assign(view.shape.begin(), view.shape.end());
    };
    addShapes(call.inputs);
    if (!importer_.options().feeds.empty()) addShapes(call.states);
    return add([&] {
      const WithoutGil released;
      return importer_.forCall(shapes);
    }());
  }

  std::shared_ptr<GraphCell> add(onnx::Imported imported) {
    const auto program = nb::cast<Program>(compile_(nb::bytes(imported.source.data(), imported.source.size())));
    expectedStates_ = std::ranges::count(program.signature().tensors, Role::State, &TensorSpec::role);
    auto cell = std::make_shared<GraphCell>(std::move(imported), program, threads_, importer_.outputs(), outputsType_);
    cells_.insert(cells_.begin(), cell);
    if (cells_.size() > kMostCells) {
      const std::shared_ptr<GraphCell> oldest = std::move(cells_.back());
      cells_.pop_back();
    }
    return cell;
  }

  Tensors weights_;
  const onnx::Importer importer_;
  nb::object compile_;
  int threads_;
  nb::object outputsType_;
  size_t expectedStates_ = 0;
  /// The last to be used comes first. The GIL guards the list.
  std::vector<std::shared_ptr<GraphCell>> cells_;
};

}  // namespace

void defineOnnx(nb::module_& module) {
  using Pairs = std::vector<std::pair<std::string, std::string>>;
  const auto construct = [](CompiledGraph* self, const std::filesystem::path& path, const nb::dict& weights,
                            const Pairs& feed, std::map<std::string, std::vector<double>> fix,
                            std::map<std::string, int64_t> sizes, const std::optional<std::string>& stream,
                            nb::object compile, int threads, const nb::object& outputsType) {
    onnx::ImportOptions options{.isCalledAsGraph = true,
                                .fixed = std::move(fix),
                                .sizes = std::move(sizes),
                                .stream = stream.has_value(),
                                .time = stream.value_or("")};
    for (const auto& [output, input] : feed) options.feeds.push_back({output, input});
    new (self) CompiledGraph(path, weights, std::move(options), std::move(compile), threads, outputsType);
  };
  nb::class_<CompiledGraph, Callee>(module, "CompiledGraph")
      .def("__init__", construct, "path"_a, "weights"_a, nb::kw_only(), "feed"_a, "fix"_a, "sizes"_a, "stream"_a.none(),
           "compile"_a, "threads"_a, "outputs_type"_a)
      .def("flush", &CompiledGraph::flush)
      .def_prop_ro("input_names", [](const CompiledGraph& graph) { return toPython(graph.importer().inputs()); })
      .def_prop_ro("output_names", [](const CompiledGraph& graph) { return toPython(graph.importer().outputs()); })
      .def_prop_ro("cell_count", &CompiledGraph::cellCount)
      .def_prop_ro("program", [](CompiledGraph& graph) { return graph.latest()->program(); })
      .def_prop_ro("source", [](CompiledGraph& graph) { return graph.latest()->imported().source; })
      .def("weights", [](const CompiledGraph& graph) { return toNumpy(graph.weights()); })
      .def_prop_ro("data_files", [](const CompiledGraph& graph) { return graph.importer().dataFiles(); })
      .def_prop_ro("period", [](CompiledGraph& graph) { return graph.latest()->imported().boundary.period(); })
      .def_prop_ro("latency", [](CompiledGraph& graph) { return graph.latest()->imported().boundary.latency; })
      .def_prop_ro("fallback_cause", [](CompiledGraph& graph) {
        return python::toPython(graph.latest()->imported().boundary.fallbackCause);
      });
}

}  // namespace rnnc::python

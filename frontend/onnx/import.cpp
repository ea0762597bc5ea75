#include "frontend/onnx/import.h"

#include <algorithm>

#include "frontend/onnx/search.h"
#include "support/files.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

using BoundSizes = std::vector<std::pair<OpenSize, int64_t>>;

/// A message as one line of ASCII.
std::string asNote(std::string_view message) {
  std::string note;
  for (const unsigned char c : message) {
    note += c >= ' ' && c <= '~' ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02x}", c);
  }
  return note;
}

std::string describe(const BoundSizes& sizes) {
  Names parts;
  for (const auto& [open, size] : sizes) {
    const std::string part = fmt::format("{} = {}", literalName(open.name), size);
    if (std::ranges::count(parts, part) == 0) parts.push_back(part);
  }
  return listOf(parts);
}

std::string describe(const std::vector<OpenSize>& sizes) {
  Names parts;
  for (const OpenSize& open : sizes) parts.push_back(fmt::format("axis {} of input {}", open.axis, quote(open.input)));
  return listOf(parts);
}

/// What a state leaves open is its batch, wherever that lies.
std::vector<OpenSize> withoutBatches(const Graph& graph, std::vector<OpenSize> open) {
  const FedPairs pairs = likelyPairs(graph);
  std::erase_if(open, [&](const OpenSize& one) {
    return one.looksLikeBatch() || std::ranges::count(pairs, one.input, &FedPair::input) > 0;
  });
  return open;
}

bool isFed(const ImportOptions& options, const std::string& input) {
  return std::ranges::count(options.feeds, input, &FedPair::input) > 0;
}

bool lacksShape(const Graph& graph, const std::string& input) { return !graph.declared.at(input).shape; }

bool isOpen(const Graph& graph) {
  return !openSizes(graph).empty() ||
         std::ranges::any_of(graph.inputs, [&](const std::string& input) { return lacksShape(graph, input); });
}

/// Takes the best mode in which a prepared graph translates, for the shapes of one call or for none.
class ModeChoice {
 public:
  ModeChoice(Graph graph, const ImportOptions& options, Shapes shapes)
      : graph_(std::move(graph)), options_(options), shapes_(std::move(shapes)) {}

  std::optional<Imported> withoutSizes() {
    if (!isOpen(graph_)) return best();
    if (!options_.feeds.empty()) return std::nullopt;
    if (std::ranges::any_of(graph_.inputs, [&](const std::string& input) { return lacksShape(graph_, input); })) {
      return std::nullopt;
    }
    std::optional<Imported> imported = withRoles();
    if (!imported && !mayFallBack_) refuseIfNoSizesHelp();
    return imported ? std::optional(withBoundSizes(std::move(*imported))) : std::nullopt;
  }

  Imported best() {
    lengths_ = takeSequencesApart(graph_, shapes_);
    takeRanks();
    if (!options_.feeds.empty()) {
      dropSteps();
      return withBoundSizes(bound(Mode::Step));
    }
    std::optional<Imported> open = withRoles();
    if (!open) return withBoundSizes(bound(Mode::Whole));
    Imported imported = withBoundSizes(std::move(*open));
    if (options_.stream || suitsCall(imported)) return imported;
    try {
      if (cause_.empty()) cause_ = "the inputs of the call differ in their steps or their batch";
      return withBoundSizes(bound(Mode::Whole));
    } catch (const Error&) {
      return imported;  // The call is wrong, and this cell's boundary says best how.
    }
  }

 private:
  bool suitsCall(const Imported& imported) const {
    const std::map<std::string, Shape> shapes(shapes_.begin(), shapes_.end());
    return imported.suits(
        [&](const std::string& input) { return shapes.contains(input) ? &shapes.at(input) : nullptr; });
  }

  void takeRanks() {
    for (const std::string& input : graph_.inputs) {
      if (!lacksShape(graph_, input)) continue;
      if (!shapes_.contains(input)) {
        fail("the graph does not give the shape of {}; onnx.shape_inference.infer_shapes adds it", quote(input));
      }
      const size_t rank = ranks_[input] = shapes_.at(input).size();
      const bool hasSteps = !options_.feeds.empty() && !isFed(options_, input) && rank > 0;
      Declared& declared = graph_.declared.at(input);
      declared.shape.emplace(rank - (hasSteps ? 1 : 0));
      if (options_.arguments && options_.arguments->at(input).dtype() == DType::I64 && declared.type == Type::Float) {
        declared.type = Type::Integer;
      }
    }
  }

  void dropSteps() {
    for (const std::string& input : graph_.inputs) {
      if (isFed(options_, input) || !shapes_.contains(input)) continue;
      std::vector<int64_t>& shape = shapes_.at(input);
      const Declared& declared = graph_.declared.at(input);
      if (shape.size() != declared.shape->size() + 1) {
        fail("input {} has shape {}, but must have the steps and then the graph's {}", quote(input),
             rnnc::toString(shape), describeShape(declared));
      }
      shape.erase(shape.begin());
    }
  }

  /// Time and batch, or else the batch alone, stay open.
  std::optional<Imported> withRoles() {
    try {
      int64_t work = 0;
      return searchRoles(graph_, options_, Mode::Streaming, shapes_, work);
    } catch (const Error& error) {
      cause_ = error.what();
      mayFallBack_ = dynamic_cast<const Fallback*>(&error) != nullptr;
      if (options_.stream) fail("the graph cannot stream: {}", cause_);
    }
    try {
      int64_t work = 0;
      if (isOpen(graph_)) return searchRoles(graph_, options_, Mode::Whole, shapes_, work);
    } catch (const Error&) {
      return std::nullopt;
    }
    return std::nullopt;
  }

  /// An error that is the same with bound sizes need not wait for a call.
  void refuseIfNoSizesHelp() const {
    constexpr int64_t kAnySize = 7;
    Graph graph = graph_;
    for (const OpenSize& open : openSizes(graph_)) (*graph.declared.at(open.input).shape)[open.axis] = kAnySize;
    try {
      translateBound(graph, options_, Mode::Whole);
    } catch (const Error& error) {
      if (error.what() == cause_) throw;
    }
  }

  /// A size that nothing gives is 1: one frame of one stream. In a state it may also be one of the call's.
  Imported bound(Mode mode) const {
    Graph graph = graph_;
    takeShapes(graph, shapes_);
    const std::vector<OpenSize> open = openSizes(graph);
    if (mode == Mode::Whole && shapes_.empty() && likelyPairs(graph_).empty()) requireOnlyBatches(open);
    std::vector<int64_t> candidates{1};
    for (const OpenSize& given : open.empty() ? open : openSizes(graph_)) {
      const std::optional<int64_t> size = (*graph.declared.at(given.input).shape)[given.axis];
      if (size && std::ranges::count(candidates, *size) == 0) candidates.push_back(*size);
    }
    std::string firstError;
    for (int64_t size : candidates) {
      for (const OpenSize& one : open) (*graph.declared.at(one.input).shape)[one.axis] = size;
      try {
        return translateBound(graph, options_, mode);
      } catch (const Error& error) {
        if (open.empty()) throw;
        if (firstError.empty()) firstError = error.what();
      }
    }
    std::vector<OpenSize> doubtful = withoutBatches(graph_, open);
    if (doubtful.empty()) doubtful = open;
    fail("{}\nThe graph leaves {} open, and 1 does not fit. {}", firstError, describe(doubtful), howToGive(doubtful));
  }

  static std::string howToGive(const std::vector<OpenSize>& open) {
    Names options;
    for (const OpenSize& one : open) {
      const std::string option = "-D " + literalName(one.name + "=N");
      if (std::ranges::count(options, option) == 0) options.push_back(option);
    }
    return fmt::format("Give the inputs of a call, or its {} as {}", options.size() == 1 ? "size" : "sizes",
                       fmt::join(options, " "));
  }

  void requireOnlyBatches(std::vector<OpenSize> open) const {
    std::erase_if(open, std::mem_fn(&OpenSize::looksLikeBatch));
    if (open.empty()) return;
    if (!mayFallBack_) refuseIfNoSizesHelp();
    fail("{}\nSo rnnc must fall back to a cell for the sizes of one call. {}", cause_, howToGive(open));
  }

  Imported withBoundSizes(Imported imported) const {
    Boundary& boundary = imported.boundary;
    for (const OpenSize& open : openSizes(graph_)) {
      const auto source = std::ranges::find(boundary.sources, open.input, &Source::name);
      if (source == boundary.sources.end()) continue;
      const size_t steps = source->axes.size() - graph_.declared.at(open.input).shape->size();
      const Axis& axis = source->axes[steps + open.axis];
      if (axis.isFixed()) {
        imported.boundSizes.emplace_back(open, axis.size);
      } else {
        imported.sharedSizes.emplace_back(open, axis.roles[0]);
      }
    }
    imported.boundRanks = ranks_;
    imported.inputLengths = lengths_;
    for (const auto& [name, length] : lengths_) boundary.ignored.insert(name);
    const BoundSizes& sizes = imported.boundSizes;
    Names notes;
    if (boundary.frame.mode == Mode::Whole) {
      boundary.fallbackCause = cause_;
      boundary.whyStateless = "rnnc fell back to running each call as one step: " + cause_;
      notes.push_back("fallback: a whole call is one step of the cell, and no state outlasts it");
      notes.push_back("cause: " + asNote(cause_));
    }
    if (!sizes.empty()) notes.push_back("bound sizes: " + describe(sizes));
    imported.notes.insert(imported.notes.begin(), notes.begin(), notes.end());
    return imported;
  }

  Graph graph_;
  const ImportOptions& options_;
  Shapes shapes_;
  std::map<std::string, size_t> ranks_, lengths_;
  /// Why the graph does not stream.
  std::string cause_;
  bool mayFallBack_ = true;
};

std::string cutsOf(const Graph& graph, const ImportOptions& options) {
  int64_t work = 0;
  return describeCuts(graph, [&](const Names& inputs, const Names& outputs) {
    try {
      if (work > kMaxSearchWork) return false;
      const ImportOptions cut{inputs, outputs, options.weights};
      const Graph part = prepare(graph, cut).graph;
      if (std::ranges::any_of(part.inputs, [&](const std::string& input) { return lacksShape(part, input); })) {
        return false;
      }
      searchRoles(part, cut, Mode::Streaming, {}, work);
      return work <= kMaxSearchWork;
    } catch (const Error&) {
      return false;
    }
  });
}

}  // namespace

bool Imported::suits(const std::function<const Shape*(const std::string&)>& shapeOf) const {
  for (const auto& [input, length] : inputLengths) {
    if (!shapeOf(length == 0 ? input : nameOfItem(input, length - 1)) || shapeOf(nameOfItem(input, length)))
      return false;
  }
  for (const auto& [input, rank] : boundRanks) {
    if (const Shape* shape = shapeOf(input); shape && shape->rank() != rank) return false;
  }
  for (const auto& [open, size] : boundSizes) {
    const Shape* shape = shapeOf(open.input);
    const size_t axis = open.axis + (boundary.frame.mode == Mode::Step ? 1 : 0);
    if (shape && (axis >= shape->rank() || (*shape)[axis] != size)) return false;
  }
  Frame frame = boundary.frame;
  for (const auto& [open, role] : sharedSizes) {
    const Shape* shape = shapeOf(open.input);
    if (!shape || open.axis >= shape->rank()) continue;
    std::optional<int64_t>& size = role == kTime ? frame.steps : frame.batch;
    if (size.value_or((*shape)[open.axis]) != (*shape)[open.axis]) return false;
    size = (*shape)[open.axis];
  }
  return true;
}

Importer::Importer(std::filesystem::path path, ImportOptions options)
    : path_(std::move(path)), options_(std::move(options)) {
  const Graph graph = readGraph(path_);
  try {
    if (options_.stream && !options_.feeds.empty()) {
      fail<UsageError>("a graph with fed pairs streams by its steps, so it cannot also be made to stream");
    }
    prepared_ = std::make_shared<const Prepared>(prepare(graph, options_));
    if (!options_.time.empty()) axisNamed(prepared_->graph, options_.time);
  } catch (const UsageError& error) {
    fail<UsageError>("{}: {}", path_.string(), error.what());
  } catch (const Error& error) {
    fail("{}: {}{}", path_.string(), error.what(), cutsOf(graph, options_));
  }
  inputs_ = prepared_->inputs;
  outputs_ = prepared_->graph.outputs;
  for (const std::string& input : prepared_->graph.inputs) {
    if (prepared_->graph.declared.at(input).isSequence) sequences_.insert(input);
  }
  if (!sequences_.empty() && !options_.feeds.empty()) {
    fail("{}: input {} is a sequence, which a step graph cannot take", path_.string(), quote(*sequences_.begin()));
  }
  for (const auto& [output, input] : options_.feeds) {
    std::erase(inputs_, input);
    std::erase(outputs_, output);
  }
}

const DataFiles& Importer::dataFiles() const { return prepared_->graph.dataFiles; }

void Importer::requireWeights(std::string_view how) const {
  const std::vector<std::string_view> names(prepared_->missingWeights.begin(), prepared_->missingWeights.end());
  if (!names.empty()) fail("the graph has the weights {} as inputs: {}", quoteAll(names), how);
}

Names Importer::advice() const {
  Names lines;
  if (const FedPairs pairs = options_.feeds.empty() ? likelyPairs(prepared_->graph) : FedPairs(); !pairs.empty()) {
    lines.push_back("if the graph is one step of a stream, these look like its states: " + asOptions(pairs));
  }
  if (const std::string line = describeDecidingInputs(prepared_->graph); !line.empty()) lines.push_back(asNote(line));
  return lines;
}

void Importer::refuse(const Error& error, bool advises) const {
  std::string text = fmt::format("{}: {}", path_.string(), error.what());
  for (const std::string& line : advises ? advice() : Names()) text += "\nhint: " + line;
  throw Error(advises ? text + cutsOf(prepared_->graph, {}) : text);
}

Imported Importer::completed(Imported imported) const {
  Boundary& boundary = imported.boundary;
  boundary.ignored.insert(prepared_->ignored.begin(), prepared_->ignored.end());
  for (const auto& [name, numbers] : options_.fixed) boundary.weights.insert(name);
  if (options_.weights) {
    for (const auto& [name, tensor] : *options_.weights) boundary.weights.insert(name);
  }
  imported.missingWeights = prepared_->missingWeights;
  std::string header = fmt::format("# Imported from {}.\n", literalName(path_.filename().string()));
  for (const std::string& note : imported.notes) header += "# " + note + "\n";
  imported.source.insert(0, header + "\n");
  return imported;
}

std::optional<Imported> Importer::beforeCall() const {
  if (!sequences_.empty()) return std::nullopt;
  try {
    std::optional<Imported> imported = ModeChoice(prepared_->graph, options_, {}).withoutSizes();
    return imported ? std::optional(completed(std::move(*imported))) : std::nullopt;
  } catch (const Error& error) {
    refuse(error, true);
  }
}

Imported Importer::forCall(const Shapes& shapes) const {
  try {
    return completed(ModeChoice(prepared_->graph, options_, shapes).best());
  } catch (const Error& error) {
    refuse(error, shapes.empty() || options_.arguments);
  }
}

Imported Importer::forArguments() const {
  Shapes shapes;
  const Tensors none;
  for (const auto& [name, tensor] : options_.arguments ? *options_.arguments : none) {
    shapes[name].assign(tensor.shape().begin(), tensor.shape().end());
  }
  return forCall(shapes);
}

bool isOnnx(const std::filesystem::path& path) { return extensionOf(path) == ".onnx"; }

}  // namespace rnnc::onnx

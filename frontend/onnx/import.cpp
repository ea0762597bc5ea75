#include "frontend/onnx/import.h"

#include <algorithm>

#include "frontend/onnx/stages.h"
#include "support/files.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// Bounds all the guesses and trial cuts of one import together, in elements made. A node counts as some of those.
constexpr int64_t kMaxWork = 1 << 24, kWorkOfNode = 200;

/// Tries roles for the inputs' axes until the graph translates.
class Search {
 public:
  Search(const Prepared& prepared, const ImportOptions& options, int64_t& work)
      : graph_(prepared.graph),
        options_(options),
        ancestry_(graph_),
        inputs_(inGuessingOrder(graph_)),
        choices_(inputs_.size()),
        work_(work) {}

  Imported run() {
    if (inputs_.empty()) fail("the graph has no input but its weights");
    guesses_ = {guessesFor(0, std::nullopt)};
    if (guesses_[0].empty()) {
      fail("input {} has more than two axes of unknown size; only the steps and the batch can be left open",
           quote(inputs_[0]));
    }
    guessOthers();
    while (true) {
      if (std::optional<Imported> imported = attempt()) return std::move(*imported);
      if (work_ > kMaxWork || !advance()) throw Error(best_.message);
    }
  }

 private:
  struct Failure {
    /// The higher, the likelier that the guess was right and the message is the one that the user needs.
    std::tuple<int64_t, bool, size_t> merit{-1, false, 0};
    std::string message;
  };

  const Tensor* given(const std::string& name) const {
    return options_.arguments && options_.arguments->contains(name) ? &options_.arguments->at(name) : nullptr;
  }

  std::vector<Roles> guessesFor(size_t input, const std::optional<Frame>& frame) const {
    return guessRoles(graph_.declared.at(inputs_[input]), given(inputs_[input]), frame);
  }

  Frame firstFrame() const {
    const Roles& roles = guesses_[0][choices_[0]];
    return {hasRole(roles.axes, kTime), hasRole(roles.axes, kBatch), roles.steps, roles.batch};
  }

  void guessOthers() {
    guesses_.resize(1);
    std::fill(choices_.begin() + 1, choices_.end(), 0);
    for (size_t input = 1; input < inputs_.size(); ++input) guesses_.push_back(guessesFor(input, firstFrame()));
  }

  Frame frame() const {
    Frame frame = firstFrame();
    for (size_t input = 1; input < inputs_.size(); ++input) {
      const auto agrees = [](std::optional<int64_t>& known, std::optional<int64_t> size) {
        if (!known) known = size;
        return !size || size == known;
      };
      const Roles* roles = guesses_[input].empty() ? nullptr : &guesses_[input][choices_[input]];
      if (!roles || !agrees(frame.steps, roles->steps) || !agrees(frame.batch, roles->batch)) {
        fail<Misfit>("input {} does not have the batch of input {}; if it is a weight, give it with the weights",
                     quote(inputs_[input]), quote(inputs_[0]));
      }
    }
    return frame;
  }

  Finished translate(Forms forms) {
    Translation translation(graph_.opset, frame(), forms, options_.isCalledAsGraph);
    Evaluation evaluation(graph_, translation);
    for (const std::string& name : graph_.inputs) {
      const size_t input = std::ranges::find(inputs_, name) - inputs_.begin();
      const Roles& roles = guesses_[input][choices_[input]];
      const Declared& declared = graph_.declared.at(name);
      if (roles.isConstant) translation.boundary.ignored.insert(name);
      work_ += countOf(roles.axes);
      Value value = roles.isConstant ? Value::of(*given(name), declared.type)
                                     : translation.addSource({{name, roles.axes, declared.type, declared.format}});
      value.format = declared.format;
      evaluation.define(name, std::move(value));
    }
    try {
      evaluation.run();
      return finish(translation, evaluation.outputs());
    } catch (const Error&) {
      progress_ = evaluation.progress();
      work_ += evaluation.work();
      throw;
    }
  }

  std::optional<Imported> attempt() {
    work_ += kWorkOfNode * std::ssize(graph_.nodes) + kWorkOfNode * std::ssize(graph_.constants) +
             kWorkOfNode * std::ssize(inputs_);
    progress_.reset();
    try {
      for (Forms forms;;) {
        Finished finished = translate(forms);
        if (finished.needs == forms) return std::move(finished.imported);
        forms = finished.needs;
      }
    } catch (const Error& error) {
      const size_t done = progress_.value_or(0);
      const int64_t recurrent =
          std::count_if(graph_.nodes.begin(), graph_.nodes.begin() + done, std::mem_fn(&Node::isRecurrent));
      const Failure failure{{recurrent, !dynamic_cast<const Misfit*>(&error), done}, error.what()};
      if (failure.merit > best_.merit) best_ = failure;
      return std::nullopt;
    }
  }

  /// The inputs whose roles may have caused the last failure: those that reach it and no recurrent node has accepted.
  std::set<std::string> suspects() const {
    if (!progress_) return {inputs_.begin(), inputs_.end()};
    std::set<std::string> reaching =
        ancestry_.of(*progress_ < graph_.nodes.size() ? graph_.nodes[*progress_].inputs : graph_.outputs);
    reaching.insert(inputs_[0]);
    Names accepted;
    for (const Node& node : std::span(graph_.nodes).first(*progress_)) {
      if (node.isRecurrent()) accepted.insert(accepted.end(), node.inputs.begin(), node.inputs.end());
    }
    for (const std::string& name : ancestry_.of(accepted, Ancestry::Through::Data)) reaching.erase(name);
    return reaching;
  }

  /// Counts through the suspects' guesses like an odometer.
  bool advance() {
    const std::set<std::string> suspect = suspects();
    for (size_t input = inputs_.size(); input-- > 0;) {
      if (!suspect.contains(inputs_[input])) continue;
      if (++choices_[input] < guesses_[input].size()) {
        if (input == 0) guessOthers();
        return true;
      }
      choices_[input] = 0;
    }
    return false;
  }

  const Graph& graph_;
  const ImportOptions& options_;
  const Ancestry ancestry_;
  const Names inputs_;
  std::vector<std::vector<Roles>> guesses_;
  std::vector<size_t> choices_;
  /// The nodes that the last attempt got through, if it began.
  std::optional<size_t> progress_;
  Failure best_;
  int64_t& work_;
};

Imported importGraph(const Graph& graph, const ImportOptions& options, int64_t& work) {
  constexpr size_t kMaxInputs = 1024;
  if (graph.inputs.size() > kMaxInputs)
    fail("the graph has {} inputs; the limit is {}", graph.inputs.size(), kMaxInputs);
  const Prepared prepared = prepare(graph, options);
  Imported imported = Search(prepared, options, work).run();
  imported.boundary.ignored.insert(prepared.ignored.begin(), prepared.ignored.end());
  if (options.weights) {
    for (const auto& [name, tensor] : *options.weights) imported.boundary.weights.insert(name);
  }
  std::ranges::copy_if(graph.inputs, std::back_inserter(imported.inputs),
                       [&](const std::string& name) { return !prepared.graph.constants.contains(name); });
  imported.missingWeights = prepared.missingWeights;
  return imported;
}

std::string cutsOf(const Graph& graph, const ImportOptions& options) {
  int64_t work = 0;
  return describeCuts(graph, [&](const Names& inputs, const Names& outputs) {
    try {
      if (work <= kMaxWork) importGraph(graph, {inputs, outputs, options.weights}, work);
      return work <= kMaxWork;
    } catch (const Error&) {
      return false;
    }
  });
}

}  // namespace

void Imported::requireWeights(std::string_view how) const {
  if (missingWeights.empty()) return;
  fail("the graph has the weights {} as inputs: {}",
       quoteAll(std::vector<std::string_view>(missingWeights.begin(), missingWeights.end())), how);
}

Imported importModel(const std::filesystem::path& path, const ImportOptions& options) {
  const Graph graph = readGraph(path);
  try {
    int64_t work = 0;
    Imported imported = importGraph(graph, options, work);
    std::string header = fmt::format("# Imported from {}.\n", literalName(path.filename().string()));
    for (const std::string& note : imported.notes) header += "# " + note + "\n";
    imported.source.insert(0, header + "\n");
    imported.dataFiles = graph.dataFiles;
    return imported;
  } catch (const Error& error) {
    fail("{}: {}{}", path.string(), error.what(), cutsOf(graph, options));
  }
}

bool isOnnx(const std::filesystem::path& path) { return extensionOf(path) == ".onnx"; }

}  // namespace rnnc::onnx

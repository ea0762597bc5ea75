#include "frontend/onnx/search.h"

#include <algorithm>

#include "frontend/onnx/control_flow.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// A node counts as so many elements.
constexpr int64_t kWorkOfNode = 200;

/// One translation, with an entry of `roles` for each input.
class Attempt {
 public:
  Attempt(const Graph& graph, const ImportOptions& options, Frame frame, std::map<std::string, Roles> roles)
      : graph_(graph), options_(options), frame_(frame), roles_(std::move(roles)) {}

  Imported run() {
    for (Forms forms;;) {
      try {
        Finished finished = translate(forms);
        if (finished.needs == forms) return std::move(finished.imported);
        forms = finished.needs;
      } catch (const Error&) {
        // A fixed axis with strides is as likely to be frequency, and is no worse off in the fallback.
        if (wishedPeriod_ <= forms.period || (frame_.steps && !options_.stream)) throw;
        forms = {.period = wishedPeriod_};
      }
    }
  }

  /// After a failure: the nodes that it got through, if it began, and the elements that it made.
  std::optional<size_t> progress;
  int64_t work = 0;
  std::vector<const Node*> nodesAlongTime;

 private:
  Value inputValue(Translation& translation, const std::string& name) const {
    const Declared& declared = graph_.declared.at(name);
    const Roles& roles = roles_.at(name);
    if (roles.isConstant) {
      translation.boundary.ignored.insert(name);
      return Value::of(options_.arguments->at(name), declared.type);
    }
    const GraphTensor tensor{name, roles.axes, declared.type, declared.format};
    const auto pair = std::ranges::find(options_.feeds, name, &FedPair::input);
    return pair == options_.feeds.end() ? translation.addSource({tensor})
                                        : translation.addFedInput(tensor, pair->output);
  }

  /// The outputs, with each sequence taken apart.
  static Values tensorsOf(Translation& translation, Evaluation& evaluation, std::map<std::string, size_t>& lengths) {
    Values tensors;
    for (const Value& output : evaluation.outputs()) {
      const Node node{"Identity", "", {}, {output.name}, {}};
      Values items = output.items ? itemsOf({translation, node, {}, &evaluation}, output) : Values{output};
      if (output.items) lengths[output.name] = items.size();
      for (size_t i = 0; output.items && i < items.size(); ++i) items[i].name = nameOfItem(output.name, i);
      tensors.insert(tensors.end(), items.begin(), items.end());
    }
    return tensors;
  }

  /// Any axis along which nothing happens streams, such as the batch. That does not show it to be time.
  void requireSignOfTime(const Translation& translation) const {
    const auto isTime = [&](const OpenSize& open) {
      const Axes& axes = roles_.at(open.input).axes;
      return open.axis < axes.size() && axes[open.axis].is(kTime) && !open.looksLikeBatch();
    };
    const bool slides = !translation.time.made.empty() || translation.forms.period > 1;
    if (!options_.time.empty() || translation.recurrences.areAlongTime || slides ||
        std::ranges::any_of(openSizes(graph_), isTime))
      return;
    fail<Misfit>(
        "no axis shows itself to be time: only a batch is open, if any, and along none does a step read earlier ones");
  }

  Finished translate(Forms forms) {
    Translation translation(graph_.opset, frame_, forms, options_.isCalledAsGraph);
    translation.time.mayLag = options_.stream;
    Evaluation evaluation(graph_, translation);
    for (const std::string& name : graph_.inputs) {
      Value value = inputValue(translation, name);
      value.format = graph_.declared.at(name).format;
      evaluation.define(name, std::move(value));
    }
    try {
      evaluation.run();
      if (options_.stream) requireSignOfTime(translation);
      std::map<std::string, size_t> lengths;
      Finished finished = finish(translation, tensorsOf(translation, evaluation, lengths));
      finished.imported.outputLengths = std::move(lengths);
      return finished;
    } catch (const Error&) {
      wishedPeriod_ = translation.paces().wishedPeriod();
      progress = evaluation.progress();
      work += evaluation.work();
      nodesAlongTime = translation.recurrences.nodesAlongTime;
      throw;
    }
  }

  const Graph& graph_;
  const ImportOptions& options_;
  const Frame frame_;
  const std::map<std::string, Roles> roles_;
  int64_t wishedPeriod_ = 1;
};

/// Tries roles for the inputs' axes until the graph translates.
class Search {
 public:
  Search(const Graph& graph, const ImportOptions& options, Mode mode, const Shapes& shapes, int64_t& work)
      : graph_(graph),
        options_(options),
        shapes_(shapes),
        policy_{mode, recurs(graph), options.stream},
        ancestry_(graph_),
        time_(options.time.empty() ? std::nullopt : std::optional(axisNamed(graph, options.time))),
        inputs_(inGuessingOrder(graph_, time_ ? time_->input : "")),
        choices_(inputs_.size()),
        work_(work) {}

  Imported run() {
    if (inputs_.empty()) return translateBound(graph_, options_, policy_.mode);
    guesses_ = {guessesFor(0, std::nullopt)};
    if (guesses_[0].empty()) {
      fail<Fallback>("input {} has shape {}, but only the steps and the batch can be left open", quote(inputs_[0]),
                     describeShape(graph_.declared.at(inputs_[0])));
    }
    guessOthers();
    while (true) {
      if (std::optional<Imported> imported = attempt()) return std::move(*imported);
      if (work_ > kMaxSearchWork || !advance()) std::rethrow_exception(best_.error);
    }
  }

 private:
  struct Failure {
    /// The higher, the likelier that the guess was right and the message is the one that the user needs.
    std::tuple<int64_t, bool, size_t> merit{-1, false, 0};
    std::exception_ptr error;
  };

  std::vector<Roles> guessesFor(size_t input, const std::optional<Frame>& frame) const {
    const std::string& name = inputs_[input];
    const Given given{shapes_.contains(name) ? &shapes_.at(name) : nullptr,
                      options_.arguments && options_.arguments->contains(name)};
    std::vector<Roles> guesses = guessRoles(graph_.declared.at(name), given, frame, policy_);
    if (time_ && time_->input == name)
      std::erase_if(guesses, [&](const Roles& roles) { return timeAxisOf(roles.axes) != time_->axis; });
    return guesses;
  }

  Frame firstFrame() const {
    const Roles& roles = guesses_[0][choices_[0]];
    return {hasRole(roles.axes, kTime), hasRole(roles.axes, kBatch), roles.steps, roles.batch, policy_.mode};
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
        fail<Misfit>("input {} does not have the steps or the batch of input {}", quote(inputs_[input]),
                     quote(inputs_[0]));
      }
    }
    return frame;
  }

  std::optional<Imported> attempt() {
    work_ += kWorkOfNode * std::ssize(graph_.nodes) + kWorkOfNode * std::ssize(graph_.constants) +
             kWorkOfNode * std::ssize(inputs_);
    std::optional<Attempt> attempt;
    try {
      const Frame shared = frame();
      std::map<std::string, Roles> roles;
      for (size_t input = 0; input < inputs_.size(); ++input) roles[inputs_[input]] = guesses_[input][choices_[input]];
      return attempt.emplace(graph_, options_, shared, std::move(roles)).run();
    } catch (const Error& error) {
      progress_ = attempt ? attempt->progress : std::nullopt;
      work_ += attempt ? attempt->work : 0;
      const size_t done = progress_.value_or(0);
      accepting_ = attempt ? attempt->nodesAlongTime : std::vector<const Node*>();
      const Failure failure{{std::ssize(accepting_), !dynamic_cast<const Misfit*>(&error), done},
                            std::current_exception()};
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
    for (const Node* node : accepting_) {
      const bool hasFailed = *progress_ < graph_.nodes.size() && node == &graph_.nodes[*progress_];
      if (!hasFailed) accepted.insert(accepted.end(), node->inputs.begin(), node->inputs.end());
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
  const Shapes& shapes_;
  const RolePolicy policy_;
  const Ancestry ancestry_;
  const std::optional<OpenSize> time_;
  const Names inputs_;
  std::vector<std::vector<Roles>> guesses_;
  std::vector<size_t> choices_;
  /// The nodes that the last attempt got through, if it began.
  std::optional<size_t> progress_;
  /// The recurrent nodes that it ran along time.
  std::vector<const Node*> accepting_;
  Failure best_;
  int64_t& work_;
};

}  // namespace

Imported searchRoles(const Graph& graph, const ImportOptions& options, Mode mode, const Shapes& shapes, int64_t& work) {
  return Search(graph, options, mode, shapes, work).run();
}

Imported translateBound(const Graph& graph, const ImportOptions& options, Mode mode) {
  std::map<std::string, Roles> roles;
  for (const std::string& name : graph.inputs) {
    Axes& axes = roles[name].axes;
    for (const std::optional<int64_t>& size : *graph.declared.at(name).shape) axes.push_back({*size});
  }
  return Attempt(graph, options, {.mode = mode}, std::move(roles)).run();
}

}  // namespace rnnc::onnx

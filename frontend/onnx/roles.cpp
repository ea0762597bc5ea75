// ONNX does not say which axis of an input is time and which is the batch, and an exporter often fixes both. So the
// importer tries the possibilities in turn. A fixed axis of size 1 needs no role: the graph then has one step, or one
// sequence, and may move that axis about freely.
#include <algorithm>

#include "frontend/onnx/stages.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr int kNone = -1;

/// Reasons to doubt a guess: a role against an axis's name, a role for what looks like the features, a size for T or B
/// that the first input left open, an open size that is neither, and an input that all sequences share.
constexpr int kAgainstName = 2, kRoleComesLast = 4, kNewFixedSize = 8, kUnexplainedSize = 16, kShared = 32;

/// The role that the name of a size suggests, or 0.
char roleOfName(const std::string& name) {
  const std::string word = lowered(name);
  const auto has = [&](const char* part) { return word.find(part) != std::string::npos; };
  if (word == "b" || has("batch")) return kBatch;
  const bool isTime = std::ranges::any_of(std::array{"time", "seq", "step", "frame", "len", "sample"}, has);
  return isTime || word == "t" || word == "s" || word == "l" ? kTime : 0;
}

struct Guess {
  Roles roles;
  /// Lower is likelier.
  int doubt = 0;
};

class Guesser {
 public:
  Guesser(const Declared& declared, const Given& given, const std::optional<Frame>& frame, const RolePolicy& policy)
      : sizes_(*declared.shape),
        names_(declared.sizeNames),
        given_(given.shape && given.shape->size() == sizes_.size() ? given.shape : nullptr),
        frame_(frame),
        policy_(policy) {}

  std::optional<Guess> guess(int time, int batch) const {
    if ((time != kNone && time == batch) || !allows(time, batch)) return std::nullopt;
    // Binding an open size is a fallback, unless a recurrence or the user vouches that time is another axis.
    const bool mayBind = frame_ || policy_.mode == Mode::Whole || (time != kNone && (policy_.recurs || policy_.stream));
    Guess guess{{Axes(sizes_.size())}};
    for (int at = 0; at < std::ssize(sizes_); ++at) {
      const bool fits =
          at == time    ? giveRole(guess, at, kTime, guess.roles.steps, frame_ ? frame_->steps : std::nullopt)
          : at == batch ? giveRole(guess, at, kBatch, guess.roles.batch, frame_ ? frame_->batch : std::nullopt)
                        : giveSize(guess, at, mayBind);
      if (!fits) return std::nullopt;
    }
    const int last = static_cast<int>(sizes_.size()) - 1;
    if (last > 1 && (time == last || batch == last) && sizes_[last]) guess.doubt += kRoleComesLast;
    guess.doubt += doubtOfChoice(time, batch);
    return guess;
  }

 private:
  bool isFixed(int at) const { return at != kNone && sizes_[at]; }

  bool allows(int time, int batch) const {
    if (frame_) return (time == kNone || frame_->hasTime) && (batch == kNone || frame_->hasBatch);
    if (policy_.mode == Mode::Whole) return time == kNone && batch != kNone && !isFixed(batch);
    // Without a recurrence, a fixed axis is as good without a role.
    return policy_.recurs || policy_.stream || (!isFixed(time) && !isFixed(batch));
  }

  int doubtOfChoice(int time, int batch) const {
    // The inputs after the first are mostly states and lengths, which have no time.
    if (frame_) return (time != kNone ? 1 : 0) + (frame_->hasBatch && batch == kNone ? kShared : 0);
    if (policy_.recurs) return (time == kNone ? 2 : 0) + (batch == kNone ? 1 : 0);
    if (policy_.stream) return (time == kNone ? kShared : 0) + (batch == kNone || batch > time ? 1 : 0);
    return time != kNone && (batch == kNone || batch > time) ? 1 : 0;
  }

  bool giveRole(Guess& guess, int at, char role, std::optional<int64_t>& size, std::optional<int64_t> known) const {
    guess.roles.axes[at] = Axis::of(role);
    size = sizes_[at];
    const char named = at < std::ssize(names_) ? roleOfName(names_[at]) : 0;
    if (named != 0 && named != role) guess.doubt += kAgainstName;
    if (!size) return true;
    if (frame_ && !known) guess.doubt += kNewFixedSize;
    return known ? size == known : frame_ || size > 1;
  }

  bool giveSize(Guess& guess, int at, bool mayBind) const {
    std::optional<int64_t> size = sizes_[at];
    if (!size && !mayBind) return false;
    if (!size) guess.doubt += kUnexplainedSize;
    if (!size && given_) size = (*given_)[at];
    if (!size && frame_ && !(frame_->hasTime && frame_->hasBatch)) size = 1;
    guess.roles.axes[at].size = size.value_or(0);
    return size.has_value();
  }

  const std::vector<std::optional<int64_t>>& sizes_;
  const Names& names_;
  const std::vector<int64_t>* given_;
  const std::optional<Frame>& frame_;
  const RolePolicy& policy_;
};

}  // namespace

bool recurs(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    const auto holdsOne = [](const auto& attribute) {
      return attribute.second.graph && recurs(*attribute.second.graph);
    };
    return node.isRecurrent() || node.op == "Loop" || node.op == "Scan" ||
           std::ranges::any_of(node.attributes, holdsOne);
  });
}

Names inGuessingOrder(const Graph& graph, const std::string& withTime) {
  Names order = graph.inputs;
  const auto first = std::ranges::find_if(graph.nodes, &Node::isRecurrent);
  const std::set<std::string> feeding =
      Ancestry(graph).of({first == graph.nodes.end() ? "" : first->input(kX)}, Ancestry::Through::Data);
  const auto merit = [&](const std::string& name) {
    const Declared& declared = graph.declared.at(name);
    const auto& sizes = *declared.shape;
    const int64_t wide = std::ranges::count_if(sizes, [](std::optional<int64_t> size) { return size != 1; });
    return std::tuple(name == withTime, feeding.contains(name), std::ranges::count(sizes, std::optional<int64_t>()),
                      wide + (declared.type != Type::Float));
  };
  const auto best = std::ranges::max_element(order, {}, merit);
  if (best != order.end()) std::rotate(order.begin(), best, best + 1);
  return order;
}

std::vector<Roles> guessRoles(const Declared& declared, const Given& given, const std::optional<Frame>& frame,
                              const RolePolicy& policy) {
  const Guesser guesser(declared, given, frame, policy);
  std::multimap<int, Roles> guesses;
  for (int time = kNone; time < std::ssize(*declared.shape); ++time) {
    for (int batch = kNone; batch < std::ssize(*declared.shape); ++batch) {
      if (const std::optional<Guess> guess = guesser.guess(time, batch)) guesses.emplace(guess->doubt, guess->roles);
    }
  }
  const auto isFixed = [](std::optional<int64_t> size) { return size.has_value(); };
  if (frame && given.hasValues && given.shape && std::ranges::all_of(*declared.shape, isFixed) &&
      std::ranges::equal(*declared.shape, *given.shape)) {
    guesses.emplace(kNewFixedSize - 1, Roles{.axes = {}, .isConstant = true});
  }
  std::vector<Roles> roles;
  roles.reserve(guesses.size());
  for (const auto& [doubt, guess] : guesses) roles.push_back(guess);
  return roles;
}

}  // namespace rnnc::onnx

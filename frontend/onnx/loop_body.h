// What the nodes of a Loop's body say of its counters and its end, before any round has run.
#pragma once

#include <functional>

#include "frontend/onnx/graph.h"

namespace rnnc::onnx {

/// A body takes the round's number and the condition, and gives the condition, before what it carries.
inline constexpr size_t kCarriedInputs = 2, kCarriedOutputs = 1;

/// Replaces each first condition that only asks whether a count is positive by that count. A comparison of T would
/// be known only at run time.
void simplifyLoopConditions(Graph& graph);

class LoopBody {
 public:
  /// `known` gives the integer that a tensor from outside holds, or that an input of the body holds at first.
  using Known = std::function<std::optional<int64_t>(const std::string&)>;
  LoopBody(const Graph& body, size_t carried, Known known);

  enum class Kind {
    State,
    /// It is handed on as it is.
    Invariant,
    /// An integer that grows by 1.
    Counter,
    /// A sequence that only gains a tensor at its end.
    List,
  };
  Kind kindOf(size_t carried) const { return kinds_[carried]; }
  /// What a List gains.
  const std::string& appended(size_t carried) const;

  /// Whether the tensor is the same in every round.
  bool isInvariant(const std::string& tensor) const { return !varying_.contains(tensor); }
  /// The k for which the tensor is the round's number plus k.
  std::optional<int64_t> offsetOf(const std::string& tensor) const;

  /// The loop ends after this invariant plus `extra` rounds, at the latest.
  struct Bound {
    std::string tensor;
    int64_t extra;
  };
  /// Nothing if the condition has another form.
  std::optional<std::vector<Bound>> bounds() const;

  /// A node that takes from an invariant the part with the round's number.
  struct Pick {
    const Node* node;
    int64_t axis;
    bool keepsAxis;
  };
  std::vector<Pick> picks() const;

 private:
  /// The tensor before the casts and the like that gave it.
  std::string rootOf(std::string tensor) const;
  std::optional<int64_t> constantOf(const std::string& tensor) const;
  /// The tensor is this root plus this number.
  std::pair<std::string, int64_t> asSum(std::string tensor) const;
  Kind classify(size_t carried) const;

  const Graph& body_;
  const Ancestry ancestry_;
  const Known known_;
  std::vector<Kind> kinds_;
  std::set<std::string> varying_;
  /// The first values of the counters.
  std::map<std::string, int64_t> starts_;
};

}  // namespace rnnc::onnx

// The dependence graph of a model's top-level ops, cut into its strongly connected components.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

/// How often a value has to be computed, as one of its users sees it. Cheapest first.
enum class Tier { Constant, Sequence, Batched, Recurrent };

/// How many `along` modifiers stand around a state: 0 for a state of time.
int64_t depthOf(StateOp state);

/// Changes a value's type, and the attribute of a state with `along`.
void setRate(mlir::Value value, Rate rate);

/// An op depends on the ops whose results it or its body reads, and an rnn.state also on its rnn.next. So a component
/// is either one op, or a recurrence: some states, their rnn.next ops, and the ops on cycles between them.
///
/// This is a snapshot. It knows of later ops only through replace().
class Dependences {
 public:
  using Component = llvm::SmallVector<mlir::Operation*, 1>;

  /// States less deep than `depth` do not depend on their rnn.next. So 1 gives the recurrences within one step.
  explicit Dependences(ModelOp model, int64_t depth = 0) : Dependences(*model.getBody(), depth) {}
  /// Of a model's body or a scan's.
  explicit Dependences(mlir::Block& body, int64_t depth = 0);

  /// Each component comes after those that it depends on, and lists its ops in the order they stand.
  llvm::ArrayRef<Component> components() const { return components_; }

  /// The place in components() of an op, or of the scan that holds it.
  size_t componentOf(mlir::Operation* op) const;

  bool isRecurrent(mlir::Operation* op) const { return components_[componentOf(op)].size() > 1; }

  void replace(mlir::Operation* op, mlir::Operation* replacement) { componentOf_[replacement] = componentOf(op); }

  /// Calls `visit` for each use of a component's op by another component.
  void forEachUse(size_t component, llvm::function_ref<void(mlir::Operation* source, size_t user)> visit) const;

  /// The tier of a value that `user` depends on. The values of any other recurrence are only Batched.
  Tier tierOf(mlir::Value value, mlir::Operation* user) const;

  /// A state of this depth that depends on itself in a way that no single loop can follow.
  struct Knot {
    StateOp state;
    /// An rnn.pick, an rnn.next whose final value is read, or a later state that runs the other way.
    mlir::Operation* through;
  };
  std::optional<Knot> findKnot() const;

  /// Reports a knot.
  mlir::LogicalResult verifyRecurrences() const;

 private:
  mlir::Block* body_;
  int64_t depth_;
  std::vector<Component> components_;
  llvm::DenseMap<mlir::Operation*, size_t> componentOf_;
};

/// The first of its states that has this depth, or null.
StateOp stateOf(const Dependences::Component& component, int64_t depth = 0);

/// The way that a recurrence over time runs. Nothing for any other component.
std::optional<Direction> directionOf(const Dependences::Component& component);

/// The user's name for a state, or else that of its initial tensor, or "".
llvm::StringRef nameOf(StateOp state);

}  // namespace rnnc::rnn

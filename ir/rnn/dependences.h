// The dependence graph of a model's top-level ops, cut into its strongly connected components.
#pragma once

#include "ir/rnn/rnn.h"

namespace rnnc::rnn {

/// How often a value has to be computed, as one of its users sees it. Cheapest first.
enum class Tier { Constant, Sequence, Batched, Recurrent };

/// An op depends on the ops whose results it or its body reads, and an rnn.state also on its rnn.next. So a component
/// is either one op, or a recurrence: some states, their rnn.next ops, and the ops on cycles between them.
///
/// This is a snapshot. It knows of later ops only through replace().
class Dependences {
 public:
  using Component = llvm::SmallVector<mlir::Operation*, 1>;

  explicit Dependences(ModelOp model);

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

  /// A state that depends on itself in a way that no single loop over time can follow.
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
  std::vector<Component> components_;
  llvm::DenseMap<mlir::Operation*, size_t> componentOf_;
};

/// The way that a recurrence runs. Nothing for any other component.
std::optional<Direction> directionOf(const Dependences::Component& component);

/// The user's name for a state, or else that of its initial tensor, or "".
llvm::StringRef nameOf(StateOp state);

}  // namespace rnnc::rnn

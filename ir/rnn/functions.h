// All that the compiler knows of each element-wise function. CONTRIBUTING.md says how to add one.
#pragma once

#include "ir/rnn/algebra.h"

namespace rnnc::rnn {

class FloatMath;

/// Writes the gradient that reaches one operand of an rnn.apply, before any broadcast is undone.
struct Pullback : Algebra {
  mlir::ValueRange inputs;
  size_t operand;
  /// That operand, the result, and the result's gradient.
  Value x, y, gradient;

  Value times(Value slope) { return apply(Function::Mul, {gradient, slope}); }
};

struct FunctionDefinition {
  Function function;
  /// As hints show them, and as `cuda` names them.
  std::string_view parameters = "v";
  /// The language has a symbol for it, and cannot call it by name.
  bool isOperator = false;
  /// Its meaning, for the interpreter and for numbers in the source.
  double (*value)(llvm::ArrayRef<double> operands);
  /// Null if no gradient flows through it.
  mlir::Value (*gradient)(Pullback&) = nullptr;
  /// Inline arithmetic on floats or vectors, with no call.
  mlir::Value (*cpu)(FloatMath&, mlir::ValueRange operands);
  /// The body of rnnc::NAME, which may call earlier functions and the prelude's. Empty if C++ has an operator for it.
  std::string_view cuda = {};
  /// About how many `cuda` takes, for the cost model.
  int64_t gpuInstructions = 1;

  int arity() const { return llvm::count(parameters, ',') + 1; }
};

/// In the order of the enumeration.
llvm::ArrayRef<FunctionDefinition> functions();

inline const FunctionDefinition& definitionOf(Function function) { return functions()[static_cast<size_t>(function)]; }

}  // namespace rnnc::rnn

// The built-in functions, and how each is written in the rnn dialect.
#pragma once

#include <string_view>

#include "ir/rnn/rnn.h"

namespace rnnc::frontend {

struct Builtin {
  /// Apply is one rnn.apply. Up to Mix, operands broadcast against each other.
  enum class Kind {
    Apply,
    Clamp,
    Mix,
    Sum,
    Mean,
    Amax,
    Softmax,
    LogSoftmax,
    LayerNorm,
    RmsNorm,
    First,
    Last,
    Concat,
    Split
  };
  static constexpr int kAnyArity = -1;

  std::string_view name;
  /// As a hint shows them.
  std::string_view parameters;
  int arity;
  Kind kind;
  rnn::Function function = {};

  bool broadcasts() const { return kind <= Kind::Mix; }
};

llvm::ArrayRef<Builtin> builtins();

/// Null if there is none.
const Builtin* findBuiltin(std::string_view name);

/// Emits a call of any built-in but `split`, whose operands have been checked. `direction` is the calling cell's.
mlir::Value expand(const Builtin& builtin, mlir::ValueRange operands, rnn::Direction direction,
                   mlir::ImplicitLocOpBuilder& builder);

}  // namespace rnnc::frontend

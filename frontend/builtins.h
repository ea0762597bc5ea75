// The built-in functions, and how each is written in the rnn dialect.
#pragma once

#include <string_view>

#include "frontend/subscripts.h"

namespace rnnc::frontend {

class Call;
struct Instance;

struct Builtin {
  static constexpr int kAny = INT32_MAX;

  std::string_view name;
  /// As a hint shows them.
  std::string_view parameters;
  /// Of the arguments without a name: how many there may be, and how many come before the sizes.
  int fewest, most, values;
  /// The names of the others, with spaces between.
  llvm::StringRef keywords;
  Operands (*write)(Call&);
  /// If it is one rnn.apply.
  rnn::Function function = {};

  bool takesValueAt(size_t position) const { return std::cmp_less(position, values); }
  std::vector<std::string> keywordNames() const;
};

llvm::ArrayRef<Builtin> builtins();

/// Null if there is none.
const Builtin* findBuiltin(std::string_view name);

/// Throws SourceError.
Operands callBuiltin(ValueWriter& writer, const Expr& call, Evaluator evaluate, const Instance& caller);

}  // namespace rnnc::frontend

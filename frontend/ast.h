// The syntax tree. The parser builds it, and resolve() fills in the fields marked "resolved".
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "frontend/lexer.h"
#include "ir/rnn/rnn.h"

namespace rnnc::frontend {

struct Builtin;
struct Cell;
struct Function;

struct Identifier {
  std::string_view text;
  Span span;
};

struct Expr {
  enum class Kind {
    Number,
    Name,
    /// h'
    Next,
    Negate,
    /// Operands joined from the left by operators of one precedence. A long sum is therefore not a deep tree.
    Chain,
    /// matrix @ vector
    Product,
    Call,
    /// operands[0][operands[1]:operands[2]]
    Slice,
    /// operands[0][operands[1]]
    Index,
  };

  Kind kind = Kind::Number;
  Span span;
  double number = 0;
  /// Of a Name, Next or Call.
  Identifier name;
  std::vector<Expr> operands;
  /// Of a Chain or Product.
  std::vector<Token> operators;
  /// Resolved. A Call with neither calls a layer.
  const Builtin* builtin = nullptr;
  const Function* function = nullptr;
};

struct TensorDecl {
  enum class Kind { Input, Static, Param, State };

  Kind kind = Kind::Input;
  Identifier name;
  /// Empty for an int.
  std::vector<Expr> dimensions;
  Span typeSpan;
  rnn::Initializer initializer = rnn::Initializer::Fill;
  /// The initial number, or the argument of `uniform` or `normal`.
  std::optional<Expr> scale;

  bool isToken() const { return dimensions.empty(); }
  bool isArgument() const { return kind == Kind::Input || kind == Kind::Static; }
};

struct LayerDecl {
  Identifier name;
  bool reversed = false;
  Identifier cellName;
  std::vector<Expr> sizes;
  /// The cell's name and the sizes.
  Span span;
  /// Resolved.
  const Cell* cell = nullptr;
};

struct Target {
  Identifier name;
  bool primed = false;
};

struct Assignment {
  bool isOutput = false;
  std::vector<Target> targets;
  Expr value;
};

using Statement = std::variant<TensorDecl, LayerDecl, Assignment>;

struct SizeDecl {
  Identifier name;
  std::optional<Expr> byDefault;
};

struct Cell {
  Identifier name;
  std::vector<SizeDecl> sizes;
  std::vector<Statement> statements;
  /// Resolved: the inputs and statics, in the order declared.
  std::vector<const TensorDecl*> arguments;
  /// Resolved.
  std::vector<Identifier> outputs;
  /// Resolved: whether it or a layer at any depth has a state.
  bool holdsState = false;
};

struct Function {
  Identifier name;
  std::vector<Identifier> parameters;
  Expr body;
};

/// A deque, so that definitions keep their addresses.
using Definitions = std::deque<std::variant<Cell, Function>>;

}  // namespace rnnc::frontend

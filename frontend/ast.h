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
    /// operands[0][operands[1], operands[2], ...]
    Subscript,
    /// These stand only in a subscript. A Range has a start, an end and a step, each of which may be Absent.
    Range,
    Absent,
    NewAxis,
    Ellipsis,
    /// These stand only as arguments: [a, b], "text", and name = operands[0].
    List,
    String,
    Keyword,
  };

  Kind kind = Kind::Number;
  Span span;
  double number = 0;
  /// Of a Name, Next, Call or Keyword.
  Identifier name;
  std::vector<Expr> operands;
  /// Of a Chain or Product.
  std::vector<Token> operators;
  /// Resolved. A Call with neither calls a layer.
  const Builtin* builtin = nullptr;
  const Function* function = nullptr;

  /// Of a String, without its quotes.
  std::string_view text() const { return span.text().substr(1, span.text().size() - 2); }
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
  struct Modifier {
    enum class Kind { Reverse, Each, Along, Stack };

    Kind kind;
    Identifier word;
    /// The word and its count.
    Span span;
    Expr count = {};
  };

  Identifier name;
  /// Outermost first.
  std::vector<Modifier> modifiers;
  Identifier cellName;
  std::vector<Expr> sizes;
  /// The cell's name and the sizes.
  Span span;
  /// Resolved.
  const Cell* cell = nullptr;
  /// Resolved: for each of the cell's sizes, its expression or null.
  std::vector<const Expr*> given;

  bool has(Modifier::Kind kind) const {
    return llvm::is_contained(llvm::map_range(modifiers, std::mem_fn(&Modifier::kind)), kind);
  }
  /// States inside `along` start anew at every call.
  bool holdsState() const;
};

struct ConstDecl {
  Identifier name;
  Expr value;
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

using Statement = std::variant<TensorDecl, LayerDecl, ConstDecl, Assignment>;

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

inline bool LayerDecl::holdsState() const { return cell->holdsState && !has(Modifier::Kind::Along); }

struct Function {
  Identifier name;
  std::vector<Identifier> parameters;
  /// Of the last parameters.
  std::vector<Expr> defaults;
  Expr body;
};

/// A deque, so that definitions keep their addresses.
using Definitions = std::deque<std::variant<Cell, Function>>;

}  // namespace rnnc::frontend

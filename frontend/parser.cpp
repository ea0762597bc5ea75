#include "frontend/expression_parser.h"
#include "frontend/limits.h"
#include "frontend/stages.h"

namespace rnnc::frontend {
namespace {

using enum TokenKind;

struct TensorSyntax {
  std::string_view keyword;
  TensorDecl::Kind kind;
  std::string_view hint;
};

constexpr TensorSyntax kTensorSyntax[] = {
    {"input", TensorDecl::Kind::Input, "write 'input x: [N]' or 'input token: int'; time and batch are left out"},
    {"static", TensorDecl::Kind::Static, "write 'static s: [N]' or 'static k: int'; the batch is left out"},
    {"param", TensorDecl::Kind::Param, "write 'param b: [N]', 'param W: [O, K]' or 'param R: [G, O, K]'"},
    {"state", TensorDecl::Kind::State, "write 'state h: [N]' or 'state h: [N] = 1'; the batch is left out"},
};

class Parser {
 public:
  explicit Parser(const SourceFile& file) : tokens_(tokenize(file)) {}

  Definitions run() {
    Definitions definitions;
    for (skipEmptyLines(); !tokens_.at(EndOfFile); skipEmptyLines()) {
      if (tokens_.atWord("cell")) {
        definitions.emplace_back(parseCell());
      } else if (tokens_.atWord("fn")) {
        definitions.emplace_back(parseFunction());
      } else {
        throw tokens_.unexpected("'cell' or 'fn'", "a file holds 'cell Name(I, H) { ... }' and 'fn name(a, b) = ...'");
      }
    }
    return definitions;
  }

 private:
  void skipEmptyLines() {
    while (tokens_.accept(EndOfStatement)) {
    }
  }

  void expectEndOfStatement() {
    if (tokens_.accept(EndOfStatement) || tokens_.at(CloseBrace) || tokens_.at(EndOfFile)) return;
    std::string_view hint = "an operator may be missing, or a line break between two statements";
    if (tokens_.atWord("if")) hint = "choose between two values with 'where(c, a, b)'";
    if (tokens_.atWord("and") || tokens_.atWord("or")) hint = "write 'a * b' for and, and 'max(a, b)' for or";
    if (tokens_.at(Assign)) hint = "write '==' to compare";
    if (tokens_.at(Comma)) hint = "a statement declares or computes one thing, and a decimal point is '.'";
    throw tokens_.unexpected("the end of the statement", hint);
  }

  Function parseFunction() {
    constexpr std::string_view kHint = "write 'fn name(a, b) = expression'";
    tokens_.take();
    Function function;
    function.name = tokens_.expectName("the function's name", kHint);
    tokens_.expect(OpenParen, "'('", kHint);
    tokens_.parseList(CloseParen, kHint, [&] {
      function.parameters.push_back(tokens_.expectName("a name", kHint));
      if (!tokens_.at(Assign) && function.defaults.empty()) return;
      tokens_.expect(Assign, "'='", "the parameters with defaults come last");
      function.defaults.push_back(parseExpression(tokens_));
    });
    tokens_.expect(Assign, "'='", kHint);
    function.body = parseExpression(tokens_);
    expectEndOfStatement();
    return function;
  }

  Cell parseCell() {
    constexpr std::string_view kHint = "write 'cell Name(I, H = 32) { ... }'";
    tokens_.take();
    Cell cell;
    cell.name = tokens_.expectName("the cell's name", kHint);
    if (tokens_.accept(OpenParen)) {
      tokens_.parseList(CloseParen, kHint, [&] {
        SizeDecl& size = cell.sizes.emplace_back();
        size.name = tokens_.expectName("the name of a size", kHint);
        if (cell.sizes.size() > kMaxSizesPerCell) {
          throw SourceError(size.name.span, fmt::format("a cell can have at most {} sizes", kMaxSizesPerCell));
        }
        if (tokens_.accept(Assign)) size.byDefault = parseExpression(tokens_);
      });
    }
    skipEmptyLines();
    tokens_.expect(OpenBrace, "'{'", kHint);
    for (skipEmptyLines(); !tokens_.accept(CloseBrace); skipEmptyLines()) {
      cell.statements.push_back(parseStatement());
      expectEndOfStatement();
    }
    return cell;
  }

  Statement parseStatement() {
    for (const TensorSyntax& syntax : kTensorSyntax) {
      if (tokens_.atKeyword(syntax.keyword)) return parseTensor(syntax);
    }
    if (tokens_.atKeyword("layer")) return parseLayer();
    if (tokens_.atKeyword("const")) return parseConst();
    if (tokens_.at(Name) && tokens_.at(Name, 1) && !tokens_.atWord("output")) throw unknownKeyword();
    if (tokens_.peek().kind > Assign) {
      throw tokens_.unexpected("a statement", "to continue a line, put the operator at the end of the line above");
    }
    return parseAssignment();
  }

  SourceError unknownKeyword() const {
    const Span span = tokens_.peek().span;
    const std::string_view word = span.text();
    if (word == "cell" || word == "fn") {
      return {span, fmt::format("a '{}' cannot stand inside a cell", word), "move it above this cell"};
    }
    std::string hint = suggest(word, {"input", "static", "param", "state", "layer", "const", "output"},
                               "a statement starts with input, static, param, state, layer, const, output or 'name ='");
    if (word == "return") hint = "write 'output y = ...'";
    if (word == "parameter" || word == "weight") hint = "did you mean 'param'?";
    if (word == "for" || word == "while") hint = "a cell describes one step; the compiler supplies the loop over time";
    if (word == "if") hint = "choose between two values with 'where(c, a, b)'";
    return {span, fmt::format("'{}' does not start a statement", word), hint};
  }

  TensorDecl parseTensor(const TensorSyntax& syntax) {
    tokens_.take();
    TensorDecl tensor;
    tensor.kind = syntax.kind;
    tensor.name = tokens_.expectName("a name");
    tokens_.expect(Colon, "':'", syntax.hint);
    parseType(tensor, syntax);
    if (tensor.kind == TensorDecl::Kind::Param && tensor.dimensions.size() > 1) {
      tensor.initializer = rnn::Initializer::Xavier;
    }
    if (!tokens_.at(Assign)) return tensor;
    if (tensor.isArgument()) {
      throw SourceError(tokens_.peek().span,
                        fmt::format("the {} '{}' cannot have a default", syntax.keyword, tensor.name.text),
                        "its value always comes from the caller");
    }
    tokens_.take();
    parseInitializer(tensor);
    return tensor;
  }

  void parseType(TensorDecl& tensor, const TensorSyntax& syntax) {
    const Span begin = tokens_.peek().span;
    const bool isParam = tensor.kind == TensorDecl::Kind::Param;
    if (!isParam && tokens_.atWord("int")) {
      tensor.typeSpan = tokens_.take().span;
      return;
    }
    tokens_.expect(OpenBracket, isParam ? "'['" : "'[' or 'int'", syntax.hint);
    tokens_.parseList(CloseBracket, syntax.hint, [&] { tensor.dimensions.push_back(parseExpression(tokens_)); });
    tensor.typeSpan = begin.through(tokens_.previous().span);
    if (!tensor.dimensions.empty() && tensor.dimensions.size() <= kMaxAxes) return;
    throw SourceError(tensor.typeSpan,
                      fmt::format("the {} '{}' has {}, but must have 1 to {}", syntax.keyword, tensor.name.text,
                                  countOf(std::ssize(tensor.dimensions), "dimension"), kMaxAxes),
                      std::string(syntax.hint));
  }

  void parseInitializer(TensorDecl& tensor) {
    Expr expr = parseExpression(tokens_);
    const std::string_view word = expr.name.text;
    tensor.initializer = rnn::symbolizeInitializer(word).value_or(rnn::Initializer::Fill);
    if (tensor.initializer == rnn::Initializer::Fill) {
      tensor.scale = std::move(expr);
      return;
    }
    if (tensor.kind == TensorDecl::Kind::State) {
      throw SourceError(expr.span, fmt::format("the state '{}' can only start from a number", tensor.name.text),
                        "to start it from other values, pass a tensor under its name");
    }
    if (word == "uniform" || word == "normal") {
      if (expr.operands.size() != 1) {
        throw SourceError(expr.span, fmt::format("'{}' takes 1 argument", word),
                          "uniform(a) draws from -a to a, and normal(s) has mean 0 and deviation s");
      }
      tensor.scale = std::move(expr.operands.front());
    } else if (expr.kind != Expr::Kind::Name) {
      throw SourceError(expr.span, fmt::format("'{}' takes no arguments", word), fmt::format("write '= {}'", word));
    } else if (tensor.dimensions.size() == 1) {
      throw SourceError(expr.span, fmt::format("'{}' is for matrices, but '{}' is a vector", word, tensor.name.text),
                        "a vector starts from a number, uniform(a) or normal(s)");
    }
  }

  LayerDecl parseLayer() {
    constexpr std::string_view kHint = "write 'layer name = Cell(I, H)', with the sizes in order";
    tokens_.take();
    LayerDecl layer;
    layer.name = tokens_.expectName("a name");
    tokens_.expect(Assign, "'='", kHint);
    using Kind = LayerDecl::Modifier::Kind;
    static const std::map<std::string_view, Kind> kCounted = {
        {"each", Kind::Each}, {"along", Kind::Along}, {"stack", Kind::Stack}};
    while (true) {
      while (tokens_.atKeyword("reverse")) {
        const Span word = tokens_.take().span;
        layer.modifiers.push_back({Kind::Reverse, {word.text(), word}, word});
        layer.modifiers.back().count.span = word;
      }
      layer.cellName = tokens_.expectName("the name of a cell", kHint);
      if (tokens_.at(Dot)) throw tokens_.unexpected("'('", "a cell goes by its plain name, as in Lstm(I, H)");
      layer.sizes = tokens_.accept(OpenParen) ? parseArguments(tokens_, kHint) : std::vector<Expr>();
      layer.span = layer.cellName.span.through(tokens_.previous().span);
      // Only a name after it tells a modifier from a cell.
      const std::string_view word = layer.cellName.text;
      if (!kCounted.contains(word) || !tokens_.at(Name)) return layer;
      if (layer.sizes.size() != 1) {
        throw SourceError(layer.span, fmt::format("'{}' takes 1 size", word),
                          fmt::format("write '{}(N) Cell(I, H)'", word));
      }
      if (word == "along" && layer.has(Kind::Reverse)) {
        throw SourceError(layer.span, "'reverse' turns time around, and so does nothing to 'along'",
                          fmt::format("write '{} reverse' to run from the far end", layer.span.text()));
      }
      layer.modifiers.push_back({kCounted.at(word), layer.cellName, layer.span, std::move(layer.sizes.front())});
    }
  }

  ConstDecl parseConst() {
    tokens_.take();
    const Identifier name = tokens_.expectName("a name");
    tokens_.expect(Assign, "'='", "write 'const dt = 0.1'");
    return {name, parseExpression(tokens_)};
  }

  Assignment parseAssignment() {
    Assignment assignment;
    assignment.isOutput = tokens_.atKeyword("output");
    if (assignment.isOutput) tokens_.take();
    do {
      Target& target = assignment.targets.emplace_back();
      target.name = tokens_.expectName(assignment.targets.size() == 1 ? "a statement" : "a name");
      target.primed = tokens_.accept(Prime);
      if (target.primed && assignment.isOutput) {
        throw SourceError(target.name.span.through(tokens_.previous().span), "an output needs a name of its own",
                          fmt::format("write {0}' = ... and then output y = {0}'", target.name.text));
      }
    } while (tokens_.accept(Comma));
    tokens_.expect(Assign, "'='", assignmentHint(assignment));
    assignment.value = parseExpression(tokens_);
    return assignment;
  }

  std::string_view assignmentHint(const Assignment& assignment) const {
    if (assignment.isOutput) return "write 'output y = expression'; its shape follows from the expression";
    if (tokens_.at(Colon)) return "a declaration starts with input, static, param or state";
    if (tokens_.at(OpenBracket)) return "part of a vector cannot be assigned, and a state's next value is written h'";
    if (tokens_.at(Dot)) return "a name has no '.' in it";
    return "a statement names a value, as in 'a = tanh(x)'";
  }

  TokenCursor tokens_;
};

}  // namespace

Definitions parse(const SourceFile& file) { return Parser(file).run(); }

}  // namespace rnnc::frontend

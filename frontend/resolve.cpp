#include <fmt/ranges.h>

#include "frontend/builtins.h"
#include "frontend/diagnostic.h"
#include "frontend/foreign_functions.h"
#include "frontend/stages.h"

namespace rnnc::frontend {
namespace {

using Definition = Definitions::value_type;

const Identifier& nameOf(const Definition& definition) {
  return std::visit([](const auto& named) -> const Identifier& { return named.name; }, definition);
}

int lineOf(Span span) { return span.position().line; }

/// What a name means inside one cell or function.
struct Local {
  enum class Kind { Size, Const, Parameter, Value, State, Layer };

  Kind kind = Kind::Value;
  Span definedAt;
  const LayerDecl* layer = nullptr;
  /// Where a state got its next value, or a layer was called.
  std::optional<Span> usedAt;
};

// What the built-in functions leave to the caller, where other libraries take another argument.
const std::map<std::string_view, std::string_view> kArityRemarks = {
    {"layer_norm", ", then multiply by any gain and add any bias; name the epsilon, as in 'eps = 1e-6'"},
    {"rms_norm", ", then multiply by any gain; name the epsilon, as in 'eps = 1e-6'"},
    {"log", ", and divide by 'log(b)' for the base b"},
    {"max", ", or 'amax(v)' for a vector's largest element"},
    {"min", ", or 'amin(v)' for a vector's smallest element"},
    {"relu", ", or 'leaky_relu(v, slope)' for a leaky one"},
    {"softplus", ", or 'softplus(beta * v) / beta' for another beta"},
    {"sum", " or 'sum(v, axis = 0)' for a sum over an axis, or 'a + b' for that of two values"},
    {"mean", " or 'mean(v, axis = 0)' for a mean over an axis, or '(a + b) / 2' for that of two values"},
};

class Resolver {
 public:
  Resolver(Definitions& definitions, const Definitions& library) : definitions_(definitions) {
    for (const Definition& definition : library) {
      if (!nameOf(definition).text.starts_with('_')) globals_[nameOf(definition).text] = &definition;
    }
  }

  void run() {
    for (Definition& definition : definitions_) {
      const Identifier& name = nameOf(definition);
      const auto earlier = globals_.find(name.text);
      if (earlier != globals_.end() && nameOf(*earlier->second).span.file == name.span.file) {
        throw redefinition(name, nameOf(*earlier->second).span, "give one of them another name");
      }
      locals_.clear();
      cell_ = std::get_if<Cell>(&definition);
      std::visit([&](auto& alternative) { resolve(alternative); }, definition);
      globals_[name.text] = &definition;
    }
  }

 private:
  // Definitions and statements

  void resolve(Function& function) {
    for (Expr& byDefault : function.defaults) checkNumber(byDefault, "a default", "a default is a number");
    for (const Identifier& parameter : function.parameters) define(parameter, Local::Kind::Parameter);
    resolve(function.body);
  }

  void resolve(Cell& cell) {
    for (SizeDecl& size : cell.sizes) {
      if (size.byDefault) checkInteger(*size.byDefault);
      define(size.name, Local::Kind::Size);
    }
    for (Statement& statement : cell.statements) std::visit([&](auto& each) { resolve(each); }, statement);
    for (const Statement& statement : cell.statements) checkUsed(statement);
  }

  void resolve(TensorDecl& tensor) {
    for (const Expr& dimension : tensor.dimensions) checkInteger(dimension);
    if (tensor.scale) {
      checkNumber(*tensor.scale, fmt::format("the initial value of '{}'", tensor.name.text),
                  tensor.kind == TensorDecl::Kind::State
                      ? "a state starts from a number, or from a tensor that the caller passes under its name"
                      : "a param starts from a number, xavier, orthogonal, uniform(a) or normal(s)");
    }
    const bool isState = tensor.kind == TensorDecl::Kind::State;
    define(tensor.name, isState ? Local::Kind::State : Local::Kind::Value);
    cell_->holdsState |= isState;
    if (tensor.isArgument()) cell_->arguments.push_back(&tensor);
  }

  void check(const LayerDecl::Modifier& modifier) {
    if (modifier.kind == LayerDecl::Modifier::Kind::Reverse) return;
    if (const Cell* hiding = std::get_if<Cell>(findGlobal(modifier.word))) {
      throw SourceError(
          modifier.span,
          fmt::format("the cell '{}' on line {} hides the modifier", modifier.word.text, lineOf(hiding->name.span)),
          "give that cell another name");
    }
    checkInteger(modifier.count);
  }

  void resolve(LayerDecl& layer) {
    for (const LayerDecl::Modifier& modifier : layer.modifiers) check(modifier);
    layer.cell = &findCell(layer.cellName);
    const std::vector<SizeDecl>& sizes = layer.cell->sizes;
    const auto names = llvm::map_to_vector(sizes, [](const SizeDecl& size) { return std::string(size.name.text); });
    const std::string hint = fmt::format("write '{}({})'", layer.cellName.text, fmt::join(names, ", "));
    layer.given.resize(std::max(sizes.size(), layer.sizes.size()));
    for (const auto& [position, size] : llvm::enumerate(layer.sizes)) {
      const bool isNamed = size.kind == Expr::Kind::Keyword;
      const size_t index = isNamed ? llvm::find(names, size.name.text) - names.begin() : position;
      if (isNamed && (index == names.size() || layer.given[index])) {
        throw SourceError(
            size.name.span,
            fmt::format("'{}' {} '{}'", layer.cellName.text,
                        index == names.size() ? "has no size" : "is already given its size", size.name.text),
            hint);
      }
      layer.given[index] = isNamed ? &size.operands.front() : &size;
    }
    const bool namesSizes = !layer.sizes.empty() && layer.sizes.back().kind == Expr::Kind::Keyword;
    for (auto [size, given] : llvm::zip(sizes, layer.given)) {
      if (namesSizes && !given && !size.byDefault)
        throw SourceError(layer.span,
                          fmt::format("'{}' is not given its size '{}'", layer.cellName.text, size.name.text), hint);
    }
    const auto isSet = [](const SizeDecl& size, const Expr* given) { return given || size.byDefault; };
    if (!llvm::all_of_zip(sizes, layer.given, isSet)) {
      throw SourceError(layer.span,
                        fmt::format("'{}' takes {}, but is given {}", layer.cellName.text,
                                    countOf(std::ssize(sizes), "size"), layer.sizes.size()),
                        hint);
    }
    for (const Expr* size : layer.given) {
      if (size) checkInteger(*size);
    }
    define(layer.name, Local::Kind::Layer).layer = &layer;
    cell_->holdsState |= layer.holdsState();
  }

  void resolve(ConstDecl& constant) {
    checkNumber(constant.value, fmt::format("the const '{}'", constant.name.text),
                "a const is a number, which may be computed from sizes and the consts above it");
    define(constant.name, Local::Kind::Const);
  }

  void resolve(Assignment& assignment) {
    resolve(assignment.value);
    for (const Target& target : assignment.targets) {
      const Identifier& name = target.name;
      if (target.primed) {
        Local& state = findState(name);
        if (state.usedAt) {
          throw SourceError(
              name.span,
              fmt::format("the state '{}' already got its next value on line {}", name.text, lineOf(*state.usedAt)),
              "a state gets it exactly once; give the earlier result another name");
        }
        state.usedAt = name.span;
        continue;
      }
      if (const Local* local = findLocal(name); local && local->kind == Local::Kind::State) {
        throw SourceError(name.span,
                          fmt::format("'{}' is already the state on line {}", name.text, lineOf(local->definedAt)),
                          assignment.isOutput ? "an output needs a name of its own; final states are returned anyway"
                                              : fmt::format("write {}' = ... to give it its next value", name.text));
      }
      define(name, Local::Kind::Value);
      if (assignment.isOutput) cell_->outputs.push_back(name);
    }
  }

  void checkUsed(const Statement& statement) {
    const auto* tensor = std::get_if<TensorDecl>(&statement);
    if (tensor && tensor->kind == TensorDecl::Kind::State && !findLocal(tensor->name)->usedAt) {
      throw SourceError(tensor->name.span, fmt::format("the state '{}' never gets a next value", tensor->name.text),
                        fmt::format("add a line {}' = ...", tensor->name.text));
    }
    const auto* layer = std::get_if<LayerDecl>(&statement);
    if (layer && layer->holdsState() && !findLocal(layer->name)->usedAt) {
      throw SourceError(layer->name.span,
                        fmt::format("the layer '{}' holds state, but is never called", layer->name.text),
                        "call it exactly once, or remove it");
    }
  }

  // Expressions

  void resolve(Expr& expr) {
    if (expr.kind == Expr::Kind::Name) return checkValue(expr.name);
    if (expr.kind == Expr::Kind::Next) return checkNext(expr);
    if (expr.kind == Expr::Kind::Call) resolveCall(expr);
    if (expr.builtin) return resolveArguments(expr);
    if (expr.kind == Expr::Kind::List)
      throw SourceError(expr.span, "a list cannot stand here", "join values with 'concat(a, b)'");
    if (expr.kind == Expr::Kind::String)
      throw SourceError(expr.span, "a string cannot stand here", "only 'einsum' and the 'mode' of 'pad' take one");
    if (expr.kind == Expr::Kind::Keyword)
      throw SourceError(expr.name.span, "only a function takes named arguments", "pass them in the order declared");
    if (expr.function) {
      for (Expr& argument : expr.operands)
        resolve(argument.kind == Expr::Kind::Keyword ? argument.operands.front() : argument);
      return;
    }
    for (Expr& operand : expr.operands) {
      const bool isIndex = expr.kind == Expr::Kind::Subscript && &operand != &expr.operands.front();
      if (isIndex && operand.kind == Expr::Kind::Name && operand.name.text == "None" && !findLocal(operand.name)) {
        operand.kind = Expr::Kind::NewAxis;
      } else if (expr.kind != Expr::Kind::Range) {
        resolve(operand);
      } else if (operand.kind != Expr::Kind::Absent) {
        checkInteger(operand);
      }
    }
  }

  void resolveArguments(Expr& call) {
    const Builtin& builtin = *call.builtin;
    std::set<std::string_view> seen;
    for (auto [position, argument] : llvm::enumerate(call.operands)) {
      if (argument.kind != Expr::Kind::Keyword) {
        if (builtin.name == "einsum" && position == 0) {
          checkString(argument, R"(write einsum("ij,j->i", M, v))");
        } else if (!builtin.takesValueAt(position) ||
                   (builtin.name == "take" && position == 1 && argument.kind == Expr::Kind::List)) {
          checkIntegers(argument);
        } else {
          resolve(argument);
        }
        continue;
      }
      const std::string_view name = argument.name.text;
      const std::vector<std::string> known = builtin.keywordNames();
      if (!llvm::is_contained(known, name)) {
        const std::string hint = known.empty() ? fmt::format("write '{}({})'", builtin.name, builtin.parameters)
                                               : suggest(name, known, "it takes only " + listOf(known));
        throw SourceError(argument.name.span, fmt::format("'{}' has no named argument '{}'", builtin.name, name), hint);
      }
      if (!seen.insert(name).second) throw SourceError(argument.name.span, fmt::format("'{}' is given twice", name));
      Expr& value = argument.operands.front();
      if (name == "mode") {
        checkString(value, R"(write mode = "reflect")");
      } else {
        name == "eps" || name == "value" ? resolve(value) : checkIntegers(value);
      }
    }
  }

  void checkIntegers(const Expr& expr) {
    if (expr.kind != Expr::Kind::List) return checkInteger(expr);
    for (const Expr& item : expr.operands) checkIntegers(item);
  }

  static void checkString(const Expr& expr, const std::string& hint) {
    if (expr.kind != Expr::Kind::String)
      throw SourceError(expr.span, fmt::format("{} is not a string", quote(expr.span, "this")), hint);
  }

  void checkValue(const Identifier& name) {
    const Local* local = findLocal(name);
    if (local && local->kind != Local::Kind::Layer) return;
    if (!local && definitionBelow(name)) throw undefined(name, {});
    const Definition* global = findGlobal(name);
    if (local || (global && std::holds_alternative<Function>(*global)) || findBuiltin(name.text)) {
      throw SourceError(name.span, fmt::format("'{}' is a {}, not a value", name.text, local ? "layer" : "function"),
                        fmt::format("call it, as in {}(x)", name.text));
    }
    throw undefined(name, localNames());
  }

  void checkNext(const Expr& expr) {
    if (findState(expr.name).usedAt) return;
    throw SourceError(expr.span, fmt::format("the next value of '{}' is read before it is given", expr.name.text),
                      fmt::format("read the old value {0}, or move this below the line {0}' = ...", expr.name.text));
  }

  void resolveCall(Expr& call) {
    const Identifier& name = call.name;
    if (Local* local = findLocal(name)) return resolveLayerCall(call, *local);
    if (const Definition* global = findGlobal(name)) {
      call.function = std::get_if<Function>(global);
      if (!call.function) {
        throw SourceError(name.span, fmt::format("'{}' is a cell, which cannot be called directly", name.text),
                          fmt::format("declare 'layer l = {}(...)' with its sizes, and call 'l'", name.text));
      }
      return checkFunctionCall(call);
    }
    call.builtin = findBuiltin(name.text);
    if (!call.builtin) {
      const std::optional<std::string> formula = hintForForeignFunction(name.text);
      if (formula) throw undefined(name, {}, *formula);
      throw undefined(name, callableNames(),
                      "there is no such built-in function; define it with 'fn' above, or declare a layer");
    }
    checkArity(call, std::clamp<int64_t>(positionalsOf(call), call.builtin->fewest, call.builtin->most),
               call.builtin->parameters);
  }

  static void checkFunctionCall(const Expr& call) {
    const auto names = llvm::map_to_vector(call.function->parameters, [](const Identifier& each) { return each.text; });
    const int64_t needed = std::ssize(names) - std::ssize(call.function->defaults), positionals = positionalsOf(call);
    const std::string parameters = llvm::join(names, ", "),
                      hint = fmt::format("write '{}({})'", call.name.text, parameters);
    if (positionals == std::ssize(call.operands) || positionals > std::ssize(names))
      return checkArity(call, std::clamp<int64_t>(positionals, needed, std::ssize(names)), parameters);
    std::set<std::string_view> given(names.begin(), names.begin() + positionals);
    for (const Expr& argument : llvm::drop_begin(call.operands, positionals)) {
      const auto& [name, span] = argument.name;
      if (!llvm::is_contained(names, name))
        throw SourceError(span, fmt::format("'{}' has no named argument '{}'", call.name.text, name), hint);
      if (!given.insert(name).second) throw SourceError(span, fmt::format("'{}' is given twice", name));
    }
    for (const std::string_view name : llvm::ArrayRef(names).take_front(needed)) {
      if (!given.contains(name))
        throw SourceError(call.span, fmt::format("'{}' is not given its argument '{}'", call.name.text, name), hint);
    }
  }

  static void resolveLayerCall(const Expr& call, Local& layer) {
    const Identifier& name = call.name;
    if (layer.kind != Local::Kind::Layer) {
      throw SourceError(
          name.span,
          fmt::format("'{}' is the value defined on line {}, and cannot be called", name.text, lineOf(layer.definedAt)),
          findBuiltin(name.text) ? "it hides the built-in function, so give it another name"
                                 : "a product needs its '*' or '@'");
    }
    if (layer.layer->holdsState() && layer.usedAt) {
      throw SourceError(name.span,
                        fmt::format("the layer '{}' holds state, and was already called on line {}", name.text,
                                    lineOf(*layer.usedAt)),
                        "name the result of that call and use it again, or declare a second layer");
    }
    if (layer.layer->cell->outputs.empty()) {
      throw SourceError(name.span, fmt::format("the layer '{}' has no output", name.text),
                        fmt::format("add 'output y = ...' to the cell '{}'", layer.layer->cell->name.text));
    }
    layer.usedAt = name.span;
    const auto parameters =
        llvm::map_to_vector(layer.layer->cell->arguments, [](const TensorDecl* each) { return each->name.text; });
    checkArity(call, std::ssize(parameters), llvm::join(parameters, ", "));
  }

  static int64_t positionalsOf(const Expr& call) {
    return llvm::count_if(call.operands, [](const Expr& each) { return each.kind != Expr::Kind::Keyword; });
  }

  static void checkArity(const Expr& call, int64_t arity, std::string_view parameters) {
    if ((call.builtin ? positionalsOf(call) : std::ssize(call.operands)) == arity) return;
    std::string hint = fmt::format("write '{}({})'", call.name.text, parameters);
    if (call.builtin && kArityRemarks.contains(call.name.text)) hint += kArityRemarks.at(call.name.text);
    throw SourceError(
        call.span,
        fmt::format("'{}' takes {}, but is given {}", call.name.text, countOf(arity, "argument"), positionalsOf(call)),
        hint);
  }

  static bool isArithmetic(const Expr& expr) {
    return expr.kind == Expr::Kind::Negate ||
           (expr.kind == Expr::Kind::Chain && expr.operators.front().kind < TokenKind::Less);
  }

  // A function's parameter may turn out to be a size. Its call decides.
  void checkInteger(const Expr& expr) {
    if (isArithmetic(expr)) {
      for (const Expr& operand : expr.operands) checkInteger(operand);
      return;
    }
    if (expr.kind == Expr::Kind::Number && expr.number == std::floor(expr.number)) return;
    if (expr.kind == Expr::Kind::Name) {
      const Local* local = findLocal(expr.name);
      if (!local)
        throw undefined(expr.name, localNames(), "sizes are listed after the cell's name, as in 'cell C(I, H)'");
      if (local->kind == Local::Kind::Size || local->kind == Local::Kind::Parameter) return;
    }
    throw SourceError(expr.span, fmt::format("{} is not a size or a whole number", quote(expr.span, "this")),
                      "only sizes, whole numbers, + - * / and brackets can stand here");
  }

  void checkNumber(Expr& expr, const std::string& role, const std::string& hint) {
    if (expr.kind == Expr::Kind::Number) return;
    const Local* local = findLocal(expr.name);
    if (expr.kind == Expr::Kind::Name && local && local->kind <= Local::Kind::Const) return;
    const bool isFunction = expr.kind == Expr::Kind::Call && !local && !findGlobal(expr.name) &&
                            llvm::is_contained<std::string_view>({"sqrt", "rsqrt", "exp", "log"}, expr.name.text);
    if (isFunction) resolveCall(expr);
    if (isFunction || isArithmetic(expr)) {
      for (Expr& operand : expr.operands) checkNumber(operand, role, hint);
      return;
    }
    throw SourceError(expr.span, fmt::format("{} cannot be {}", quote(expr.span, "this"), role), hint);
  }

  // Names

  static SourceError redefinition(const Identifier& name, Span earlier, std::string hint) {
    return {name.span, fmt::format("'{}' is already defined on line {}", name.text, lineOf(earlier)), std::move(hint)};
  }

  Local& define(const Identifier& name, Local::Kind kind) {
    const auto [place, isNew] = locals_.try_emplace(name.text);
    Local& local = place->second;
    if (!isNew) throw redefinition(name, local.definedAt, "a name is defined once, so choose another");
    local.kind = kind;
    local.definedAt = name.span;
    return local;
  }

  Local* findLocal(const Identifier& name) {
    const auto found = locals_.find(name.text);
    return found == locals_.end() ? nullptr : &found->second;
  }

  const Definition* findGlobal(const Identifier& name) const {
    const auto found = globals_.find(name.text);
    return found == globals_.end() ? nullptr : found->second;
  }

  Local& findState(const Identifier& name) {
    Local* local = findLocal(name);
    if (local && local->kind == Local::Kind::State) return *local;
    if (!local) throw undefined(name, localNames(), fmt::format("declare 'state {}: [N]' above this line", name.text));
    throw SourceError(name.span, fmt::format("'{}' is not a state, so it has no next value", name.text),
                      "a prime follows only the name of a state; a transpose is transpose(M)");
  }

  const Cell& findCell(const Identifier& name) const {
    const Definition* global = findGlobal(name);
    if (const Cell* cell = std::get_if<Cell>(global)) return *cell;
    if (global) {
      throw SourceError(name.span, fmt::format("'{}' is a function, not a cell", name.text), "call it without a layer");
    }
    const std::vector<std::string> cells = globalNames<Cell>();
    const std::string hint = name.text == "reverse" ? "write 'reverse Cell(I, H)'" : "the cells are " + listOf(cells);
    // PyTorch's LSTMCell is the library's Lstm.
    llvm::StringRef stem = name.text;
    stem.consume_back("Cell");
    throw undefined(name, {}, suggest(stem, cells, hint));
  }

  /// Where a name that is not visible yet is defined, in this cell or in this file.
  std::optional<Span> definitionBelow(const Identifier& name) const {
    std::vector<Identifier> names;
    for (const Statement& statement : cell_ ? llvm::ArrayRef(cell_->statements) : llvm::ArrayRef<Statement>()) {
      if (const auto* tensor = std::get_if<TensorDecl>(&statement)) names.push_back(tensor->name);
      if (const auto* layer = std::get_if<LayerDecl>(&statement)) names.push_back(layer->name);
      if (const auto* constant = std::get_if<ConstDecl>(&statement)) names.push_back(constant->name);
      if (const auto* assignment = std::get_if<Assignment>(&statement)) {
        for (const Target& target : assignment->targets) {
          if (!target.primed) names.push_back(target.name);
        }
      }
    }
    if (!findGlobal(name)) {
      for (const Definition& definition : definitions_) names.push_back(nameOf(definition));
    }
    const auto found = std::ranges::find(names, name.text, &Identifier::text);
    return found == names.end() ? std::nullopt : std::optional(found->span);
  }

  SourceError undefined(const Identifier& name, llvm::ArrayRef<std::string> known, std::string hint = {}) const {
    if (const std::optional<Span> below = definitionBelow(name)) {
      if (below->begin <= name.span.begin) {
        return {name.span, fmt::format("'{}' is used in its own definition", name.text),
                "there is no recursion; a value that carries over from the last step is a state"};
      }
      return {name.span, fmt::format("'{}' is used before its definition on line {}", name.text, lineOf(*below)),
              "move the definition above this line"};
    }
    if (hint.empty()) hint = cell_ ? "define it above this line" : "a function sees only its arguments, so pass it in";
    // As with i and I, a letter in the other case is more likely to be another value than a slip.
    const bool isShort = name.text.size() < 3;
    return {name.span, fmt::format("'{}' is not defined", name.text), isShort ? hint : suggest(name.text, known, hint)};
  }

  template <typename T>
  std::vector<std::string> globalNames() const {
    std::vector<std::string> names;
    for (const auto& [name, definition] : globals_) {
      if (std::holds_alternative<T>(*definition)) names.emplace_back(name);
    }
    return names;
  }

  std::vector<std::string> localNames() const {
    const auto names = llvm::make_first_range(locals_);
    return {names.begin(), names.end()};
  }

  std::vector<std::string> callableNames() const {
    std::vector<std::string> names = globalNames<Function>();
    for (const auto& [name, local] : locals_) {
      if (local.kind == Local::Kind::Layer) names.emplace_back(name);
    }
    for (const Builtin& builtin : builtins()) {
      if (!llvm::is_contained(names, builtin.name)) names.emplace_back(builtin.name);
    }
    return names;
  }

  Definitions& definitions_;
  std::map<std::string_view, const Definition*> globals_;
  std::map<std::string_view, Local> locals_;
  /// Null in a function.
  Cell* cell_ = nullptr;
};

}  // namespace

void resolve(Definitions& definitions, const Definitions& library) { Resolver(definitions, library).run(); }

}  // namespace rnnc::frontend

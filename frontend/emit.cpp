#include "frontend/arithmetic.h"
#include "frontend/builtins.h"
#include "frontend/diagnostic.h"
#include "frontend/instance.h"
#include "frontend/limits.h"
#include "frontend/operand.h"
#include "frontend/stages.h"
#include "ir/rnn/dependences.h"

namespace rnnc::frontend {
namespace {

using mlir::Value;
using Operands = llvm::SmallVector<Operand, 3>;

/// One inlined copy of a cell or function.
struct Scope {
  /// For a function, the instance that calls it.
  const Instance* instance = nullptr;
  /// The call of the innermost reversed layer around it.
  std::optional<Span> reversedAt;
  std::map<std::string_view, Operand> values;
  std::map<std::string_view, Value> nextValues;
};

class Emitter {
 public:
  explicit Emitter(mlir::MLIRContext& context) : builder_(mlir::UnknownLoc::get(&context), &context) {}

  mlir::OwningOpRef<mlir::ModuleOp> run(const Instance& entry) {
    const Cell& cell = *entry.cell;
    mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(at(cell.name.span).getLoc());
    builder_.setInsertionPointToEnd(module->getBody());
    auto model = rnn::ModelOp::create(builder_, builder_.getStringAttr(cell.name.text), sizesOf(entry), nullptr);
    builder_.createBlock(&model.getRegion());
    declareTensors(entry);
    Scope scope;
    scope.instance = &entry;
    const Operands outputs = inlineCell(scope);
    for (auto [name, output] : llvm::zip(cell.outputs, outputs)) {
      const Value value = vectorOf(output);
      rnn::OutputOp::create(at(name.span), name.text, value);
    }
    for (auto initial : llvm::to_vector(model.getOps<rnn::InitialOp>())) {
      rnn::FinalOp::create(builder_, initial.getLoc(), initial.getTensor(), finals_.at(initial));
    }
    if (const auto knot = rnn::Dependences(model).findKnot()) refuse(*knot);
    return module;
  }

 private:
  [[noreturn]] void refuse(rnn::Dependences::Knot knot) const {
    auto inner = mlir::dyn_cast<rnn::StateOp>(knot.through);
    if (!inner) {
      const Span call = sites_.at(knot.through);
      throw SourceError(call,
                        fmt::format("the state '{}' depends on itself through {}", nameOf(knot.state).str(),
                                    quote(call, "this call")),
                        "'first' and 'last' are known only once their argument has run over the whole sequence");
    }
    // The later state belongs to the inner layer, if one holds the other. But only a reversed layer can take the blame.
    if (!sites_.contains(inner)) std::swap(knot.state, inner);
    throw SourceError(sites_.at(inner),
                      fmt::format("the state '{}' depends on itself through '{}', which runs the other way",
                                  nameOf(knot.state).str(), nameOf(inner).str()),
                      "each would need the other's later steps; feed a reversed layer only what does not depend on it");
  }

  // Locations

  /// The builder, set to `span`. Inside a library cell it keeps the place of the user's call.
  mlir::ImplicitLocOpBuilder& at(Span span) {
    if (!span.file->isLibrary()) {
      const Position position = span.position();
      builder_.setLoc(
          mlir::FileLineColLoc::get(builder_.getStringAttr(span.file->name()), position.line, position.column));
    }
    return builder_;
  }

  /// A value keeps its first name.
  Value named(Value value, const std::string& name) {
    if (rnn::nameOf(value.getLoc()).empty()) {
      value.getDefiningOp()->setLoc(mlir::NameLoc::get(builder_.getStringAttr(name), value.getLoc()));
    }
    return value;
  }

  // Tensors

  mlir::ArrayAttr sizesOf(const Instance& entry) {
    llvm::SmallVector<mlir::Attribute> pairs;
    for (const SizeDecl& size : entry.cell->sizes) {
      pairs.push_back(builder_.getArrayAttr(
          {builder_.getStringAttr(size.name.text), builder_.getI64IntegerAttr(entry.sizes.at(size.name.text).value)}));
    }
    return pairs.empty() ? nullptr : builder_.getArrayAttr(pairs);
  }

  void declareTensors(const Instance& instance) {
    for (const Statement& statement : instance.cell->statements) {
      if (const auto* layer = std::get_if<LayerDecl>(&statement)) {
        at(layer->span);
        declareTensors(*instance.layers.at(layer->name.text));
      }
      const auto* declaration = std::get_if<TensorDecl>(&statement);
      if (!declaration || (declaration->isArgument() && instance.layer)) continue;
      const Instance::Tensor& tensor = instance.tensors.at(declaration->name.text);
      const std::string name = instance.qualify(declaration->name.text);
      tensors_[&tensor] = named(declare(*declaration, tensor, name), name);
    }
  }

  Value declare(const TensorDecl& declaration, const Instance::Tensor& tensor, const std::string& name) {
    mlir::MLIRContext* context = at(declaration.name.span).getContext();
    const llvm::ArrayRef<int64_t> shape = tensor.shape;
    const auto vectorType = [&](rnn::Rate rate) -> mlir::Type { return rnn::VecType::get(context, shape[0], rate); };
    if (declaration.isArgument()) {
      const rnn::Rate rate = declaration.kind == TensorDecl::Kind::Input ? rnn::Rate::Step : rnn::Rate::Sequence;
      const mlir::Type type = declaration.isToken() ? rnn::TokenType::get(context, rate) : vectorType(rate);
      return rnn::InputOp::create(builder_, type, name, /*limit=*/nullptr);
    }
    const llvm::APFloat scale(tensor.scale);
    if (declaration.kind == TensorDecl::Kind::State) {
      return rnn::InitialOp::create(builder_, vectorType(rnn::Rate::Sequence), name, scale);
    }
    const mlir::Type type = shape.size() == 1 ? vectorType(rnn::Rate::Constant)
                                              : rnn::MatrixType::get(context, shape.size() == 3 ? shape[0] : 1,
                                                                     shape[shape.size() - 2], shape.back());
    return rnn::ParamOp::create(builder_, type, name, shape, declaration.initializer, scale);
  }

  // Statements

  /// `scope` holds a layer's arguments. Returns the outputs.
  Operands inlineCell(Scope& scope) {
    const Instance& instance = *scope.instance;
    for (const auto& [name, size] : instance.sizes) scope.values[name].number = static_cast<double>(size.value);
    for (const Statement& statement : instance.cell->statements) {
      if (const auto* tensor = std::get_if<TensorDecl>(&statement)) bind(*tensor, scope);
      if (const auto* assignment = std::get_if<Assignment>(&statement)) assign(*assignment, scope);
    }
    Operands outputs;
    for (const Identifier& name : instance.cell->outputs) outputs.push_back(scope.values.at(name.text));
    return outputs;
  }

  void bind(const TensorDecl& tensor, Scope& scope) {
    const Instance& instance = *scope.instance;
    if (tensor.isArgument() && instance.layer) return;
    Value value = tensors_.at(&instance.tensors.at(tensor.name.text));
    if (tensor.kind == TensorDecl::Kind::State) {
      auto state = rnn::StateOp::create(at(tensor.name.span), instance.direction, value);
      if (scope.reversedAt) sites_[state] = *scope.reversedAt;
      value = named(state, instance.qualify(tensor.name.text));
    }
    scope.values[tensor.name.text] = {value, 0, tensor.name.span};
  }

  void assign(const Assignment& assignment, Scope& scope) {
    const Operands results = evaluateAll(assignment.value, scope);
    if (results.size() != assignment.targets.size()) {
      throw SourceError(
          assignment.targets.front().name.span.through(assignment.targets.back().name.span),
          fmt::format("{} gives {}, but the left side has {}", quote(assignment.value.span, "the right side"),
                      countOf(std::ssize(results), "value"), countOf(std::ssize(assignment.targets), "name")),
          results.size() == 1 ? "'split(v, n)' cuts a vector into n parts" : "give each value a name");
    }
    for (auto [target, result] : llvm::zip(assignment.targets, results)) {
      if (target.primed) {
        update(target.name, result, scope);
        continue;
      }
      if (assignment.isOutput || !result.isToken()) checkVector(result);
      if (result.value) named(result.value, scope.instance->qualify(target.name.text));
      scope.values[target.name.text] = result;
    }
  }

  void update(const Identifier& name, const Operand& next, Scope& scope) {
    const Value state = scope.values.at(name.text).value;
    checkNextValue(next, name, rnn::widthOf(state));
    const std::string primed = scope.instance->qualify(name.text) + "'";
    Value value = named(vectorOf(next), primed);
    finals_[state.getDefiningOp<rnn::StateOp>().getInitial()] = rnn::NextOp::create(at(name.span), state, value);
    // h' has the length and rate of h even if its expression is shorter or slower. where(1, value, h) gives it both.
    if (value.getType() != state.getType()) {
      const Operands choice = {{nullptr, 1, name.span}, {value, 0, name.span}, {state, 0, name.span}};
      value = named(apply(rnn::Function::Where, choice, name.span), primed);
    }
    scope.nextValues[name.text] = value;
  }

  // Expressions

  Value vectorOf(const Operand& operand) {
    if (operand.value) return operand.value;
    checkFitsFloat(operand.number, operand.span);
    const Value constant = rnn::ConstantOp::create(at(operand.span), builder_.getF64FloatAttr(operand.number));
    numbers_[constant] = operand.number;
    return constant;
  }

  /// A function of numbers alone, such as exp(-100), is a number that the source spells out too.
  Value checkIfNumber(Value value, Span span) {
    auto call = value.getDefiningOp<rnn::ApplyOp>();
    if (!call || !llvm::all_of(call.getInputs(), [&](Value input) { return numbers_.contains(input); })) return value;
    const auto operands = llvm::map_to_vector(call.getInputs(), [&](Value input) { return numbers_.at(input); });
    checkFitsFloat(numbers_[value] = evaluateFunction(call.getFunction(), operands, span), span);
    return value;
  }

  llvm::SmallVector<Value> vectorsOf(llvm::ArrayRef<Operand> operands) {
    return llvm::map_to_vector(operands, [&](const Operand& operand) { return vectorOf(operand); });
  }

  Value apply(rnn::Function function, llvm::ArrayRef<Operand> operands, Span span) {
    const llvm::SmallVector<Value> inputs = vectorsOf(operands);
    return rnn::ApplyOp::create(at(span), function, inputs);
  }

  Operands evaluateAll(const Expr& expr, Scope& scope) {
    if (expr.kind != Expr::Kind::Call) return {evaluate(expr, scope)};
    Operands results = expr.builtin    ? callBuiltin(expr, scope)
                       : expr.function ? callFunction(expr, scope)
                                       : callLayer(expr, scope);
    for (Operand& result : results) result.span = expr.span;
    return results;
  }

  Operand evaluate(const Expr& expr, Scope& scope) {
    switch (expr.kind) {
      case Expr::Kind::Number: return {nullptr, expr.number, expr.span};
      case Expr::Kind::Name: {
        const Operand& known = scope.values.at(expr.name.text);
        return {known.value, known.number, expr.span};
      }
      case Expr::Kind::Next: return {scope.nextValues.at(expr.name.text), 0, expr.span};
      case Expr::Kind::Negate: return negate(expr, scope);
      case Expr::Kind::Chain: return evaluateChain(expr, scope);
      case Expr::Kind::Product: return {multiply(expr, scope), 0, expr.span};
      case Expr::Kind::Slice: return {slice(expr, scope), 0, expr.span};
      case Expr::Kind::Index: return {lookUp(expr, scope), 0, expr.span};
      case Expr::Kind::Call: break;
    }
    const Operands results = evaluateAll(expr, scope);
    if (results.size() == 1) return results.front();
    throw SourceError(expr.span,
                      fmt::format("'{}' gives {} values, but one is needed here", expr.name.text, results.size()),
                      fmt::format("name them first, as in 'a, b = {}(...)'", expr.name.text));
  }

  Operands evaluateOperands(const Expr& expr, Scope& scope) {
    Operands operands;
    for (const Expr& operand : expr.operands) operands.push_back(evaluate(operand, scope));
    return operands;
  }

  static auto sizesIn(const Scope& scope) {
    return [&scope](const Identifier& name) {
      const Operand& operand = scope.values.at(name.text);
      const std::optional<int64_t> integer = operand.isNumber() ? asInteger(operand.number) : std::nullopt;
      if (integer) return *integer;
      throw SourceError(name.span, fmt::format("'{}' is not a size or a whole number in this call", name.text),
                        "only sizes, whole numbers, + - * / and brackets can stand here");
    };
  }

  Operand negate(const Expr& expr, Scope& scope) {
    const Operand operand = evaluate(expr.operands.front(), scope);
    if (operand.isNumber()) return {nullptr, -operand.number, expr.span};
    checkVector(operand);
    return {checkIfNumber(apply(rnn::Function::Neg, operand, expr.span), expr.span), 0, expr.span};
  }

  Operand evaluateChain(const Expr& expr, Scope& scope) {
    Operand left = evaluate(expr.operands.front(), scope);
    for (auto [op, operand] : llvm::zip(expr.operators, llvm::drop_begin(expr.operands))) {
      const Operand right = evaluate(operand, scope);
      const Span whole = left.span.through(right.span);
      if (left.isNumber() && right.isNumber() && op.kind < TokenKind::Less) {
        const double number = combine(op.kind, left.number, right.number, whole);
        if (std::isfinite(number)) {
          left = {nullptr, number, whole};
          continue;
        }
      }
      checkBroadcast({left, right}, whole, op.span);
      left = {checkIfNumber(apply(functionOf(op.kind), {left, right}, op.span), whole), 0, whole};
    }
    left.span = expr.span;
    return left;
  }

  Value multiply(const Expr& expr, Scope& scope) {
    const Operands operands = evaluateOperands(expr, scope);
    const Span op = expr.operators.front().span;
    checkProduct(operands[0], operands[1], op, [&] {
      std::vector<Operand> matrices;
      for (const auto& [name, operand] : scope.values) {
        if (operand.isMatrix() && operand.span.text() == name) matrices.push_back(operand);
      }
      return matrices;
    });
    const Value vector = vectorOf(operands[1]);
    return rnn::MatmulOp::create(at(op), operands[0].value, vector);
  }

  Value lookUp(const Expr& expr, Scope& scope) {
    const Operands operands = evaluateOperands(expr, scope);
    checkLookup(operands[0], operands[1]);
    const int64_t rows = mlir::cast<rnn::MatrixType>(operands[0].value.getType()).getRows();
    auto input = operands[1].value.getDefiningOp<rnn::InputOp>();
    input.setLimit(std::min(rows, input.getLimit().value_or(rows)));
    return rnn::LookupOp::create(at(expr.span), operands[0].value, input);
  }

  Value slice(const Expr& expr, Scope& scope) {
    const Operand vector = evaluate(expr.operands[0], scope);
    const int64_t begin = evaluateInteger(expr.operands[1], sizesIn(scope));
    const int64_t end = evaluateInteger(expr.operands[2], sizesIn(scope));
    checkSlice(vector, begin, end, expr.operands[1].span.through(expr.operands[2].span));
    return slice(vectorOf(vector), begin, end - begin, expr.span);
  }

  Value slice(Value vector, int64_t offset, int64_t width, Span span) {
    return at(span).createOrFold<rnn::SliceOp>(vector, offset, width);
  }

  // Calls

  Operands split(const Expr& call, Scope& scope) {
    const Operand whole = evaluate(call.operands[0], scope);
    const int64_t count = evaluateDimension(call.operands[1], sizesIn(scope), "the number of parts");
    checkSplit(whole, count, call.span);
    if (count > kMaxInlinedTerms) {
      throw SourceError(call.span, fmt::format("{} parts are over the limit of {} terms", count, kMaxInlinedTerms),
                        "the second argument is the number of parts, not their length");
    }
    const Value vector = vectorOf(whole);
    const int64_t width = whole.width() / count;
    Operands parts;
    for (int64_t i = 0; i < count; ++i) parts.push_back({slice(vector, i * width, width, call.span), 0, call.span});
    return parts;
  }

  Operands callBuiltin(const Expr& call, Scope& scope) {
    const Builtin& builtin = *call.builtin;
    if (builtin.kind == Builtin::Kind::Split) return split(call, scope);
    const Operands arguments = evaluateOperands(call, scope);
    if (builtin.broadcasts()) checkBroadcast(arguments, call.span, call.name.span);
    int64_t total = 0;
    for (const Operand& argument : arguments) {
      checkVector(argument);
      total += argument.width();
    }
    if (builtin.kind == Builtin::Kind::Concat && total > kMaxDimension) {
      throw SourceError(call.span,
                        fmt::format("this vector has {} elements, over the limit of {}", total, kMaxDimension));
    }
    const llvm::SmallVector<Value> inputs = vectorsOf(arguments);
    const Value result = expand(builtin, inputs, scope.instance->direction, at(call.span));
    if (auto pick = result.getDefiningOp<rnn::PickOp>()) sites_.try_emplace(pick, call.span);
    return {{checkIfNumber(result, call.span), 0, call.span}};
  }

  Operands callFunction(const Expr& call, Scope& caller) {
    Scope scope;
    scope.instance = caller.instance;
    for (auto [parameter, argument] : llvm::zip(call.function->parameters, call.operands)) {
      Operand& bound = scope.values[parameter.text] = evaluate(argument, caller);
      bound.span = parameter.span;
    }
    try {
      return evaluateAll(call.function->body, scope);
    } catch (SourceError& error) {
      error.reachedThrough(call.span, fmt::format("in this call of '{}'", call.name.text));
      throw;
    }
  }

  Operands callLayer(const Expr& call, Scope& caller) {
    const Instance& instance = *caller.instance->layers.at(call.name.text);
    Scope scope;
    scope.instance = &instance;
    scope.reversedAt = instance.layer->reversed ? call.span : caller.reversedAt;
    for (auto [parameter, expr] : llvm::zip(instance.cell->arguments, call.operands)) {
      const Operand& argument = scope.values[parameter->name.text] = evaluate(expr, caller);
      const llvm::ArrayRef<int64_t> shape = instance.tensors.at(parameter->name.text).shape;
      checkArgument(argument, call.name.text, *parameter, shape.empty() ? 0 : shape.front());
    }
    at(call.span);
    try {
      return inlineCell(scope);
    } catch (SourceError& error) {
      error.reachedThrough(call.span, instance.describe());
      throw;
    }
  }

  mlir::ImplicitLocOpBuilder builder_;
  llvm::DenseMap<const Instance::Tensor*, Value> tensors_;
  /// By initial state.
  llvm::DenseMap<Value, Value> finals_;
  llvm::DenseMap<Value, double> numbers_;
  /// For each rnn.pick, the call of `first` or `last`. For each rnn.state, that of any layer that set its direction.
  llvm::DenseMap<mlir::Operation*, Span> sites_;
};

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> emitModel(mlir::MLIRContext& context, const Instance& entry) {
  return Emitter(context).run(entry);
}

}  // namespace rnnc::frontend

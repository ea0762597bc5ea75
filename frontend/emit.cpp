#include "frontend/along.h"
#include "frontend/arithmetic.h"
#include "frontend/builtins.h"
#include "frontend/diagnostic.h"
#include "frontend/instance.h"
#include "frontend/layer_call.h"
#include "frontend/limits.h"
#include "frontend/stages.h"
#include "ir/rnn/dependences.h"

namespace rnnc::frontend {
namespace {

using mlir::Value;
using Modifier = LayerDecl::Modifier;

/// One inlined copy of a cell or function.
struct Scope {
  /// For a function, the instance that calls it.
  const Instance* instance = nullptr;
  /// The call of the innermost reversed layer around it.
  std::optional<Span> reversedAt;
  std::map<std::string_view, Operand> values, nextValues;
};

class Emitter {
 public:
  explicit Emitter(mlir::MLIRContext& context) : builder_(&context) {}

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
      if (output.rank() > kMaxAxes) {
        throw SourceError(name.span, fmt::format("the output '{}' has {}, but can have at most {} axes", name.text,
                                                 describe(output.shape), kMaxAxes));
      }
      // A param may be larger than any other value.
      if (output.rate() != rnn::Rate::Step && llvm::product_of(output.shape) > kMaxDimension) {
        throw SourceError(name.span, fmt::format("the output '{}' has {}, over the limit of {} elements", name.text,
                                                 describe(output.shape), kMaxDimension));
      }
      const Value value = at(name.span).floatsOf(output);
      rnn::OutputOp::create(at(name.span), name.text, value, shapeAttribute(output.shape, output.isToken()),
                            output.isToken());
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

  ValueWriter& at(Span span) {
    builder_.at(span);
    return builder_;
  }

  /// A value keeps its first name.
  Value named(Value value, const std::string& name) {
    if (rnn::nameOf(value.getLoc()).empty()) {
      value.getDefiningOp()->setLoc(rnn::withName(value.getLoc(), name));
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

  /// Null for the shape that a tensor has without it.
  mlir::DenseI64ArrayAttr shapeAttribute(llvm::ArrayRef<int64_t> shape, bool isToken) {
    return shape.size() == (isToken ? 0 : 1) ? nullptr : builder_.getDenseI64ArrayAttr(shape);
  }

  void declareTensors(const Instance& instance) {
    for (const Statement& statement : instance.cell->statements) {
      if (const auto* layer = std::get_if<LayerDecl>(&statement)) {
        at(layer->span);
        for (const Instance& copy : instance.layers.at(layer->name.text).copies) declareTensors(copy);
      }
      const auto* declaration = std::get_if<TensorDecl>(&statement);
      if (!declaration || (declaration->isArgument() && instance.layer)) continue;
      const Instance::Tensor& tensor = instance.tensors.at(declaration->name.text);
      const bool isState = declaration->kind == TensorDecl::Kind::State;
      if (isState && (instance.alongs > 0 || llvm::is_contained(tensor.shape, 0))) continue;
      Shape shape = isState ? instance.lead : Shape();
      shape.append(tensor.shape);
      const std::string name = instance.qualify(declaration->name.text);
      tensors_[&tensor] = named(declare(*declaration, shape, tensor.scale, name), name);
    }
  }

  Value declare(const TensorDecl& declaration, const Shape& shape, double scale, const std::string& name) {
    mlir::MLIRContext* context = at(declaration.name.span).getContext();
    const auto vectorType = [&](rnn::Rate rate) -> mlir::Type {
      return rnn::VecType::get(context, llvm::product_of(shape), rate);
    };
    const bool isToken = declaration.isToken();
    if (declaration.isArgument()) {
      const rnn::Rate rate = declaration.kind == TensorDecl::Kind::Input ? rnn::Rate::Step : rnn::Rate::Sequence;
      const mlir::Type type = isToken ? rnn::TokenType::get(context, rate) : vectorType(rate);
      return rnn::InputOp::create(builder_, type, name, /*limit=*/nullptr, shapeAttribute(shape, isToken));
    }
    if (declaration.kind == TensorDecl::Kind::State) {
      return rnn::InitialOp::create(builder_, vectorType(rnn::Rate::Sequence), name, llvm::APFloat(scale),
                                    shapeAttribute(shape, isToken), isToken, /*limit=*/nullptr);
    }
    const mlir::Type type = shape.size() == 1 ? vectorType(rnn::Rate::Constant) : rnn::matrixOf(context, shape);
    return rnn::ParamOp::create(builder_, type, name, shape, declaration.initializer, llvm::APFloat(scale));
  }

  // Statements

  /// `scope` holds a layer's arguments. Returns the outputs.
  Operands inlineCell(Scope& scope) {
    const Instance& instance = *scope.instance;
    for (const auto& [name, size] : instance.sizes) scope.values[name].number = static_cast<double>(size.value);
    for (const auto& [name, number] : instance.constants) scope.values[name].number = number;
    for (const Statement& statement : instance.cell->statements) {
      if (const auto* tensor = std::get_if<TensorDecl>(&statement)) bind(*tensor, scope);
      if (const auto* assignment = std::get_if<Assignment>(&statement)) assign(*assignment, scope);
    }
    Operands outputs;
    for (const Identifier& name : instance.cell->outputs) outputs.push_back(scope.values.at(name.text));
    return outputs;
  }

  void bind(const TensorDecl& declaration, Scope& scope) {
    const Instance& instance = *scope.instance;
    if (declaration.isArgument() && instance.layer) return;
    const Instance::Tensor& tensor = instance.tensors.at(declaration.name.text);
    const Span span = declaration.name.span;
    Operand& bound = scope.values[declaration.name.text] = {tensors_.lookup(&tensor), 0, span, tensor.shape};
    const bool isState = declaration.kind == TensorDecl::Kind::State;
    if (declaration.isToken()) {
      bound.token = builder_.addToken(bound.value ? bound.value.getDefiningOp() : nullptr,
                                      isState ? std::llround(tensor.scale) + 1 : 0, span);
      if (isState) bound.token->keepBelow(kMaxDimension, span);
    }
    if (!isState || bound.isEmpty()) return;
    bound.lead = instance.lead;
    const int64_t width = llvm::product_of(bound.lead) * llvm::product_of(bound.shape);
    const int64_t parts = instance.alongs > 0 ? instance.lead.front() : 0;
    const Value initial = parts ? at(span).filled(tensor.scale, width / parts) : bound.value;
    auto state = rnn::StateOp::create(at(span), instance.direction, initial, parts);
    if (instance.alongs > 1) state.setDepth(instance.alongs);
    if (scope.reversedAt) sites_[state] = *scope.reversedAt;
    bound.value = named(state, instance.qualify(declaration.name.text));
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
        if (!result.isEmpty()) update(target.name, result, scope);
        continue;
      }
      if (result.value) named(result.value, scope.instance->qualify(target.name.text));
      scope.values[target.name.text] = result;
    }
  }

  void update(const Identifier& name, const Operand& next, Scope& scope) {
    Operand state = scope.values.at(name.text);
    checkNextValue(next, name, state);
    if (state.isToken()) state.token->setNext(*next.token);
    const std::string primed = scope.instance->qualify(name.text) + "'";
    const Tensor given = at(name.span).tensorOf(next, state.lead.size(), state.rank()), old = builder_.tensorOf(state);
    Value value =
        named(rnn::widthOf(given.value) == 1 ? given.value : at(name.span).broadcast(given, old.shape).value, primed);
    finals_[old.value.getDefiningOp<rnn::StateOp>().getInitial()] =
        rnn::NextOp::create(at(name.span), old.value, value);
    // h' has the length and rate of h even if its expression is shorter or slower. where(1, value, h) gives it both.
    if (value.getType() != old.value.getType())
      value = named(builder_.apply(rnn::Function::Where, {builder_.number(1), value, old.value}), primed);
    state.value = value;
    if (state.isToken()) state.token = next.token;
    scope.nextValues[name.text] = state;
  }

  // Expressions

  Operands evaluateAll(const Expr& expr, Scope& scope) {
    if (expr.kind != Expr::Kind::Call) return {evaluate(expr, scope)};
    Operands results = expr.builtin    ? evaluateForm(expr, scope)
                       : expr.function ? callFunction(expr, scope)
                                       : callLayer(expr, scope);
    for (Operand& result : results) result.span = expr.span;
    return results;
  }

  Operand evaluate(const Expr& expr, Scope& scope) {
    switch (expr.kind) {
      case Expr::Kind::Number: return {nullptr, expr.number, expr.span};
      case Expr::Kind::Name: return scope.values.at(expr.name.text).at(expr.span);
      case Expr::Kind::Next: return scope.nextValues.at(expr.name.text).at(expr.span);
      case Expr::Kind::Negate: return negate(expr, scope);
      case Expr::Kind::Chain: return evaluateChain(expr, scope);
      case Expr::Kind::Product: return multiply(expr, scope).at(expr.span);
      case Expr::Kind::Subscript: return evaluateForm(expr, scope).front();
      default: break;
    }
    const Operands results = evaluateAll(expr, scope);
    if (results.size() == 1) return results.front();
    throw SourceError(expr.span,
                      fmt::format("'{}' gives {} values, but one is needed here", expr.name.text, results.size()),
                      fmt::format("name them first, as in 'a, b = {}(...)'", expr.name.text));
  }

  /// A subscript, or a call of a built-in function.
  Operands evaluateForm(const Expr& expr, Scope& scope) {
    const auto sizeOf = [&](const Identifier& name) {
      const Operand& operand = scope.values.at(name.text);
      const std::optional<int64_t> integer = operand.isNumber() ? asInteger(operand.number) : std::nullopt;
      if (integer) return *integer;
      throw SourceError(name.span, fmt::format("'{}' is not a size or a whole number in this call", name.text),
                        "only sizes, whole numbers, + - * / and brackets can stand here");
    };
    const auto value = [&](const Expr& part) { return evaluate(part, scope); };
    const auto integer = [&](const Expr& part) { return evaluateInteger(part, sizeOf); };
    Operands results = expr.builtin ? callBuiltin(builder_, expr, {value, integer}, *scope.instance)
                                    : Operands{subscript(builder_, expr, {value, integer})};
    Operand& result = results.front();
    if (result.rank() > kMaxValueAxes) {
      throw SourceError(expr.span,
                        fmt::format("this value has {} axes, over the limit of {}", result.rank(), kMaxValueAxes));
    }
    if (expr.builtin && llvm::is_contained({"first", "last"}, expr.builtin->name)) {
      sites_[result.value.getDefiningOp()] = expr.span;
      if (scope.instance->alongs > 0) Along::takeEnd(at(expr.span), result);
    }
    return results;
  }

  Operand negate(const Expr& expr, Scope& scope) {
    const Operand operand = evaluate(expr.operands.front(), scope);
    if (operand.isNumber()) return {nullptr, -operand.number, expr.span};
    return builder_.call(rnn::Function::Neg, operand, expr.span, expr.span);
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
      left = op.kind == TokenKind::Power ? builder_.power(left, right, op.span, whole)
                                         : builder_.call(functionOf(op.kind), {left, right}, op.span, whole);
    }
    return left.at(expr.span);
  }

  Operand multiply(const Expr& expr, Scope& scope) {
    const Operand matrix = evaluate(expr.operands[0], scope), vector = evaluate(expr.operands[1], scope);
    const Span op = expr.operators.front().span;
    checkProduct(matrix, vector, op, [&] {
      std::vector<Operand> matrices;
      for (const auto& [name, operand] : scope.values) {
        if (operand.isMatrix() && operand.span.text() == name) matrices.push_back(operand);
      }
      return matrices;
    });
    return builder_.multiply(matrix, vector, op);
  }

  // Calls

  Operands callFunction(const Expr& call, Scope& caller) {
    Scope scope;
    scope.instance = caller.instance;
    const std::vector<Identifier>& parameters = call.function->parameters;
    Operands arguments;
    for (auto [position, argument] : llvm::enumerate(call.operands)) {
      const bool isNamed = argument.kind == Expr::Kind::Keyword;
      const Identifier& parameter =
          isNamed ? *std::ranges::find(parameters, argument.name.text, &Identifier::text) : parameters[position];
      arguments.push_back(evaluate(isNamed ? argument.operands.front() : argument, caller));
      scope.values[parameter.text] = arguments.back().at(parameter.span);
    }
    // The library's functions are element-wise, and an error should speak of the caller's values.
    if (call.function->name.span.file->isLibrary()) checkBroadcast(arguments, call.span, call.name.span);
    at(call.span);
    try {
      for (auto [parameter, byDefault] : llvm::zip(llvm::reverse(parameters), llvm::reverse(call.function->defaults))) {
        if (!scope.values.contains(parameter.text)) scope.values[parameter.text] = evaluate(byDefault, scope);
      }
      return evaluateAll(call.function->body, scope);
    } catch (SourceError& error) {
      error.reachedThrough(call.span, fmt::format("in this call of '{}'", call.name.text));
      throw;
    }
  }

  Operands callLayer(const Expr& call, Scope& caller) {
    const Instance::Layer& layer = caller.instance->layers.at(call.name.text);
    Operands arguments;
    for (const Expr& argument : call.operands) arguments.push_back(evaluate(argument, caller));
    const auto inlineCopy = [&](const Instance& instance, const Operands& given) {
      Scope scope;
      scope.instance = &instance;
      scope.reversedAt = instance.layer->has(Modifier::Kind::Reverse) ? call.span : caller.reversedAt;
      for (auto [parameter, argument] : llvm::zip(instance.cell->arguments, given))
        scope.values[parameter->name.text] = argument;
      at(call.span);
      try {
        return inlineCell(scope);
      } catch (SourceError& error) {
        error.reachedThrough(call.span, instance.describe());
        throw;
      }
    };
    const auto refuseKnot = [&](rnn::Dependences::Knot knot) { refuse(knot); };
    return LayerCall{at(call.span), call, layer, inlineCopy, refuseKnot, copiedTerms_}.write(
        arguments, caller.instance->lead.size());
  }

  ValueWriter builder_;
  llvm::DenseMap<const Instance::Tensor*, Value> tensors_;
  /// By initial state.
  llvm::DenseMap<Value, Value> finals_;
  /// For each rnn.pick, the call of `first` or `last`. For each rnn.state, that of any layer that set its direction.
  llvm::DenseMap<mlir::Operation*, Span> sites_;
  int64_t copiedTerms_ = 0;
};

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> emitModel(mlir::MLIRContext& context, const Instance& entry) {
  return Emitter(context).run(entry);
}

}  // namespace rnnc::frontend

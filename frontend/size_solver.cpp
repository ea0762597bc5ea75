#include "frontend/size_solver.h"

#include <fmt/ranges.h>

#include "frontend/arithmetic.h"
#include "frontend/diagnostic.h"
#include "frontend/limits.h"
#include "frontend/polynomial.h"
#include "llvm/Support/SaveAndRestore.h"

namespace rnnc::frontend {
namespace {

// A dimension more intricate than this fixes no size. It is still checked, once the sizes are known.
constexpr size_t kMaxTerms = 8;
constexpr int kMaxExponent = 8;

using Symbolic = std::optional<Polynomial>;
using SymbolicSizes = std::map<std::string_view, Symbolic>;

bool isSimple(const Polynomial& polynomial) {
  const auto isLow = [](const auto& power) { return std::abs(power.second) <= kMaxExponent; };
  return polynomial.terms().size() <= kMaxTerms && llvm::all_of(polynomial.terms(), [&](const auto& term) {
           return std::isfinite(term.second) && llvm::all_of(term.first, isLow);
         });
}

Symbolic power(const Polynomial& base, const Polynomial& exponent) {
  if (!exponent.isConstant()) return std::nullopt;
  const double count = exponent.coefficientOf({});
  if (base.isConstant()) return Polynomial(std::pow(base.coefficientOf({}), count));
  if (!asInteger(count) || count < 0 || count > kMaxExponent) return std::nullopt;
  Polynomial result(1);
  for (int factor = 0; factor < count; ++factor) {
    result = result.times(base);
    if (!isSimple(result)) return std::nullopt;
  }
  return result;
}

Symbolic evaluate(const Expr& expr, const SymbolicSizes& sizes) {
  if (expr.kind == Expr::Kind::Number) return Polynomial(expr.number);
  if (expr.kind == Expr::Kind::Name) return sizes.at(expr.name.text);
  Symbolic left = evaluate(expr.operands.front(), sizes);
  if (!left) return std::nullopt;
  if (expr.kind == Expr::Kind::Negate) return left->times(Polynomial(-1));
  for (auto [op, operand] : llvm::zip(expr.operators, llvm::drop_begin(expr.operands))) {
    Symbolic right = evaluate(operand, sizes);
    if (right && op.kind == TokenKind::Slash) right = right->reciprocal();
    if (!right) return std::nullopt;
    if (op.kind == TokenKind::Power) return power(*left, *right);
    if (op.kind == TokenKind::Plus || op.kind == TokenKind::Minus) {
      left->add(*right, op.kind == TokenKind::Plus ? 1 : -1);
    } else {
      left = left->times(*right);
    }
    if (!isSimple(*left)) return std::nullopt;
  }
  return left;
}

/// A declared dimension minus the given one, which must be zero.
struct Equation {
  Polynomial residual;
  /// The tensors it comes from.
  std::set<std::string> tensors;
  Span declaredAt;
};

// Gauss-Jordan elimination, with each product of unknowns as a variable. It gets I from [I + H, I + 2*H], and from
// [N*D, I + N*D].
std::vector<Equation> eliminate(const std::vector<Equation>& equations) {
  const auto cancel = [](Equation& target, const Equation& pivot) {
    const auto& [monomial, coefficient] = *pivot.residual.terms().rbegin();
    const double factor = target.residual.coefficientOf(monomial) / coefficient;
    if (factor == 0) return;
    target.residual.add(pivot.residual, -factor);
    target.tensors.insert(pivot.tensors.begin(), pivot.tensors.end());
  };
  std::vector<Equation> reduced;
  for (Equation equation : equations) {
    for (const Equation& pivot : reduced) cancel(equation, pivot);
    if (equation.residual.isConstant()) continue;
    for (Equation& earlier : reduced) cancel(earlier, equation);
    reduced.push_back(std::move(equation));
    if (reduced.size() == kMaxSizesPerCell) break;
  }
  return reduced;
}

std::string originOf(const Equation& equation) {
  std::vector<std::string> names;
  names.reserve(equation.tensors.size());
  for (const std::string& tensor : equation.tensors) names.push_back(fmt::format("'{}'", tensor));
  return fmt::format("the shape{} of {}", names.size() == 1 ? "" : "s", listOf(names));
}

bool hasConsts(const Cell& cell) {
  return llvm::any_of(cell.statements, [](const Statement& statement) {
    const auto* layer = std::get_if<LayerDecl>(&statement);
    return layer ? hasConsts(*layer->cell) : std::holds_alternative<ConstDecl>(statement);
  });
}

class Solver {
 public:
  Solver(const Cell& entry, const Options& options) : entry_(entry), options_(options) {
    for (const SizeDecl& size : entry.sizes) sizes_.push_back({size.name.text, kUnknown, {}});
  }

  std::vector<EntrySize> run() {
    for (const auto& [name, value] : options_.sizes) takeOption(name, value);
    for (const SizeDecl& size : entry_.sizes) {
      if (!options_.constants.contains(std::string(size.name.text))) continue;
      throw SourceError(size.name.span, fmt::format("the size '{}' must be a whole number", size.name.text));
    }
    while (const EntrySize* missing = firstUnknown()) {
      const std::vector<Equation> equations = collectEquations();
      if (takeRoots(equations)) continue;
      refuseRootless(equations);
      const std::vector<Equation> reduced = eliminate(equations);
      if (takeRoots(reduced)) continue;
      refuseRootless(reduced);
      if (takeDefaults()) continue;
      throw SourceError(entry_.sizes[missing - sizes_.data()].name.span,
                        fmt::format("the size '{}' has no value", missing->name),
                        fmt::format("pass -D {0}=32, write a default as in '{0} = 32', or give a tensor whose shape "
                                    "fixes it{1}",
                                    missing->name, describeMissingParams()));
    }
    return sizes_;
  }

 private:
  static constexpr int64_t kUnknown = 0;

  EntrySize* find(std::string_view name) {
    const auto found = std::ranges::find(sizes_, name, &EntrySize::name);
    return found == sizes_.end() ? nullptr : &*found;
  }

  const EntrySize* firstUnknown() const {
    const auto found = std::ranges::find(sizes_, kUnknown, &EntrySize::value);
    return found == sizes_.end() ? nullptr : &*found;
  }

  void takeOption(const std::string& name, int64_t value) {
    EntrySize* size = find(name);
    // instantiate() looks for it among the consts.
    if (!size && hasConsts(entry_)) return;
    if (!size) {
      std::vector<std::string> names;
      names.reserve(sizes_.size());
      for (const EntrySize& each : sizes_) names.emplace_back(each.name);
      throw SourceError(entry_.name.span, fmt::format("-D sets '{}', which is no size of '{}'", name, entry_.name.text),
                        suggest(name, names, names.empty() ? "it has no sizes" : "its sizes are " + listOf(names)));
    }
    if (value < 1 || value > kMaxDimension) {
      throw SourceError(entry_.sizes[size - sizes_.data()].name.span,
                        fmt::format("a size must be from 1 to {}, but -D sets '{}' to {}", kMaxDimension, name, value));
    }
    size->value = value;
    size->origin = "-D";
  }

  /// Weights under other names fix no size, and are then the real fault.
  std::string describeMissingParams() const {
    constexpr size_t kMostNames = 4;
    if (options_.shapes.empty() || missingParams_.empty()) return "";
    const std::vector<std::string> names(missingParams_.begin(),
                                         missingParams_.begin() + std::min(kMostNames, missingParams_.size()));
    return fmt::format("; none of the given tensors is named for {}", listOf(names));
  }

  std::vector<Equation> collectEquations() {
    missingParams_.clear();
    SymbolicSizes sizes;
    for (auto [number, size] : llvm::enumerate(sizes_)) {
      sizes[size.name] = size.value == kUnknown ? Polynomial::unknown(static_cast<int>(number))
                                                : Polynomial(static_cast<double>(size.value));
    }
    std::vector<Equation> equations;
    if (!options_.shapes.empty()) collect(entry_, "", sizes, equations);
    return equations;
  }

  void collect(const Cell& cell, const std::string& prefix, const SymbolicSizes& sizes,
               std::vector<Equation>& equations) {
    for (const Statement& statement : cell.statements) {
      if (const auto* layer = std::get_if<LayerDecl>(&statement)) collect(*layer, prefix, sizes, equations);
      const auto* tensor = std::get_if<TensorDecl>(&statement);
      if (!tensor || (tensor->isArgument() && &cell != &entry_)) continue;
      const bool isState = tensor->kind == TensorDecl::Kind::State;
      if (isState && alongs_ > 0) continue;
      const std::string name = prefix + std::string(tensor->name.text);
      const std::vector<int64_t>* shape = givenShapeOf(*tensor, name, eachCounts_, options_);
      if (!shape && tensor->kind == TensorDecl::Kind::Param) missingParams_.push_back(name);
      if (!shape) continue;
      const auto dimensions = llvm::ArrayRef(*shape).drop_front(leadingAxesOf(*tensor).size());
      for (size_t i = 0; isState && i < eachSizes_.size(); ++i) {
        addEquation(eachSizes_[i], dimensions[i], name, tensor->typeSpan, equations);
      }
      for (auto [dimension, given] : llvm::zip(tensor->dimensions, dimensions.take_back(tensor->dimensions.size()))) {
        addEquation(evaluate(dimension, sizes), given, name, dimension.span, equations);
      }
    }
  }

  void collect(const LayerDecl& layer, const std::string& prefix, const SymbolicSizes& outer,
               std::vector<Equation>& equations) {
    SymbolicSizes sizes;
    for (auto [index, size] : llvm::enumerate(layer.cell->sizes)) {
      Symbolic value = layer.given[index] ? evaluate(*layer.given[index], outer) : evaluate(*size.byDefault, sizes);
      sizes[size.name.text] = std::move(value);
    }
    const size_t firstNew = equations.size();
    try {
      collect(layer, layer.modifiers, fmt::format("{}{}.", prefix, layer.name.text), outer, sizes, equations);
    } catch (SourceError& error) {
      error.reachedThrough(layer.span, fmt::format("in the layer '{}'", layer.name.text));
      throw;
    }
    // The unknowns are the entry cell's, so an error about them points there.
    for (Equation& equation : llvm::drop_begin(equations, firstNew)) equation.declaredAt = layer.span;
  }

  void collect(const LayerDecl& layer, llvm::ArrayRef<LayerDecl::Modifier> modifiers, const std::string& prefix,
               const SymbolicSizes& outer, const SymbolicSizes& sizes, std::vector<Equation>& equations) {
    using enum LayerDecl::Modifier::Kind;
    if (modifiers.empty()) return collect(*layer.cell, prefix, sizes, equations);
    const LayerDecl::Modifier& modifier = modifiers.front();
    const auto collectCopy = [&](const std::string& name) {
      collect(layer, modifiers.drop_front(), name, outer, sizes, equations);
    };
    if (modifier.kind == Stack) {
      const size_t missing = missingParams_.size();
      const auto nameOf = [&](int64_t copy) { return fmt::format("{}{}.", prefix, copy); };
      const auto isGiven = [&](int64_t copy) {
        const auto next = options_.shapes.lower_bound(nameOf(copy));
        return next != options_.shapes.end() && next->first.starts_with(nameOf(copy));
      };
      int64_t copies = 0;
      while (copies == 0 || isGiven(copies)) collectCopy(nameOf(copies++));
      // Only the whole of the weights says how many there are.
      if (isGiven(0) && missingParams_.size() == missing) {
        addEquation(evaluate(modifier.count, outer), copies, prefix + "*", modifier.span, equations);
      }
      return;
    }
    const llvm::SaveAndRestore alongs(alongs_, alongs_ + (modifier.kind == Along ? 1 : 0));
    const llvm::SaveAndRestore counts(eachCounts_);
    const llvm::SaveAndRestore countSizes(eachSizes_);
    if (modifier.kind == Each) {
      eachCounts_.push_back(&modifier.count);
      eachSizes_.push_back(evaluate(modifier.count, outer));
    }
    collectCopy(prefix);
  }

  static void addEquation(Symbolic residual, int64_t given, const std::string& tensor, Span declaredAt,
                          std::vector<Equation>& equations) {
    if (!residual || residual->isConstant()) return;
    residual->add(Polynomial(static_cast<double>(given)), -1);
    equations.push_back({std::move(*residual), {tensor}, declaredAt});
  }

  bool takeRoots(const std::vector<Equation>& equations) {
    struct Tally {
      int votes = 0;
      const Equation* first = nullptr;
    };
    std::map<int, llvm::MapVector<int64_t, Tally>> tallies;
    for (const Equation& equation : equations) {
      const std::optional<int> number = equation.residual.soleUnknown();
      const std::optional<int64_t> root = number ? equation.residual.root(kMaxDimension) : std::nullopt;
      if (!root) continue;
      Tally& tally = tallies[*number][*root];
      if (++tally.votes == 1) tally.first = &equation;
    }
    for (const auto& [number, candidates] : tallies) {
      const auto& [value, tally] =
          *std::ranges::max_element(candidates, {}, [](auto& each) { return each.second.votes; });
      sizes_[number].value = value;
      sizes_[number].origin = originOf(*tally.first);
    }
    return !tallies.empty();
  }

  void refuseRootless(const std::vector<Equation>& equations) const {
    for (const Equation& equation : equations) {
      const std::optional<int> number = equation.residual.soleUnknown();
      if (!number) continue;
      std::string message = fmt::format("no value of the size '{}' fits {}", sizes_[*number].name, originOf(equation));
      if (equation.tensors.size() == 1 && options_.shapes.contains(*equation.tensors.begin()))
        message += fmt::format(", which is {}", options_.shapes.at(*equation.tensors.begin()));
      std::vector<std::string> known;
      for (const EntrySize& size : sizes_) {
        if (size.value != kUnknown) known.push_back(fmt::format("{} = {} from {}", size.name, size.value, size.origin));
      }
      if (!known.empty()) message += ", given " + listOf(known);
      throw SourceError(
          equation.declaredAt, message,
          fmt::format("a size is a whole number from 1 to {}; check that the tensors belong to this model",
                      kMaxDimension));
    }
  }

  // All at once: with only N*D known, keeping one default and solving for the other size would be a guess.
  bool takeDefaults() {
    bool tookAny = false;
    for (auto [size, declaration] : llvm::zip(sizes_, entry_.sizes)) {
      if (size.value != kUnknown || !declaration.byDefault) continue;
      const auto lookup = [&](const Identifier& name) { return find(name.text)->value; };
      bool isReady = true;
      forEachName(*declaration.byDefault, [&](const Identifier& name) { isReady &= lookup(name) != kUnknown; });
      if (!isReady) continue;
      size.value = evaluateDimension(*declaration.byDefault, lookup, "a size");
      size.origin = "its default";
      tookAny = true;
    }
    return tookAny;
  }

  const Cell& entry_;
  const Options& options_;
  std::vector<EntrySize> sizes_;
  std::vector<std::string> missingParams_;
  /// Of the layers around the cell that is being collected.
  std::vector<const Expr*> eachCounts_;
  std::vector<Symbolic> eachSizes_;
  int alongs_ = 0;
};

}  // namespace

std::vector<EntrySize> solveSizes(const Cell& entry, const Options& options) { return Solver(entry, options).run(); }

llvm::ArrayRef<std::string> leadingAxesOf(const TensorDecl& tensor) {
  static const std::string kAxes[] = {"T", "B"};
  if (tensor.kind == TensorDecl::Kind::Param) return {};
  return llvm::ArrayRef(kAxes).take_back(tensor.kind == TensorDecl::Kind::Input ? 2 : 1);
}

const std::vector<int64_t>* givenShapeOf(const TensorDecl& tensor, const std::string& name,
                                         llvm::ArrayRef<const Expr*> eachCounts, const Options& options) {
  const auto found = options.shapes.find(name);
  if (found == options.shapes.end()) return nullptr;
  const std::vector<int64_t>& shape = found->second;
  std::vector<std::string> axes = leadingAxesOf(tensor);
  if (tensor.kind == TensorDecl::Kind::State) {
    for (const Expr* count : eachCounts) axes.emplace_back(count->span.text());
  }
  for (const Expr& dimension : tensor.dimensions) axes.emplace_back(dimension.span.text());
  if (shape.size() == axes.size()) return &shape;
  throw SourceError(
      tensor.typeSpan,
      fmt::format("the tensor '{}' has shape {}, but must have {}: [{}]", name, shape,
                  countOf(std::ssize(axes), "dimension"), fmt::join(axes, ", ")),
      leadingAxesOf(tensor).empty() ? "" : "T counts steps and B counts sequences; one sequence has B = 1");
}

}  // namespace rnnc::frontend

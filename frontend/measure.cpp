#include "frontend/diagnostic.h"
#include "frontend/limits.h"
#include "frontend/stages.h"

namespace rnnc::frontend {
namespace {

struct Measure {
  /// Paid once for each layer.
  int64_t declarationTerms = 0;
  /// Paid once for each call.
  int64_t bodyTerms = 0;
  int depth = 0;
  /// Of the names that a layer's name is put before.
  int64_t longestName = 0;
};

class Measurer {
 public:
  void measure(const Definitions& definitions) {
    for (const auto& definition : definitions) {
      std::visit(
          [&](const auto& each) {
            current_ = {};
            layers_.clear();
            add(each);
            measures_[&each] = current_;
          },
          definition);
    }
  }

  CellTerms cellTerms;

 private:
  void add(const Function& function) {
    for (const Expr& byDefault : function.defaults) add(byDefault, 1, current_.bodyTerms);
    add(function.body, 1, current_.bodyTerms);
  }

  void add(const Cell& cell) {
    for (const SizeDecl& size : cell.sizes) {
      charge(1, size.name.span, current_.declarationTerms);
      if (size.byDefault) add(*size.byDefault, 1, current_.declarationTerms);
    }
    for (const Statement& statement : cell.statements) std::visit([&](const auto& each) { add(each); }, statement);
    cellTerms[&cell] = current_.declarationTerms + current_.bodyTerms;
  }

  void add(const TensorDecl& tensor) {
    addName(tensor.name);
    for (const Expr& dimension : tensor.dimensions) add(dimension, 1, current_.declarationTerms);
    if (tensor.scale) add(*tensor.scale, 1, current_.declarationTerms);
  }

  void add(const LayerDecl& layer) {
    const Measure& inner = layers_[layer.name.text] = measures_.at(layer.cell);
    addName(layer.name, 1 + inner.longestName);
    for (const Expr& size : layer.sizes) add(size, 1, current_.declarationTerms);
    for (const auto& modifier : layer.modifiers)
      add(modifier.count, std::ssize(layer.modifiers), current_.declarationTerms);
    layers_[layer.name.text].depth += std::ssize(layer.modifiers);
    charge(1 + inner.declarationTerms, layer.span, current_.declarationTerms);
  }

  void add(const ConstDecl& constant) {
    addName(constant.name);
    add(constant.value, 1, current_.declarationTerms);
  }

  void add(const Assignment& assignment) {
    for (const Target& target : assignment.targets) addName(target.name);
    add(assignment.value, 1, current_.bodyTerms);
  }

  void add(const Expr& expr, int depth, int64_t& terms) {
    Measure callee;
    if (expr.kind == Expr::Kind::Call && !expr.builtin) {
      callee = expr.function ? measures_.at(expr.function) : layers_.at(expr.name.text);
    }
    current_.depth = std::max(current_.depth, depth + callee.depth);
    if (current_.depth > kMaxNesting) {
      throw SourceError(expr.span, fmt::format("once inlined, this is nested more than {} deep", kMaxNesting),
                        "use fewer levels of brackets, functions and layers");
    }
    charge(1 + callee.bodyTerms, expr.span, terms);
    for (const Expr& operand : expr.operands) add(operand, depth + 1, terms);
  }

  // Each level of layers lengthens the names, so this also bounds how deep layers go.
  void addName(const Identifier& name, int64_t suffixLength = 0) {
    charge(1, name.span, current_.bodyTerms);
    current_.longestName = std::max(current_.longestName, std::ssize(name.text) + suffixLength);
    if (current_.longestName <= kMaxNameLength) return;
    throw SourceError(name.span, fmt::format("names in this layer grow past the limit of {} bytes", kMaxNameLength),
                      "use shorter names, or fewer levels of layers");
  }

  void charge(int64_t count, Span span, int64_t& terms) const {
    terms += count;
    if (current_.declarationTerms + current_.bodyTerms > kMaxInlinedTerms) refuseManyTerms(span);
  }

  std::map<const void*, Measure> measures_;
  std::map<std::string_view, Measure> layers_;
  Measure current_;
};

}  // namespace

void refuseManyTerms(Span span) {
  throw SourceError(span, fmt::format("once inlined, the model passes the limit of {} terms here", kMaxInlinedTerms),
                    "every call of a function or layer counts as a copy of it, as does each part of 'stack'");
}

CellTerms checkInlinedSize(const Definitions& definitions, const Definitions& library) {
  Measurer measurer;
  measurer.measure(library);
  measurer.measure(definitions);
  return measurer.cellTerms;
}

}  // namespace rnnc::frontend

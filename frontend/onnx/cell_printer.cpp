// Writes the terms that are needed as source, and gives them their names.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "frontend/onnx/cell_writer.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr int64_t kMaxOperations = 50'000;
constexpr size_t kLongestInlined = 44;

/// A name from the file must not hide what the source calls, nor mean something else to a caller. Other functions take
/// their names from the tensors only where they are called.
constexpr std::string_view kReserved =
    "lengths Model Linear Embedding Rnn Gru Lstm "
    "sigmoid tanh relu silu gelu softplus log_sigmoid exp log sqrt rsqrt abs sin cos isnan min max clamp where mix "
    "sum mean amax softmax log_softmax layer_norm rms_norm stop_grad surrogate first last concat split";
/// Only a state, which a caller may know by such a name, gets one of these.
constexpr std::string_view kKeywords = "cell fn static param state layer reverse int";

/// For each name, the last number that was put after it.
using Taken = std::map<std::string, int>;

/// All but the names of arguments.
void takeWords(Taken& taken, std::string_view text) {
  const auto isInWord = [&](size_t at) { return at < text.size() && (std::isalnum(text[at]) || text[at] == '_'); };
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    for (end = begin; isInWord(end);) ++end;
    if (std::isalpha(text[begin]) && !text.substr(end).starts_with(" = "))
      taken.emplace(text.substr(begin, end - begin), 0);
  }
}

/// The name in "fn NAME(" or "cell NAME(", which may have a line of comment above it.
std::string definedName(std::string_view definition) {
  const size_t end = definition.find('(', definition.starts_with('#') ? definition.find('\n') : 0);
  const size_t begin = definition.rfind(' ', end) + 1;
  return std::string(definition.substr(begin, end - begin));
}

}  // namespace

/// Of one cell: the entry, or a body.
class CellPrinter {
 public:
  using Kind = CellWriter::Kind;
  using Term = CellWriter::Term;
  using WeightsOfBodies = std::map<const Body*, std::vector<Weight>>;

  CellPrinter(const CellWriter& cell, const Body& body, Taken taken)
      : terms_(cell.terms_), body_(body), own_(cell.termsOf(body.outputs, body.depth)), taken_(std::move(taken)) {
    std::erase_if(own_, [&](TermId id) { return std::ranges::binary_search(body.statics, id); });
    for (TermId id : own_) {
      takeWords(taken_, terms_[id].formula.pattern);
      for (TermId operand : terms_[id].operands) ++uses_[operand];
      if (terms_[id].kind == Kind::Output || terms_[id].kind == Kind::Next) results_.insert(terms_[id].operands.back());
    }
  }

  std::string print() {
    // The tensors that a caller sees have the first choice of names.
    for (TermId id : own_) {
      if (keyword(id) == "state") giveName(id, terms_[id].hint);
    }
    takeWords(taken_, kKeywords);
    for (TermId id : own_) {
      if (terms_[id].kind == Kind::Output || keyword(id) == "input" || keyword(id) == "static")
        giveName(id, terms_[id].hint);
    }
    const std::string declared = declarations();
    return fmt::format("cell {}() {{\n{}\n{}}}\n", body_.name, declared, statements());
  }

  std::vector<Weight> weights(const WeightsOfBodies& ofBodies) const {
    std::vector<Weight> weights;
    for (TermId id : own_) {
      const Term& term = terms_[id];
      for (const Weight& weight : term.body ? ofBodies.at(term.body.get()) : term.declaration.weights)
        weights.emplace_back(weight).suffix.insert(0, texts_.at(id).text + (term.body ? "." : ""));
    }
    return weights;
  }

  const std::map<TermId, Text>& texts() const { return texts_; }

 private:
  const std::string& keyword(TermId id) const { return terms_[id].declaration.keyword; }

  const std::string& giveName(TermId id, const std::string& stem) {
    std::string name = stem;
    while (taken_.contains(name)) name = fmt::format("{}_{}", stem, ++taken_[stem]);
    taken_[name] = 0;
    return (texts_[id] = {name}).text;
  }

  const std::string& nameOf(TermId id) { return texts_.contains(id) ? texts_[id].text : giveName(id, terms_[id].hint); }

  std::string declarations() {
    std::string text;
    const auto write = [&](std::string_view word, TermId id, const std::string& rest) {
      text += fmt::format("  {} {}{}\n", word, nameOf(id), rest);
    };
    for (const auto& [input, argument] : body_.inputs) write("input", input, terms_[input].declaration.rest);
    for (TermId id : body_.statics) {
      giveName(id, terms_[id].hint.empty() || terms_[id].hint[0] == '_' ? "outer" : terms_[id].hint);
      write("static", id, ": " + literal(terms_[id].shape));
    }
    for (std::string_view word : {"input", "static", "state", "layer", "param"}) {
      if (body_.depth > 0 && word == "input") continue;
      for (TermId id : own_) {
        if (keyword(id) == word) write(word, id, terms_[id].declaration.rest);
      }
    }
    return text;
  }

  /// Empty if the expression is to stand where it is read.
  std::string leftSide(TermId id, const std::string& expression) {
    const Term& term = terms_[id];
    if (term.kind == Kind::Output) return "output " + nameOf(id);
    if (term.kind == Kind::Next) return (texts_[id] = {nameOf(term.operands[0]) + "'"}).text;
    if (term.kind == Kind::Call) {
      const std::string layer = terms_[term.operands[0]].isLayer() ? nameOf(term.operands[0]) : "";
      std::string left = giveName(id, layer + term.hint);
      for (++id; id < std::ssize(terms_) && terms_[id].kind == Kind::FurtherResult; ++id)
        left += ", " + giveName(id, layer + terms_[id].hint);
      return left;
    }
    const bool isShort = expression.size() <= kLongestInlined;
    const bool isTrivial = term.operands.empty() || (term.formula.pattern == "#0" && isShort);
    if (!isTrivial && (uses_[id] > 1 || (!isShort && !results_.contains(id)))) return giveName(id, term.hint + "_y");
    texts_[id] = {expression, term.formula.binds};
    return "";
  }

  std::string statements() {
    std::string text;
    for (TermId id : own_) {
      const Term& term = terms_[id];
      if (term.kind == Kind::Declaration || term.kind == Kind::FurtherResult) continue;
      std::vector<Text> operands;
      operands.reserve(term.operands.size());
      for (TermId operand : term.operands) operands.push_back(texts_.at(operand));
      const std::string expression = fill(term.formula, operands), left = leftSide(id, expression);
      if (!left.empty()) text += fmt::format("  {} = {}\n", left, expression);
    }
    return text;
  }

  const std::deque<Term>& terms_;
  const Body& body_;
  std::vector<TermId> own_;
  Taken taken_;
  std::map<TermId, int> uses_;
  /// The values of outputs and the next values of states.
  std::set<TermId> results_;
  std::map<TermId, Text> texts_;
};

void CellWriter::finish() {
  if (std::ranges::count_if(terms_, &Term::isNeeded) > kMaxOperations)
    fail("the cell would have more than {} operations", kMaxOperations);
  Taken taken;
  takeWords(taken, kReserved);
  for (const Term& term : terms_) {
    if (!term.isNeeded) continue;
    if (term.body) taken.emplace(term.body->name, 0);
    for (const Names* definitions : {&term.formula.definitions, &term.declaration.definitions}) {
      for (const std::string& definition : *definitions) {
        if (taken.emplace(definedName(definition), 0).second) source_ += definition + "\n\n";
      }
    }
  }
  CellPrinter::WeightsOfBodies ofBodies;
  for (const Term& term : terms_) {
    if (!term.isNeeded || !term.body) continue;
    CellPrinter printer(*this, *term.body, taken);
    source_ += printer.print() + "\n";
    ofBodies[term.body.get()] = printer.weights(ofBodies);
  }
  const Body entry{.name = "Model", .outputs = roots_};
  CellPrinter printer(*this, entry, taken);
  source_ += printer.print();
  weights_ = printer.weights(ofBodies);
  for (const auto& [id, text] : printer.texts()) terms_[id].name = text.text;
}

}  // namespace rnnc::onnx

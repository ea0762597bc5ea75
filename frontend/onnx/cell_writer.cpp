#include "frontend/onnx/cell_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// Most moves are simplified away, so far more terms are made than written.
constexpr size_t kMaxTerms = 400'000;
constexpr size_t kLongestName = 48;

bool isDigit(char c) { return c >= '0' && c <= '9'; }

std::string identifier(std::string_view hint) {
  std::string name;
  for (const char c : hint) {
    const bool plain = isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (plain || (!name.empty() && name.back() != '_')) name += plain ? c : '_';
  }
  if (name.size() > kLongestName) name.erase(0, name.size() - kLongestName);
  if (name.ends_with('_')) name.pop_back();
  return name.empty() || isDigit(name.front()) || name.front() == '_' ? "v" + name : name;
}

std::string callPattern(size_t arguments) {
  std::string pattern = "#0(";
  for (size_t i = 1; i <= arguments; ++i) pattern += fmt::format("{}${}", i > 1 ? ", " : "", i);
  return pattern + ")";
}

}  // namespace

std::string fill(const Formula& formula, std::span<const Text> operands) {
  std::string text;
  const std::string& pattern = formula.pattern;
  for (size_t at = 0; at < pattern.size();) {
    const char mark = pattern[at++];
    if (mark != '$' && mark != '#' && mark != '%') {
      text += mark;
      continue;
    }
    size_t index = 0;
    while (at < pattern.size() && isDigit(pattern[at])) index = 10 * index + (pattern[at++] - '0');
    const Text& operand = operands[index];
    const bool bare = mark == '$' || operand.binds > formula.binds || (mark == '#' && operand.binds == formula.binds);
    text += bare ? operand.text : "(" + operand.text + ")";
  }
  return text;
}

bool isLiteral(float number) { return std::abs(number) < 3e38F; }

std::string literal(float number) {
  if (std::fpclassify(number) == FP_SUBNORMAL) fail("it uses the number {}, which a CPU would flush to 0", number);
  return fmt::format("{}", number);
}

std::string literal(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

std::string axisArgument(size_t axis, size_t rank) { return axis + 1 == rank ? "" : fmt::format(", axis = {}", axis); }

Reads& Reads::operator|=(const Reads& other) {
  for (bool Reads::* flag : {&Reads::input, &Reads::stepInput, &Reads::staticInput, &Reads::total, &Reads::first,
                             &Reads::number, &Reads::numberInCall, &Reads::paddedToken, &Reads::round}) {
    this->*flag |= other.*flag;
  }
  return *this;
}

bool CellWriter::Term::isShared() const {
  return declaration.keyword == "param" || declaration.keyword == "layer" ||
         (kind == Kind::Expression && operands.empty());
}

TermId CellWriter::add(Term term) {
  if (terms_.size() == kMaxTerms) fail("the cell would have more than {} operations", kMaxTerms);
  bool hasNumber = false, hasIndex = false;
  for (TermId operand : term.operands) {
    const Reads& reads = terms_[operand].reads;
    hasNumber |= reads.number && !reads.input;
    hasIndex |= reads.input && (reads.total || (reads.staticInput && !reads.stepInput));
    term.reads |= reads;
    term.depth = std::max(term.depth, terms_[operand].depth);
  }
  if (hasNumber && hasIndex) {
    // A mask or a choice of steps fits each piece of a stream, even where the graph has counted the piece's tokens.
    term.reads.numberInCall = true;
    term.reads.total = false;
  }
  terms_.push_back(std::move(term));
  return static_cast<TermId>(terms_.size() - 1);
}

TermId CellWriter::declare(std::string_view name, Dims shape, Declaration declaration) {
  const bool isStatic = declaration.keyword == "static", hasSteps = declaration.keyword == "input";
  const Reads reads{.input = isStatic || hasSteps, .stepInput = hasSteps, .staticInput = isStatic};
  return add({.kind = Kind::Declaration,
              .hint = identifier(name),
              .shape = std::move(shape),
              .declaration = std::move(declaration),
              .reads = reads});
}

TermId CellWriter::declareState(std::string_view name, const Dims& shape, float start, int depth) {
  const TermId state =
      declare(name, shape, {"state", ": " + literal(shape) + (start == 0 ? "" : " = " + literal(start))});
  terms_[state].depth = depth;
  return state;
}

TermId CellWriter::setNext(TermId state, TermId next) {
  terms_[state].next = add({Kind::Next, "", shape(state), {"$1"}, {state, next}});
  return *terms_[state].next;
}

TermId CellWriter::compute(Dims shape, const Formula& formula, std::vector<TermId> operands, Move move) {
  std::pair key{formula.pattern, operands};
  if (const auto known = known_.find(key); known != known_.end()) return known->second;
  return known_[std::move(key)] =
             add({Kind::Expression, identifier(hint), std::move(shape), formula, std::move(operands), std::move(move)});
}

std::vector<TermId> CellWriter::callOnce(TermId layer, std::vector<TermId> arguments, const std::vector<Dims>& shapes,
                                         const Names& suffixes) {
  const Formula formula{callPattern(arguments.size())};
  arguments.insert(arguments.begin(), layer);
  return computeAll(formula, std::move(arguments), shapes, suffixes);
}

std::vector<TermId> CellWriter::computeAll(const Formula& formula, std::vector<TermId> operands,
                                           const std::vector<Dims>& shapes, const Names& suffixes) {
  const std::string stem = terms_[operands[0]].isLayer() ? "" : identifier(hint);
  std::vector<TermId> results{add({Kind::Call, stem + suffixes[0], shapes[0], formula, std::move(operands)})};
  for (size_t i = 1; i < suffixes.size(); ++i)
    results.push_back(add({Kind::FurtherResult, stem + suffixes[i], shapes[i], {}, {results[0]}}));
  return results;
}

TermId CellWriter::output(std::string_view name, TermId term) {
  keep(add({Kind::Output, identifier(name), shape(term), {"$0"}, {term}}));
  return roots_.back();
}

void CellWriter::keep(TermId term) {
  roots_.push_back(term);
  for (std::vector<TermId> pending{term}; !pending.empty();) {
    Term& next = terms_[pending.back()];
    pending.pop_back();
    if (std::exchange(next.isNeeded, true)) continue;
    pending.insert(pending.end(), next.operands.begin(), next.operands.end());
    if (next.next) pending.push_back(*next.next);
    if (next.body) pending.insert(pending.end(), next.body->outputs.begin(), next.body->outputs.end());
  }
}

Reads CellWriter::neededReads() const {
  Reads all;
  for (const Term& term : terms_) {
    if (term.isNeeded && term.kind == Kind::Next) all |= term.reads;
  }
  for (TermId root : roots_) all |= terms_[root].reads;
  return all;
}

std::vector<TermId> CellWriter::termsOf(std::vector<TermId> roots, int depth) const {
  std::set<TermId> found;
  while (!roots.empty()) {
    const TermId id = roots.back();
    roots.pop_back();
    const Term& term = terms_[id];
    if (!found.insert(id).second || term.depth < depth) continue;
    roots.insert(roots.end(), term.operands.begin(), term.operands.end());
    if (term.next) roots.push_back(*term.next);
  }
  return {found.begin(), found.end()};
}

int CellWriter::beginBody() {
  Body& body = openBodies_.emplace_back();
  return body.depth = static_cast<int>(openBodies_.size());
}

TermId CellWriter::addInput(int depth, std::string_view name, const Dims& shape, TermId argument) {
  auto& inputs = openBodies_[depth - 1].inputs;
  const auto known = std::ranges::find(inputs, argument, &std::pair<TermId, TermId>::second);
  if (known != inputs.end()) return known->first;
  const TermId input = declare(name, shape, {"input", ": " + literal(shape)});
  terms_[input].depth = depth;
  terms_[input].reads = reads(argument);
  inputs.emplace_back(input, argument);
  return input;
}

std::vector<TermId> CellWriter::endBody(std::string_view name, std::string_view modifier,
                                        const std::vector<TermId>& outputs, const std::vector<Dims>& shapes) {
  Body body = std::move(openBodies_.back());
  openBodies_.pop_back();
  body.name = ++bodies_ == 1 ? "Round" : fmt::format("Round{}", bodies_);
  Names suffixes;
  for (TermId output : outputs) {
    suffixes.push_back(suffixes.empty() ? "_y" : fmt::format("_y{}", suffixes.size()));
    body.outputs.push_back(add({.kind = Kind::Output,
                                .hint = suffixes.back().substr(1),
                                .shape = shape(output),
                                .formula = {"$0"},
                                .operands = {output},
                                .depth = body.depth}));
  }
  const std::vector<TermId> inside = termsOf(body.outputs, body.depth);
  const auto first = body.inputs.front();
  std::erase_if(body.inputs, [&](const auto& input) { return !std::ranges::binary_search(inside, input.first); });
  if (body.inputs.empty()) body.inputs = {first};
  std::vector<TermId> arguments;
  arguments.reserve(body.inputs.size());
  for (const auto& [input, argument] : body.inputs) arguments.push_back(argument);
  for (TermId term : inside) {
    if (depth(term) < body.depth && !terms_[term].isShared()) body.statics.push_back(term);
  }
  arguments.insert(arguments.end(), body.statics.begin(), body.statics.end());
  const TermId layer = declare(name, {}, {"layer", fmt::format(" = {} {}()", modifier, body.name)});
  terms_[layer].body = std::make_shared<const Body>(std::move(body));
  return callOnce(layer, std::move(arguments), shapes, suffixes);
}

}  // namespace rnnc::onnx

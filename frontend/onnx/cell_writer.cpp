#include "frontend/onnx/cell_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

constexpr size_t kMaxVectors = 50'000;
constexpr size_t kLongestName = 48, kLongestInlined = 44;

/// A name from the file must not hide what the source calls, nor mean something else to a caller.
constexpr std::string_view kReserved =
    "cell fn static param state layer reverse int lengths Model Linear Embedding Rnn Gru Lstm "
    "sigmoid tanh relu silu gelu softplus log_sigmoid exp log sqrt rsqrt abs sin cos isnan min max clamp where mix "
    "sum mean amax softmax log_softmax layer_norm rms_norm stop_grad surrogate first last concat split ";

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

/// The name in "fn NAME(" or "cell NAME(", which may have a line of comment above it.
std::string definedName(std::string_view definition) {
  const size_t end = definition.find('(', definition.starts_with('#') ? definition.find('\n') : 0);
  const size_t begin = definition.rfind(' ', end) + 1;
  return std::string(definition.substr(begin, end - begin));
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

Reads& Reads::operator|=(const Reads& other) {
  return *this = {input || other.input, total || other.total, wholeCall || other.wholeCall,
                  paddedToken || other.paddedToken};
}

VectorId CellWriter::add(Vector vector) {
  if (vectors_.size() == kMaxVectors) fail("the cell would have more than {} operations", kMaxVectors);
  vector.reads.input = vector.declaration.keyword == "input" || vector.declaration.keyword == "static";
  for (VectorId operand : vector.operands) vector.reads |= vectors_[operand].reads;
  vector.reads.wholeCall |= vector.kind == Kind::Call && vector.reads.total;
  vectors_.push_back(std::move(vector));
  return static_cast<VectorId>(vectors_.size() - 1);
}

VectorId CellWriter::declare(std::string_view hint, int64_t width, Declaration declaration) {
  return add(
      {.kind = Kind::Declaration, .hint = identifier(hint), .width = width, .declaration = std::move(declaration)});
}

VectorId CellWriter::compute(std::string_view hint, int64_t width, const Formula& formula,
                             std::vector<VectorId> operands) {
  const auto [known, isNew] = known_.try_emplace({formula.pattern, operands});
  if (isNew) known->second = add({Kind::Expression, identifier(hint), width, formula, std::move(operands)});
  return known->second;
}

std::vector<VectorId> CellWriter::callOnce(VectorId layer, std::vector<VectorId> arguments, int64_t width,
                                           const Names& suffixes) {
  const Formula formula{callPattern(arguments.size())};
  arguments.insert(arguments.begin(), layer);
  std::vector<VectorId> results{add({Kind::Call, suffixes[0], width, formula, std::move(arguments)})};
  for (size_t i = 1; i < suffixes.size(); ++i) {
    results.push_back(add({Kind::FurtherResult, suffixes[i], width, {}, {results[0]}}));
  }
  return results;
}

VectorId CellWriter::output(std::string_view hint, VectorId vector) {
  keep(add({Kind::Output, identifier(hint), width(vector), {"$0"}, {vector}}));
  return roots_.back();
}

void CellWriter::keep(VectorId vector) {
  roots_.push_back(vector);
  for (std::vector<VectorId> used{vector}; !used.empty();) {
    Vector& next = vectors_[used.back()];
    used.pop_back();
    if (next.uses++ == 0) used.insert(used.end(), next.operands.begin(), next.operands.end());
  }
}

Reads CellWriter::neededReads() const {
  Reads all;
  for (VectorId root : roots_) all |= vectors_[root].reads;
  return all;
}

void CellWriter::giveName(Vector& vector, const std::string& stem) {
  vector.name = stem;
  while (taken_.contains(vector.name)) vector.name = fmt::format("{}_{}", stem, ++taken_[stem]);
  taken_[vector.name] = 0;
}

std::string CellWriter::declarations() {
  std::string text;
  for (std::string_view keyword : {"input", "static", "layer", "param"}) {
    for (Vector& vector : vectors_) {
      if (vector.uses == 0 || vector.declaration.keyword != keyword) continue;
      if (vector.name.empty()) giveName(vector, vector.hint);
      text += fmt::format("  {} {}{}\n", keyword, vector.name, vector.declaration.rest);
    }
  }
  return text;
}

std::string CellWriter::statements() {
  std::vector<bool> isOutput(vectors_.size());
  for (const Vector& vector : vectors_) {
    if (vector.kind == Kind::Output) isOutput[vector.operands[0]] = true;
  }
  std::string text;
  std::vector<Text> texts(vectors_.size());
  for (size_t i = 0; i < vectors_.size(); ++i) {
    Vector& vector = vectors_[i];
    texts[i] = {vector.name};
    if (vector.uses == 0 || vector.kind == Kind::Declaration || vector.kind == Kind::FurtherResult) continue;
    std::vector<Text> operands;
    operands.reserve(vector.operands.size());
    for (VectorId operand : vector.operands) operands.push_back(texts[operand]);
    const std::string expression = fill(vector.formula, operands);

    std::string left = "output " + vector.name;
    if (vector.kind == Kind::Expression) {
      const bool isTrivial = vector.operands.empty() || vector.formula.pattern == "#0";
      if (isTrivial || (vector.uses == 1 && (isOutput[i] || expression.size() <= kLongestInlined))) {
        texts[i] = {expression, vector.formula.binds};
        continue;
      }
      giveName(vector, vector.hint + "_y");
      left = vector.name;
    } else if (vector.kind == Kind::Call) {
      left.clear();
      for (size_t j = i; j == i || (j < vectors_.size() && vectors_[j].kind == Kind::FurtherResult); ++j) {
        giveName(vectors_[j], name(vector.operands[0]) + vectors_[j].hint);
        left += (j > i ? ", " : "") + vectors_[j].name;
      }
    }
    texts[i] = {vector.name};
    text += fmt::format("  {} = {}\n", left, expression);
  }
  return text;
}

void CellWriter::finish() {
  for (size_t begin = 0, end = 0; begin < kReserved.size(); begin = end + 1) {
    end = kReserved.find(' ', begin);
    taken_.emplace(kReserved.substr(begin, end - begin), 0);
  }
  for (const Vector& vector : vectors_) {
    if (vector.uses == 0) continue;
    for (const Names* definitions : {&vector.formula.definitions, &vector.declaration.definitions}) {
      for (const std::string& definition : *definitions) {
        if (taken_.emplace(definedName(definition), 0).second) source_ += definition + "\n\n";
      }
    }
  }
  // A function that kReserved lacks takes its name from the tensors only where it is called.
  for (const Vector& vector : vectors_) {
    if (vector.uses > 0) taken_.emplace(vector.formula.pattern.substr(0, vector.formula.pattern.find('(')), 0);
  }
  // The tensors that a caller sees have the first choice of names.
  for (Vector& vector : vectors_) {
    const std::string& keyword = vector.declaration.keyword;
    const bool isSeen = vector.kind == Kind::Output || keyword == "input" || keyword == "static";
    if (vector.uses > 0 && isSeen) giveName(vector, vector.hint);
  }
  const std::string declared = declarations();
  source_ += fmt::format("cell Model() {{\n{}\n{}}}\n", declared, statements());
}

std::vector<Weight> CellWriter::weights() const {
  std::vector<Weight> weights;
  for (const Vector& vector : vectors_) {
    if (vector.uses == 0) continue;
    for (const Weight& weight : vector.declaration.weights) weights.emplace_back(weight).suffix.insert(0, vector.name);
  }
  return weights;
}

}  // namespace rnnc::onnx

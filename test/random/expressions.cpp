#include "test/random/expressions.h"

#include <algorithm>
#include <numeric>

#include "test/functions.h"

namespace rnnc::random {
namespace {

// `a`, `b` and `c` are operands, `p` is a param, and `j` and `k` are comparisons. `b` and `c` may broadcast.
// None subtracts equal things or nears a pole: that would magnify rounding inside the model, where no change to its
// tensors shows it.
constexpr std::string_view kFormulas[] = {
    "stop_grad({a})",
    "surrogate({a}, {p})",
    "(-{a})",
    "({a} + {p})",
    "(0.7 * {a} + 0.4 * {b})",
    "(0.4 * {b} - {a})",
    "(tanh({b}) * {a})",
    "({a} / (1.5 + abs({b})))",
    "min({a}, {b})",
    "max({b}, {a})",
    "clamp({a}, -0.6, 0.8)",
    "mix(sigmoid({b}), {a}, {c})",
    "({a} - 0.4 * mean({b}))",
    "({a} + 0.3 * amax({b}))",
    "({a} + sum({b}) / (4 * H + 3))",
    "softmax({a})",
    "(0.25 * log_softmax({a}))",
    "(0.5 * layer_norm({a} + {p}))",
    "(0.5 * rms_norm({a} + {p}))",
    "where({j}, {a}, {b})",
    "where({j}, 0, {a})",
    "({a} * ({j} == {k}))",
    "({a} + 0.5 * ({j} != {k}))",
    "({a} * ({j} <= {k}))",
    "({a} - 0.5 * ({j} >= {k}))",
};

/// A comparison of this many computed numbers is unlikely to have one within rounding of its threshold.
constexpr int64_t kMaxComputedComparisons = 1000;

int64_t commonFactor(Random& random, int64_t a, int64_t b) {
  std::vector<int64_t> factors;
  for (int64_t factor = 2; factor <= std::gcd(a, b); ++factor) {
    if (a % factor == 0 && b % factor == 0) factors.push_back(factor);
  }
  return factors.empty() ? 1 : random.oneOf(factors);
}

Term slice(CellDraft& cell, Term source, int64_t width) {
  if (source.width == width) return source;
  const int64_t begin = cell.file.random.between(0, source.width - width);
  cell.file.coverage.noteIf(begin % 2 == 1, "odd slice");
  source.text += fmt::format("[{}:{}]", begin, cell.dimension(begin + width));
  source.width = width;
  return source;
}

Term drawOperand(CellDraft& cell, int64_t width, Rate limit) {
  // Mostly a value that fits as it is, so that there are runs of element-wise work.
  std::vector<CellDraft::Named*> fitting;
  for (CellDraft::Named& value : cell.values) {
    if (value.term.width == width && value.term.rate <= limit) fitting.push_back(&value);
  }
  if (fitting.empty() || cell.file.random.chance(0.35)) return resize(cell, drawValue(cell, limit), width, limit);
  CellDraft::Named* chosen = cell.file.random.oneOf(fitting);
  chosen->isRead = true;
  return chosen->term;
}

// Of `width` or of 1. Its threshold is no number that a model reaches exactly.
Term drawComparison(CellDraft& cell, int64_t width, Rate limit) {
  FileDraft& file = cell.file;
  Term term;
  if (file.profile.isExact && file.profile.rows * width <= kMaxComputedComparisons) {
    term = drawOperand(cell, width, limit);
  } else {
    std::vector<Term> raw;
    for (const auto& [value, isRead] : cell.values) {
      if (value.isRaw && value.rate <= limit) raw.push_back(value);
    }
    term = raw.empty() ? drawParam(cell, width) : file.random.oneOf(raw);
    term = slice(cell, term, term.width >= width && file.random.chance(0.5) ? width : 1);
  }
  const char* op = file.random.oneOf({"<", "<=", ">", ">="});
  term.text = fmt::format("({} {} {})", term.text, op, file.random.oneOf({-0.31, 0.13, 0.43}));
  return term;
}

Term drawFormulaOperand(CellDraft& cell, char role, int64_t width, Rate limit, int depth) {
  if (role == 'p') return drawParam(cell, width);
  if (role == 'j' || role == 'k') return drawComparison(cell, width, limit);
  const bool broadcasts = role != 'a' && width > 1 && cell.file.random.chance(0.2);
  cell.file.coverage.noteIf(broadcasts, "broadcast");
  return drawExpression(cell, broadcasts ? 1 : width, limit, depth);
}

bool suits(std::string_view formula, int64_t width, const Profile& profile) {
  if (profile.hasTrueSlopes && (formula.starts_with("stop_grad") || formula.starts_with("surrogate"))) return false;
  // The norm of a very short vector is close to a jump.
  return width >= 4 || formula.find("_norm") == std::string_view::npos;
}

/// About a third are calls of one function. Which one takes no draw, so a new function leaves each seed its structure.
std::string drawFormula(FileDraft& file) {
  constexpr int64_t kCalls = 13;
  const int64_t drawn = file.random.between(0, kCalls + std::ssize(kFormulas) - 1);
  if (drawn >= kCalls) return std::string(kFormulas[drawn - kCalls]);
  const test::KnownFunction& function = test::kFunctions[(drawn + file.nameCount) % std::ssize(test::kFunctions)];
  return fmt::format("{}({})", function.name, function.argument);
}

std::string substitute(std::string_view formula, const std::map<char, std::string>& texts) {
  std::string result;
  for (size_t i = 0; i < formula.size(); ++i) {
    if (formula[i] != '{') {
      result += formula[i];
      continue;
    }
    result += texts.at(formula[i + 1]);
    i += 2;
  }
  return result;
}

}  // namespace

int64_t drawWidth(FileDraft& file) {
  const int64_t hidden = file.profile.hidden;
  if (file.random.chance(0.6)) return hidden;
  return file.random.oneOf<int64_t>({1, 2, 3, 7, 8, 16, hidden / 2 + 1, hidden + 1, 2 * hidden});
}

Term drawParam(CellDraft& cell, int64_t width) {
  const std::string name = cell.file.freshName("b");
  cell.line("param {}: [{}]", name, cell.dimension(width));
  return {.text = name, .width = width, .isRaw = true};
}

Term drawValue(CellDraft& cell, Rate limit) {
  std::vector<CellDraft::Named*> all, unread;
  for (CellDraft::Named& value : cell.values) {
    if (value.term.rate > limit) continue;
    all.push_back(&value);
    if (!value.isRead) unread.push_back(&value);
  }
  if (all.empty()) return drawParam(cell, drawWidth(cell.file));
  CellDraft::Named* chosen = cell.file.random.oneOf(unread.empty() || cell.file.random.chance(0.2) ? all : unread);
  chosen->isRead = true;
  return chosen->term;
}

Term concatenate(const Term& left, const Term& right) {
  Term joined{fmt::format("concat({}, {})", left.text, right.text), left.width + right.width};
  joined.dependOn(left);
  joined.dependOn(right);
  return joined;
}

Term project(CellDraft& cell, const Term& source, int64_t width) {
  FileDraft& file = cell.file;
  const int64_t blocks = file.random.chance(0.25) ? commonFactor(file.random, source.width, width) : 1;
  std::string shape = fmt::format("{}, {}", cell.dimension(width / blocks), cell.dimension(source.width / blocks));
  if (blocks > 1) shape = fmt::format("{}, {}", blocks, shape);
  std::string& matrix = cell.matrices[shape];
  if (matrix.empty() || file.random.chance(0.7)) {
    matrix = file.freshName("W");
    cell.line("param {}: [{}]", matrix, shape);
  } else {
    file.coverage.note("shared matrix");
  }
  file.work += width * source.width / blocks;
  file.coverage.noteIf(blocks > 1, "block-diagonal product");
  file.coverage.noteIf(source.text.starts_with("concat("), "product of a concat");
  Term product{fmt::format("({} @ {})", matrix, source.text), width};
  if (file.random.chance(0.05)) {
    const std::string function = file.freshName("times");
    file.text += fmt::format("fn {}(M, v) = M @ v\n\n", function);
    file.coverage.note("matrix passed to an fn");
    product.text = fmt::format("{}({}, {})", function, matrix, source.text);
  }
  product.dependOn(source);
  return product;
}

Term resize(CellDraft& cell, const Term& source, int64_t width, Rate limit) {
  Random& random = cell.file.random;
  if (cell.file.hasRoom() && random.chance(source.width == width ? 0.3 : 0.5)) return project(cell, source, width);
  if (width == 1 && random.chance(0.6)) {
    Term reduced{fmt::format("{}({})", random.oneOf({"mean", "amax"}), source.text), 1};
    reduced.dependOn(source);
    return reduced;
  }
  if (source.width >= width) return slice(cell, source, width);
  const int64_t rest = width - source.width;
  const Term other = drawValue(cell, limit);
  const Term filler = other.width >= rest ? slice(cell, other, rest) : project(cell, other, rest);
  return random.chance(0.5) ? concatenate(source, filler) : concatenate(filler, source);
}

Term drawExpression(CellDraft& cell, int64_t width, Rate limit, int depth) {
  if (depth == 0) return drawOperand(cell, width, limit);
  FileDraft& file = cell.file;
  std::string formula = drawFormula(file);
  while (!suits(formula, width, file.profile)) formula = drawFormula(file);
  Term result{"", width};
  std::map<char, std::string> texts;
  for (const char role : std::string_view("abcjkp")) {
    if (formula.find(std::string{'{', role, '}'}) == std::string_view::npos) continue;
    const Term operand = drawFormulaOperand(cell, role, width, limit, role == 'a' ? depth - 1 : depth / 2);
    result.dependOn(operand);
    texts[role] = operand.text;
  }
  if (file.random.chance(0.9)) {
    result.text = substitute(formula, texts);
    return result;
  }
  std::string parameters = "H", arguments = "H";
  for (auto& [role, text] : texts) {
    parameters += fmt::format(", {}", role);
    arguments += ", " + text;
    text = role;
  }
  const std::string function = file.freshName("f");
  file.text += fmt::format("fn {}({}) = {}\n\n", function, parameters, substitute(formula, texts));
  result.text = fmt::format("{}({})", function, arguments);
  return result;
}

}  // namespace rnnc::random

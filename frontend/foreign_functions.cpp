#include "frontend/foreign_functions.h"

#include <fmt/format.h>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace rnnc::frontend {
namespace {

struct Formula {
  /// In lower case, without underscores.
  llvm::StringRef names;
  std::string_view parameters, body;
  /// Where it holds, if libraries differ or it has bounds.
  std::string_view remark = {};
};

// test/python/test_hints.py compares each with the function that it stands for.
constexpr Formula kFormulas[] = {
    {"absolute fabs", "v", "abs(v)"},
    {"add", "a, b", "a + b"},
    {"amin reducemin", "v", "-amax(-v)"},
    {"cat concatenate hstack", "a, b", "concat(a, b)"},
    {"celu", "v, alpha", "where(v > 0, v, alpha * (exp(min(v, 0) / alpha) - 1))"},
    {"clampmax minimum", "a, b", "min(a, b)"},
    {"clampmin maximum", "a, b", "max(a, b)"},
    {"clip clipbyvalue", "v, lo, hi", "clamp(v, lo, hi)"},
    {"cosh", "v", "(exp(v) + exp(-v)) / 2"},
    {"detach stopgradient", "v", "stop_grad(v)"},
    {"div divide", "a, b", "a / b"},
    {"elu", "v", "where(v > 0, v, exp(min(v, 0)) - 1)", "for alpha = 1"},
    {"exp2", "v", "exp(v * log(2))"},
    {"expit logistic σ", "v", "sigmoid(v)"},
    {"expm1", "v", "tanh(v / 2) * (exp(v) + 1)"},
    {"exponential", "v", "exp(v)"},
    {"glu", "a, b", "a * sigmoid(b)", "with the two halves from 'a, b = split(v, 2)'"},
    {"hardsigmoid", "v", "clamp(v / 6 + 0.5, 0, 1)", "as in PyTorch and Keras 3; Keras 2 and ONNX have 0.2 * v"},
    {"hardswish hardsilu", "v", "v * clamp(v / 6 + 0.5, 0, 1)"},
    {"hardtanh", "v", "clamp(v, -1, 1)"},
    {"isfinite", "v", "1 - isnan(v - v)"},
    {"isinf", "v", "isnan(v - v) - isnan(v)"},
    {"leakyrelu prelu", "v, slope", "where(v > 0, v, slope * v)"},
    {"lerp", "a, b, w", "mix(w, b, a)"},
    {"ln", "v", "log(v)"},
    {"log10", "v", "log(v) / log(10)"},
    {"log1p", "v", "where(1 + v == 1, v, log(1 + v) * (v / where(1 + v == 1, 1, (1 + v) - 1)))"},
    {"log2", "v", "log(v) / log(2)"},
    {"logit", "p", "log(p / (1 - p))"},
    {"logsumexp", "v", "amax(v) + log(sum(exp(v - amax(v))))"},
    {"mish", "v", "v * tanh(softplus(v))"},
    {"mul multiply", "a, b", "a * b"},
    {"neg negative", "v", "-v"},
    {"norm", "v", "sqrt(sum(v * v))"},
    {"normalize", "v", "v / max(sqrt(sum(v * v)), 1e-12)"},
    {"pow power", "v, p", "exp(p * log(v))", "for v > 0; a square is 'v * v'"},
    {"reciprocal", "v", "1 / v"},
    {"reducemax", "v", "amax(v)"},
    {"reducemean", "v", "mean(v)"},
    {"reducesum", "v", "sum(v)"},
    {"relu6", "v", "clamp(v, 0, 6)"},
    {"selu", "v", "1.05070099 * where(v > 0, v, 1.67326324 * (exp(min(v, 0)) - 1))"},
    {"sign sgn", "v", "(v > 0) - (v < 0)"},
    {"sinh", "v", "tanh(v) * (exp(v) + exp(-v)) / 2"},
    {"softmin", "v", "softmax(-v)"},
    {"softsign", "v", "v / (1 + abs(v))"},
    {"square", "v", "v * v"},
    {"sub subtract", "a, b", "a - b"},
    {"swish", "v", "silu(v)"},
    {"tan", "v", "sin(v) / cos(v)"},
    {"tanhshrink", "v", "v - tanh(v)"},
};

constexpr std::pair<llvm::StringRef, std::string_view> kAdvice[] = {
    {"chunk", "write 'a, b = split(v, 2)'"},
    {"cumsum", "for a sum over the steps, declare a state s and write s' = s + v; there is none along a vector"},
    {"dot", "write 'sum(a * b)', or 'W @ x' for matrix times vector"},
    {"dropout", "pass the mask, divided by 1 - p, as a static or an input, and multiply by it"},
    {"matmul mv", "write 'W @ x', where W is [outputs, inputs]"},
};

}  // namespace

std::optional<std::string> hintForForeignFunction(std::string_view name) {
  std::string plain = llvm::StringRef(name).lower();
  llvm::erase(plain, '_');
  const auto isAmong = [&](llvm::StringRef names) { return llvm::is_contained(llvm::split(names, ' '), plain); };
  for (const Formula& formula : kFormulas) {
    if (!isAmong(formula.names)) continue;
    return fmt::format("define 'fn {}({}) = {}' above the cell{}{}", name, formula.parameters, formula.body,
                       formula.remark.empty() ? "" : ", ", formula.remark);
  }
  for (const auto& [names, advice] : kAdvice) {
    if (isAmong(names)) return std::string(advice);
  }
  return std::nullopt;
}

}  // namespace rnnc::frontend

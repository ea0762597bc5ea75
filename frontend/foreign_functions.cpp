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
    {"arctan2", "a, b", "atan2(a, b)"},
    {"atan arctan", "v", "atan2(v, 1)"},
    {"cat concatenate hstack", "a, b", "concat(a, b)"},
    {"ceil", "v", "-floor(-v)"},
    {"celu", "v, alpha", "where(v > 0, v, alpha * expm1(min(v, 0) / alpha))"},
    {"clampmax minimum", "a, b", "min(a, b)"},
    {"clampmin maximum", "a, b", "max(a, b)"},
    {"clip clipbyvalue", "v, lo, hi", "clamp(v, lo, hi)"},
    {"cosh", "v", "(exp(v) + exp(-v)) / 2"},
    {"detach stopgradient", "v", "stop_grad(v)"},
    {"div divide", "a, b", "a / b"},
    {"elu", "v", "where(v > 0, v, expm1(min(v, 0)))", "for alpha = 1"},
    {"exp2", "v", "2 ** v"},
    {"expit logistic σ", "v", "sigmoid(v)"},
    {"exponential", "v", "exp(v)"},
    {"flatten ravel", "v", "reshape(v, -1)"},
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
    {"log2", "v", "log(v) / log(2)"},
    {"logit", "p", "log(p / (1 - p))"},
    {"logsumexp", "v", "amax(v) + log(sum(exp(v - amax(v))))"},
    {"mish", "v", "v * tanh(softplus(v))"},
    {"mul multiply", "a, b", "a * b"},
    {"neg negative", "v", "-v"},
    {"norm", "v", "sqrt(sum(v * v))"},
    {"normalize", "v", "v / max(sqrt(sum(v * v)), 1e-12)"},
    {"pow power", "v, p", "v ** p"},
    {"reciprocal", "v", "1 / v"},
    {"reducemax", "v", "amax(v)"},
    {"reducemean", "v", "mean(v)"},
    {"reducesum", "v", "sum(v)"},
    {"relu6", "v", "clamp(v, 0, 6)"},
    {"selu", "v", "1.05070099 * where(v > 0, v, 1.67326324 * expm1(min(v, 0)))"},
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
    {"bmm mm", "write 'matmul(a, b)', whose leading axes broadcast"},
    {"chunk", "write 'a, b = split(v, 2)'"},
    {"conv1d", "write 'conv(v, W)' for v of shape [C, X]; for a convolution over the steps, declare a Conv1d layer"},
    {"conv2d", "write 'conv(v, W)' for v of shape [C, Y, X], and add any bias as 'b[:, None, None]'"},
    {"convtranspose1d convtranspose2d", "write 'conv_transpose(v, W)' for v of shape [C, X] or [C, Y, X]"},
    {"dot", "write 'sum(a * b)', or 'W @ x' for matrix times vector"},
    {"dropout", "pass the mask, divided by 1 - p, as a static or an input, and multiply by it"},
    {"einsum tensordot", "write 'M @ v', 'matmul(a, b)' or 'outer(a, b)', or multiply and take 'sum(v, axis = 0)'"},
    {"multinomial", "pass Gumbel noise as an input, and write 'argmax(logits + noise)'"},
    {"mv", "write 'W @ x', where W is [outputs, inputs]"},
    {"permute", "write 'transpose(v, 0, 2, 1)', with all the axes in their new order"},
    {"squeeze", "index the axis away, as in 'v[:, 0]'"},
    {"swapaxes", "write 'transpose(v)' for the last two axes, or list them all, as in 'transpose(v, 1, 0, 2)'"},
    {"unsqueeze expanddims", "put None where the new axis goes, as in 'v[:, None]'"},
    {"view unflatten", "write 'reshape(v, H, -1)', with all the new dimensions"},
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

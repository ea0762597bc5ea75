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
    {"arccos", "v", "acos(v)"},
    {"arcsin", "v", "asin(v)"},
    {"arctan2", "a, b", "atan2(a, b)"},
    {"arctan", "v", "atan(v)"},
    {"cat concatenate hstack", "a, b", "concat(a, b)"},
    {"clampmax minimum", "a, b", "min(a, b)"},
    {"clampmin maximum", "a, b", "max(a, b)"},
    {"clip clipbyvalue", "v, lo, hi", "clamp(v, lo, hi)"},
    {"detach stopgradient", "v", "stop_grad(v)"},
    {"div divide", "a, b", "a / b"},
    {"expit logistic σ", "v", "sigmoid(v)"},
    {"exponential", "v", "exp(v)"},
    {"flatten ravel", "v", "reshape(v, -1)"},
    {"glu", "a, b", "a * sigmoid(b)", "with the two halves from 'a, b = split(v, 2)'"},
    {"hardsilu", "v", "hardswish(v)"},
    {"lerp", "a, b, w", "mix(w, b, a)"},
    {"ln", "v", "log(v)"},
    {"logit", "p", "log(p / (1 - p))"},
    {"mul multiply", "a, b", "a * b"},
    {"neg negative", "v", "-v"},
    {"norm", "v", "sqrt(sum(v * v))"},
    {"normalize", "v", "v / max(sqrt(sum(v * v)), 1e-12)"},
    {"pow power", "v, p", "v ** p"},
    {"prelu", "v, slope", "leaky_relu(v, slope)"},
    {"reciprocal", "v", "1 / v"},
    {"reducemax", "v", "amax(v)"},
    {"reducemean", "v", "mean(v)"},
    {"reducemin", "v", "amin(v)"},
    {"reducesum", "v", "sum(v)"},
    {"sgn", "v", "sign(v)"},
    {"softmin", "v", "softmax(-v)"},
    {"square", "v", "v * v"},
    {"sub subtract", "a, b", "a - b"},
    {"swish", "v", "silu(v)"},
    {"tanhshrink", "v", "v - tanh(v)"},
};

constexpr std::pair<llvm::StringRef, std::string_view> kAdvice[] = {
    {"avgpool1d avgpool2d avgpool3d", "write 'avg_pool(v, 2)' for v of shape [C, ...]"},
    {"bmm mm", "write 'matmul(a, b)', whose leading axes broadcast"},
    {"chunk", "write 'a, b = split(v, 2)'"},
    {"conv1d", "write 'conv(v, W)' for v of shape [C, X]; for a convolution over the steps, declare a Conv1d layer"},
    {"conv2d", "write 'conv(v, W)' for v of shape [C, Y, X], and add any bias as 'b[:, None, None]'"},
    {"conv3d", "write 'conv(v, W)' for v of shape [C, Z, Y, X]"},
    {"convtranspose1d convtranspose2d", "write 'conv_transpose(v, W)' for v of shape [C, X] or [C, Y, X]"},
    {"dot", "write 'sum(a * b)', or 'W @ x' for matrix times vector"},
    {"dropout", "pass the mask, divided by 1 - p, as a static or an input, and multiply by it"},
    {"expand", "write 'broadcast_to(v, H, W)', with all the new dimensions"},
    {"gather takealongdim", "write 'take_along_axis(v, index, axis = 0)'"},
    {"indexselect", "write 'take(v, index, axis = 0)'"},
    {"maxpool1d maxpool2d maxpool3d", "write 'max_pool(v, 2)' for v of shape [C, ...]"},
    {"multinomial", "pass Gumbel noise as an input, and write 'argmax(logits + noise)'"},
    {"mv", "write 'W @ x', where W is [outputs, inputs]"},
    {"permute", "write 'transpose(v, 0, 2, 1)', with all the axes in their new order"},
    {"squeeze", "index the axis away, as in 'v[:, 0]'"},
    {"swapaxes", "write 'transpose(v)' for the last two axes, or list them all, as in 'transpose(v, 1, 0, 2)'"},
    {"tensordot", R"(name the axes, as in einsum("ijk,jkl->il", a, b))"},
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

#include "test/random/coverage.h"

#include <regex>

#include "test/functions.h"

namespace rnnc::random {
namespace {

// These lists follow docs/reference/language.md, not the generator, so a construct that it stops making is missed.
// clang-format off
constexpr std::string_view kConstructNames[] = {
    // Words and operators.
    "fn", "input", "static", "param", "state", "layer", "reverse", "output", "int",
    "+", "-", "*", "/", "@", "<", "<=", ">", ">=", "==", "!=",
    "isnan", "min", "max", "clamp", "where", "mix", "sum", "mean", "amax", "softmax", "log_softmax", "layer_norm",
    "rms_norm", "first", "last", "concat", "split",
    "Linear", "Embedding", "Rnn", "Gru", "Lstm",
    // Structure.
    "block-diagonal product", "product of a concat", "shared matrix", "matrix passed to an fn", "odd slice",
    "broadcast", "table", "static token", "nested layer", "two reversals", "layer called twice", "layer in a cycle",
    "states of several widths", "state outside a cycle", "state copied from a state", "slow or narrow next value",
    "unused value", "per-step output", "per-sequence output", "constant output",
};
constexpr std::string_view kAxesConstructNames[] = {
    "reshape", "transpose", "None", "matmul", "outer", "cumsum", "pad", "conv", "conv_transpose", "axis", "argmax",
    "one_hot", "each", "along", "stack", "Conv1d",
    "argument with several axes", "state with several axes", "output with several axes", "range with a step",
    "broadcast over an axis", "per-step matrix", "shift register", "next value that broadcasts", "computed table",
    "int output", "chain of delays", "gates in heads", "matrix state read by rows", "matrix state read by columns",
    "wide state", "param times rows", "const", "atan2", "along with coupled states", "along on a cycle",
    "flip", "mode", "take", "take_along_axis", "max_pool", "einsum",
};
constexpr std::string_view kGradientConstructNames[] = {"stop_grad", "surrogate"};
constexpr std::string_view kCallNames[] = {
    "T = 0", "T = 1", "B = 0", "B = 1", "H = 1", "prime H", "no lengths", "ragged lengths", "empty sequence",
    "state given", "state left out", "f32", "tf32", "bf16", "f16",
    "all passes", "no batch-time", "no split-tasks", "no tensor-layout",
};
constexpr std::string_view kCpuCallNames[] = {
    "1 threads", "2 threads", "3 threads", "5 threads",
    "H >= 256, B >= 64, on threads", "H >= 256, B = 1, on threads", "over 1500 rows",
};
constexpr std::string_view kGpuCallNames[] = {"auto schedule", "block schedule", "grid schedule", "stepwise schedule"};
constexpr std::string_view kInferenceCallNames[] = {"int8"};
constexpr std::string_view kBackwardCallNames[] = {
    "nothing frozen", "frozen param", "frozen input", "frozen static", "frozen state",
    "every output gradient", "unused output", "unused state", "output gradient left out",
};
// clang-format on

const std::vector<std::string_view> kAllConstructNames = [] {
  std::vector<std::string_view> names(std::begin(kConstructNames), std::end(kConstructNames));
  for (const test::KnownFunction& function : test::kFunctions) names.emplace_back(function.name);
  return names;
}();

}  // namespace

const Features kConstructs = kAllConstructNames, kGradientConstructs = kGradientConstructNames;
const Features kAxesConstructs = kAxesConstructNames;
const Features kCalls = kCallNames, kCpuCalls = kCpuCallNames, kGpuCalls = kGpuCallNames;
const Features kInferenceCalls = kInferenceCallNames, kBackwardCalls = kBackwardCallNames;

void Coverage::noteSource(std::string_view source) {
  static const std::regex kToken(R"(\w+|[<>=!]=|\S)");
  for (std::cregex_iterator token(source.data(), source.data() + source.size(), kToken), end; token != end; ++token) {
    note(token->str());
  }
}

std::vector<std::string_view> Coverage::missing(std::initializer_list<Features> wanted) const {
  std::vector<std::string_view> result;
  for (const Features features : wanted) {
    for (const std::string_view feature : features) {
      if (!seen_.contains(feature)) result.push_back(feature);
    }
  }
  return result;
}

}  // namespace rnnc::random

// What cells mean: the front end and the interpreter, against values worked out by hand.
#include "ir/interp/interpreter.h"

#include <cmath>
#include <numbers>

#include "ir/interp/rounding.h"
#include "mlir/Parser/Parser.h"
#include "test/frontend/support.h"

namespace rnnc::testing {
namespace {

using Floats = std::vector<float>;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct Call {
  int64_t steps = 1;
  int64_t batch = 1;
  std::map<std::string, Floats> floats = {};
  std::map<std::string, std::vector<int64_t>> integers = {};
  Precision precision = Precision::F32;
};

/// Returns every float tensor. An output starts as NaN, and a state that is not given as its number.
std::map<std::string, Floats> run(mlir::ModuleOp module, Call call) {
  std::vector<void*> tensors;
  for (mlir::Operation* op : rnn::tensorsOf(modelOf(module))) {
    const std::string name = op->getAttrOfType<mlir::StringAttr>("tensor").str();
    if (auto output = mlir::dyn_cast<rnn::OutputOp>(op)) {
      const int64_t steps = rnn::rateOf(output.getValue()) == rnn::Rate::Step ? call.steps : 1;
      call.floats[name].assign(steps * call.batch * rnn::widthOf(output.getValue()), kNan);
    } else if (auto initial = mlir::dyn_cast<rnn::InitialOp>(op)) {
      call.floats.try_emplace(name, call.batch * rnn::widthOf(initial), initial.getFill().convertToDouble());
    }
    tensors.push_back(call.integers.contains(name) ? static_cast<void*>(call.integers[name].data())
                                                   : call.floats.at(name).data());
  }
  interp::run(modelOf(module), call.precision, tensors.data(),
              call.integers.contains("lengths") ? call.integers["lengths"].data() : nullptr, call.steps, call.batch);
  return call.floats;
}

std::map<std::string, Floats> run(std::string_view text, Call call) {
  const frontend::Result result = translate(text);
  if (!result.module) throw std::runtime_error(result.errors);
  return run(*result.module, std::move(call));
}

::testing::AssertionResult near(const Floats& got, const Floats& expected) {
  const auto agree = [](float a, float b) {
    return a == b || std::abs(a - b) < 1e-6F || (std::isnan(a) && std::isnan(b));
  };
  if (std::ranges::equal(got, expected, agree)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "got " << ::testing::PrintToString(got);
}

Floats valueOf(std::string_view expression, const Floats& x) {
  return run(
      fmt::format("fn head(v, n) = v[0:n]\ncell C(N = {}) {{ input x: [N]; output y = {} }}", x.size(), expression),
      {.floats = {{"x", x}}})["y"];
}

TEST(Meaning, Expressions) {
  const std::vector<std::pair<std::string_view, Floats>> cases = {
      {"1 + 2 * x - 6 / x / 2", {0, 3.5, 8.25}},
      {"-x * 2 - -1", {-1, -3, -7}},
      {"x + 1 > 2 * x - 1", {1, 0, 0}},
      {"concat(x < 2, x <= 2, x >= 2)", {1, 0, 0, 1, 1, 0, 0, 1, 1}},
      {"concat(x == 2, x != 2)", {0, 1, 0, 1, 0, 1}},
      {"1 / N + 7 / 2", {23.0 / 6}},
      {"concat(x[N - 1:N], 9, head(x, N - 1))", {4, 9, 1, 2}},
      {"concat(sum(x), mean(x), amax(-x))", {7, 7.0 / 3, -1}},
      {"clamp(x, 1.5, 3)", {1.5, 2, 3}},
      {"mix(0.25, x, 8)", {6.25, 6.5, 7}},
      {"where(x - 2, x, -1)", {1, -1, 4}},
      {"surrogate(1, x) + stop_grad(x)", {2, 3, 5}},
      {"softmax(log(x) + 1000)", {1.0 / 7, 2.0 / 7, 4.0 / 7}},
      {"exp(log_softmax(log(x) - 1000))", {1.0 / 7, 2.0 / 7, 4.0 / 7}},
      {"rms_norm(x) * sqrt(7.00001)", {1, 2, 4}},
      {"layer_norm(x) / rsqrt(14 / 9 + 1e-5)", {-4.0 / 3, -1.0 / 3, 5.0 / 3}},
      {"sigmoid(log(x))", {0.5, 2.0 / 3, 0.8}},
      {"tanh(log(x))", {0, 0.6, 15.0 / 17}},
      {"exp(softplus(log(x)))", {2, 3, 5}},
      {"exp(log_sigmoid(log(x)))", {0.5, 2.0 / 3, 0.8}},
      {"concat(silu(1), gelu(1), sin(1), cos(1))", {0.7310586, 0.8413447, 0.8414710, 0.5403023}},
      {"relu(x - 2) + abs(x - 2)", {1, 0, 4}},
  };
  for (const auto& [expression, expected] : cases)
    EXPECT_TRUE(near(valueOf(expression, {1, 2, 4}), expected)) << expression;
}

TEST(Meaning, InfinitiesAndNan) {
  const std::vector<std::pair<std::string_view, Floats>> cases = {
      {"sigmoid(x)", {0, 1, kNan}},
      {"tanh(x)", {-1, 1, kNan}},
      {"relu(x)", {0, kInf, kNan}},
      {"softplus(x)", {0, kInf, kNan}},
      {"log_sigmoid(x)", {-kInf, 0, kNan}},
      {"silu(x)", {0, kInf, kNan}},
      {"gelu(x)", {0, kInf, kNan}},
      {"min(x, 0)", {-kInf, 0, kNan}},
      {"min(0, x)", {-kInf, 0, kNan}},
      {"max(x, 0)", {0, kInf, kNan}},
      {"max(0, x)", {0, kInf, kNan}},
      {"amax(concat(x, 1))", {kNan}},
      {"isnan(x)", {0, 0, 1}},
      {"x != x", {0, 0, 1}},
      {"x >= 0", {0, 1, 0}},
      {"where(x, 1, 2)", {1, 1, 1}},
      {"where(0, x, 2)", {2, 2, 2}},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_TRUE(near(valueOf(expression, {-kInf, kInf, kNan}), expected)) << expression;
  }
}

TEST(Meaning, ProductsAndTables) {
  auto got =
      run(R"(cell C() {
    input x: [2]
    input t: int
    static k: int
    param A: [2, 2]
    param G: [2, 2, 1]
    output chained = x * A @ A @ x
    output blocks = G @ x
    output rows = concat(A[t], A[k])
  })",
          {.floats = {{"x", {1, -2}}, {"A", {1, 2, 3, 4}}, {"G", {1, 2, 3, 4}}}, .integers = {{"t", {1}}, {"k", {0}}}});
  EXPECT_EQ(got["chained"], (Floats{-13, 58}));
  EXPECT_EQ(got["blocks"], (Floats{1, 2, -6, -8}));
  EXPECT_EQ(got["rows"], (Floats{3, 4, 1, 2}));
}

constexpr std::string_view kSum = R"(cell Sum() {
  input x: [1]
  state s: [1] = 100
  s' = s + x
  output y = s'
  output start = first(x)
}
)";

// Three steps of three sequences, of lengths 2, 0 and 3.
Call ragged() { return {3, 3, {{"x", {1, kNan, 10, 2, kNan, 20, kNan, kNan, 30}}}, {{"lengths", {2, 0, 3}}}}; }

TEST(Meaning, LengthsAndPadding) {
  auto got = run(kSum, ragged());
  EXPECT_EQ(got["y"], (Floats{101, 0, 110, 103, 0, 130, 0, 0, 160}));
  EXPECT_EQ(got["s"], (Floats{103, 100, 160}));
  EXPECT_EQ(got["start"], (Floats{1, 0, 10}));
}

TEST(Meaning, ReversalStartsAtEachSequencesOwnEndAndTwoCancel) {
  const std::string once =
      std::string(kSum) + "cell Back() { input x: [1]; layer l = reverse Sum(); output y, start = l(x) }\n";
  auto got = run(once, ragged());
  EXPECT_EQ(got["y"], (Floats{103, 0, 160, 102, 0, 150, 0, 0, 130}));
  EXPECT_EQ(got["start"], (Floats{2, 0, 30}));
  got = run(once + "cell Twice() { input x: [1]; layer l = reverse Back(); output y, start = l(x) }", ragged());
  EXPECT_EQ(got["y"], (Floats{101, 0, 110, 103, 0, 130, 0, 0, 160}));
  EXPECT_EQ(got["start"], (Floats{1, 0, 10}));
}

TEST(Meaning, RatesAndNextValues) {
  auto got = run(R"(cell C() {
    input x: [1]
    state a: [2] = 1
    state b: [2] = 2
    state c: [2]
    a' = b
    b' = a
    c' = 5
    output fixed = 7
    output wide = c'
    output share = x / last(x)
  })",
                 {3, 1, {{"x", {1, 2, 4}}}});
  EXPECT_EQ(got["a"], (Floats{2, 2}));
  EXPECT_EQ(got["b"], (Floats{1, 1}));
  EXPECT_EQ(got["fixed"], Floats{7});
  EXPECT_EQ(got["wide"], Floats(6, 5));
  EXPECT_EQ(got["share"], (Floats{0.25, 0.5, 1}));
}

// Programs from before a function was built in may have their own.
TEST(Meaning, AnyKindOfNameHidesErf) {
  for (const char* source :
       {"fn erf(v, k) = k * v\ncell C { input x: [1]; output y = erf(x, 2) }",
        "fn f(erf) = 2 * erf\ncell C { input x: [1]; output y = f(x) }",
        "cell erf { input v: [1]; output w = 2 * v }\ncell C { input x: [1]; layer erf = erf(); output y = erf(x) }",
        "cell C(erf = 2) { input x: [1]; output y = erf * x }", "cell C { input x: [1]; erf = 2 * x; output y = erf }",
        "cell C { input x: [1]; state erf: [1]; erf' = 2 * x; output y = erf' }"}) {
    EXPECT_TRUE(near(run(source, {.floats = {{"x", {3}}}})["y"], {6})) << source;
  }
  const char* source = "cell C { input x: [1]; param erf: [1]; output y = erf * x }";
  EXPECT_TRUE(near(run(source, {.floats = {{"x", {3}}, {"erf", {2}}}})["y"], {6}));
}

TEST(Meaning, UserNamesHideBuiltInsAndLibraryCells) {
  EXPECT_EQ(run("fn tanh(v) = 2 * tanh(0) + v\ncell Linear() { input x: [1]; output y = tanh(x) }\n"
                "cell C() { input x: [1]; layer l = Linear(); output y = l(l(x)) }",
                {.floats = {{"x", {3}}}})["y"],
            Floats{3});
}

TEST(Meaning, LibraryGatesStandInPyTorchsOrder) {
  // Gates of 1/2, 2/3 and 4/5, and a candidate of 3/5. Only the GRU's candidate has a recurrent bias.
  const float ln2 = std::numbers::ln2_v<float>;
  auto got = run("cell C() { input x: [1]; layer l = Lstm(1, 1); layer g = Gru(1, 1); output y = l(x) + g(x) }",
                 {.floats = {{"x", {1}},
                             {"l.weight_ih", {0, ln2, ln2, 2 * ln2}},
                             {"l.weight_hh", Floats(4)},
                             {"l.bias_ih", Floats(4)},
                             {"l.bias_hh", Floats(4)},
                             {"l.c", {3}},
                             {"g.weight_ih", {0, 2 * ln2, 0}},
                             {"g.weight_hh", Floats(3)},
                             {"g.bias_ih", Floats(3)},
                             {"g.bias_hh", {0, 0, 2 * ln2}},
                             {"g.h", {1}}}});
  EXPECT_TRUE(near(got["l.c"], {2.3F}));
  EXPECT_TRUE(near(got["l.h"], {0.8F * std::tanh(2.3F)}));
  EXPECT_TRUE(near(got["g.h"], {0.8F + 0.2F * 0.6F}));
}

TEST(Interpreter, RunsNoStepsAndVeryMany) {
  EXPECT_EQ(run(kSum, {0, 2, {{"x", {}}}})["s"], (Floats{100, 100}));
  EXPECT_EQ(run(kSum, {2, 0, {{"x", {}}}})["s"], Floats{});
  // The first step of the output needs every step of the reversed layer.
  const std::string text =
      std::string(kSum) + "cell C() { input x: [1]; layer l = reverse Sum(); output y, start = l(x) }";
  EXPECT_EQ(run(text, {100'000, 1, {{"x", Floats(100'000, 1)}}})["y"].front(), 100'100);
}

TEST(Interpreter, RunsScansAndMatrixViews) {
  auto module = mlir::parseSourceString<mlir::ModuleOp>(R"(rnn.model "Scan" {
    %x = rnn.input "x" : !rnn.vec<1, step>
    %w = rnn.param "w" [1, 3] : !rnn.matrix<1, 1, 3>
    %start = rnn.initial "h" = 100.0 : <1, seq>
    %two = rnn.columns %w at 1 count 1 : <1, 1, 3>
    %three = rnn.columns %w at 2 count 1 : <1, 1, 3>
    %both = rnn.stack %two, %three : !rnn.matrix<1, 1, 1>, !rnn.matrix<1, 1, 1>
    %end, %y = rnn.scan reverse (%start : !rnn.vec<1, seq>) -> !rnn.vec<1, seq>, !rnn.vec<2, step> {
    ^step(%h: !rnn.vec<1, step>):
      %new = rnn.apply add(%h, %x) : !rnn.vec<1, step>, !rnn.vec<1, step>
      %old = rnn.matmul %both, %h : <1, 2, 1>, <1, step>
      rnn.yield states(%new : !rnn.vec<1, step>) outputs(%old : !rnn.vec<2, step>)
    }
    rnn.output "y" %y : <2, step>
    rnn.final "h" %end : <1, seq>
  })",
                                                        &sharedContext());
  ASSERT_TRUE(module);
  Call call = ragged();
  call.floats["w"] = {1, 2, 3};
  auto got = run(*module, call);
  EXPECT_EQ(got["h"], (Floats{103, 100, 160}));
  EXPECT_EQ(got["y"], (Floats{204, 306, 0, 0, 300, 450, 200, 300, 0, 0, 260, 390, 0, 0, 0, 0, 200, 300}));
}

TEST(Interpreter, CutsTheStreamOfADelayEitherWay) {
  const auto runWay = [](std::string_view way) {
    auto module = mlir::parseSourceString<mlir::ModuleOp>(fmt::format(R"(rnn.model "Delay" {{
      %x = rnn.input "x" : !rnn.vec<1, step>
      %start = rnn.initial "past" = 0.0 : <2, seq>
      %y = rnn.delay {0} %start, %x : <2, seq>, <1, step>
      %end = rnn.backlog {0} %start, %x : <2, seq>, <1, step>
      rnn.output "y" %y : <1, step>
      rnn.final "past" %end : <2, seq>
    }})",
                                                                      way),
                                                          &sharedContext());
    return run(*module, {3, 2, {{"x", {1, 4, 2, kNan, 3, kNan}}, {"past", {6, 7, 8, 9}}}, {{"lengths", {3, 1}}}});
  };
  auto forward = runWay("forward"), reverse = runWay("reverse");
  EXPECT_EQ(forward["y"], (Floats{6, 8, 7, 0, 1, 0}));
  EXPECT_EQ(forward["past"], (Floats{2, 3, 9, 4}));
  EXPECT_EQ(reverse["y"], (Floats{3, 9, 6, 0, 7, 0}));
  EXPECT_EQ(reverse["past"], (Floats{1, 2, 4, 8}));
}

TEST(Interpreter, RoundsOnlyTheOperandsOfProducts) {
  auto got = run("cell C() { input x: [1]; input t: int; param W: [1, 1]; output y = concat(W @ x, W[t] + x) }",
                 {.floats = {{"x", {259}}, {"W", {263}}}, .integers = {{"t", {0}}}, .precision = Precision::Bf16});
  EXPECT_EQ(got["y"], (Floats{260 * 264, 259 + 263}));
}

TEST(Interpreter, QuantisesEachRowAndEachBlockOfAnOperandAlone) {
  // The rows of W become (127, 2), (-508, 8), NaN and 0. The sequences become (127, 4 | 0, 254) and (NaN | 127, 0).
  auto got = run("cell C() { input x: [4]; param W: [2, 2, 2]; output y = W @ x }",
                 {.batch = 2,
                  .floats = {{"x", {127, 3.5F, 1, 254, kInf, 0, 127, 0}}, {"W", {127, 2.5F, -508, 6, 1, kInf, 0, 0}}},
                  .precision = Precision::Int8});
  EXPECT_TRUE(near(got["y"], {127 * 127 + 8, -508 * 127 + 32, kNan, 0, kNan, kNan, kNan, 0}));
}

TEST(Interpreter, RoundsAsEachFormatDoes) {
  using enum Precision;
  using interp::roundOperand;
  EXPECT_EQ(roundOperand(257, Bf16), 256);
  EXPECT_EQ(roundOperand(-259, Bf16), -260);
  EXPECT_EQ(roundOperand(2049, F16), 2048);
  EXPECT_EQ(roundOperand(2051, F16), 2052);
  EXPECT_EQ(roundOperand(-2049, Tf32), -2050);
  EXPECT_EQ(roundOperand(2048.9, Tf32), 2048);
  EXPECT_EQ(roundOperand(65519, F16), 65504);
  EXPECT_EQ(roundOperand(65520, F16), kInf);
  EXPECT_EQ(roundOperand(0x1.8p-24, F16), 0x1p-23);
  EXPECT_EQ(roundOperand(0x1p-25, F16), 0);
  EXPECT_EQ(roundOperand(0.1, F32), 0.1);
  EXPECT_TRUE(std::isnan(roundOperand(kNan, Bf16)));
}

}  // namespace
}  // namespace rnnc::testing

// The form of the IR that the front end writes: order, rates, directions, names and places.
#include "test/frontend/support.h"

namespace rnnc::testing {
namespace {

/// "name:line" for each op of this kind.
template <typename Op>
std::vector<std::string> placesOf(const frontend::Result& result) {
  std::vector<std::string> places;
  for (Op op : modelOf(*result.module).getOps<Op>()) {
    const mlir::Location location = op.getLoc();
    places.push_back(
        fmt::format("{}:{}", rnn::nameOf(location).str(), location->findInstanceOf<mlir::FileLineColLoc>().getLine()));
  }
  return places;
}

using Strings = std::vector<std::string>;

TEST(Emit, TensorsStandInTheOrderDeclared) {
  const frontend::Result result = translate(R"(cell C() {
    static s: [2]
    output early = s
    layer l = Rnn(2, 2)
    input x: [2]
    output late = l(x)
  })");
  ASSERT_EQ(result.errors, "");
  Strings names;
  for (mlir::Operation* op : rnn::tensorsOf(modelOf(*result.module))) {
    names.push_back(op->getAttrOfType<mlir::StringAttr>("tensor").str());
  }
  EXPECT_EQ(names, (Strings{"s", "l.weight_ih", "l.weight_hh", "l.bias_ih", "l.bias_hh", "l.h", "x", "early", "late"}));
}

TEST(Emit, OpsCarryTheUsersNamesAndLines) {
  const frontend::Result result = translate(R"(cell Inner() {
    input x: [2]
    layer rnn = Rnn(2, 2)
    a, b = split(
      rnn(x), 2)
    output y = a * b
  }
  cell Outer() {
    input x: [2]
    layer inner = Inner()
    output y = inner(x)
  })");
  ASSERT_EQ(result.errors, "");
  EXPECT_EQ(placesOf<rnn::InitialOp>(result), Strings{"inner.rnn.h:3"});
  EXPECT_EQ(placesOf<rnn::StateOp>(result), Strings{"inner.rnn.h:5"});
  EXPECT_EQ(placesOf<rnn::SliceOp>(result), (Strings{"inner.a:4", "inner.b:4"}));
  EXPECT_EQ(placesOf<rnn::ApplyOp>(result), (Strings{":5", ":5", ":5", "inner.rnn.h':5", "inner.y:6"}));
}

TEST(Emit, ATokenStaysBelowItsSmallestTable) {
  EXPECT_TRUE(contains(printed(R"(fn row(table, k) = table[k]
  cell C() {
    input t: int
    param small: [5, 2]
    layer large = Embedding(9, 2)
    output y = row(small, t) + large(t)
  })"),
                       R"(rnn.input "t" below 5)"));
}

TEST(Emit, AnIntStateAndWhatFeedsItStayBelowItsTable) {
  const std::string ir = printed(R"(cell C() {
    input t: int
    state a: int
    state b: int
    output y = one_hot(b, 6)
    a' = t
    b' = a
  })");
  for (const char* name : {"t", "a", "b"}) {
    const size_t begin = ir.find(fmt::format("\"{}\"", name));
    ASSERT_NE(begin, std::string::npos) << ir;
    EXPECT_TRUE(contains(ir.substr(begin, ir.find('\n', begin) - begin), " 6")) << name;
  }
}

TEST(Emit, EveryCopyOfAStackCountsTowardsTheLimit) {
  std::string sum = "x + 0 * (1";
  for (int term = 0; term < 5000; ++term) sum += "+1";
  const auto errorsOf = [&](int copies) {
    return translate(fmt::format("cell Long {{ input x: [1]; output y = {}) }}\n"
                                 "cell C {{ input x: [1]; layer l = stack({}) Long; output y = l(x) }}",
                                 sum, copies))
        .errors;
  };
  EXPECT_EQ(errorsOf(30), "");
  EXPECT_TRUE(contains(errorsOf(50), "passes the limit of 200000 terms"));
}

TEST(Emit, TooManyModifiersAreRefused) {
  std::string modifiers;
  for (int count = 0; count < 300; ++count) modifiers += "reverse ";
  EXPECT_TRUE(contains(printed("cell C { input x: [1]; layer l = " + modifiers + "Rnn(1, 1); output y = l(x) }"),
                       "nested more than 200 deep"));
}

TEST(Emit, InitialValuesFollowPyTorch) {
  const frontend::Result result = translate(R"(cell C(H = 16) {
    input t: int
    layer e = Embedding(3, 4)
    layer linear = Linear(4, 9)
    layer gru = Gru(9, H)
    param W: [2, 2]
    param b: [2]
    param R: [2, 2] = orthogonal
    param f: [2] = -1 / H
    output y = gru(linear(e(t)))
  })");
  ASSERT_EQ(result.errors, "");
  Strings initializers;
  for (auto param : modelOf(*result.module).getOps<rnn::ParamOp>()) {
    initializers.push_back(fmt::format("{} {}", rnn::stringifyInitializer(param.getInitializer()).str(),
                                       param.getScale().convertToDouble()));
  }
  EXPECT_EQ(initializers,
            (Strings{"normal 1", "uniform 0.5", "uniform 0.5", "uniform 0.25", "uniform 0.25", "uniform 0.25",
                     "uniform 0.25", "xavier 0", "fill 0", "orthogonal 0", "fill -0.0625"}));
}

TEST(Emit, TheEntryIsTheLastCellOrTheOneNamed) {
  const std::string_view text =
      "cell A { input x: [1]; output a = x }\ncell B { input x: [1]; output b = x }\nfn f(v) = v";
  EXPECT_TRUE(contains(printed(text), R"(rnn.model "B")"));
  EXPECT_TRUE(contains(printed(text, {.cell = "A"}), R"(rnn.model "A")"));
}

TEST(Emit, LegalDependencesAreAccepted) {
  EXPECT_EQ(translate(R"(cell C() {
    input x: [2]
    layer encoder = reverse Gru(2, 2)
    layer stateless = reverse Linear(2, 2)
    state g: [2]
    state h: [2]
    g' = g + x
    h' = stateless(h) + last(g') + encoder(g)
    output y = h' - first(h')
  })")
                .errors,
            "");
}

}  // namespace
}  // namespace rnnc::testing

// Where sizes come from, and what a conflict says.
#include "test/frontend/support.h"

namespace rnnc::testing {
namespace {

/// "I=3 H=4", or the errors.
std::string sizesOf(std::string_view header, std::string_view body, const frontend::Options& options) {
  const frontend::Result result =
      translate(fmt::format("cell C({}) {{\ninput u: [1]\n{}\noutput y = u\n}}", header, body), options);
  if (!result.module) return result.errors;
  std::vector<std::string> sizes;
  for (auto pair : modelOf(*result.module).getSizesAttr().getAsRange<mlir::ArrayAttr>()) {
    sizes.push_back(fmt::format("{}={}", mlir::cast<mlir::StringAttr>(pair[0]).str(),
                                mlir::cast<mlir::IntegerAttr>(pair[1]).getInt()));
  }
  return llvm::join(sizes, " ");
}

TEST(Sizes, ComeFromOptionsThenShapesThenDefaults) {
  EXPECT_EQ(sizesOf("A = 1, B = 2, C = 3, D = 2*B", "param b: [B]",
                    {.sizes = {{"A", 7}}, .shapes = {{"b", {8}}, {"other", {}}}}),
            "A=7 B=8 C=3 D=16");
}

TEST(Sizes, SkipTheLeadingAxes) {
  EXPECT_EQ(sizesOf("I, S, H", "input x: [I]\ninput t: int\nstatic s: [S]\nstate h: [H]\nh' = h",
                    {.shapes = {{"x", {0, 2, 3}}, {"t", {0, 2}}, {"s", {2, 4}}, {"h", {2, 5}}}}),
            "I=3 S=4 H=5");
}

TEST(Sizes, AreSolvedThroughExpressions) {
  EXPECT_EQ(sizesOf("I, H", "param W: [4*H, I + H]", {.shapes = {{"W", {20, 12}}}}), "I=7 H=5");
  EXPECT_EQ(sizesOf("N, D", "param b: [4*N*D]\nparam d: [D]", {.shapes = {{"b", {60}}, {"d", {5}}}}), "N=3 D=5");
  EXPECT_EQ(sizesOf("H, G", "param R: [G, H/G, H/G]", {.shapes = {{"R", {3, 7, 7}}}}), "H=21 G=3");
  EXPECT_EQ(sizesOf("H, G", "param W: [H, H/G]", {.shapes = {{"W", {21, 7}}}}), "H=21 G=3");
  EXPECT_EQ(sizesOf("H", "param b: [H*(H + 1)/2]", {.shapes = {{"b", {55}}}}), "H=10");
  EXPECT_EQ(sizesOf("H", "param b: [-H + 100]", {.shapes = {{"b", {1}}}}), "H=99");
  EXPECT_EQ(sizesOf("H", "param b: [H]", {.shapes = {{"b", {1 << 24}}}}), "H=16777216");
}

TEST(Sizes, AreSolvedTogether) {
  EXPECT_EQ(sizesOf("I = 1, H = 1", "param W: [I + H, I + 3*H]", {.shapes = {{"W", {12, 22}}}}), "I=7 H=5");
  EXPECT_EQ(sizesOf("I = 1, N = 2, D", "param W: [4*N*D, I + N*D]", {.shapes = {{"W", {24, 11}}}}), "I=5 N=2 D=3");
}

TEST(Sizes, AreSolvedThroughLayers) {
  const std::string_view text =
      "cell Inner(N, M = 2*N) {\ninput x: [1]\nlayer head = Linear(1, M + 1)\noutput y = head(x)\n}\n"
      "cell Outer(H) {\ninput x: [1]\nlayer inner = Inner(3*H)\noutput y = inner(x)\n}";
  EXPECT_TRUE(contains(printed(text, {.shapes = {{"inner.head.bias", {31}}}}), R"(sizes [["H", 5]])"));
}

TEST(Sizes, AreSolvedThroughPowersAndModifiers) {
  EXPECT_EQ(sizesOf("N", "param b: [2 * N ** 2]", {.shapes = {{"b", {98}}}}), "N=7");
  const auto shapesOf = [](int copies) {
    frontend::Options options;
    for (int copy = 0; copy < copies; ++copy) {
      options.shapes[fmt::format("l.{}.weight", copy)] = {5, 5};
      options.shapes[fmt::format("l.{}.bias", copy)] = {5};
    }
    return options;
  };
  EXPECT_EQ(sizesOf("L = 2, H", "layer l = each(4) stack(L + 1) Linear(O = H, I = H)", shapesOf(12)), "L=11 H=5");
  EXPECT_EQ(sizesOf("N, H", "layer l = each(N) Rnn(1, H)\nv = l(pad(u[None], 0, N - 1, axis = 0))",
                    {.shapes = {{"l.h", {9, 3, 4}}}}),
            "N=3 H=4");
}

TEST(Sizes, AConflictNamesBothSources) {
  EXPECT_EQ(sizesOf("I, H", "layer l = Linear(I, 2*H)", {.sizes = {{"H", 4}}, .shapes = {{"l.weight", {6, 5}}}}),
            "model.rnn:3:11: error: the tensor 'l.weight' has shape [6, 5], but must be [8, 5], since H = 4 from -D\n"
            "layer l = Linear(I, 2*H)\n"
            "          ^~~~~~~~~~~~~~\n"
            "hint: leave out -D H, and the size is taken from the tensors");
  EXPECT_TRUE(contains(sizesOf("I", "input x: [I]\nparam W: [I, I]", {.shapes = {{"x", {9, 2, 3}}, {"W", {4, 4}}}}),
                       "'x' has shape [9, 2, 3], but must be [T, B, 4], since I = 4 from the shape of 'W'"));
}

TEST(Sizes, ATransposedWeightIsBlamed) {
  const std::string errors = sizesOf("I, H", "input x: [I]\nparam W: [H, I]\nparam R: [H, H]",
                                     {.shapes = {{"x", {9, 2, 3}}, {"W", {3, 4}}, {"R", {4, 4}}}});
  EXPECT_TRUE(contains(errors, "'W' has shape [3, 4], but must be [4, 3]"));
  EXPECT_TRUE(contains(errors, "transposed"));
}

TEST(Sizes, AreNeverGuessed) {
  const auto product = [](int64_t length) {
    return sizesOf("N = 2, D = 3", "param b: [N*D]", {.shapes = {{"b", {length}}}});
  };
  EXPECT_EQ(product(6), "N=2 D=3");
  EXPECT_TRUE(contains(product(12), "since N = 2 from its default and D = 3 from its default"));
}

TEST(Sizes, ImpossibleShapesAreRefused) {
  for (const int64_t length : {int64_t{10}, int64_t{0}, int64_t{-4}, std::numeric_limits<int64_t>::max()}) {
    EXPECT_TRUE(contains(sizesOf("H = 2", "param b: [4*H]", {.shapes = {{"b", {length}}}}),
                         fmt::format("no value of the size 'H' fits the shape of 'b', which is [{}]", length)));
  }
  EXPECT_TRUE(contains(sizesOf("I", "input x: [I]", {.shapes = {{"x", {9, 3}}}}),
                       "'x' has shape [9, 3], but must have 3 dimensions: [T, B, I]"));
}

TEST(Sizes, BadOptionsAreRefused) {
  EXPECT_TRUE(contains(sizesOf("H = 2", "", {.sizes = {{"h", 4}}}), "-D sets 'h', which is no size of 'C'"));
  EXPECT_TRUE(contains(sizesOf("H = 2", "", {.sizes = {{"H", 0}}}), "but -D sets 'H' to 0"));
  EXPECT_TRUE(contains(sizesOf("H = 2", "", {.cell = "D"}), "the file has no cell named 'D'"));
}

}  // namespace
}  // namespace rnnc::testing

// The comparison must be able to fail.
#include "test/random/compare.h"

#include <gtest/gtest.h>

#include <cmath>

namespace rnnc::random {
namespace {

// Two steps of one sequence of length 1.
std::vector<std::string> faultsFor(float first, float padding) {
  return faultsOf({{"y", Tensor::ofFloats({2, 1, 1}, {first, padding})}}, {{"y", Tensor::ofFloats({2, 1, 1}, {4, 0})}},
                  {{"lengths", Tensor::ofIntegers({1}, {1})}}, toleranceOf(Precision::F32));
}

TEST(Compare, AllowsRounding) { EXPECT_TRUE(faultsFor(4.00005F, -0.0F).empty()); }

TEST(Compare, FindsASmallError) {
  EXPECT_EQ(faultsFor(4.0002F, 0), std::vector<std::string>{"y is off by 5.0e-05: [0, 0, 0] is 4.0002, expected 4"});
}

TEST(Compare, FindsNan) {
  EXPECT_EQ(faultsFor(NAN, 0).size(), 1U);
  EXPECT_EQ(faultsFor(4, NAN).size(), 1U);
}

TEST(Compare, IntsMustBeEqual) {
  const Tensors expected{{"t", Tensor::ofIntegers({2}, {1000, 3})}}, other{{"t", Tensor::ofIntegers({2}, {1000, 4})}};
  EXPECT_TRUE(faultsOf(expected, expected, {}, toleranceOf(Precision::Int8)).empty());
  EXPECT_EQ(faultsOf(other, expected, {}, toleranceOf(Precision::Int8)).size(), 1U);
}

TEST(Compare, WantsExactZerosInPadding) {
  EXPECT_EQ(faultsFor(4, 1e-30F),
            std::vector<std::string>{"y is not zero in its padding: [1, 0, 0] is 1e-30, expected 0"});
}

TEST(Compare, AnInputsGradientHasPaddingButAParamsHasNone) {
  const Tensors arguments{{"x", Tensor({2, 1, 1})}, {"lengths", Tensor::ofIntegers({1}, {1})}};
  for (const auto& [name, faults] : {std::pair("grad.x", 1U), {"grad.W", 0U}}) {
    const Tensors got{{name, Tensor::ofFloats({2, 1, 1}, {4, 1e-30F})}};
    EXPECT_EQ(faultsOf(got, got, arguments, toleranceOf(Precision::F32)).size(), faults) << name;
  }
}

}  // namespace
}  // namespace rnnc::random

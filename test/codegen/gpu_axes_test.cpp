// Matrix states, groups, delays and checkpoints on each GPU schedule.
#include "runtime/core/executable.h"
#include "test/codegen/support.h"

namespace rnnc::test {
namespace {

using Sizes = decltype(CompileOptions::sizes);

const std::vector<int64_t> kRagged = {5, 0, 2};

class CudaAxes : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { REQUIRE_GPU(); }

  static CompileOptions optionsFor(const char* cell, const Sizes& sizes, Precision precision = Precision::F32) {
    return {.cell = cell, .sizes = sizes, .device = Device::Cuda, .precision = precision, .schedule = GetParam()};
  }

  static CompileOptions withGradients(CompileOptions options) {
    options.grad = true;
    return options;
  }

  static void expectRight(const CompileOptions& options, const std::vector<int64_t>& lengths = kRagged) {
    SCOPED_TRACE(options.cell + testing::PrintToString(options.sizes));
    expectAgreement(inputModel("axes.rnn"), options, lengths);
  }
};

// A row fills several tiles, some of one, or neither.
TEST_P(CudaAxes, SumsAlongRows) {
  for (const int64_t depth : {128, 8, 48, 21}) expectRight(optionsFor("Delta", {{"K", depth}, {"V", 24}}));
  expectRight(optionsFor("Delta", {{"K", 64}, {"V", 32}}, Precision::Bf16));
}

TEST_P(CudaAxes, SumsAlongColumns) {
  for (const int64_t width : {64, 8, 12}) expectRight(optionsFor("Attention", {{"K", 32}, {"V", width}, {"H", 4}}));
}

TEST_P(CudaAxes, GivesEachHeadItsOwnWeights) {
  expectRight(withGradients(optionsFor("Heads", {})));
  expectRight(optionsFor("Heads", {{"N", 40}}, Precision::Int8));
  // A grid has no room for so many at once.
  expectRight(optionsFor("Heads", {{"H", 70}, {"N", 8}}, Precision::Bf16), {2, 1});
}

TEST_P(CudaAxes, SharesWeightsAmongParts) {
  expectRight(withGradients(optionsFor("Bands", {})));
  expectRight(withGradients(optionsFor("Bands", {{"C", 5}}, Precision::Bf16)));
}

TEST_P(CudaAxes, SharesLongContractions) {
  expectRight(withGradients(optionsFor("Lookback", {})));
  expectRight(optionsFor("Image", {}), {2, 1});
}

TEST_P(CudaAxes, ReplaysFromCheckpoints) {
  CompileOptions options = withGradients(optionsFor("Attention", {{"K", 32}, {"V", 64}}));
  options.gpuScratchBytes = 1;
  expectRight(options, {35, 0, 16, 17});
}

INSTANTIATE_TEST_SUITE_P(Schedules, CudaAxes, testing::Values("block", "cluster", "grid", "stepwise"),
                         [](const auto& test) { return test.param; });

TEST(CudaAlong, TakesAllRowsAtOnce) {
  REQUIRE_GPU();
  for (const auto& [schedule, precision] :
       {std::pair("", Precision::F32), std::pair("", Precision::Bf16), std::pair("stepwise", Precision::F32)}) {
    const bool grad = precision == Precision::F32;
    expectAgreement(
        inputModel("axes.rnn"),
        {.cell = "Across", .device = Device::Cuda, .precision = precision, .schedule = schedule, .grad = grad},
        kRagged);
  }
}

// A few steps at a time, and then one.
TEST(CudaDelays, CrossChunks) {
  REQUIRE_GPU();
  for (const auto& [schedule, budget] : {std::pair("block", 40'000), std::pair("stepwise", 1)}) {
    expectAgreement(
        inputModel("axes.rnn"),
        {.cell = "BothEchoes", .device = Device::Cuda, .schedule = schedule, .gpuScratchBytes = budget, .grad = true},
        {19, 0, 1, 9});
  }
}

TEST(CudaDelays, CrossThePiecesOfAWavefront) {
  REQUIRE_GPU();
  CompileOptions options{.cell = "Echoes", .sizes = {{"C", 3}}, .device = Device::Cuda};
  options.gpuWavefront = true;
  const std::string explanation = explain(inputModel("axes.rnn"), 2100, 2, options);
  ASSERT_THAT(explanation,
              testing::AllOf(testing::HasSubstr("in pieces of"), testing::Not(testing::HasSubstr("so not in"))));
  expectAgreement(inputModel("axes.rnn"), options, {2100, 700});
}

}  // namespace
}  // namespace rnnc::test

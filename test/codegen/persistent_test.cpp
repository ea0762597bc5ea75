// The persistent GPU kernels: what the assembler makes of them, and their ways to divide work and exchange values.
#include <fmt/format.h>

#include <regex>

#include "runtime/programs.h"
#include "test/codegen/support.h"

namespace rnnc::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

const Source kLstm = {"lstm.rnn", R"(cell Model(I = 64, H = 128) {
  input x: [I]
  layer lstm = Lstm(I, H)
  output y = lstm(x)
})"};

// Few units, each with a long product.
const Source kDeep = {"deep.rnn", R"(cell Deep(H = 16, K) {
  input x: [K]
  param R: [H, K]
  param Q: [K, H]
  state wide: [K]
  h = tanh(R @ wide)
  wide' = tanh(Q @ h + x)
  output y = h
})"};

const Source kBidirectional = {"both.rnn", R"(cell Both(H = 40) {
  input x: [5]
  layer ahead = Lstm(5, H)
  layer behind = reverse Gru(5, H)
  output y = concat(ahead(x), behind(x))
})"};

// The first stage writes h, and the last reads its old value across units and then exchanges nothing.
const Source kLateRead = {"late.rnn", R"(cell Late(H = 24) {
  input x: [H]
  param R: [H, H]
  param Q: [H, H]
  state h: [H]
  state c: [H]
  h' = tanh(x + c)
  c' = tanh(R @ h + Q @ h')
  output y = c'
})"};

const std::vector<int64_t> kRagged = {5, 0, 3, 5, 1, 2, 5, 4, 5};

void expectNoSpills(const std::string& source, int arch) {
  std::string log;
  compileCuda(source, arch, CudaOutput::Cubin, &log);
  auto matches = [](const std::string& text, const char* pattern) {
    const std::regex regex(pattern);
    return std::distance(std::sregex_iterator(text.begin(), text.end(), regex), std::sregex_iterator());
  };
  EXPECT_EQ(matches(log, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"),
            matches(source, "__global__"))
      << log;
}

class LstmKernel : public testing::TestWithParam<int> {};

TEST_P(LstmKernel, UsesTensorCoresAndStaysInRegisters) {
  const int arch = GetParam();
  const std::string source = emit(
      kLstm, Stage::Cuda, {.precision = Precision::Bf16, .arch = "sm_" + std::to_string(arch), .schedule = "block"});
  EXPECT_THAT(compileCuda(source, arch, CudaOutput::Ptx), HasSubstr("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16"));

  expectNoSpills(source, arch);
}

TEST_P(LstmKernel, LeavesRegistersForTheWeightsInSharedMemory) {
  expectNoSpills(emit(kLstm, Stage::Cuda, {.arch = "sm_" + std::to_string(GetParam()), .schedule = "block"}),
                 GetParam());
}

/// While it lives, tiles have eight sequences. With fewer, a thread has room for anything.
struct EightSequences {
  EightSequences() { setenv("RNNC_GPU_TILES", "rows=8", 1); }
  EightSequences(const EightSequences&) = delete;
  ~EightSequences() { unsetenv("RNNC_GPU_TILES"); }
};

// Its many terms are all needed again after their sum, and the estimate does not count such values.
TEST(Spills, MakeTheSchedulerKeepMoreRegistersFree) {
  const EightSequences tiles;
  std::string text = "cell Busy(H = 128) {\n  input x: [H]\n  param R: [4*H, H]\n  state h: [H]\n";
  text += "  a, b, c, d = split(R @ h, 4)\n";
  constexpr int kTerms = 100;
  std::string sum = "x", chain = "  p0 = x\n";
  for (int i = 0; i < kTerms; ++i) {
    text += fmt::format("  v{0} = sigmoid(a * {0}.5 + b + c * d)\n", i);
    sum += fmt::format(" + v{}", i);
    chain += fmt::format("  p{0} = v{1} * (p{1} + total)\n", i + 1, i);
  }
  const Source busy = {
      "busy.rnn", fmt::format("{}  total = {}\n{}  h' = tanh(p{})\n  output y = h'\n}}", text, sum, chain, kTerms)};
  const CompileOptions options{
      .device = Device::Cuda, .precision = Precision::Bf16, .arch = "sm_80", .schedule = "block"};
  EXPECT_THAT(explain(busy, 4, 8, options), HasSubstr("ptxas reported spills"));
  expectNoSpills(emit(busy, Stage::Cuda, options), 80);
}

INSTANTIATE_TEST_SUITE_P(Architectures, LstmKernel, testing::Values(80, 90), testing::PrintToStringParamName());

TEST(Lookahead, TheEstimateCountsAWaitForInputsWhereTheRingHasRoomForOneStep) {
  const EightSequences tiles;
  const auto explanationWith = [](int inputs) {
    std::string text = "cell Many() {\n  param R: [256, 256]\n  state h: [256]\n", sum = "p";
    for (int i = 0; i < inputs; ++i) {
      text += fmt::format("  input x{}: [256]\n", i);
      sum = fmt::format("max({}, x{})", sum, i);
    }
    text += fmt::format("  p = R @ h\n  h' = {}\n  output y = h'\n}}", sum);
    return explain({"many.rnn", text}, 4, 8,
                   {.device = Device::Cuda, .precision = Precision::Bf16, .arch = "sm_120", .schedule = "cluster"});
  };
  EXPECT_THAT(explanationWith(4), testing::Not(HasSubstr("waits for its inputs")));
  EXPECT_THAT(explanationWith(60), HasSubstr("waits for its inputs"));
}

void expectRightWithSplitK(Precision precision, int64_t depth) {
  const CompileOptions options{
      .sizes = {{"K", depth}}, .device = Device::Cuda, .precision = precision, .schedule = "block"};
  EXPECT_THAT(emit(kDeep, Stage::Scheduled, options), ContainsRegex("slices = ([2-9]|1[0-6])>"));
  expectAgreement(kDeep, options, kRagged);
}

class CudaBlock : public testing::Test {
  void SetUp() override { REQUIRE_GPU(); }
};

TEST_F(CudaBlock, SplitsKInF32) { expectRightWithSplitK(Precision::F32, 512); }
TEST_F(CudaBlock, SplitsKInTf32) { expectRightWithSplitK(Precision::Tf32, 512); }
TEST_F(CudaBlock, SplitsKInBf16) { expectRightWithSplitK(Precision::Bf16, 1024); }
TEST_F(CudaBlock, SplitsAKThatTheSlicesDoNotDivide) { expectRightWithSplitK(Precision::Bf16, 901); }

TEST_F(CudaBlock, ReadsTheWeightsThatOverflowIntoSharedMemory) {
  for (const Precision precision : {Precision::F32, Precision::Tf32}) {
    const CompileOptions options{
        .sizes = {{"H", 112}}, .device = Device::Cuda, .precision = precision, .schedule = "block"};
    EXPECT_THAT(explain(kLstm, 3, 2, options), ContainsRegex("in registers and [0-9][0-9]+\\.[0-9] KiB of shared"));
    expectAgreement(kLstm, options, {3, 2});
  }
}

class CudaSchedule : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    REQUIRE_GPU();
    if (GetParam() == "cluster" && probeGpu().arch < 90) GTEST_SKIP() << "this GPU has no clusters";
  }

  static CompileOptions training(Precision precision) {
    return {.device = Device::Cuda, .precision = precision, .schedule = GetParam(), .grad = true};
  }
};

TEST_P(CudaSchedule, RunsBothDirectionsInOneLaunch) {
  const CompileOptions options = training(Precision::Bf16);
  const std::string text = explain(kBidirectional, 5, 9, options);
  const size_t first = text.find("at the same time");
  EXPECT_TRUE(first != std::string::npos && text.find("at the same time", first + 1) != std::string::npos) << text;
  expectAgreement(kBidirectional, options, kRagged);
}

TEST_P(CudaSchedule, KeepsAnOldStateUntilTheLastStageHasReadIt) {
  expectAgreement(kLateRead, training(Precision::F32), kRagged);
}

TEST_P(CudaSchedule, RunsInChunksAndPastTheLongestSequence) {
  CompileOptions options = training(Precision::F32);
  options.sizes = {{"I", 3}, {"H", 20}};
  options.gpuScratchBytes = 20'000;
  expectAgreement(kLstm, options, {1, 0, 2, 1, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 9});
}

// More tiles of the batch than a grid has copies of the weights, with FMA on eight rows at a time.
TEST_P(CudaSchedule, TakesALargeBatch) {
  CompileOptions options{.sizes = {{"I", 2}, {"H", 48}}, .device = Device::Cuda, .schedule = GetParam()};
  std::vector<int64_t> lengths(601);
  for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = static_cast<int64_t>(i * i % 7 % 3);
  expectAgreement(kLstm, options, lengths);
}

TEST_P(CudaSchedule, RunsWithEachPassOff) {
  for (const char* pass : {"batch-time", "split-tasks", "tensor-layout"}) {
    SCOPED_TRACE(pass);
    const CompileOptions options{
        .sizes = {{"I", 3}, {"H", 21}}, .device = Device::Cuda, .schedule = GetParam(), .disable = {pass}};
    expectAgreement(kLstm, options, kRagged);
  }
}

INSTANTIATE_TEST_SUITE_P(Persistent, CudaSchedule, testing::Values("block", "cluster", "grid"),
                         [](const auto& info) { return info.param; });

TEST_F(CudaBlock, GivesWayToOneWarpForATinyCell) {
  expectAgreement(kLstm, {.sizes = {{"I", 3}, {"H", 13}}, .device = Device::Cuda, .schedule = "lane", .grad = true},
                  kRagged);
}

TEST(CudaStepwise, ReplaysChunksOfStepsInBothDirections) {
  REQUIRE_GPU();
  expectAgreement(kBidirectional, {.sizes = {{"H", 6}}, .device = Device::Cuda, .schedule = "stepwise", .grad = true},
                  {37, 16, 20});
}

}  // namespace
}  // namespace rnnc::test

// The persistent GPU kernel: what the assembler makes of it, and its ways to divide K and place weights.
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

// The shape of an LSTM's backward step: H units, each with a product over all four gates.
const Source kDeep = {"deep.rnn", R"(cell Deep(H = 64) {
  input x: [4*H]
  param R: [H, 4*H]
  state gates: [4*H]
  h = tanh(R @ gates)
  gates' = concat(h, -h, h * h, h) + x
  output y = h
})"};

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

INSTANTIATE_TEST_SUITE_P(Architectures, LstmKernel, testing::Values(80, 90), testing::PrintToStringParamName());

void expectRightWithSplitK(Precision precision, int64_t units) {
  const CompileOptions options{
      .sizes = {{"H", units}}, .device = Device::Cuda, .precision = precision, .schedule = "block"};
  EXPECT_THAT(emit(kDeep, Stage::Scheduled, options), ContainsRegex("slices = (2|4|8|16)>"));
  expectAgreement(kDeep, options, {5, 0, 3, 5, 1, 2, 5, 4, 5});
}

class CudaBlock : public testing::Test {
  void SetUp() override { REQUIRE_GPU(); }
};

TEST_F(CudaBlock, SplitsKInF32) { expectRightWithSplitK(Precision::F32, 48); }
TEST_F(CudaBlock, SplitsKInTf32) { expectRightWithSplitK(Precision::Tf32, 64); }
TEST_F(CudaBlock, SplitsKInBf16) { expectRightWithSplitK(Precision::Bf16, 64); }
TEST_F(CudaBlock, SplitsAKThatTheSlicesDoNotDivide) { expectRightWithSplitK(Precision::Bf16, 37); }

TEST_F(CudaBlock, ReadsTheWeightsThatOverflowIntoSharedMemory) {
  for (const Precision precision : {Precision::F32, Precision::Tf32}) {
    const CompileOptions options{
        .sizes = {{"H", 112}}, .device = Device::Cuda, .precision = precision, .schedule = "block"};
    EXPECT_THAT(explain(kLstm, 3, 2, options), ContainsRegex("in registers and [0-9][0-9]+\\.[0-9] KiB of shared"));
    expectAgreement(kLstm, options, {3, 2});
  }
}

}  // namespace
}  // namespace rnnc::test

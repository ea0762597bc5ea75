// Dividing a call into chunks of time, or among threads, bounds its memory and leaves its results alone.
#include <utility>

#include "runtime/core/executable.h"
#include "test/codegen/support.h"

namespace rnnc::test {
namespace {

const Source kForward = {"forward.rnn", R"(cell Forward(H = 12) {
  input x: [5]
  layer low = Lstm(5, H)
  layer high = Gru(H, H)
  layer head = Linear(H, 3)
  output y = head(high(low(x)))
})"};

const Source kReversed = {"reversed.rnn", R"(cell Reversed(H = 12) {
  input x: [5]
  layer ahead = Rnn(5, H)
  layer back = reverse Gru(H, H)
  layer head = Linear(2*H, 3)
  a = ahead(x)
  output y = head(concat(a, back(a)))
})"};

const Source kEnds = {"ends.rnn", R"(cell Ends(H = 12) {
  input x: [5]
  layer encoder = reverse Rnn(5, H)
  layer decoder = Rnn(H, H)
  code = encoder(x)
  decoded = decoder(code - last(code))
  output start = first(code)
  output end = last(decoded)
})"};

const Source kBoth = {"both.rnn", R"(cell Both(I = 5, H = 12) {
  input x: [I]
  layer ahead = Lstm(I, H)
  layer behind = reverse Lstm(I, H)
  output y = concat(ahead(x), behind(x))
})"};

const Source kBothStacked = {"stacked.rnn", R"(cell Stacked(H = 12) {
  input token: int
  layer embed = Embedding(9, 5)
  layer ahead = Gru(5, H)
  layer behind = reverse Gru(5, H)
  layer higher_ahead = Rnn(2*H, H)
  layer higher_behind = reverse Rnn(2*H, H)
  e = embed(token)
  low = concat(ahead(e), behind(e))
  output summary = concat(last(higher_ahead(low)), first(higher_behind(low)))
})"};

// Each direction is a stack of its own, so two launches of two scans pass chunks on.
const Source kTwoStacks = {"stacks.rnn", R"(cell Stacks(H = 12) {
  input x: [H]
  layer ahead = Rnn(H, H)
  layer behind = reverse Rnn(H, H)
  layer higher_ahead = Rnn(H, H)
  layer higher_behind = reverse Rnn(H, H)
  output y = concat(higher_ahead(relu(ahead(x))), higher_behind(behind(x)))
})"};

int64_t scratchOf(const Program& program, int64_t steps, int64_t batch) {
  return program.executable().needs(steps, batch, 1).scratchBytes;
}

TEST(CpuChunks, ScratchMemoryDoesNotGrowWithTime) {
  const Program program = compile(kForward, {.device = Device::Cpu});
  for (const int64_t batch : {1, 7, 100}) EXPECT_EQ(scratchOf(program, 1000, batch), scratchOf(program, 10000, batch));
}

// A chunk has at most 768 rows, so these sequences end in different chunks.
const std::vector<int64_t> kLong = {701, 0, 1, 310, 154, 700};

TEST(CpuChunks, ForwardScansCrossThem) { expectAgreement(kForward, {.device = Device::Cpu}, kLong); }
TEST(CpuChunks, ReversedScansCrossThem) { expectAgreement(kReversed, {.device = Device::Cpu}, kLong); }
TEST(CpuChunks, FirstAndLastCrossThem) { expectAgreement(kEnds, {.device = Device::Cpu}, kLong); }

// Threads divide the units of a small batch, and the sequences of a large one.
TEST(CpuThreads, GiveTheSameBitsOnEveryRun) {
  const Program program = compile({"norm.rnn", R"(cell Norm(H = 256) {
  input x: [H]
  param R: [2*H, H]
  state h: [H]
  z, n = split(layer_norm(R @ h), 2)
  h' = mix(sigmoid(z), h, tanh(n + x))
  output y = h'
})"},
                                  {.device = Device::Cpu});
  const Weights weights(program, randomParams(program.signature()));
  for (const auto& [steps, batch] : {std::pair(70, 1), std::pair(8, 13), std::pair(3, 40)}) {
    const Tensors arguments = randomArguments(program.signature(), std::vector<int64_t>(batch, steps));
    for (const int threads : {1, 2, 5}) {
      SCOPED_TRACE(testing::Message() << batch << " sequences on " << threads << " threads");
      EXPECT_EQ(program.executable().needs(steps, batch, threads).workers > 1, threads > 1);
      Session session(weights, {.threads = threads});
      const Tensors first = session.run(arguments);
      EXPECT_TRUE(haveSameBits(first, session.run(arguments)));
    }
  }
}

class CudaChunks : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { REQUIRE_GPU(); }

  static void expectRightInChunks(const Source& source, bool grad = false) {
    CompileOptions options{.device = Device::Cuda, .schedule = GetParam(), .grad = grad};
    const auto scratchWithin = [&](int64_t budget, int64_t steps) {
      options.gpuScratchBytes = budget;
      return scratchOf(compile(source, options), steps, 5);
    };
    const int64_t most = scratchWithin(INT32_MAX, 11), least = scratchWithin(1, 11);
    int64_t bytes = most;
    // A few steps at a time, which leaves a short last chunk since 11 is prime; then one.
    for (const int64_t budget : {(most + least) / 2 - scratchWithin(1, 1), int64_t{1}}) {
      SCOPED_TRACE(budget);
      const int64_t fewerBytes = scratchWithin(budget, 11);
      EXPECT_LT(fewerBytes, std::exchange(bytes, fewerBytes));
      expectAgreement(source, options, {11, 0, 1, 6, 10});
    }
  }
};

TEST_P(CudaChunks, ForwardScansCrossThem) { expectRightInChunks(kForward); }
TEST_P(CudaChunks, ReversedScansCrossThem) { expectRightInChunks(kReversed); }
TEST_P(CudaChunks, FirstAndLastCrossThem) { expectRightInChunks(kEnds); }

TEST_P(CudaChunks, BothDirectionsCrossThem) { expectRightInChunks(kBoth, true); }
TEST_P(CudaChunks, StackedLayersOfBothDirectionsCrossThem) { expectRightInChunks(kBothStacked, true); }
TEST_P(CudaChunks, AStackInEachDirectionCrossesThem) { expectRightInChunks(kTwoStacks); }

TEST_P(CudaChunks, ABidirectionalLayerKeepsToTheBudget) {
  constexpr int64_t kBudget = 1 << 30, kSteps = 20'000, kBatch = 256, kInputs = 8;
  const Program program = compile(kBoth, {.sizes = {{"I", kInputs}, {"H", 64}},
                                          .device = Device::Cuda,
                                          .schedule = GetParam(),
                                          .gpuScratchBytes = kBudget,
                                          .grad = true});
  for (const Program& part : {program, program.backward()}) {
    // A call of one step needs only what the budget leaves out: cuBLAS's workspace and the scans' own buffers.
    EXPECT_LE(scratchOf(part, kSteps, kBatch), kBudget + scratchOf(part, 1, kBatch));
  }
  EXPECT_EQ(scratchOf(program, 10 * kSteps, kBatch), scratchOf(program, kSteps, kBatch));
}

INSTANTIATE_TEST_SUITE_P(Schedules, CudaChunks, testing::Values("block", "stepwise"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace rnnc::test

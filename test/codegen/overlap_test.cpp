// Scans on several streams give the bits that they give on one.
#include <set>

#include "runtime/tasks/trace.h"
#include "test/codegen/support.h"
#include "test/random/case.h"
#include "test/unit/device_tensors.h"
#include "test/unit/driver_spy.h"

namespace rnnc::test {
namespace {

// The layers share W, so that jobs on different streams add to one gradient.
const Source kStack = {"stack.rnn", R"(cell Stack(H = 4) {
  input x: [H]
  param W: [H, H]
  param R: [H, H]
  state low: [H]
  state high: [H]
  low' = tanh(W @ x + R @ low)
  high' = tanh(W @ low' + R @ high)
  output y = high'
})"};

const Source kTowers = {"towers.rnn", R"(cell Towers(H = 4) {
  input x: [3]
  layer left = Rnn(3, H)
  layer right = Rnn(3, H)
  output y = left(x) * right(x)
})"};

const std::vector<int64_t> kLong = {1500, 700};

class CudaOverlap : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_GPU(); }

  static Program onOneStream(const Source& source, const CompileOptions& options) {
    const ScopedVariable variable("RNNC_CUDA_STREAMS", "0");
    return compile(source, options);
  }

  /// Of the launches of scans, by stream.
  static std::multiset<int> streamsOf(const std::function<void()>& work) {
    trace::start();
    work();
    std::multiset<int> streams;
    for (const trace::Event& event : trace::stop().events) {
      if (event.group == trace::Group::Gpu && event.name.starts_with("scan_")) streams.insert(event.track);
    }
    return streams;
  }

  // The simulator runs a stream's work as late as it may, and a graph's latest node first. Between them they show a
  // reader that comes too early and a writer that does.
  static void expectSameBitsAsOnOneStream(const Source& source, const CompileOptions& options) {
    const Program program = compile(source, options);
    const Tensors params = randomParams(program.signature()), arguments = randomArguments(program.signature(), kLong);
    const Tensors expected = Session(onOneStream(source, options), params).run(arguments);
    Session session(program, params);
    Tensors zeros;
    for (const auto& [name, tensor] : expected) zeros[name] = Tensor(tensor.shape());
    const DeviceTensors in(arguments);
    DeviceTensors out(zeros);
    const OwnStream stream;
    const auto call = [&](Stream on) { session.run(in.arguments, out.results, on); };
    EXPECT_THAT(streamsOf([&] { call(stream); }), testing::Contains(1));
    EXPECT_TRUE(haveSameBits(out.download(stream), expected));

    out.upload(zeros, stream);
    const OwnGraph graph([&](Stream on) {
      call(on);
      const ColdCallSpy cold;
      call(on);
      EXPECT_EQ(cold.calls(), 0);
    });
    // The streams of a capture that has ended must serve again.
    graph.replay(stream);
    EXPECT_TRUE(haveSameBits(out.download(stream), expected));
  }
};

TEST_F(CudaOverlap, IndependentScansNeedNoOption) {
  const CompileOptions options{.device = Device::Cuda, .schedule = "block", .gpuScratchBytes = 100'000};
  expectSameBitsAsOnOneStream(kTowers, options);
  expectAgreement(kTowers, options, kLong);

  const Program program = compile(kTowers, options);
  Session session(program, randomParams(program.signature()));
  EXPECT_THAT(streamsOf([&] { session.run(randomArguments(program.signature(), {3})); }), testing::ElementsAre(0, 0));
}

TEST_F(CudaOverlap, AWavefrontCrossesPiecesAndChunks) {
  CompileOptions options{.device = Device::Cuda, .schedule = "block", .gpuScratchBytes = 300'000, .gpuWavefront = true};
  expectSameBitsAsOnOneStream(kStack, options);
  expectAgreement(kStack, options, kLong);
}

TEST_F(CudaOverlap, AWavefrontGivesGradients) {
  expectAgreement(kStack, {.device = Device::Cuda, .schedule = "block", .grad = true, .gpuWavefront = true}, kLong);
}

}  // namespace
}  // namespace rnnc::test

// Scans on several streams give the bits that they give on one.
#include <list>
#include <set>

#include "runtime/cuda/streams.h"
#include "runtime/programs.h"
#include "support/trace.h"
#include "test/codegen/support.h"
#include "test/unit/device_tensors.h"
#include "test/unit/driver_spy.h"

namespace rnnc::test {
namespace {

const std::vector<int64_t> kLong = {2100, 900};

class CudaOverlap : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_GPU(); }

  /// Of the launches of scans.
  static std::multiset<int> streamsOf(const std::function<void()>& work) {
    trace::start();
    work();
    std::multiset<int> streams;
    for (const trace::Event& event : trace::stop().events) {
      if (event.group == trace::Group::Gpu && event.name.starts_with("scan_")) streams.insert(event.track);
    }
    return streams;
  }

  /// The gradients, if the program has any, and else the results.
  static Tensors onOneStream(const std::string& modelCu, const Tensors& arguments, const Tensors& seeds) {
    const ScopedVariable variable("RNNC_CUDA_STREAMS", "0");
    const Program program = makeCudaProgram(modelCu, "");
    Session session(program, randomParams(program.signature()));
    if (!program.hasGradients()) return session.run(arguments);
    Tape tape;
    session.forward(arguments, tape);
    return session.backward(tape, arguments, seeds);
  }

  // The simulator runs a stream's work as late as it may, and a graph's latest node first. Between them they show a
  // reader that comes too early and a writer that does.
  static void expectRightOnStreams(const char* model, CompileOptions options, int streams) {
    options.device = Device::Cuda;
    options.schedule = "block";
    const Source source = inputModel(model);
    expectAgreement(source, options, kLong);

    const std::string modelCu = emit(source, Stage::Cuda, options);
    const Program program = makeCudaProgram(modelCu, "");
    const Tensors arguments = randomArguments(program.signature(), kLong), seeds = {{"y", arguments.at("x")}};
    const Tensors expected = onOneStream(modelCu, arguments, seeds);
    Tensors zeros;
    for (const auto& [name, tensor] : expected) zeros[name] = Tensor(tensor.shape());
    const DeviceTensors in(arguments), seedsIn(seeds);
    DeviceTensors out(zeros);
    Session session(program, randomParams(program.signature()));
    Tape tape;
    const OwnStream stream;
    if (options.grad) session.forward(in.arguments, {}, tape, stream);
    const auto call = [&](Stream on) {
      options.grad ? session.backward(tape, in.arguments, seedsIn.arguments, out.results, on)
                   : session.run(in.arguments, out.results, on);
    };
    EXPECT_THAT(streamsOf([&] { call(stream); }), testing::Contains(streams - 1).Times(testing::Gt(1)));
    EXPECT_TRUE(haveSameBits(out.download(stream), expected));

    out.upload(zeros, stream);
    OwnGraph(call).replay(stream);
    EXPECT_TRUE(haveSameBits(out.download(stream), expected));
    const ColdCallSpy cold;
    call(stream);
    EXPECT_EQ(cold.calls(), 0);
  }
};

TEST_F(CudaOverlap, IndependentScansCrossChunks) {
  expectRightOnStreams("towers.rnn", {.gpuScratchBytes = 400'000}, 2);
}

TEST_F(CudaOverlap, AWavefrontCrossesPiecesAndChunks) {
  expectRightOnStreams("stack.rnn", {.gpuScratchBytes = 1'000'000, .gpuWavefront = true}, 3);
}

TEST_F(CudaOverlap, AWavefrontAddsToASharedGradientInOrder) {
  expectRightOnStreams("stack.rnn", {.grad = true, .gpuWavefront = true}, 3);
}

TEST_F(CudaOverlap, AShortCallKeepsToTheCallersStream) {
  const Program program = compile(inputModel("towers.rnn"), {.device = Device::Cuda, .schedule = "block"});
  Session session(program, randomParams(program.signature()));
  EXPECT_THAT(streamsOf([&] { session.run(randomArguments(program.signature(), {3})); }), testing::ElementsAre(0, 0));
}

// A captured stream that served another caller would draw that caller's work into the capture.
TEST_F(CudaOverlap, ThePoolLendsNoStreamThatIsInUseOrInACapture) {
  const cuda::Gpu& gpu = cuda::Gpu::current();
  const cuda::Gpu::Scope scope(gpu);
  const std::array<OwnStream, 20> callers;
  const auto sideOf = [](cuda::CallStreams& streams) {
    streams.fork(2, 0);
    streams.use(1);
    return streams.current().handle;
  };
  const OwnGraph graph([&](Stream capturing) {
    void* captured = nullptr;
    {
      cuda::CallStreams streams(gpu, capturing);
      captured = sideOf(streams);
    }
    std::list<cuda::CallStreams> calls;
    std::set<void*> sides = {captured};
    for (const OwnStream& caller : callers) EXPECT_TRUE(sides.insert(sideOf(calls.emplace_back(gpu, caller))).second);
    EXPECT_EQ(calls.back().current().handle, Stream(callers.back()).handle);
  });
}

}  // namespace
}  // namespace rnnc::test

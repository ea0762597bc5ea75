// What the runtime promises of every GPU schedule, on the compiler's own plans.
#include "runtime/core/executable.h"
#include "runtime/programs.h"
#include "test/unit/device_tensors.h"
#include "test/unit/driver_spy.h"
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

// Long enough for a whole chunk of the stepwise schedule, and a part of another.
constexpr int64_t kSteps = 37, kBatch = 2, kInputs = 3, kUnits = 8;

const Source kProduct = {"product.rnn", R"(cell Product(H = 8) {
  input x: [3]
  param W: [H, 3]
  param R: [H, H]
  state h: [H]
  h' = tanh(W @ x + R @ h)
  output y = h'
})"};

const Source kElementWise = {"element_wise.rnn", R"(cell ElementWise(H = 8) {
  input x: [3]
  param W: [H, 3]
  param r: [H]
  state h: [H]
  h' = tanh(W @ x + r * h)
  output y = h'
})"};

Program compileFor(const std::string& schedule, const Source& source) {
  return compile(source, {.device = Device::Cuda, .schedule = schedule, .grad = true});
}

Tensors drawArguments(unsigned seed) {
  return {{"x", randomTensor({kSteps, kBatch, kInputs}, 1, seed)},
          {"lengths", Tensor::ofIntegers({kBatch}, {kSteps - seed, 5})}};
}

const Tensors& outputGrads() {
  static const Tensors grads{{"y", randomTensor({kSteps, kBatch, kUnits}, 1, 9)}};
  return grads;
}

class CudaScheduleTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    REQUIRE_GPU();
    if (probeGpu().arch < (GetParam() == "cluster" ? 90 : 80)) GTEST_SKIP() << "the GPU is too old for it";
  }

  const Source& source = GetParam() == "lane" ? kElementWise : kProduct;
};

TEST_P(CudaScheduleTest, AWarmTrainingStepOnlyQueuesWorkAndCanBeCaptured) {
  const Program program = compileFor(GetParam(), source);
  Session session(program, randomParams(program, 0.5F)), other(session.weights());
  DeviceTensors arguments(drawArguments(1)), seeds(outputGrads());
  DeviceTensors grads(gradientsOf(other, drawArguments(1), outputGrads()));
  Tape tape;
  const auto step = [&](Stream stream) {
    session.forward(arguments.arguments, {}, tape, stream);
    session.backward(tape, arguments.arguments, seeds.arguments, grads.results, stream);
  };
  const OwnStream first, second;
  // The backward call may outgrow the scratch memory for which the forward one made its graphs.
  step(first);
  step(first);
  {
    const DriverSpy<&cuda::Driver::cuGraphLaunch> replayed;
    const ColdCallSpy cold;
    step(second);
    EXPECT_EQ(cold.calls(), 0);
    EXPECT_EQ(replayed.calls() > 0, GetParam() == "stepwise");
  }

  const OwnGraph graph(step);
  for (unsigned seed : {2, 3}) {
    arguments.upload(drawArguments(seed), second);
    graph.replay(second);
    EXPECT_EQ(dump(grads.download(second)), dump(gradientsOf(other, drawArguments(seed), outputGrads())));
  }
}

TEST_P(CudaScheduleTest, ItsTapeAndItsBackwardCallSuitAnotherSchedules) {
  const Program one = compileFor(GetParam(), source);
  const Program other = compileFor(GetParam() == "stepwise" ? "block" : "stepwise", source);
  const auto gradients = [&](const Program& forward, const Program& backward) {
    Session session(Program(forward, backward.backward()), randomParams(one, 0.5F));
    return floatsOf(gradientsOf(session, drawArguments(1), outputGrads())["W"]);
  };
  const auto near = testing::Pointwise(testing::FloatNear(2e-5F), gradients(other, other));
  EXPECT_THAT(gradients(one, other), near);
  EXPECT_THAT(gradients(other, one), near);
}

INSTANTIATE_TEST_SUITE_P(On, CudaScheduleTest, testing::Values("lane", "block", "cluster", "grid", "stepwise"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace rnnc::test

// What a session does alike on every device, with tensors in host memory.
#include <cmath>
#include <cstring>
#include <thread>

#include "support/text.h"
#include "test/unit/support.h"
#include "test/unit/toy_model.h"

namespace rnnc::test {
namespace {

using toy::kInputs;
using toy::kUnits;

class SessionTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() == Device::Cuda) {
      REQUIRE_GPU();
    }
    session.emplace(toy::program(GetParam()), toy::weights(), SessionOptions{.threads = 3});
  }

  void expectRight(const Tensors& inputs) { EXPECT_EQ(dump(session->run(inputs)), dump(toy::expected(inputs))); }

  std::optional<Session> session;
};

INSTANTIATE_TEST_SUITE_P(On, SessionTest, testing::Values(Device::Reference, Device::Cpu, Device::Cuda),
                         [](const auto& info) { return std::string(kDeviceNames[info.param]); });

TEST_P(SessionTest, MatchesValuesWorkedOutByHand) {
  const Tensors weights{{"W", Tensor::ofFloats({4, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1})},
                        {"table", Tensor::ofFloats({5, 4}, std::vector<float>(20, 10))}};
  const Tensors inputs{{"x", Tensor::ofFloats({1, 1, 3}, {1, 2, 3})},
                       {"token", Tensor::ofIntegers({1, 1}, {4})},
                       {"gain", Tensor::ofFloats({1, 4}, {0, 1, 2, 4})}};
  EXPECT_EQ(dump(Session(session->weights().program(), weights).run(inputs)),
            "h [1, 4]: 11 12.5 14 18\ny [1, 1, 4]: 11 12.5 14 18\n");
}

TEST_P(SessionTest, OneSessionServesEveryShape) {
  for (int64_t steps : {3, 0, 9, 1}) {
    for (int64_t batch : {2, 0, 7, 1}) expectRight(toy::inputs(steps, batch));
  }
}

TEST_P(SessionTest, PaddingMayHoldAnything) {
  Tensors inputs = toy::inputs(3, 3);
  inputs["lengths"] = Tensor::ofIntegers({3}, {2, 0, 3});
  const Tensors clean = toy::expected(inputs);
  for (int row : {1, 4, 6, 7}) {
    inputs["token"].integers()[row] = row == 1 ? -1 : INT64_MAX;
    inputs["x"].floats()[row * kInputs] = NAN;
  }
  EXPECT_EQ(dump(session->run(inputs)), dump(clean));
}

TEST_P(SessionTest, StreamingInPlaceEqualsOneCall) {
  const Tensors inputs = toy::inputs(6, 2);
  Tensor h = Tensor::ofFloats({2, kUnits}, std::vector(2 * kUnits, toy::kInitialState)), y({6, 2, kUnits});
  for (const auto& [begin, steps] : {std::pair(0, 1), {1, 0}, {1, 3}, {4, 2}}) {
    session->run({{"x", {&inputs.at("x").floats()[begin * 2 * kInputs], {steps, 2, kInputs}}},
                  {"token", {&inputs.at("token").integers()[begin * 2], {steps, 2}}},
                  {"gain", inputs.at("gain")},
                  {"h", h}},
                 {{"y", {&y.floats()[begin * 2 * kUnits], {steps, 2, kUnits}}}, {"h", h}});
  }
  EXPECT_EQ(dump({{"y", y}, {"h", h}}), dump(toy::expected(inputs)));
}

TEST_P(SessionTest, ResultsAreOptionalAndTheInitialStateIsOnlyRead) {
  Tensors inputs = toy::inputs(3, 2);
  inputs["h"] = inputs["gain"];
  const Tensors before = inputs, expected = toy::expected(inputs);
  const std::vector<Argument> arguments{
      {"x", inputs["x"]}, {"token", inputs["token"]}, {"gain", inputs["gain"]}, {"h", inputs["h"]}};
  for (const auto& [name, tensor] : expected) {
    Tensor result(tensor.shape());
    session->run(arguments, std::vector<Result>{{name, result}});
    EXPECT_EQ(floatsOf(result), floatsOf(tensor)) << name;
  }
  EXPECT_EQ(dump(inputs), dump(before));
}

TEST_P(SessionTest, TakesUnalignedViews) {
  Tensors inputs = toy::inputs(3, 2);
  inputs["lengths"] = Tensor::ofIntegers({2}, {3, 1});
  std::vector<std::byte> memory(1024);
  std::byte* next = memory.data() + 1;
  std::vector<Argument> arguments;
  for (const auto& [name, tensor] : inputs) {
    const ConstView view = tensor;
    arguments.push_back({name, {std::memcpy(next, view.data, view.bytes()), view.dtype, view.shape}});
    next += view.bytes();
  }
  Tensor y({3, 2, kUnits});
  session->run(arguments, std::vector<Result>{{"y", {next, DType::F32, y.shape()}}});
  std::memcpy(y.floats().data(), next, y.floats().size_bytes());
  EXPECT_EQ(floatsOf(y), floatsOf(toy::expected(inputs)["y"]));
}

TEST_P(SessionTest, KeepsItsOwnCopyOfTheWeights) {
  Tensors weights = toy::weights();
  session.emplace(toy::program(GetParam()), weights);
  for (auto& [name, tensor] : weights) std::ranges::fill(tensor.floats(), NAN);
  expectRight(toy::inputs(2, 2));
}

TEST_P(SessionTest, StillWorksAfterAnError) {
  Tensors inputs = toy::inputs(2, 2);
  inputs["token"].integers()[3] = 5;
  EXPECT_ERROR(session->run(inputs), "is 5 at step 1 of sequence 1");
  expectRight(toy::inputs(2, 2));
}

TEST_P(SessionTest, ThreadsShareWeights) {
  std::vector<std::jthread> threads;
  for (int batch = 3; batch < 7; ++batch) {
    threads.emplace_back([this, batch] {
      Session own(session->weights(), {.threads = 2});
      const Tensors inputs = toy::inputs(4, batch);
      for (int call = 0; call < 20; ++call) EXPECT_EQ(dump(own.run(inputs)), dump(toy::expected(inputs)));
    });
  }
}

TEST(CpuSession, AWarmCallAllocatesNothing) {
  Session session(toy::program(Device::Cpu), toy::weights(), {.threads = 2});
  const Tensors inputs = toy::inputs(4, 2);
  const Tensor &x = inputs.at("x"), &token = inputs.at("token"), &gain = inputs.at("gain");
  Tensor y({4, 2, kUnits});
  const auto call = [&] { session.run({{"x", x}, {"token", token}, {"gain", gain}}, {{"y", y}}); };
  call();
  const size_t before = allocationCount();
  call();
  EXPECT_EQ(allocationCount(), before);
}

TEST(CpuSession, WorksAfterFork) {
  Session session(toy::program(Device::Cpu), toy::weights(), {.threads = 3});
  const Tensors inputs = toy::inputs(4, 5);
  const auto isRight = [&] { return dump(session.run(inputs)) == dump(toy::expected(inputs)); };
  EXPECT_TRUE(isRight());
  EXPECT_TRUE(succeedsInChild([&] { return isRight() && succeedsInChild(isRight); }));
  EXPECT_TRUE(isRight());
}

TEST(CpuSession, RefusesABadThreadCount) {
  EXPECT_THROW(Session(toy::program(Device::Cpu), toy::weights(), {.threads = -1}), UsageError);
}

}  // namespace
}  // namespace rnnc::test

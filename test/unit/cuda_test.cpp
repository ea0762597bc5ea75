// The runtime on a GPU, real or simulated: variants, cuBLAS, device views and streams.
#include <cmath>

#include "runtime/core/binding.h"
#include "runtime/core/executable.h"
#include "runtime/programs.h"
#include "test/unit/device_tensors.h"
#include "test/unit/support.h"
#include "test/unit/toy_model.h"

namespace rnnc::test {
namespace {

Tensors emptyResults(int64_t steps, int64_t batch) {
  return {{"y", Tensor({steps, batch, toy::kUnits})}, {"h", Tensor({batch, toy::kUnits})}};
}

std::string_view scheduleFor(const Program& program, int64_t batch) {
  return program.executable().needs(1, batch, 1).schedule;
}

void expectRight(const Program& program, const Tensors& inputs) {
  EXPECT_EQ(dump(Session(program, toy::weights()).run(inputs)), dump(toy::expected(inputs)));
}

class CudaTest : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_GPU(); }
};

TEST_F(CudaTest, TakesTheFirstVariantWhoseGuardsHold) {
  const Program program = toy::program(Device::Cuda);
  EXPECT_EQ(scheduleFor(program, toy::kBlockBatch), probeGpu().arch >= 80 ? "block" : "stepwise");
  EXPECT_EQ(scheduleFor(program, toy::kBlockBatch + 1), "stepwise");
}

TEST_F(CudaTest, AForcedScheduleIgnoresItsBatchLimit) {
  if (probeGpu().arch < 80) {
    EXPECT_ERROR(makeCudaProgram(toy::modelCu(), "block"), "it needs sm_80 or later");
    return;
  }
  const Program program = makeCudaProgram(toy::modelCu(), "block");
  EXPECT_EQ(scheduleFor(program, 9), "block");
  expectRight(program, toy::inputs(3, 9));
}

TEST_F(CudaTest, AVariantThatDoesNotFitIsPassedOverOrRefused) {
  plan::Plan tooNew = toy::launchPlan(), tooLarge = tooNew, largeLaunch = tooNew;
  tooNew.variants[0].minArch = 990;
  tooLarge.variants[0].sharedBytes = 1 << 20;
  std::get<plan::Launch>(largeLaunch.variants[0].run[0]).sharedBytes = 1 << 20;
  for (const plan::Plan& plan : {tooNew, tooLarge, largeLaunch}) {
    EXPECT_EQ(scheduleFor(makeCudaProgram(toy::modelCu(plan)), 1), "stepwise");
    EXPECT_ERROR(makeCudaProgram(toy::modelCu(plan), "block"), "the schedule 'block' cannot be used on");
  }
  EXPECT_ERROR(makeCudaProgram(toy::modelCu(), "grid"),
               "'grid' cannot be used: the model was compiled without it, and has 'block' and 'stepwise'");
}

TEST_F(CudaTest, MultipliesInEachPrecision) {
  for (Precision precision : {Precision::F32, Precision::Tf32, Precision::Bf16, Precision::F16}) {
    if (probeGpu().arch < 80 && (precision == Precision::Tf32 || precision == Precision::Bf16)) continue;
    expectRight(makeCudaProgram(toy::modelCu(toy::launchPlan(precision)), "stepwise"), toy::inputs(3, 2));
  }
}

TEST_F(CudaTest, F32KeepsTheBitsThatTf32Drops) {
  Tensors inputs = toy::inputs(1, 2);
  for (float& value : inputs["x"].floats()) value += 0x1p-14F;
  expectRight(makeCudaProgram(toy::modelCu(), "stepwise"), inputs);
}

TEST_F(CudaTest, LoadsAFile) {
  const TemporaryFolder folder;
  expectRight(loadProgram(folder.write("model.cu", toy::modelCu())), toy::inputs(2, 2));
}

TEST_F(CudaTest, RunsFilesOfEarlierReleases) {
  // With R = I / 2, W all 1 / 4, and a table whose row k is all k / 8, each unit follows the same scalar recurrence.
  Tensors weights{
      {"W", Tensor::ofFloats({4, 3}, std::vector(12, 0.25F))}, {"R", Tensor({4, 4})}, {"table", Tensor({5, 4})}};
  for (size_t i = 0; i < 4; ++i) weights["R"].floats()[5 * i] = 0.5F;
  for (int i = 0; i < 20; ++i) weights["table"].floats()[i] = std::floor(i / 4.0F) / 8;
  const Tensors inputs{{"x", Tensor::ofFloats({2, 1, 3}, {1, 0, 1, -1, -2, 0})},
                       {"token", Tensor::ofIntegers({2, 1}, {4, 1})}};
  const float first = std::tanh(0.5F + 0.25F + 0.5F), second = std::tanh(-0.75F + first / 2 + 0.125F);
  for (const char* schedule : {"block", "stepwise"}) {
    const Program program = loadProgram(RNNC_TEST_INPUTS "/version_1.cu", schedule);
    EXPECT_FALSE(program.hasGradients());
    EXPECT_THAT(
        floatsOf(Session(program, weights).run(inputs)["y"]),
        testing::Pointwise(testing::FloatNear(1e-6F), {first, first, first, first, second, second, second, second}));

    const auto runInt8 = [&] {
      return Session(loadProgram(RNNC_TEST_INPUTS "/version_3.cu", schedule), weights).run(inputs)["y"].floats()[7];
    };
    if (probeGpu().arch >= 80) {
      EXPECT_NEAR(runInt8(), second, 2e-3F);  // The old state is rounded to bf16.
    } else {
      EXPECT_ERROR(runInt8(), "needs sm_80 or later");
    }

    Session session(loadProgram(RNNC_TEST_INPUTS "/version_2.cu", schedule), weights);
    Tape tape;
    EXPECT_NEAR(session.forward(inputs, tape)["y"].floats()[7], second, 1e-6F);
    Tensors grads = session.backward(tape, inputs, {{"y", Tensor::ofFloats({2, 1, 4}, {0, 0, 0, 0, 1, 0, 0, 0})}});
    const float late = 1 - second * second, early = late / 2 * (1 - first * first);
    EXPECT_NEAR(grads["W"].floats()[0], early - late, 1e-6F);
    EXPECT_NEAR(grads["table"].floats()[16], early, 1e-6F);
  }
}

// Its grid counts arrivals, as grids did before their packets had tags.
TEST_F(CudaTest, RunsAStoredGrid) {
  if (probeGpu().arch < 80) GTEST_SKIP() << "it needs sm_80";
  // Each unit takes half of the unit 16 places on, which the other block holds.
  Tensors weights{{"R", Tensor({32, 32})}};
  std::vector<float> x(64);
  for (size_t i = 0; i < 32; ++i) {
    weights["R"].floats()[32 * i + (i + 16) % 32] = 0.5F;
    x[i] = static_cast<float>(i) / 32;
  }
  Tensors results =
      Session(loadProgram(RNNC_TEST_INPUTS "/version_4.cu"), weights).run({{"x", Tensor::ofFloats({2, 1, 32}, x)}});
  for (size_t i = 0; i < 32; ++i) {
    EXPECT_NEAR(results["y"].floats()[32 + i], std::tanh(std::tanh(x[(i + 16) % 32]) / 2), 1e-6F);
  }
}

// Two products of 2 units by 3 deep, over padded rows, twice: the second call of cuBLAS must add to the first.
TEST_F(CudaTest, AnOuterProductAddsToAGradientThatStartsAtZero) {
  const plan::Gemm outer{Precision::F32,    "rows", 2, 3, 2, {"tensor0", 5, 2}, {"tensor1", 7, 3},
                         {"tensor2", 3, 6}, true};
  plan::Plan plan;
  plan.signature.tensors = {
      {"a", Role::Input, {5}, true}, {"b", Role::Input, {7}, true}, {"sum", Role::Gradient, {2, 2, 3}}};
  plan.packings = {{"none", 0, {}}};
  plan.variants = {{.schedule = "stepwise",
                    .packing = "none",
                    .measure = {plan::Compute{"scratch_bytes", plan::Operator::Add, 0, 0}},
                    .run = {plan::Compute{"rows", plan::Operator::Mul, "steps", "batch"}, outer, outer}}};
  Session session(makeCudaProgram(plan::embed(plan)), {});
  const Tensor a = Tensor::ofFloats({2, 1, 5}, {1, 2, 3, 4, NAN, 0, 1, 0, -1, NAN});
  const Tensor b = Tensor::ofFloats({2, 1, 7}, {1, 0, 2, 0, 1, 1, NAN, 10, 20, 30, 40, 50, 60, NAN});
  for (int call = 0; call < 2; ++call) {
    EXPECT_EQ(dump(session.run({{"a", a}, {"b", b}})), "sum [2, 2, 3]: 2 0 4 24 40 68 0 6 6 -80 -92 -112\n");
  }
}

TEST_F(CudaTest, AnUpdateOnOneStreamReachesPackingsMadeBeforeAndAfterOnOthers) {
  const OwnStream first, second, third;
  Tensors zeros = toy::weights();
  for (auto& [name, tensor] : zeros) tensor = Tensor(tensor.shape());
  Session session(toy::program(Device::Cuda), zeros);
  DeviceTensors params(toy::weights()), few(toy::inputs(2, 2)), many(toy::inputs(2, 6));
  DeviceTensors a(emptyResults(2, 2)), b(emptyResults(2, 6));
  session.run(few.arguments, a.results, first);
  session.update(params.arguments, second);
  Session other(session.weights());
  other.run(many.arguments, b.results, third);
  session.run(few.arguments, a.results, first);
  EXPECT_EQ(dump(b.download(third)), dump(toy::expected(toy::inputs(2, 6))));
  EXPECT_EQ(dump(a.download(first)), dump(toy::expected(toy::inputs(2, 2))));
}

TEST_F(CudaTest, RunsDeviceViewsOnTheCallersStream) {
  const OwnStream stream;
  DeviceTensors params(toy::weights());
  Session session(Weights(toy::program(Device::Cuda), params.arguments, stream));
  for (int64_t batch : {2, 6}) {
    Tensors inputs = toy::inputs(3, batch);
    inputs["h"] = inputs["gain"];
    inputs["lengths"] = Tensor::ofIntegers({batch}, std::vector<int64_t>(batch, 2));
    DeviceTensors arguments(inputs), results(emptyResults(3, batch));
    session.run(arguments.arguments, results.results, stream);
    EXPECT_EQ(dump(results.download(stream)), dump(toy::expected(inputs)));
  }
}

TEST_F(CudaTest, ACallOnAnotherStreamWaitsForTheLastAndForThePacking) {
  const OwnStream first, second, third;
  Session session(toy::program(Device::Cuda), toy::weights()), other(session.weights());
  const Tensors longer = toy::inputs(4, 6), shorter = toy::inputs(2, 5);
  DeviceTensors longArguments(longer), shortArguments(shorter);
  DeviceTensors a(emptyResults(4, 6)), b(emptyResults(2, 5)), c(emptyResults(2, 5));
  session.run(longArguments.arguments, a.results, first);
  session.run(shortArguments.arguments, b.results, second);
  other.run(shortArguments.arguments, c.results, third);
  EXPECT_EQ(dump(c.download(third)), dump(toy::expected(shorter)));
  EXPECT_EQ(dump(b.download(second)), dump(toy::expected(shorter)));
  EXPECT_EQ(dump(a.download(second)), dump(toy::expected(longer)));
}

TEST_F(CudaTest, ABadTokenOnTheDeviceIsRaisedOnceByALaterCall) {
  Session session(toy::program(Device::Cuda), toy::weights());
  Tensors bad = toy::inputs(2, 2);
  bad["token"].integers()[2] = 99;
  DeviceTensors badArguments(bad), goodArguments(toy::inputs(2, 2)), results(emptyResults(2, 2));
  session.run(badArguments.arguments, results.results);
  EXPECT_TRUE(std::isnan(results.download({})["h"].floats()[0]));
  EXPECT_ERROR(session.run(goodArguments.arguments, results.results),
               "is 99 at step 1 of sequence 0, but a token must be from 0 to 4 (in an earlier call");
  session.run(goodArguments.arguments, results.results);
  EXPECT_EQ(dump(results.download({})), dump(toy::expected(toy::inputs(2, 2))));
}

TEST_F(CudaTest, TheFirstBadTokenOutsideThePaddingIsRaisedHoweverFarTheHostRunsAhead) {
  Session session(toy::program(Device::Cuda), toy::weights());
  Tensors good = toy::inputs(100, 3);
  good["lengths"] = Tensor::ofIntegers({3}, {100, 1, 100});
  good["token"].integers()[3 * 1 + 1] = -1;
  Tensors bad = good;
  bad["token"].integers()[3 * 70 + 2] = -7;
  bad["token"].integers()[3 * 90] = 5;
  DeviceTensors goodArguments(good), badArguments(bad), results(emptyResults(100, 3));
  const auto callAll = [&] {
    for (int call = 0; call < 4; ++call)
      session.run((call == 2 ? badArguments : goodArguments).arguments, results.results);
    results.download({});
    session.run(goodArguments.arguments, results.results);
  };
  EXPECT_ERROR(callAll(), "'token' is -7 at step 70 of sequence 2, but a token must be from 0 to 4 (in an earlier");
}

TEST_F(CudaTest, APackingCanHoldAProduct) {
  // The packing is W times a row of the table, and the model copies it out.
  plan::Plan plan = toy::launchPlan();
  plan.packings = {
      {"rows", 16, {plan::Gemm{Precision::F32, 1, 4, 3, 1, {"tensor1", 4}, {"tensor0", 3}, {"packed", 4}}}}};
  plan.variants = {{.schedule = "stepwise",
                    .packing = "rows",
                    .measure = {plan::Compute{"scratch_bytes", plan::Operator::Add, 0, 0}},
                    .run = {plan::Launch{"convert", 4, 1, 0, {"packed", "tensor6", 0}}}}};
  const Tensors weights{{"W", Tensor::ofFloats({4, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1})},
                        {"table", Tensor::ofFloats({5, 4}, std::vector(20, 2.0F))}};
  EXPECT_THAT(floatsOf(Session(makeCudaProgram(toy::modelCu(plan)), weights).run(toy::inputs(1, 1))["y"]),
              testing::ElementsAre(2, 2, 2, 6));
}

TEST_F(CudaTest, ACallThatWaitsRaisesABadLengthOnTheDeviceItself) {
  Session session(toy::program(Device::Cuda), toy::weights());
  const Tensors inputs = toy::inputs(2, 2);
  const DeviceTensors lengths({{"lengths", Tensor::ofIntegers({2}, {1, 3})}});
  std::vector<Argument> arguments = toArguments(inputs);
  arguments.push_back(lengths.arguments[0]);
  EXPECT_ERROR(session.run(arguments, {}), "lengths[1] is 3");
}

TEST_F(CudaTest, RefusesAViewThatMisnamesItsMemory) {
  Session session(toy::program(Device::Cuda), toy::weights());
  const Tensors inputs = toy::inputs(2, 2);
  std::vector<Argument> onHost = toArguments(inputs);
  onHost[0].view.memory = Memory::Device;
  EXPECT_ERROR(session.run(onHost, {}), "static 'gain' is not in device memory");
  DeviceTensors onDevice(inputs);
  onDevice.arguments[1].view.memory = Memory::Host;
  EXPECT_ERROR(session.run(onDevice.arguments, {}), "input 'token' is in device memory");
}

TEST_F(CudaTest, SaysWhenDeviceMemoryRunsOut) {
  plan::Plan plan = toy::launchPlan();
  plan.variants[1].measure = {plan::Compute{"scratch_bytes", plan::Operator::Mul, "steps", int64_t{1} << 42}};
  Session session(makeCudaProgram(toy::modelCu(plan), "stepwise"), toy::weights());
  EXPECT_ERROR(session.run(toy::inputs(1, 1)), "cannot allocate 43980");
  EXPECT_EQ(dump(session.run(toy::inputs(0, 1))), dump(toy::expected(toy::inputs(0, 1))));
}

TEST_F(CudaTest, LeavesTheThreadsContextAsItWas) {
  expectRight(toy::program(Device::Cuda), toy::inputs(1, 6));
  CUcontext context = nullptr;
  ASSERT_EQ(cuda::driver().cuCtxGetCurrent(&context), CUDA_SUCCESS);
  EXPECT_EQ(context, nullptr);
}

}  // namespace
}  // namespace rnnc::test

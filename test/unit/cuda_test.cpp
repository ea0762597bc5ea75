// The runtime on a GPU, real or simulated: variants, cuBLAS, device views and streams.
#include <cmath>

#include "runtime/binding.h"
#include "runtime/cuda/gpu.h"
#include "runtime/executable.h"
#include "runtime/programs.h"
#include "test/unit/support.h"
#include "test/unit/toy_model.h"

namespace rnnc::test {
namespace {

using cuda::Gpu;

/// A stream of the caller's, which the default stream does not wait for.
class OwnStream : cuda::Library {
 public:
  OwnStream() : Library(cuda::driver()) {
    const Gpu::Scope scope(Gpu::current());
    cuda::driver().check(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "create a stream");
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;

  ~OwnStream() {
    const Gpu::Scope scope(Gpu::current());
    cuStreamDestroy(stream_);
  }

  operator Stream() const { return {stream_}; }

 private:
  RNNC_FUNCTION(cuStreamCreate);
  RNNC_FUNCTION(cuStreamDestroy);
  CUstream stream_ = nullptr;
};

class DeviceTensors {
 public:
  explicit DeviceTensors(const Tensors& tensors) : host_(tensors) {
    for (auto& [name, tensor] : host_) {
      const View from = tensor;
      const View to(buffers_.emplace_back(gpu_.allocate(from.bytes())).get(), from.dtype, from.shape, Memory::Device);
      gpu_.copy(to.data, to.memory, from.data, from.memory, from.bytes(), {});
      arguments.push_back({name, to});
      results.push_back({name, to});
    }
    gpu_.synchronize({});
  }

  Tensors download(Stream stream) {
    for (const Result& result : results) {
      const View to = host_.at(std::string(result.name));
      gpu_.copy(to.data, to.memory, result.view.data, Memory::Device, to.bytes(), stream);
    }
    gpu_.synchronize(stream);
    return host_;
  }

  std::vector<Argument> arguments;
  std::vector<Result> results;

 private:
  const Gpu& gpu_ = Gpu::current();
  Tensors host_;
  std::vector<Buffer> buffers_;
};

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
    EXPECT_ERROR(makeCudaProgram(toy::modelCu(plan), "block"), "the schedule 'block' does not fit");
  }
  EXPECT_ERROR(makeCudaProgram(toy::modelCu(), "grid"), "without the schedule 'grid'; it has 'block' and 'stepwise'");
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
  EXPECT_ERROR(session.run(toy::inputs(1, 1)), "cannot allocate 4398046511104 bytes");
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

// Shapes at which an index of 16 or 32 bits would wrap, and sizes that no tile divides.
#include <fmt/format.h>
#include <sys/mman.h>

#include "test/unit/device_tensors.h"
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

/// Reads only the last element of each row, so a test touches one page in hundreds.
const Source kLastColumn{"last.rnn", R"(
cell LastColumn(N) {
  input x: [N]
  state h: [1]
  h' = h + x[N - 1 : N]
  output y = h'
})"};

constexpr int64_t kWidth = 1 << 20, kSteps = 3, kBatch = 700, kRows = kSteps * kBatch;
constexpr size_t kBytes = kRows * kWidth * sizeof(float);
static_assert(kRows * kWidth > int64_t{1} << 31);

/// `store` writes one float of `x`.
void expectEveryRowIsRead(Device device, float* x, Memory memory, const std::function<void(float*, float)>& store) {
  std::vector<float> expected;
  for (int64_t row = 0; row < kRows; ++row) {
    store(x + (row + 1) * kWidth - 1, static_cast<float>(row));
    expected.push_back(static_cast<float>(row) + (row < kBatch ? 0 : expected[row - kBatch]));
  }
  Session session(compile(kLastColumn, {.sizes = {{"N", kWidth}}, .device = device}), {});
  Tensor y({kSteps, kBatch, 1});
  session.run({{"x", ConstView(x, {kSteps, kBatch, kWidth}, memory)}}, {{"y", y}});
  EXPECT_EQ(floatsOf(y), expected);
}

TEST(CpuExtremes, AnInputPastThirtyOneBits) {
  void* x = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(x, MAP_FAILED);
  madvise(x, kBytes, MADV_NOHUGEPAGE);
  expectEveryRowIsRead(Device::Cpu, static_cast<float*>(x), Memory::Host, [](float* to, float value) { *to = value; });
  munmap(x, kBytes);
}

TEST(CudaExtremes, AnInputPastThirtyOneBits) {
  REQUIRE_GPU();
  const cuda::Gpu& gpu = cuda::Gpu::current();
  Buffer x;
  if (const std::string why = errorOf([&] { x = gpu.allocate(kBytes); }); !x) GTEST_SKIP() << why;
  expectEveryRowIsRead(Device::Cuda, static_cast<float*>(x.get()), Memory::Device, [&](float* to, float value) {
    gpu.copy(to, Memory::Device, &value, Memory::Host, sizeof value, {});
    gpu.synchronize({});
  });
}

const Source kElman{"elman.rnn", R"(
cell Elman(H) {
  input x: [1]
  layer rnn = Rnn(1, H)
  output y = rnn(x)
})"};

class ExtremesTest : public DeviceTest {
 protected:
  static void expectAgreement(int64_t units, std::initializer_list<std::pair<int64_t, int64_t>> shapes) {
    const Program program = compile(kElman, {.sizes = {{"H", units}}, .device = GetParam()});
    const Tensors params = randomParams(program, 0.3F);
    Session session(program, params);
    Session reference(compile(kElman, {.sizes = {{"H", units}}, .device = Device::Reference}), params);
    for (const auto& [steps, batch] : shapes) {
      SCOPED_TRACE(fmt::format("T = {}, B = {}", steps, batch));
      const Tensors inputs{{"x", randomTensor({steps, batch, 1}, 1, 1)}};
      EXPECT_THAT(floatsOf(session.run(inputs)["y"]),
                  testing::Pointwise(testing::FloatNear(1e-5F), floatsOf(reference.run(inputs)["y"])));
    }
  }
};

INSTANTIATE_TEST_SUITE_P(On, ExtremesTest, testing::Values(Device::Cpu, Device::Cuda),
                         [](const auto& info) { return std::string(kDeviceNames[info.param]); });

TEST_P(ExtremesTest, OneUnitWithStepsAndBatchOfOneOrPastSixteenBits) {
  expectAgreement(1, {{1, 1}, {65'539, 1}, {1, 65'539}});
}

TEST_P(ExtremesTest, APrimeNumberOfUnits) { expectAgreement(37, {{1, 1}, {3, 7}}); }

}  // namespace
}  // namespace rnnc::test

#include "test/unit/toy_model.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>
#include <thread>

#include "runtime/cpu/cpu_program.h"
#include "runtime/programs.h"

namespace rnnc::test::toy {
namespace {

enum TensorIndex { kW, kTable, kX, kToken, kGain, kH, kY };

constexpr int kBlockSharedBytes = 96 << 10;

constexpr std::string_view kKernels = R"(
typedef long long Int;

// Writes f32, bf16 or f16: `format` is 0, 1 or 2. The values are exact in each.
extern "C" __global__ void convert(const float* from, void* to, Int format) {
  const float value = from[blockIdx.x];
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  if (format == 0) ((float*)to)[blockIdx.x] = value;
  else ((unsigned short*)to)[blockIdx.x] = format == 1 ? __float_as_uint(value) >> 16 : half;
}

extern "C" __global__ void transpose(const float* w, float* packed) {
  packed[threadIdx.x % 3 * 4 + threadIdx.x / 3] = w[threadIdx.x];
}

__device__ void update(float product, const float* table, const Int* token, const float* gain, float* h, float* y,
                       const Int* lengths, Int step, Int batch) {
  const Int row = step * batch + blockIdx.x, at = blockIdx.x * 4 + threadIdx.x;
  float next = 0;
  if (!lengths || step < lengths[blockIdx.x]) {
    const bool known = token[row] >= 0 && token[row] < 5;
    h[at] = next = known ? gain[at] * h[at] + product + table[token[row] * 4 + threadIdx.x] : __int_as_float(~0);
  }
  y[row * 4 + threadIdx.x] = next;
}

extern "C" __global__ void scan(const float* packed, const float* x, const float* table, const Int* token,
                                const float* gain, float* h, float* y, const Int* lengths, Int steps, Int batch) {
  extern __shared__ float shared[];
  float* w = shared + 24 * 1024 - 12;
  for (int k = 0; k < 3; ++k) w[k * 4 + 3 - threadIdx.x] = packed[k * 4 + 3 - threadIdx.x];
  __syncthreads();
  for (Int step = 0; step < steps; ++step) {
    float product = 0;
    for (int k = 0; k < 3; ++k) product += w[k * 4 + threadIdx.x] * x[(step * batch + blockIdx.x) * 3 + k];
    update(product, table, token, gain, h, y, lengths, step, batch);
  }
}

extern "C" __global__ void one_step(const float* products, const float* table, const Int* token, const float* gain,
                                    float* h, float* y, const Int* lengths, Int step, Int batch) {
  update(products[(step * batch + blockIdx.x) * 4 + threadIdx.x], table, token, gain, h, y, lengths, step, batch);
}
)";

Signature signature() {
  return {"Toy",
          {{"I", kInputs}, {"H", kUnits}},
          {{.name = "W", .role = Role::Param, .shape = {kUnits, kInputs}, .initializer = Initializer::Xavier},
           {.name = "table", .role = Role::Param, .shape = {kTokens, kUnits}},
           {.name = "x", .shape = {kInputs}, .perStep = true},
           {.name = "token", .shape = {}, .perStep = true, .isToken = true, .tokenLimit = kTokens},
           {.name = "gain", .role = Role::Static, .shape = {kUnits}},
           {.name = "h", .role = Role::State, .shape = {kUnits}, .fill = kInitialState},
           {.name = "y", .role = Role::Output, .shape = {kUnits}, .perStep = true}}};
}

Tensor smallIntegers(const Shape& shape, int bound, unsigned seed) {
  std::mt19937 random(seed);
  Tensor tensor(shape);
  for (float& value : tensor.floats()) value = static_cast<int>(random() % (2 * bound + 1)) - bound;
  return tensor;
}

void runSequence(void* const* tensors, const float* w, const int64_t* lengths, int64_t steps, int64_t batch,
                 int64_t sequence) {
  const auto floats = [&](TensorIndex index) { return static_cast<float*>(tensors[index]); };
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t row = step * batch + sequence, token = static_cast<const int64_t*>(tensors[kToken])[row];
    for (int64_t unit = 0; unit < kUnits; ++unit) {
      float &h = floats(kH)[sequence * kUnits + unit], &y = floats(kY)[row * kUnits + unit];
      y = 0;
      if (lengths && step >= lengths[sequence]) continue;
      float product = 0;
      for (int64_t k = 0; k < kInputs; ++k) product += w[unit * kInputs + k] * floats(kX)[row * kInputs + k];
      y = h = floats(kGain)[sequence * kUnits + unit] * h + product + floats(kTable)[token * kUnits + unit];
    }
  }
}

void runAll(void* const* tensors, const int64_t* lengths, int64_t steps, int64_t batch) {
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    runSequence(tensors, static_cast<const float*>(tensors[kW]), lengths, steps, batch, sequence);
  }
}

/// As on the reference device, nothing is packed and there is no scratch memory.
class Unpacked final : public Executable {
 public:
  Unpacked() : Executable(toy::signature(), Precision::F32, Device::Reference, hostPlatform()) {}
  int64_t packedBytes(size_t) const override { return 0; }
  void pack(size_t, void* const*, void*, Stream) const override {}
  Needs needs(int64_t, int64_t, int) const override { return {}; }
  void run(const Call& call, const void*, void*) const override {
    runAll(call.tensors, call.lengths, call.steps, call.batch);
  }
};

int64_t workers(int64_t, int64_t batch, int64_t threads) { return std::min(batch, threads); }

/// Begins with a barrier, which opens only if the scratch was zeroed and all workers run at once.
void runWorker(void* const* tensors, const void* packed, void* scratch, const int64_t* lengths, int64_t steps,
               int64_t batch, int64_t threads, int64_t worker) {
  const int64_t count = workers(steps, batch, threads);
  const std::atomic_ref arrived(*static_cast<int64_t*>(scratch));
  if (++arrived > count) return;
  while (arrived < count) std::this_thread::yield();
  for (int64_t sequence = worker; sequence < batch; sequence += count) {
    runSequence(tensors, static_cast<const float*>(packed), lengths, steps, batch, sequence);
  }
}

constexpr int64_t kPackedBytes = kUnits * kInputs * sizeof(float);

constexpr CpuEntryPoints kEntryPoints{
    [] { return kPackedBytes; },
    [](void* const* tensors, void* packed) { std::memcpy(packed, tensors[kW], kPackedBytes); }, workers,
    [](int64_t, int64_t, int64_t threads) { return threads * CpuEntryPoints::kSyncBytes; }, runWorker};

/// All the workers are one team, which runs the entry point's own loops.
const tasks::Placement* oneTeam(const tasks::CallShape& shape) {
  thread_local tasks::Placement placement;
  placement.division.members = static_cast<int>(workers(shape.steps, shape.batch, shape.threads));
  return &placement;
}

}  // namespace

Tensors weights() {
  return {{"W", smallIntegers({kUnits, kInputs}, 4, 1)}, {"table", smallIntegers({kTokens, kUnits}, 9, 2)}};
}

Tensors inputs(int64_t steps, int64_t batch) {
  std::mt19937 random(3);
  Tensor token({steps, batch}, DType::I64);
  for (int64_t& value : token.integers()) value = random() % kTokens;
  return {{"x", smallIntegers({steps, batch, kInputs}, 4, 4)},
          {"token", token},
          {"gain", smallIntegers({batch, kUnits}, 1, 5)}};
}

Tensors expected(const Tensors& inputs) {
  const int64_t steps = inputs.at("x").shape()[0], batch = inputs.at("x").shape()[1];
  Tensors all = inputs;
  all.merge(weights());
  all.try_emplace("h", Tensor::ofFloats({batch, kUnits}, std::vector(batch * kUnits, kInitialState)));
  all["y"] = Tensor({steps, batch, kUnits});
  std::vector<void*> addresses;
  for (const TensorSpec& spec : signature().tensors) addresses.push_back(View(all.at(spec.name)).data);
  runAll(addresses.data(), all.contains("lengths") ? all["lengths"].integers().data() : nullptr, steps, batch);
  return {{"y", all["y"]}, {"h", all["h"]}};
}

plan::Plan launchPlan(Precision precision) {
  using namespace plan;
  const int64_t format = precision == Precision::Bf16 ? 1 : precision == Precision::F16 ? 2 : 0;
  const Variant block{.schedule = "block",
                      .packing = "transposed",
                      .minArch = 80,
                      .sharedBytes = kBlockSharedBytes,
                      .maxBatch = kBlockBatch,
                      .measure = {Compute{"scratch_bytes", Operator::Add, 0, 0}},
                      .run = {Launch{"scan",
                                     "batch",
                                     kUnits,
                                     kBlockSharedBytes,
                                     {"packed", "tensor2", "tensor1", "tensor3", "tensor4", "tensor5", "tensor6",
                                      "lengths", "steps", "batch"}}}};

  const Compute rows{"rows", Operator::Mul, "steps", "batch"};
  const Launch oneStep{"one_step",
                       "batch",
                       kUnits,
                       0,
                       {"scratch", "tensor1", "tensor3", "tensor4", "tensor5", "tensor6", "lengths", "t", "batch"}};
  // In f32 the product is made as a batch of two, each for half of the units.
  const int64_t count = precision == Precision::F32 ? 2 : 1, units = kUnits / count;
  const Variant stepwise{
      .schedule = "stepwise",
      .packing = "rows",
      .measure = {rows, Compute{"scratch_bytes", Operator::Mul, "rows", 4 * (kUnits + kInputs)}},
      .run = {rows, Compute{"offset", Operator::Mul, "rows", 4 * kUnits},
              Compute{"operand", Operator::Add, "scratch", "offset"}, Compute{"values", Operator::Mul, "rows", kInputs},
              Launch{"convert", "values", 1, 0, {"tensor2", "operand", format}},
              Gemm{precision,
                   "rows",
                   units,
                   kInputs,
                   count,
                   {"operand", kInputs, 0},
                   {"packed", kInputs, units * kInputs},
                   {"scratch", kUnits, units}},
              Loop{"t", 0, "steps", 1, {oneStep}}}};
  return {signature(),
          precision,
          {{"transposed", kPackedBytes, {Launch{"transpose", 1, kUnits * kInputs, 0, {"tensor0", "packed"}}}},
           {"rows", kPackedBytes, {Launch{"convert", kUnits * kInputs, 1, 0, {"tensor0", "packed", format}}}}},
          {block, stepwise}};
}

std::string modelCu(const plan::Plan& plan) { return std::string(kKernels) + plan::embed(plan); }

Program program(Device device) {
  if (device == Device::Cuda) return makeCudaProgram(modelCu());
  if (device == Device::Reference) return Program(std::make_shared<Unpacked>());
  const tasks::Code code{kEntryPoints, {.jobs = {}, .chunkRows = 1}};
  return Program(std::make_shared<tasks::CpuExecutable>(signature(), Precision::F32, code, oneTeam, nullptr));
}

}  // namespace rnnc::test::toy

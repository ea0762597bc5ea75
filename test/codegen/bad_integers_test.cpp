// Lengths and tokens in device memory reach the kernels unchecked. A bad one must spoil its own sequence, and no more.
#include <cmath>
#include <limits>

#include "runtime/core/executable.h"
#include "test/codegen/support.h"

namespace rnnc::test {
namespace {

const Source kTagger = {"tagger.rnn", R"(cell Smooth(H) {
  input x: [H]
  state before: [H]
  before' = x
  output y = x + before
}

cell Tagger(V = 7, H = 10) {
  input token: int
  layer words = Embedding(V, 4)
  layer ahead = Rnn(4, H)
  layer back = reverse Rnn(H, H)
  layer early = Smooth(H)
  layer late = reverse Smooth(H)
  output y = late(back(early(ahead(words(token)))))
  output end = last(y)
})"};

// Its low 32 bits would pass for a good length or token.
constexpr int64_t kWrapped = (int64_t{1} << 32) + 2;
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();

/// Fills `results`, with every tensor in device memory during the call.
void runOnDevice(const Weights& weights, const Tensors& arguments, Tensors& results) {
  const Platform& gpu = weights.program().executable().platform();
  std::vector<Buffer> buffers;
  auto upload = [&](const ConstView& host) {
    void* address = buffers.emplace_back(gpu.allocate(host.bytes())).get();
    gpu.copy(address, Memory::Device, host.data, Memory::Host, host.bytes(), {});
    return View(address, host.dtype, host.shape, Memory::Device);
  };
  std::vector<Argument> in;
  std::vector<Result> out;
  for (const auto& [name, tensor] : arguments) in.push_back({name, upload(tensor)});
  for (const auto& [name, tensor] : results) out.push_back({name, upload(tensor)});
  Session session(weights);
  session.run(in, out);
  for (const auto& [name, view] : out) {
    gpu.copy(results.at(std::string(name)).floats().data(), Memory::Host, view.data, Memory::Device, view.bytes(), {});
  }
  gpu.synchronize({});
}

void expectOnlyTheirSequencesSpoilt(const CompileOptions& options) {
  constexpr int64_t kSteps = 3, kBatch = 16;
  const Program program = compile(kTagger, options);
  const Weights weights(program, randomParams(program.signature()));
  Tensors arguments = randomArguments(program.signature(), std::vector<int64_t>(kBatch, kSteps));
  const Tensors clean = Session(weights).run(arguments);

  // The odd sequences are bad: four by their lengths, and four by a token at step 1.
  int64_t bad = -1;
  for (const int64_t length : {int64_t{-1}, kSteps + 1, kWrapped, kLowest}) {
    arguments.at("lengths").integers()[bad += 2] = length;
  }
  for (const int64_t token : {int64_t{-1}, int64_t{7}, kWrapped, kLowest}) {
    arguments.at("token").integers()[kBatch + (bad += 2)] = token;
  }
  Tensors results;
  for (const auto& [name, tensor] : clean) results[name] = Tensor(tensor.shape());
  runOnDevice(weights, arguments, results);

  for (const auto& [name, tensor] : results) {
    const int64_t width = tensor.shape()[tensor.shape().rank() - 1];
    for (int64_t i = 0; i < tensor.shape().elements(); ++i) {
      const int64_t sequence = i / width % kBatch;
      const float value = tensor.floats()[i];
      ASSERT_TRUE(sequence % 2 == 1 ? std::isnan(value) : value == clean.at(name).floats()[i])
          << name << " of sequence " << sequence << " holds " << value;
    }
  }
}

TEST(CudaBadIntegers, SpoilOnlyTheirSequencesInABlock) {
  REQUIRE_GPU();
  expectOnlyTheirSequencesSpoilt({.device = Device::Cuda, .schedule = "block"});
  expectOnlyTheirSequencesSpoilt({.device = Device::Cuda, .precision = Precision::Bf16, .schedule = "block"});
}

TEST(CudaBadIntegers, SpoilOnlyTheirSequencesStepwise) {
  REQUIRE_GPU();
  expectOnlyTheirSequencesSpoilt({.device = Device::Cuda, .schedule = "stepwise"});
  expectOnlyTheirSequencesSpoilt({.device = Device::Cuda, .schedule = "stepwise", .gpuScratchBytes = 1});
}

}  // namespace
}  // namespace rnnc::test

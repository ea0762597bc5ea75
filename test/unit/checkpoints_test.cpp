// Gradients through states that the backward call replays from checkpoints.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/core/binding.h"
#include "runtime/core/executable.h"
#include "runtime/core/load_plan.h"
#include "runtime/programs.h"
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

constexpr int64_t kPeriod = 16;

Source modelOf(std::string_view entry) {
  return {"model.rnn", std::string(R"(
cell Gla(H, K, V) {
  input q: [H, K]
  input k: [H, K]
  input v: [H, V]
  input gate: [H, K]
  state S: [H, K, V]
  S' = sigmoid(gate)[..., None] * S + outer(k, v)
  output y = transpose(S') @ q / sqrt(K)
}

cell Mixer(D, H = 2) {
  input x: [D]
  param W: [4 * D, D]
  layer heads = Gla(H, D / H, D / H)
  p = reshape(tanh(W @ x), 4, H, D / H)
  output y = reshape(heads(p[0], p[1], p[2], p[3] + 3), D)
}

cell Delta(K = 16, V = 20) {
  input k: [K]
  input v: [V]
  state S: [V, K]
  key = k * rsqrt(sum(k * k) + 1)
  S' = 0.98 * S + outer(v - S @ key, key)
  output y = S' @ k
}

cell Selective(E = 20, N = 16) {
  input x: [E]
  input B: [N]
  param A: [E, N]
  state S: [E, N]
  dt = 0.1 * softplus(x)
  S' = exp(-exp(A) * dt[:, None]) * S + outer(dt * x, B)
  output y = S' @ B
}

cell Model() {
)") + std::string(entry) + "\n}"};
}

struct Case {
  std::string name, entry;
  int checkpoints;
};

const std::vector<Case> kCases{
    {"Heads", "input x: [32]\n layer l = Mixer(32)\n output y = l(x)", 1},
    {"Reversed", "input x: [32]\n layer l = reverse Mixer(32)\n output y = l(x)", 1},
    {"Stacked", "input x: [32]\n layer l = stack(2) Mixer(32)\n output y = l(x)", 2},
    {"BothWays",
     "input x: [32]\n layer a = Mixer(32, 1)\n layer b = reverse Mixer(32, 1)\n layer c = Gru(32, 4)\n"
     "both = a(x) + b(x)\n output y = c(both)\n output end = last(both)",
     2},
    {"FoldOnTheCycle", "input k: [16]\n input v: [20]\n layer l = Delta()\n output y = l(k, v)", 1},
    {"SumOverTime",
     "input x: [20]\n input B: [16]\n layer c = Conv1d(20, 20, 3, G = 20)\n layer l = Selective()\n"
     "output y = l(c(x), B)",
     1},
    {"SeveralGroups", "input x: [384]\n input B: [16]\n layer l = Selective(384)\n output y = l(x, B)", 1},
    {"TwoStates",
     "input k: [16]\n input v: [16]\n static turn: [16, 1]\n state re: [16, 16]\n state im: [16, 16]\n"
     "re' = 0.9 * (cos(turn) * re - sin(turn) * im) + outer(v, k)\n im' = 0.9 * (sin(turn) * re + cos(turn) * im)\n"
     "output y = tanh(re') @ k + im @ v",
     2},
};

int countCheckpoints(const Program& program) {
  const auto isCheckpoint = [](const TensorSpec& spec) { return spec.period == kPeriod; };
  return static_cast<int>(std::ranges::count_if(program.signature().tensors, isCheckpoint));
}

struct Batch {
  /// Without lengths it has `batch` whole sequences. Padding holds NaN.
  Batch(const Program& program, int64_t steps, const std::vector<int64_t>& lengths, int64_t batch = 2) {
    if (!lengths.empty()) {
      batch = std::ssize(lengths);
      arguments["lengths"] = Tensor::ofIntegers({batch}, lengths);
    }
    unsigned seed = 0;
    for (const TensorSpec& spec : program.signature().tensors) {
      if (spec.role == Role::Param || isSaved(spec)) continue;
      const auto draw = [&] {
        Tensor tensor = randomTensor(shapeOf(spec, steps, batch), 1, ++seed);
        for (int64_t row = 0; spec.perStep && !lengths.empty() && row < steps * batch; ++row) {
          if (row / batch < lengths[row % batch]) continue;
          std::ranges::fill(tensor.floats().subspan(row * widthOf(spec), widthOf(spec)), NAN);
        }
        return tensor;
      };
      if (spec.role != Role::Output) arguments[spec.name] = draw();
      if (isResult(spec) && std::ranges::count(program.backward().signature().unused, spec.name) == 0) {
        outputGrads[spec.name] = draw();
      }
    }
  }

  Tensors arguments, outputGrads;
};

/// Compares a program's gradients with the reference's. All calls share one tape, in which each finds the last one's.
class Comparison {
 public:
  Comparison(const Source& source, const CompileOptions& options)
      : program_(compileFor(source, options, options.device)) {
    reference_.emplace(compileFor(source, options, Device::Reference), params_);
  }

  const Program& program() const { return program_; }

  void check(int64_t steps, const std::vector<int64_t>& lengths, std::initializer_list<int> threads = {1}) {
    const Batch batch(program_, steps, lengths);
    const Tensors expected = gradientsOf(*reference_, batch.arguments, batch.outputGrads);
    for (const int count : threads) {
      Session session(weights_, {.threads = count});
      Tensors spoilt = batch.arguments;
      spoilt.erase("lengths");
      for (auto& [name, tensor] : spoilt) std::ranges::fill(tensor.floats(), NAN);
      if (program_.device() == Device::Cpu) session.forward(spoilt, tape_);
      session.forward(batch.arguments, tape_);
      const Tensors got = session.backward(tape_, batch.arguments, batch.outputGrads);
      ASSERT_EQ(got.size(), expected.size());
      for (const auto& [name, tensor] : expected) {
        float largest = 1;
        for (const float value : tensor.floats()) largest = std::max(largest, std::abs(value));
        const auto isNear = [&](float a, float b) { return std::abs(a - b) <= 2e-5F * largest; };
        EXPECT_TRUE(std::ranges::equal(got.at(name).floats(), tensor.floats(), isNear))
            << fmt::format("{} at T = {} on {} threads", name, steps, count);
      }
    }
  }

 private:
  static Program compileFor(const Source& source, CompileOptions options, Device device) {
    options.device = device;
    options.grad = true;
    return compile(source, options);
  }

  Program program_;
  Tensors params_ = randomParams(program_, 0.2F);
  Weights weights_{program_, params_};
  std::optional<Session> reference_;
  Tape tape_;
};

const std::vector<int64_t> kRagged{2 * kPeriod + 3, 0, kPeriod, 1, kPeriod + 1};

class CheckpointTest : public testing::TestWithParam<Case> {};

INSTANTIATE_TEST_SUITE_P(Of, CheckpointTest, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

TEST_P(CheckpointTest, GradientsAreTheReferencesAtEveryLength) {
  Comparison comparison(modelOf(GetParam().entry), {.device = Device::Cpu});
  EXPECT_EQ(countCheckpoints(comparison.program()), GetParam().checkpoints);
  for (const int64_t steps : {int64_t{0}, int64_t{1}, kPeriod - 1, kPeriod, kPeriod + 1, 3 * kPeriod}) {
    comparison.check(steps, {});
  }
  comparison.check(kRagged.front(), kRagged);
  // These have work enough for the threads, and for rows that have ended to be left out.
  comparison.check(150, {150, 0, 97, 16, 33, 149, 1}, {1, 2, 5});
  comparison.check(400, {389}, {1, 2, 5});
}

TEST_P(CheckpointTest, NoStateIsHeldForAllSteps) {
  const Program program = compile(modelOf(GetParam().entry), {.device = Device::Cpu, .grad = true}).backward();
  const auto scratchAt = [&](int64_t steps) { return program.executable().needs(steps, 1, 1).scratchBytes; };
  const auto state = std::ranges::find(program.signature().tensors, kPeriod, &TensorSpec::period);
  ASSERT_NE(state, program.signature().tensors.end());
  EXPECT_LT(scratchAt(2000) - scratchAt(1000), 1000 * widthOf(*state) * sizeof(float));
}

TEST_P(CheckpointTest, GradientsAreTheSameWithEachPassOff) {
  for (const char* pass : {"batch-time", "split-tasks", "tensor-layout"}) {
    SCOPED_TRACE(pass);
    Comparison(modelOf(GetParam().entry), {.device = Device::Cpu, .disable = {pass}}).check(kRagged.front(), kRagged);
  }
}

TEST_P(CheckpointTest, GradientsAreTheReferencesOnCuda) {
  REQUIRE_GPU();
  // The smallest budget makes each run of steps a chunk.
  Comparison comparison(modelOf(GetParam().entry), {.device = Device::Cuda, .gpuScratchBytes = 0});
  comparison.check(kRagged.front(), kRagged);
  comparison.check(kPeriod, {});
}

TEST(Checkpoints, ServeAChunkOfSeveralRunsOnCuda) {
  REQUIRE_GPU();
  for (const Case& each : std::span(kCases).first(2)) {
    Comparison(modelOf(each.entry), {.device = Device::Cuda}).check(kRagged.front(), kRagged);
  }
}

TEST(Checkpoints, ServeFrozenAndUnusedTensors) {
  const Source source = modelOf("input x: [32]\n layer a = Mixer(32)\n layer b = Mixer(32)\n output y = b(a(x))");
  const auto check = [&](const std::vector<std::string>& frozen, const std::vector<std::string>& unused, int written,
                         int read) {
    Comparison comparison(source, {.device = Device::Cpu, .frozen = frozen, .unused = unused});
    EXPECT_EQ(countCheckpoints(comparison.program()), written);
    EXPECT_EQ(countCheckpoints(comparison.program().backward()), read);
    comparison.check(kRagged.front(), kRagged);
  };
  check({"x", "a.W", "a.heads.S"}, {}, 1, 1);
  check({}, {"y", "b.heads.S"}, 2, 1);
  check({"x", "a.W", "b.W"}, {"a.heads.S"}, 1, 1);
}

TEST(Checkpoints, AreLeftOutOfTimeSlices) {
  Comparison comparison(modelOf(kCases.front().entry), {.device = Device::Cpu, .timeSlices = 3});
  EXPECT_EQ(countCheckpoints(comparison.program()), 0);
  comparison.check(kRagged.front(), kRagged);
}

// Every state of this call would take 2 GiB.
constexpr int64_t kSteps = 2048, kBatch = 8, kBound = 256 << 20;
const CompileOptions kLarge{.cell = "Gla", .sizes = {{"H", 8}, {"K", 64}, {"V", 64}}, .grad = true};

/// The tape, and a stage for each state of the backward program.
int64_t bytesBesideScratch(const Signature& forward) {
  int64_t floats = 0;
  for (const TensorSpec& spec : forward.tensors) {
    if (isSaved(spec) || spec.role == Role::State) floats += shapeOf(spec, kSteps, kBatch).elements();
  }
  return floats * static_cast<int64_t>(sizeof(float));
}

TEST(Checkpoints, BoundTheMemoryOfALargeCallOnAnyNumberOfThreads) {
  CompileOptions options = kLarge;
  options.device = Device::Cpu;
  const Program program = compile(modelOf("input x: [1]\n output y = x"), options);
  for (int threads = 1; threads <= SessionOptions::kMaxThreads; ++threads) {
    const auto scratchOf = [&](const Program& one) {
      return one.executable().needs(kSteps, kBatch, threads).scratchBytes;
    };
    ASSERT_LT(bytesBesideScratch(program.signature()) + scratchOf(program) + scratchOf(program.backward()), kBound)
        << threads << " threads";
  }
}

TEST(Checkpoints, BoundTheMemoryOfALargeCallInEveryVariantOfAPlan) {
  for (const char* arch : {"sm_80", "sm_90"}) {
    CompileOptions options = kLarge;
    options.arch = arch;
    const plan::Plan plan = plan::extract(emit(modelOf("input x: [1]\n output y = x"), Stage::Cuda, options));
    for (const plan::Variant& forward : plan.variants) {
      for (const plan::Variant& backward : plan.backward->variants) {
        const int64_t scratch = std::max(scratchBytes(forward, kSteps, kBatch), scratchBytes(backward, kSteps, kBatch));
        EXPECT_LT(bytesBesideScratch(plan.signature) + scratch, kBound)
            << forward.schedule << ", " << backward.schedule;
      }
    }
  }
}

}  // namespace
}  // namespace rnnc::test

// Time slices against the reference device, which runs every step in turn.
#include <cmath>

#include "runtime/core/binding.h"
#include "runtime/core/executable.h"
#include "support/trace.h"
#include "test/unit/device_tensors.h"
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

using testing::HasSubstr;

const char* const kForgets = R"(
cell Tagger(V = 7, H = 8) {
  input token: int
  static bias: [H]
  layer table = Embedding(V, H)
  layer core = Lstm(H, H)
  output y = core(table(token) + bias)
  output opening = first(y)
  output closing = last(y) + bias
})";

const char* const kForgetsBackwards = R"(
cell Backwards(H = 8) {
  input x: [3]
  layer core = reverse Gru(3, H)
  output y = core(x)
  output closing = last(y)
})";

const char* const kNeverForgets = R"(
cell Counter(H = 8) {
  input x: [3]
  param W: [H, 3]
  param R: [H, H]
  state h: [H]
  h' = h + tanh(W @ x + R @ h)
  output y = h'
})";

// Two levels of states, in both directions, with a token, a static, and results at either end.
const char* const kAffine = R"(
cell MinGru(H) {
  input x: [H]
  layer gates = Linear(H, 2*H)
  state h: [H]
  z, u = split(gates(x), 2)
  h' = mix(sigmoid(z + 3), h, u)
  output y = h'
}
cell Stack(V = 7, H = 6) {
  input token: int
  input x: [H]
  static bias: [H]
  layer table = Embedding(V, H)
  layer lower = MinGru(H)
  layer upper = reverse MinGru(H)
  layer head = Linear(H, 2)
  left, right = split(upper(tanh(lower(table(token) + x * bias))), 2)
  output y = concat(right, left * left)
  output closing = head(tanh(last(y)) + bias)
  output opening = first(left)
})";

std::string cellWith(const std::string& lines) {
  return "cell Small() {\n input x: [4]\n param W: [4, 4]\n state h: [4]\n" + lines + "\n}";
}

Program compileText(const std::string& text, Device device, int64_t slices, bool grad = false) {
  return compile({"test.rnn", text}, {.device = device, .grad = grad, .timeSlices = slices});
}

/// Every input, static and initial state. The padding holds NaN and -1.
Tensors drawArguments(const Program& program, int64_t steps, const std::vector<int64_t>& lengths) {
  const auto batch = static_cast<int64_t>(lengths.size());
  Tensors tensors;
  tensors.emplace("lengths", Tensor::ofIntegers({batch}, lengths));
  for (const TensorSpec& spec : program.signature().tensors) {
    if (spec.role == Role::Param || spec.role == Role::Output) continue;
    const Shape shape = shapeOf(spec, steps, batch);
    Tensor tensor = spec.isToken ? Tensor(shape, DType::I64) : randomTensor(shape, 1, tensors.size());
    for (int64_t row = 0; spec.perStep && row < steps * batch; ++row) {
      const bool isPadding = row / batch >= lengths[row % batch];
      if (spec.isToken) tensor.integers()[row] = isPadding ? -1 : row * row / 3 % spec.tokenLimit;
      if (!spec.isToken && isPadding) std::fill_n(tensor.floats().data() + row * spec.shape[0], spec.shape[0], NAN);
    }
    tensors.emplace(spec.name, std::move(tensor));
  }
  return tensors;
}

void expectClose(const Tensors& got, const Tensors& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    const std::vector<float> left = floatsOf(got.at(name)), right = floatsOf(tensor);
    float scale = 1;
    for (const float value : right) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
    EXPECT_THAT(left, testing::Pointwise(testing::NanSensitiveFloatNear(1e-5F * scale), right)) << name;
  }
}

/// A model with slices, and its reference.
struct Pair {
  Pair(const std::string& text, Device device, int64_t slices, bool grad = false)
      : program(compileText(text, device, slices, grad)),
        params(randomParams(program, 0.4F)),
        sliced(program, params, {.threads = 2}),
        reference(compileText(text, Device::Reference, 1, grad), params) {}

  SliceReport check(const Tensors& arguments) {
    expectClose(sliced.run(arguments), reference.run(arguments));
    return sliced.sliceReport();
  }

  SliceReport check(int64_t steps, const std::vector<int64_t>& lengths) {
    SCOPED_TRACE(steps);
    return check(drawArguments(program, steps, lengths));
  }

  Program program;
  Tensors params;
  Session sliced, reference;
};

class TimeSlices : public DeviceTest {};

INSTANTIATE_TEST_SUITE_P(On, TimeSlices, testing::Values(Device::Cpu, Device::Cuda),
                         [](const auto& info) { return std::string(kDeviceNames[info.param]); });

TEST_P(TimeSlices, MeetInTheSecondRoundWhereACellForgets) {
  for (const char* text : {kForgets, kForgetsBackwards}) {
    Pair pair(text, GetParam(), 3);
    const SliceReport report = pair.check(299, {299, 0, 192, 101});
    EXPECT_EQ(report.slices, 3);
    EXPECT_EQ(report.rounds, 2);
    EXPECT_LT(report.serialSteps, 150);
    EXPECT_FALSE(report.exact);
    for (const int64_t steps : {0, 1, 2, 7}) pair.check(steps, {steps, steps / 2});
  }
}

TEST_P(TimeSlices, FinishSeriallyWhereACellNeverForgets) {
  const SliceReport report = Pair(kNeverForgets, GetParam(), 8).check(64, {64, 37});
  const bool onCpu = GetParam() == Device::Cpu;
  EXPECT_EQ(report.rounds, onCpu ? 1 : 8);
  EXPECT_EQ(report.serialSteps, onCpu ? 64 : 24);
  EXPECT_THAT(report.whySerial, HasSubstr(onCpu ? "trial" : "did not meet"));
}

TEST_P(TimeSlices, AreExactForAffineStatesAndTheirGradients) {
  Pair pair(kAffine, GetParam(), 4, true);
  for (const int64_t steps : {23, 3}) {
    const Tensors arguments = drawArguments(pair.program, steps, {steps, 0, steps / 2 + 1, 1});
    EXPECT_TRUE(pair.check(arguments).exact);
    Tensors seeds = pair.reference.run(arguments);
    for (auto& [name, seed] : seeds) seed = randomTensor(seed.shape(), 1, name.size());
    expectClose(gradientsOf(pair.sliced, arguments, seeds), gradientsOf(pair.reference, arguments, seeds));
    EXPECT_TRUE(pair.sliced.sliceReport().exact);
    EXPECT_EQ(pair.sliced.sliceReport().rounds, 3);
  }
}

TEST(TimeSlicesOnCuda, UseDeviceMemoryAndTurnSerialInACapture) {
  REQUIRE_GPU();
  Pair pair(kNeverForgets, Device::Cuda, 3);
  const Tensors arguments = drawArguments(pair.program, 7, {7, 4}), expected = pair.reference.run(arguments);
  const Tensors others = pair.reference.run(drawArguments(pair.program, 7, {1, 7}));
  const OwnStream stream;
  DeviceTensors in(arguments), out(others);
  pair.sliced.run(in.arguments, out.results, stream);
  EXPECT_EQ(pair.sliced.sliceReport().slices, 3);
  expectClose(out.download(stream), expected);

  out.upload(others, stream);
  const OwnGraph graph([&](Stream captured) { pair.sliced.run(in.arguments, out.results, captured); });
  EXPECT_THAT(pair.sliced.sliceReport().whySerial, HasSubstr("captured"));
  graph.replay(stream);
  expectClose(out.download(stream), expected);
}

TEST(TimeSlicesOnCuda, SpoilTheSequenceOfABadLengthOnTheDevice) {
  REQUIRE_GPU();
  Pair pair(cellWith("h' = 0.5 * h + x\n output y = h'"), Device::Cuda, 2);
  Tensors arguments = drawArguments(pair.program, 4, {4, 4});
  DeviceTensors out(pair.reference.run(arguments));
  arguments.at("lengths").integers()[1] = 5;
  const DeviceTensors in(arguments);
  const OwnStream stream;
  pair.sliced.run(in.arguments, out.results, stream);
  const std::vector<float> finals = floatsOf(out.download(stream).at("h"));
  EXPECT_FALSE(std::isnan(finals.front()));
  EXPECT_TRUE(std::isnan(finals.back()));
}

TEST(TimeSlicesOnCpu, CheckEveryBoundaryOfACellThatForgetsOnlyAtTimes) {
  Pair pair(cellWith("h' = where(x > 2, 0, h + 0.1 * tanh(x + W @ h))\n output y = h'"), Device::Cpu, 8);
  Tensors arguments = drawArguments(pair.program, 128, {128});
  for (const int step : {3, 33, 75, 113}) std::fill_n(&arguments.at("x").floats()[4 * step], 4, 3.0F);
  const SliceReport report = pair.check(arguments);
  EXPECT_EQ(report.slices, 8);
  EXPECT_GT(report.rounds, 2);
  EXPECT_THAT(report.whySerial, HasSubstr("did not meet"));
}

TEST(TimeSlicesOnCpu, GiveEachThreadABatchOfItsOwn) {
  const Program program =
      compile({"test.rnn", kForgets}, {.sizes = {{"H", 48}}, .device = Device::Cpu, .timeSlices = 9});
  const Tensors params = randomParams(program, 0.1F), arguments = drawArguments(program, 2001, {2001, 777});
  ASSERT_EQ(program.executable().needs(2001, 2, 2).workers, 2);
  Session alone(program, params, {.threads = 1}), shared(program, params, {.threads = 2});
  const Tensors results = shared.run(arguments);
  expectClose(results, alone.run(arguments));
  EXPECT_EQ(shared.sliceReport().slices, 9);

  trace::start();
  EXPECT_TRUE(dump(shared.run(arguments)) == dump(results));
  EXPECT_THAT(trace::stop().events, testing::Contains(testing::AllOf(testing::Field(&trace::Event::name, "call"),
                                                                     testing::Field(&trace::Event::track, 1))));
}

TEST(TimeSlicesOnCpu, TurnSerialWhereSlopesMagnifyRounding) {
  for (const auto& [update, why] : {std::pair("h + 1e-6 * (x - h)", ""), {"h + 0.001 * (h - x)", "rounding"}}) {
    Pair pair(cellWith(std::string("h' = ") + update + "\n output y = h'"), Device::Cpu, 3);
    Tensors arguments = drawArguments(pair.program, 30'000, {30'000});
    for (const char* name : {"x", "h"}) std::ranges::fill(arguments.at(name).floats(), 1.0F);
    const SliceReport report = pair.check(arguments);
    EXPECT_THAT(report.whySerial, HasSubstr(why));
    EXPECT_EQ(report.exact, std::string_view(why).empty());
  }
  Pair sums(cellWith("h' = h + x\n output y = h'"), Device::Cpu, 8);
  EXPECT_TRUE(sums.check(8000, {8000}).exact);
}

TEST(TimeSlicesOnCpu, AddToGradientsOnceWhenASlopeUnderflows) {
  Pair pair(cellWith("param b: [4]\n h' = x * h\n output y = 0 * h' + b"), Device::Cpu, 2, true);
  Tensors arguments = drawArguments(pair.program, 160, {160});
  const std::span<float> x = arguments.at("x").floats();
  for (size_t i = 0; i < x.size(); ++i) x[i] = i < 4 * 80 ? 1 : i < 4 * 120 ? 10 : 0.1F;
  std::ranges::fill(arguments.at("h").floats(), 1e-10F);
  Tensors seeds = pair.reference.run(arguments);
  std::ranges::fill(seeds.at("y").floats(), 1.0F);
  std::ranges::fill(seeds.at("h").floats(), 1e10F);
  expectClose(gradientsOf(pair.sliced, arguments, seeds), gradientsOf(pair.reference, arguments, seeds));
  EXPECT_THAT(pair.sliced.sliceReport().whySerial, HasSubstr("rounding"));
}

TEST(TimeSlicesOnCpu, TellLargeStatesApartInALowPrecision) {
  const Program program =
      compile({"test.rnn", kNeverForgets}, {.device = Device::Cpu, .precision = Precision::Bf16, .timeSlices = 8});
  Tensors arguments = drawArguments(program, 800, {800});
  std::ranges::fill(arguments.at("h").floats(), 120'000.0F);
  Session session(program, randomParams(program, 0.4F));
  session.run(arguments);
  EXPECT_EQ(session.sliceReport().serialSteps, 800);
}

TEST(TimeSlicesOnCpu, CarryANanToTheEndOfItsSequence) {
  for (const char* update : {"h' = tanh(x + W @ h)", "h' = 0.01 * h + x"}) {
    Pair pair(cellWith(std::string(update) + "\n output y = h'"), Device::Cpu, 4);
    Tensors arguments = drawArguments(pair.program, 400, {400, 400});
    EXPECT_LT(pair.check(arguments).serialSteps, 100);
    arguments.at("x").floats()[150 * 8] = NAN;
    EXPECT_GE(pair.check(arguments).serialSteps, 180);
  }
}

TEST(TimeSlicesOnCpu, TellTinyStatesApart) {
  Pair pair(cellWith("h' = max(h, 0) + 1e-12 * abs(x)\n output y = 1e12 * h'"), Device::Cpu, 4);
  Tensors arguments = drawArguments(pair.program, 64, {64});
  arguments.erase("h");
  EXPECT_EQ(pair.check(arguments).serialSteps, 64);
}

TEST(TimeSlicesOnCpu, SurviveASlopeThatOverflows) {
  Pair pair(cellWith("h' = 1e20 * h + 0 * x\n output y = h'"), Device::Cpu, 4);
  Tensors arguments = drawArguments(pair.program, 16, {16});
  arguments.erase("h");
  EXPECT_THAT(pair.check(arguments).whySerial, HasSubstr("not finite"));
}

TEST(TimeSlicesOnCpu, AreExactOnlyWhereTheUpdateIsElementWiseAndAffine) {
  const auto isExact = [](const std::string& update) {
    SCOPED_TRACE(update);
    return Pair(cellWith("h' = " + update + "\n output y = h"), Device::Cpu, 3).check(9, {9, 4}).exact;
  };
  for (const char* update : {"sum(x)", "h + 0.1 * (W @ x - h)", "where(x > 0.5, 1, -h / (2 + x))",
                             "concat(h[0:1] + 1, x[1:2], x[2:4] * stop_grad(h)[2:4])"}) {
    EXPECT_TRUE(isExact(update)) << update;
  }
  for (const char* update : {"h * h", "x / (3 + h)", "where(h, x, 1)", "W @ h", "concat(h[1:4], x[0:1])",
                             "0.5 * h[0:1] + x", "mean(h) + x"}) {
    EXPECT_FALSE(isExact(update)) << update;
  }
}

TEST(TimeSlicesOnCpu, SayWhyAModelRunsSerially) {
  const std::map<std::string, std::string> reasons = {
      {"h' = h + x * last(x)\n output y = h'", "each step reads"},
      {"h' = h + x\n output y = first(h') + last(h')", "both 'first' and 'last'"},
      {"layer back = reverse Rnn(4, 4)\n h' = h + back(x)\n output y = h'", "both ways"}};
  for (const auto& [lines, reason] : reasons) {
    const SliceReport report = Pair(cellWith(lines), Device::Cpu, 3).check(9, {9, 4});
    EXPECT_EQ(report.slices, 1);
    EXPECT_THAT(toString(report), HasSubstr(reason));
    EXPECT_THAT(explain({"test.rnn", cellWith(lines)}, 9, 2, {.device = Device::Cpu, .timeSlices = 3}),
                HasSubstr(reason));
  }
}

TEST(TimeSlicesOnCpu, AreRefusedWhereTheyCannotBeKept) {
  EXPECT_ERROR(compileText(kNeverForgets, Device::Cpu, 2, true), "the update of state 'h' is not");
  EXPECT_ERROR(compileText(kNeverForgets, Device::Cpu, 0), "at least 1 time slice");
  EXPECT_ERROR(emit({"test.rnn", kNeverForgets}, Stage::Cuda, {.timeSlices = 2}), "cannot hold time slices");
}

}  // namespace
}  // namespace rnnc::test

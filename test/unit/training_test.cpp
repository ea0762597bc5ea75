// Gradients through the public API, on every device.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <thread>

#include "runtime/core/binding.h"
#include "test/unit/device_tensors.h"
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

using testing::Each;

// It has a tensor of every kind, and scans in both directions.
const Source kTagger{"tagger.rnn", R"(
cell Tagger(H = 5) {
  input x: [3]
  input token: int
  static scale: [3]
  layer words = Embedding(4, 3)
  layer ahead = Lstm(3, H)
  layer back = reverse Gru(H, 2)
  hidden = ahead(scale * x + words(token))
  output tags = back(hidden)
  output summary = last(hidden)
})"};

const Source kDecay{"decay.rnn", R"(
cell Decay() {
  input x: [1]
  param rate: [1]
  state h: [1]
  h' = rate * h + x
  output y = h'
})"};

struct Batch {
  Batch(int64_t steps, int64_t batch, unsigned seed = 0)
      : arguments{{"x", randomTensor({steps, batch, 3}, 1, seed + 1)},
                  {"token", Tensor({steps, batch}, DType::I64)},
                  {"scale", randomTensor({batch, 3}, 1, seed + 2)},
                  {"ahead.c", randomTensor({batch, 5}, 1, seed + 3)}},
        outputGrads{{"tags", randomTensor({steps, batch, 2}, 1, seed + 4)},
                    {"summary", randomTensor({batch, 5}, 1, seed + 5)},
                    {"ahead.c", randomTensor({batch, 5}, 1, seed + 6)},
                    {"back.h", randomTensor({batch, 2}, 1, seed + 7)}} {
    for (int64_t& token : arguments["token"].integers()) token = seed++ % 3;
  }

  Tensors gradients(Session& session) const { return gradientsOf(session, arguments, outputGrads); }

  Tensors arguments, outputGrads;
};

void expectNear(const Tensors& got, const Tensors& expected) {
  for (const auto& [name, tensor] : expected) {
    EXPECT_THAT(floatsOf(got.at(name)), testing::Pointwise(testing::FloatNear(1e-5F), floatsOf(tensor))) << name;
  }
}

Tensors filledWithNan(Tensors tensors) {
  for (auto& [name, tensor] : tensors) std::ranges::fill(tensor.floats(), NAN);
  return tensors;
}

Session open(const Source& source, CompileOptions options, int threads = 0) {
  options.grad = true;
  const Program program = compile(source, options);
  return {program, randomParams(program, 0.5F), {.threads = threads}};
}

/// A new session. The program is compiled once, which saves most of these tests' time.
Session openTagger(Device device) {
  static std::map<Device, Program> programs;
  if (!programs.contains(device)) programs.emplace(device, compile(kTagger, {.device = device, .grad = true}));
  return {programs.at(device), randomParams(programs.at(device), 0.5F)};
}

class TrainingTest : public DeviceTest {};

RNNC_ON_EVERY_DEVICE(TrainingTest);

TEST_P(TrainingTest, GradientsOfASmallCellAreThoseWorkedOutByHand) {
  Session session = open(kDecay, {.device = GetParam()});
  session.update({{"rate", Tensor::ofFloats({1}, {0.5F})}});
  const Tensors arguments{{"x", Tensor::ofFloats({2, 1, 1}, {1, 2})}, {"h", Tensor::ofFloats({1, 1}, {4})}};
  const Tensors outputGrads{{"y", Tensor::ofFloats({2, 1, 1}, {1, 2})}, {"h", Tensor::ofFloats({1, 1}, {6})}};
  // h' is 3, then 3.5. Its gradient is 2 + 6 at the second step, and 1 + 8 / 2 at the first.
  EXPECT_EQ(dump(gradientsOf(session, arguments, outputGrads)), "h [1, 1]: 2.5\nrate [1]: 44\nx [2, 1, 1]: 5 8\n");
}

TEST_P(TrainingTest, RunAndForwardGiveOnlyTheModelsOwnResults) {
  Session session = openTagger(GetParam());
  const Batch batch(3, 2);
  Tape tape;
  const Tensors results = session.run(batch.arguments);
  const auto names = std::views::keys(results);
  EXPECT_THAT(std::vector(names.begin(), names.end()),
              testing::ElementsAre("ahead.c", "ahead.h", "back.h", "summary", "tags"));
  EXPECT_EQ(dump(session.forward(batch.arguments, tape)), dump(results));
  const Program plain = compile(kTagger, {.device = Device::Reference});
  expectNear(results, Session(plain, randomParams(plain, 0.5F)).run(batch.arguments));
}

TEST_P(TrainingTest, AMissingOutputGradientCountsAsZero) {
  Session session = openTagger(GetParam());
  const Batch batch(3, 2);
  for (const auto& [name, tensor] : batch.outputGrads) {
    Tensors withZeros;
    for (const auto& [other, gradient] : batch.outputGrads) withZeros[other] = Tensor(gradient.shape());
    withZeros[name] = tensor;
    EXPECT_EQ(dump(gradientsOf(session, batch.arguments, {{name, tensor}})),
              dump(gradientsOf(session, batch.arguments, withZeros)));
  }
}

TEST_P(TrainingTest, FrozenAndUnusedTensorsChangeNoOtherGradient) {
  Batch batch(3, 2);
  batch.outputGrads = {{"back.h", batch.outputGrads["back.h"]}};
  Session whole = openTagger(GetParam());
  Tensors expected = batch.gradients(whole);
  const std::vector<std::string> frozen{"x", "words.weight", "ahead.weight_hh", "back.bias_ih", "ahead.c"};
  for (const std::string& name : frozen) ASSERT_EQ(expected.erase(name), 1);
  Session pruned = open(kTagger, {.device = GetParam(), .frozen = frozen, .unused = {"tags", "summary", "ahead.h"}});
  const Tensors got = batch.gradients(pruned);
  EXPECT_EQ(got.size(), expected.size());
  expectNear(got, expected);
}

TEST_P(TrainingTest, AnyGradientMayBeLeftOutAndTheRestAreOverwritten) {
  Session session = openTagger(GetParam());
  const Batch batch(3, 2);
  Tape tape;
  session.forward(batch.arguments, tape);
  for (const auto& [name, expected] : session.backward(tape, batch.arguments, batch.outputGrads)) {
    Tensors one = filledWithNan({{name, expected}});
    session.backward(tape, toArguments(batch.arguments), toArguments(batch.outputGrads), toResults(one));
    EXPECT_EQ(dump(one), dump({{name, expected}}));
  }
}

TEST_P(TrainingTest, BackwardGivesTheSameBitsTwiceAndAfterOtherCalls) {
  Session session = openTagger(GetParam()), fresh = openTagger(GetParam());
  const Batch first(4, 3), second(2, 5, 10);
  Tape firstTape, secondTape;
  session.forward(first.arguments, firstTape);
  session.forward(second.arguments, secondTape);
  session.run(Batch(5, 2, 20).arguments);
  const std::string expected = dump(first.gradients(fresh));
  EXPECT_EQ(dump(session.backward(firstTape, first.arguments, first.outputGrads)), expected);
  EXPECT_EQ(dump(session.backward(secondTape, second.arguments, second.outputGrads)), dump(second.gradients(fresh)));
  EXPECT_EQ(dump(session.backward(firstTape, first.arguments, first.outputGrads)), expected);
  session.forward(first.arguments, secondTape);
  EXPECT_EQ(dump(Session(session.weights()).backward(secondTape, first.arguments, first.outputGrads)), expected);
}

TEST_P(TrainingTest, PiecesThatPassStatesInPlaceEqualOneCall) {
  Session session = open(kDecay, {.device = GetParam()});
  const Tensor x = randomTensor({2, 3, 1}, 1, 1), seed = randomTensor({2, 3, 1}, 1, 2);
  Tensors whole = gradientsOf(session, {{"x", x}, {"h", Tensor({3, 1})}}, {{"y", seed}});
  const auto step = [](const Tensor& tensor, size_t t) { return ConstView(&tensor.floats()[3 * t], {1, 3, 1}); };
  Tensor h({3, 1}), stateGrad({3, 1}), rateGrad({1});
  std::array<Tape, 2> tapes;
  for (const size_t t : {0, 1}) session.forward({{"x", step(x, t)}, {"h", h}}, {{"h", h}}, tapes[t]);
  float total = 0;
  for (const size_t t : {1, 0}) {
    session.backward(tapes[t], {{"x", step(x, t)}}, {{"y", step(seed, t)}, {"h", stateGrad}},
                     {{"h", stateGrad}, {"rate", rateGrad}});
    total += rateGrad.floats()[0];
  }
  expectNear(whole, {{"h", stateGrad}, {"rate", Tensor::ofFloats({1}, {total})}});
}

TEST_P(TrainingTest, PaddingAffectsNoGradientAndItsOwnIsZero) {
  const std::vector<int64_t> lengths{2, 0, 4, 1};
  Batch clean(4, 4);
  clean.arguments["lengths"] = Tensor::ofIntegers({4}, lengths);
  Batch dirty = clean;
  Session session = openTagger(GetParam());
  const Tensors expected = clean.gradients(session);
  for (size_t row = 0; row < 16; ++row) {
    if (std::cmp_less(row / 4, lengths[row % 4])) continue;
    std::ranges::fill(dirty.arguments["x"].floats().subspan(3 * row, 3), row % 2 ? NAN : INFINITY);
    std::ranges::fill(dirty.outputGrads["tags"].floats().subspan(2 * row, 2), NAN);
    dirty.arguments["token"].integers()[row] = row % 2 ? -1 : int64_t{1} << 40;
    for (const float value : expected.at("x").floats().subspan(3 * row, 3)) EXPECT_EQ(value, 0) << row;
  }
  // A call of NaNs leaves them in the tape and in the scratch memory.
  Tape tape;
  Tensors spoilt = Batch(4, 4).arguments;
  std::ranges::fill(spoilt["x"].floats(), NAN);
  session.forward(spoilt, tape);
  session.backward(tape, spoilt, dirty.outputGrads);

  session.forward(dirty.arguments, tape);
  dirty.arguments.erase("lengths");  // The tape remembers them.
  Tensors got = filledWithNan(expected);
  session.backward(tape, toArguments(dirty.arguments), toArguments(dirty.outputGrads), toResults(got));
  for (const auto& [name, tensor] : expected) EXPECT_EQ(floatsOf(got[name]), floatsOf(tensor)) << name;
}

TEST_P(TrainingTest, WithoutStepsAStatesGradientPassesThroughAndTheRestAreZero) {
  Session session = openTagger(GetParam());
  Batch empty(2, 3);
  empty.arguments["lengths"] = Tensor({3}, DType::I64);
  for (const Batch& batch : {Batch(0, 3), Batch(3, 0), Batch(0, 0), empty}) {
    Tape tape;
    session.forward(batch.arguments, tape);
    Tensors got = filledWithNan(session.backward(tape, batch.arguments, batch.outputGrads));
    session.backward(tape, toArguments(batch.arguments), toArguments(batch.outputGrads), toResults(got));
    EXPECT_EQ(floatsOf(got.at("ahead.c")), floatsOf(batch.outputGrads.at("ahead.c")));
    got.erase("ahead.c");
    EXPECT_EQ(got.size(), 11);
    for (const auto& [name, tensor] : got) EXPECT_THAT(floatsOf(tensor), Each(0)) << name;
  }
}

TEST_P(TrainingTest, ANanReachesTheParamsButNoOtherSequence) {
  Session session = openTagger(GetParam());
  Batch batch(2, 2);
  const Tensors clean = batch.gradients(session);
  batch.arguments["x"].floats()[0] = NAN;
  const Tensors got = batch.gradients(session);
  EXPECT_THAT(floatsOf(got.at("ahead.weight_ih")), Each(testing::IsNan()));
  for (size_t i = 0; i < 12; ++i) {
    EXPECT_THAT(got.at("x").floats()[i], testing::NanSensitiveFloatEq(i / 3 % 2 ? clean.at("x").floats()[i] : NAN));
  }
}

// The forward pass adds the biases first. Computed again from p, v would round otherwise, and miss its ties.
TEST_P(TrainingTest, BackwardFindsTheTiesThatForwardFound) {
  // Two equal steps. They fill whole tiles of rows, so that their products have equal bits.
  Tensor x = randomTensor({2, 12, 3}, 1, 1);
  std::ranges::copy(x.floats().first(36), x.floats().begin() + 36);
  const Tensors arguments{{"x", x}}, outputGrads{{"y", randomTensor({2, 12, 8}, 0.25F, 2)}};
  for (const char* tied : {"z = a * (v == amax(v))", "z = where(v - amax(v), 0, a)", "z = a * (v < first(v))",
                           "state m: [8] = -9\n m' = max(m, v)\n z = m'"}) {
    const Source source{"ties.rnn", fmt::format("cell Ties() {{\n input x: [3]\n param W: [8, 3]\n param a: [8]\n"
                                                "param b: [8]\n p = W @ x\n v = p + a + b\n {}\n"
                                                "output y = p * p + z\n}}",
                                                tied)};
    SCOPED_TRACE(tied);
    Session session = open(source, {.device = GetParam()}), reference = open(source, {.device = Device::Reference});
    expectNear(gradientsOf(session, arguments, outputGrads), gradientsOf(reference, arguments, outputGrads));
  }
}

TEST_P(TrainingTest, AnUpdateLeavesNoStaleCopyAndSparesOtherHolders) {
  Session session = openTagger(GetParam());
  const Program program = session.weights().program();
  const Batch batch(3, 2);
  Session holder(session.weights());
  const std::string before = dump(batch.gradients(session));
  Tensors params = randomParams(program, 0.5F);
  // The first update finds the weights shared, and the second does not.
  for (const auto& [seed, name] : {std::pair(100, "ahead.weight_hh"), {200, "back.weight_ih"}}) {
    params[name] = randomTensor(params[name].shape(), 0.5F, seed);
    session.update({{name, params[name]}});
    Session fresh(program, params);
    EXPECT_EQ(dump(session.run(batch.arguments)), dump(fresh.run(batch.arguments)));
    EXPECT_EQ(dump(batch.gradients(session)), dump(batch.gradients(fresh)));
    EXPECT_NE(dump(batch.gradients(session)), before);
  }
  EXPECT_EQ(dump(batch.gradients(holder)), before);
}

TEST(CudaTraining, RunsDeviceViewsOnTheCallersStreams) {
  REQUIRE_GPU();
  Session session = openTagger(Device::Cuda), reference = openTagger(Device::Reference);
  Batch batch(3, 2);
  batch.arguments["lengths"] = Tensor::ofIntegers({2}, {2, 3});
  const Tensors expected = batch.gradients(reference);
  const OwnStream first, second;
  DeviceTensors arguments(batch.arguments), outputGrads(batch.outputGrads), grads(filledWithNan(expected));
  Tape tape;
  session.forward(arguments.arguments, {}, tape, first);
  session.backward(tape, arguments.arguments, outputGrads.arguments, grads.results, second);
  expectNear(grads.download(second), expected);
}

TEST(CudaTraining, ABadTokenOnTheDeviceIsRaisedByBackward) {
  REQUIRE_GPU();
  Session session = openTagger(Device::Cuda);
  Batch batch(3, 2);
  batch.arguments["token"].integers()[1] = 1 << 30;
  DeviceTensors arguments(batch.arguments);
  Tape tape;
  session.forward(arguments.arguments, {}, tape);
  arguments.download({});
  EXPECT_ERROR(session.backward(tape, arguments.arguments, {}, {}), "at step 0 of sequence 1");
}

/// Large enough to start workers.
struct WideLstm {
  Session session = open({"lstm.rnn", "cell M() {\n input x: [8]\n layer l = Lstm(8, 256)\n output y = l(x)\n}"},
                         {.device = Device::Cpu}, 3);
  Tensors arguments{{"x", randomTensor({3, 64, 8}, 1, 1)}}, outputGrads{{"y", randomTensor({3, 64, 256}, 1, 2)}};
  Tensors expected = gradientsOf(session, arguments, outputGrads);

  bool givesTheSameBits(Session& other) const {
    return std::ranges::all_of(gradientsOf(other, arguments, outputGrads), [&](const auto& named) {
      return floatsOf(named.second) == floatsOf(expected.at(named.first));
    });
  }
};

TEST(CpuTraining, ThreadsAndAForkedChildGetTheSameBits) {
  WideLstm lstm;
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Session session(lstm.session.weights(), {.threads = 3});
      for (int call = 0; call < 3; ++call) EXPECT_TRUE(lstm.givesTheSameBits(session));
    });
  }
  threads.clear();
  EXPECT_TRUE(succeedsInChild([&] { return lstm.givesTheSameBits(lstm.session); }));
}

TEST(CpuTraining, ABiasGradientOverManyRowsKeepsItsDigits) {
  Session session =
      open({"bias.rnn", "cell M() {\n input x: [1]\n param b: [1]\n output y = x + b\n}"}, {.device = Device::Cpu}, 1);
  Tensor tenths({1000, 100, 1});
  std::ranges::fill(tenths.floats(), 0.1F);
  // One running sum gives 9998.56.
  EXPECT_NEAR(gradientsOf(session, {{"x", tenths}}, {{"y", tenths}}).at("b").floats()[0], 10000, 0.2);
}

TEST(CpuTraining, WarmCallsAllocateNothing) {
  Session session = openTagger(Device::Cpu);
  Batch batch(3, 2);
  batch.arguments["lengths"] = Tensor::ofIntegers({2}, {2, 3});
  batch.outputGrads.erase("tags");
  Tensors gradients = batch.gradients(session);
  const std::vector<Argument> arguments = toArguments(batch.arguments), outputGrads = toArguments(batch.outputGrads);
  const std::vector<Result> grads = toResults(gradients);
  Tape tape;
  session.forward(arguments, {}, tape);
  const size_t before = allocationCount();
  session.forward(arguments, {}, tape);
  session.backward(tape, arguments, outputGrads, grads);
  EXPECT_EQ(allocationCount(), before);
}

}  // namespace
}  // namespace rnnc::test

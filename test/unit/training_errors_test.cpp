// Each misuse of tapes and gradients gets an error in the model's own names.
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

const Source kModel{"model.rnn", R"(
cell Model() {
  input x: [2]
  input token: int
  param weight: [3, 2]
  param table: [4, 3]
  state h: [3]
  state count: [1]
  h' = tanh(h + weight @ x + table[token])
  count' = count + 1
  output y = h'
  output twice = 2 * h'
})"};

Session open(CompileOptions options) {
  options.device = Device::Reference;
  const Program program = compile(kModel, options);
  return {program, randomParams(program, 1)};
}

Tensors argumentsOf(int64_t steps, int64_t batch) {
  return {{"x", Tensor({steps, batch, 2})}, {"token", Tensor({steps, batch}, DType::I64)}};
}

class TrainingErrorTest : public testing::Test {
 protected:
  TrainingErrorTest() { session.forward(arguments, tape); }

  std::string errorFor(List<Argument> outputGrads, List<Result> grads) {
    return errorOf(
        [&] { session.backward(tape, {{"x", arguments["x"]}, {"token", arguments["token"]}}, outputGrads, grads); });
  }

  Session session = open({.grad = true});
  Tensors arguments = argumentsOf(2, 1);
  Tensor perStep{{2, 1, 3}}, state{{1, 3}}, matrix{{3, 2}};
  Tape tape;
};

TEST_F(TrainingErrorTest, AProgramWithoutGradients) {
  Session plain = open({});
  EXPECT_ERROR(plain.forward(arguments, tape), "'Model' was compiled without gradients");
  EXPECT_THROW(plain.backward(tape, arguments, {}), UsageError);
  EXPECT_THROW(plain.backward(tape, {}, {}, {}), UsageError);
}

TEST_F(TrainingErrorTest, ATapeThatDoesNotFit) {
  EXPECT_ERROR(session.backward(Tape(), arguments, {}), "the tape is empty");
  EXPECT_ERROR(open({.grad = true}).backward(tape, arguments, {}), "the tape was filled by another program");
  EXPECT_ERROR(session.backward(tape, argumentsOf(1, 2), {}),
               "the arguments have T = 1 and B = 2, but the tape holds a call with T = 2 and B = 1");
  const Program program = session.weights().program();
  EXPECT_ERROR(Session(program, randomParams(program, 1)).backward(tape, arguments, {}), "with other weights");
}

TEST_F(TrainingErrorTest, ATapeFromBeforeAnUpdate) {
  session.update({{"weight", matrix}});
  EXPECT_ERROR(session.backward(tape, arguments, {}), "before they were updated; call forward again");
  session.forward(arguments, tape);
  EXPECT_EQ(errorFor({}, {}), "(no error)");
}

TEST_F(TrainingErrorTest, ARefusedCallChangesNeitherTheTapeNorTheWeights) {
  const Tensors outputGrads{{"y", randomTensor({2, 1, 3}, 1, 1)}};
  const std::string before = dump(session.backward(tape, arguments, outputGrads));
  Tensors bad = argumentsOf(3, 2);
  bad["token"].integers()[0] = 4;
  EXPECT_ERROR(session.forward(bad, tape), "'token' is 4");
  EXPECT_ERROR(session.update({{"weight", matrix}, {"table", matrix}}), "param 'table' has shape [3, 2]");
  EXPECT_ERROR(session.update({{"weight", matrix}, {"tabel", matrix}}), "'tabel', for which 'Model' has no param");
  EXPECT_EQ(dump(session.backward(tape, arguments, outputGrads)), before);
}

TEST_F(TrainingErrorTest, BackwardChecksItsArgumentsAgain) {
  EXPECT_ERROR(session.backward(tape, {{"x", arguments["x"]}}, {}, {}), "input 'token' is missing");
  arguments["token"].integers()[1] = -1;
  EXPECT_EQ(errorFor({}, {}).find("input 'token' is -1 at step 1"), 0);
}

TEST_F(TrainingErrorTest, NamesThatHaveNoGradient) {
  EXPECT_EQ(
      errorFor({{"twise", perStep}}, {}),
      "an output gradient is named 'twise', but 'Model' has no output or state of that name; did you mean 'twice'?");
  for (const char* name : {"y", "token", "lengths"}) {
    EXPECT_THAT(errorFor({}, {{name, perStep}}), testing::EndsWith("it has 'x', 'weight', 'table', 'h' and 'count'"));
  }
  EXPECT_THAT(errorOf([&] { session.run({}, {{"unknown", state}}); }),
              testing::EndsWith("it has 'h', 'count', 'y' and 'twice'"));
}

TEST_F(TrainingErrorTest, TensorsThatDoNotFit) {
  using testing::StartsWith;
  Tensor transposed({2, 3});
  EXPECT_EQ(errorFor({}, {{"weight", transposed}}),
            "the gradient of 'weight' has shape [2, 3], but the model needs [3, 2]; it looks transposed");
  EXPECT_THAT(errorFor({{"y", state}}, {}), StartsWith("the gradient of output 'y' has shape [1, 3]"));
  EXPECT_THAT(errorFor({{"h", perStep}}, {}), StartsWith("the gradient of final state 'h' has shape [2, 1, 3]"));
  EXPECT_THAT(errorFor({}, {{"h", perStep}}), StartsWith("the gradient of initial state 'h' has shape [2, 1, 3]"));
  EXPECT_EQ(errorFor({{"y", perStep}, {"y", perStep}}, {}), "the gradient of output 'y' is given twice");
  EXPECT_EQ(errorFor({}, {{"x", arguments["x"]}}), "the gradient of 'x' overlaps input 'x' in memory");
}

TEST_F(TrainingErrorTest, FrozenAndUnusedNames) {
  session = open({.grad = true, .frozen = {"weight", "h", "count"}, .unused = {"twice", "h"}});
  session.forward(arguments, tape);
  EXPECT_EQ(errorFor({}, {{"weight", matrix}}),
            "a gradient is asked for 'weight', which the program was compiled to treat as frozen");
  EXPECT_THAT(errorFor({}, {{"h", state}}), testing::EndsWith("frozen"));
  EXPECT_EQ(errorFor({{"twice", perStep}}, {}),
            "a gradient is given for 'twice', which the program was compiled to treat as unused");
  EXPECT_THAT(errorFor({{"h", state}}, {}), testing::EndsWith("unused"));
  // No wanted gradient flows through this state, so the backward program does not have it.
  EXPECT_EQ(errorFor({{"count", Tensor({1, 1})}}, {}), "(no error)");
  EXPECT_THAT(errorFor({{"count", state}}, {}), testing::StartsWith("the gradient of final state 'count' has shape"));
  EXPECT_THROW(open({.grad = true, .frozen = {"wieght"}}), UsageError);
  EXPECT_THROW(open({.grad = true, .unused = {"x"}}), UsageError);
}

TEST(TokenResults, HaveNoGradientsAndAStateCanBeItsOwnResult) {
  const Source source{"echo.rnn", R"(
cell Echo {
  input token: int
  param table: [4, 2]
  state before: int = 3
  before' = token
  output echo = before
  output y = table[before]
})"};
  const Program program = compile(source, {.device = Device::Reference, .grad = true});
  Session session(program, randomParams(program, 1));
  const Tensors arguments = {{"token", Tensor::ofIntegers({2, 1}, {1, 2})}};
  Tensor before = Tensor::ofIntegers({1}, {0}), echo({2, 1}, DType::I64);
  Tape tape;
  session.forward({{"token", arguments.at("token")}, {"before", before}}, {{"echo", echo}, {"before", before}}, tape);
  EXPECT_EQ(std::vector(echo.integers().begin(), echo.integers().end()), (std::vector<int64_t>{0, 1}));
  EXPECT_EQ(before.integers()[0], 2);

  const Tensors gradients = session.backward(tape, arguments, {{"y", Tensor::ofFloats({2, 1, 2}, {1, 2, 3, 4})}});
  ASSERT_EQ(gradients.size(), 1);
  const std::span<const float> table = gradients.at("table").floats();
  EXPECT_THAT(std::vector(table.begin(), table.end()), testing::ElementsAre(1, 2, 3, 4, 0, 0, 0, 0));
  EXPECT_ERROR(session.backward(tape, arguments, {{"before", before}}), "final state 'before', but an int has none");
  EXPECT_ERROR(session.backward(tape, {{"token", arguments.at("token")}}, {}, {{"before", before}}),
               "initial state 'before', but an int has none");
}

}  // namespace
}  // namespace rnnc::test

// Each wrong tensor, and the message that it gets.
#include <fmt/core.h>

#include "test/unit/support.h"
#include "test/unit/toy_model.h"

namespace rnnc::test {
namespace {

class BindingTest : public testing::Test {
 protected:
  /// Each changes a copy of the right tensors: it removes `old` and adds `name`.
  std::string weightsError(const std::string& old, const std::string& name, const Tensor& tensor) {
    return errorOf([&] { Weights(program, changed(toy::weights(), old, name, tensor)); });
  }

  std::string inputsError(const std::string& old, const std::string& name, const Tensor& tensor) {
    return errorOf([&] { session.run(changed(inputs, old, name, tensor)); });
  }

  std::string inputsError(const std::string& name, const Tensor& tensor) { return inputsError(name, name, tensor); }

  std::string resultsError(const std::vector<Result>& results, const std::vector<Argument>& more = {}) {
    std::vector<Argument> arguments = more;
    for (const auto& [name, tensor] : inputs) arguments.push_back({name, tensor});
    return errorOf([&] { session.run(arguments, results); });
  }

  static Tensors changed(Tensors tensors, const std::string& old, const std::string& name, const Tensor& tensor) {
    tensors.erase(old);
    if (!name.empty()) tensors[name] = tensor;
    return tensors;
  }

  Program program = toy::program(Device::Cpu);
  Session session{program, toy::weights()};
  Tensors inputs = toy::inputs(5, 2);
};

TEST_F(BindingTest, Weights) {
  EXPECT_EQ(weightsError("W", "", {}), "the weights lack param 'W', of shape [4, 3]");
  EXPECT_EQ(weightsError("table", "tabel", Tensor({5, 4})),
            "the weights lack param 'table', of shape [5, 4]; is it the one named 'tabel'?");
  EXPECT_EQ(weightsError("W", "module.rnn.W", Tensor({4, 3})),
            "the weights lack param 'W', of shape [4, 3]; is it the one named 'module.rnn.W'?");
  EXPECT_EQ(weightsError("W", "kernel", Tensor({4, 3})),
            "the weights lack param 'W', of shape [4, 3]; they have 'kernel', which the model does not use");
  EXPECT_EQ(weightsError("", "W", Tensor({3, 4})),
            "param 'W' has shape [3, 4], but the model needs [4, 3]; it looks transposed");
  EXPECT_EQ(weightsError("", "W", Tensor({12})), "param 'W' has shape [12], but the model needs [4, 3]");
  EXPECT_EQ(weightsError("", "W", Tensor({4, 3}, DType::I64)), "param 'W' holds integers, but must hold floats");
  EXPECT_EQ(weightsError("", "bias", Tensor({4})), "the weights have 'bias', for which 'Toy' has no param");
}

TEST_F(BindingTest, WhatAParamIsComputedFromIsNotOfferedAsTheParam) {
  const std::string lack = "the weights lack param 'W', of shape [4, 3]; ";
  for (const std::string name : {"log_W", "W_raw", "W_orig", "W.original", "parametrizations.V.original"}) {
    EXPECT_EQ(weightsError("W", name, Tensor({4, 3})),
              fmt::format("{}they have '{}', which the model does not use", lack, name));
  }
  for (const std::string name : {"parametrizations.W.original", "module.parametrizations.W_l0.original1"}) {
    EXPECT_EQ(
        weightsError("W", name, Tensor({4, 3})),
        fmt::format("{}PyTorch computes it by a parametrization, and '{}' is not the result. Before taking the "
                    "state_dict, call the module's eval() and then torch.nn.utils.parametrize.remove_parametrizations",
                    lack, name));
  }
}

TEST_F(BindingTest, PyTorchsFirstLayerSuffixIsAccepted) {
  Session renamed(program, changed(toy::weights(), "W", "W_l0", toy::weights()["W"]));
  EXPECT_EQ(dump(renamed.run(inputs)), dump(toy::expected(inputs)));
  EXPECT_EQ(weightsError("", "W_l0", Tensor({4, 3})), "param 'W' is given twice");
  EXPECT_EQ(weightsError("", "W_l1", Tensor({4, 3})), "the weights have 'W_l1', for which 'Toy' has no param");
}

TEST_F(BindingTest, Names) {
  const std::string unknown = "'Toy' has no input, static or state named ";
  EXPECT_EQ(inputsError("x", "", {}), "input 'x' is missing; it has shape [T, B, 3]");
  EXPECT_EQ(inputsError("gain", "", {}), "static 'gain' is missing; it has shape [B, 4]");
  EXPECT_EQ(inputsError("x", "X", {}), unknown + "'X'; did you mean 'x'?");
  EXPECT_EQ(inputsError("h0", {}), unknown + "'h0'; did you mean 'h'?");
  EXPECT_EQ(inputsError("length", {}), unknown + "'length'; did you mean 'lengths'?");
  EXPECT_EQ(inputsError("z\n", {}), unknown + "'z?'; it has 'x', 'token', 'gain', 'h' and 'lengths'");
  EXPECT_EQ(inputsError("W", {}), "param 'W' is no input, static or state; it is given with the weights");
  EXPECT_EQ(inputsError("y", {}), "output 'y' is no input, static or state; it is a result");
  EXPECT_EQ(resultsError({{"x", inputs["x"]}}), "input 'x' is no output or state; it is only read");
  EXPECT_EQ(resultsError({}, {{"x", inputs["x"]}}), "input 'x' is given twice");
}

TEST_F(BindingTest, Shapes) {
  EXPECT_EQ(inputsError("x", Tensor({5, 2, 4})), "input 'x' has shape [5, 2, 4], but the model needs [T, B, 3]");
  EXPECT_THAT(inputsError("x", Tensor({5, 3})), testing::EndsWith("still needs its axis of length 1"));
  EXPECT_EQ(inputsError("x", Tensor(Shape{})), "input 'x' has shape [], but the model needs [T, B, 3]");
  EXPECT_EQ(inputsError("h", Tensor({3, 4})),
            "initial state 'h' has shape [3, 4], but the model needs [B, 4] = [2, 4], with T and B from input 'x'");
  EXPECT_THAT(inputsError("h", Tensor({1, 2, 4})), testing::EndsWith("only in axes of length 1, so reshape it"));
  EXPECT_THAT(inputsError("h", Tensor({5, 4})), testing::HasSubstr("time is an input's first axis"));
  EXPECT_THAT(inputsError("token", Tensor({4, 2}, DType::I64)), testing::HasSubstr("needs [T, B] = [5, 2]"));
  EXPECT_THAT(inputsError("lengths", Tensor({3}, DType::I64)), testing::StartsWith("'lengths' has shape [3], but"));
  Tensor shortOutput({4, 2, 4});
  EXPECT_THAT(resultsError({{"y", shortOutput}}), testing::StartsWith("output 'y' has shape [4, 2, 4], but"));
}

TEST_F(BindingTest, TypesAndAddresses) {
  EXPECT_EQ(inputsError("token", Tensor({5, 2})), "input 'token' holds floats, but must hold integers");
  EXPECT_EQ(inputsError("lengths", Tensor({2})), "'lengths' holds floats, but must hold integers");
  EXPECT_EQ(inputsError("x", Tensor({5, 2, 3}, DType::I64)), "input 'x' holds integers, but must hold floats");
  EXPECT_EQ(resultsError({{"h", {nullptr, DType::F32, {2, 4}}}}), "final state 'h' has a null address");
  Tensor h({2, 4});
  EXPECT_EQ(resultsError({{"h", {h.floats().data(), {2, 4}, Memory::Device}}}),
            "final state 'h' is in device memory, but the program runs on the CPU");
}

TEST_F(BindingTest, LengthsAndTokens) {
  EXPECT_EQ(inputsError("lengths", Tensor::ofIntegers({2}, {5, 6})),
            "lengths[1] is 6, but a length must be from 0 to T = 5");
  EXPECT_THAT(inputsError("lengths", Tensor::ofIntegers({2}, {-1, 0})), testing::StartsWith("lengths[0] is -1"));
  inputs["token"].integers()[7] = -1;
  const std::string badToken = "input 'token' is -1 at step 3 of sequence 1, but a token must be from 0 to 4";
  EXPECT_EQ(inputsError("", {}), badToken + "; if that is padding, give 'lengths'");
  EXPECT_EQ(inputsError("lengths", Tensor::ofIntegers({2}, {0, 4})), badToken);
  EXPECT_EQ(inputsError("lengths", Tensor::ofIntegers({2}, {5, 3})), "(no error)");
}

TEST_F(BindingTest, Overlaps) {
  std::vector<float> memory(64);
  const auto state = [&](size_t offset) { return View(&memory[offset], {2, 4}); };
  const View y(memory.data(), {5, 2, 4});
  EXPECT_EQ(resultsError({{"h", state(1)}}, {{"h", state(0)}}), "final state 'h' overlaps initial state 'h' in memory");
  EXPECT_EQ(resultsError({{"h", inputs["gain"]}}), "final state 'h' overlaps static 'gain' in memory");
  EXPECT_EQ(resultsError({{"y", y}, {"h", state(39)}}), "final state 'h' overlaps output 'y' in memory");
  EXPECT_EQ(resultsError({{"y", y}}, {{"h", state(39)}}), "output 'y' overlaps initial state 'h' in memory");
  EXPECT_EQ(resultsError({{"y", y}, {"h", state(40)}}, {{"h", state(40)}}), "(no error)");
  EXPECT_EQ(resultsError({}, {{"h", inputs["gain"]}}), "(no error)");
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_ERROR(Shape({2, -1}), "the shape [2, -1] has a negative dimension");
  EXPECT_ERROR(Shape({0, int64_t{1} << 40, int64_t{1} << 40}), "is too large");
  EXPECT_ERROR(Shape(std::vector<int64_t>(9, 1)), "the limit is 8");
  EXPECT_ERROR(Tensor::ofFloats({2, 2}, {1, 2, 3}), "needs 4 values, not 3");
  EXPECT_ERROR(Tensor({2}).integers(), "holds floats, not integers");
  EXPECT_EQ(ConstView(nullptr, DType::F32, {1 << 16, 1 << 16, 2}).bytes(), size_t{1} << 35);
}

}  // namespace
}  // namespace rnnc::test

// What gradients cost in memory and in products.
#include <fmt/format.h>

#include "runtime/core/binding.h"
#include "runtime/core/load_plan.h"
#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

constexpr int64_t kInputs = 24, kUnits = 16;

Source modelOf(std::string_view body) {
  return {"model.rnn", fmt::format("cell Model(I = {}, H = {}) {{\n input x: [I]\n{}\n}}", kInputs, kUnits, body)};
}

const Source kLstm = modelOf("layer l = Lstm(I, H)\n output y = l(x)");

struct Budget {
  Source source;
  /// For each step and sequence, in units of H.
  int64_t floats;
};

const std::vector<Budget> kBudgets{
    {kLstm, 7},
    {modelOf("layer l = Gru(I, H)\n output y = l(x)"), 7},
    {modelOf("layer a = Lstm(I, H)\n layer b = Lstm(H, H)\n output y = b(a(x))"), 14},
    {modelOf("layer a = Lstm(I, H)\n layer b = reverse Lstm(I, H)\n output y = concat(a(x), b(x))"), 14},
};

TEST(Tape, HoldsAtMostSevenFloatsAUnitForEachLayerStepAndSequence) {
  for (const auto& [source, floats] : kBudgets) {
    const Program program = compile(source, {.device = Device::Cpu, .grad = true});
    Session session(program, randomParams(program, 0.1F));
    Tape tape;
    EXPECT_EQ(tape.bytes(), 0);
    session.forward({{"x", Tensor({5, 3, kInputs})}}, tape);
    EXPECT_GT(tape.bytes(), 0);
    EXPECT_LE(tape.bytes(), 5 * 3 * floats * kUnits * sizeof(float)) << source.text;
  }
}

TEST(Tape, IsAsSmallOnTheGpu) {
  for (const auto& [source, floats] : kBudgets) {
    const plan::Plan plan = plan::extract(emit(source, Stage::Cuda, {.arch = "sm_80", .grad = true}));
    int64_t saved = 0;
    for (const TensorSpec& spec : plan.signature.tensors) saved += isSaved(spec) ? spec.shape[0] : 0;
    EXPECT_GT(saved, 0);
    EXPECT_LE(saved, floats * kUnits) << source.text;
  }
}

int64_t multiplyAddsOf(const plan::Routine& routine) {
  int64_t total = 0;
  for (const plan::Step& step : routine) {
    if (const auto* loop = std::get_if<plan::Loop>(&step)) total += multiplyAddsOf(loop->body);
    if (const auto* gemm = std::get_if<plan::Gemm>(&step)) total += gemm->units * gemm->depth * gemm->count;
  }
  return total;
}

/// For each step and sequence. The stepwise schedule leaves every product to cuBLAS, so its plan lists them all.
int64_t backwardMultiplyAdds(const Source& source, const std::vector<std::string>& frozen,
                             const std::vector<std::string>& unused = {}) {
  const CompileOptions options{
      .arch = "sm_80", .schedule = "stepwise", .grad = true, .frozen = frozen, .unused = unused};
  return multiplyAddsOf(plan::extract(emit(source, Stage::Cuda, options)).backward->variants.back().run);
}

constexpr int64_t kInputProduct = 4 * kUnits * kInputs, kStateProduct = 4 * kUnits * kUnits;

TEST(BackwardWork, IsTwoProductsForEachForwardOneLessThoseOfFrozenTensors) {
  EXPECT_EQ(backwardMultiplyAdds(kLstm, {}), 2 * kInputProduct + 2 * kStateProduct);
  EXPECT_EQ(backwardMultiplyAdds(kLstm, {"x"}), kInputProduct + 2 * kStateProduct);
  EXPECT_EQ(backwardMultiplyAdds(kLstm, {"l.weight_hh"}), 2 * kInputProduct + kStateProduct);
  EXPECT_EQ(backwardMultiplyAdds(kLstm, {"l.weight_ih", "l.weight_hh"}), kInputProduct + kStateProduct);
}

TEST(BackwardWork, LeavesOutALayerThatIsFrozenOrUnused) {
  const Source stack =
      modelOf("layer a = Lstm(I, H)\n layer b = Lstm(H, H)\n output low = a(x)\n output high = b(low)");
  EXPECT_EQ(backwardMultiplyAdds(stack, {"x", "a.weight_ih", "a.weight_hh", "a.bias_ih", "a.bias_hh", "a.h", "a.c"}),
            3 * kStateProduct);
  EXPECT_EQ(backwardMultiplyAdds(stack, {}, {"high", "b.h", "b.c"}), 2 * kInputProduct + 2 * kStateProduct);
}

}  // namespace
}  // namespace rnnc::test

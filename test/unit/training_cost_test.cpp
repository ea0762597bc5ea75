// What gradients cost in memory and in products.
#include <fmt/format.h>

#include "runtime/core/binding.h"
#include "runtime/core/load_plan.h"
#include "runtime/core/plan_interpreter.h"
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

struct MultiplyAdds final : plan::Sink {
  void launch(const plan::Launch&, size_t, int64_t, std::span<void*>) override {}
  void clear(int64_t, int64_t) override {}
  void gemm(const plan::Gemm& step, int64_t rows, int64_t, int64_t, int64_t) override {
    total += rows * step.units * step.depth * step.count;
  }

  int64_t total = 0;
};

/// For each step and sequence. The stepwise schedule leaves every product to cuBLAS, so its plan lists them all.
double backwardMultiplyAdds(const Source& source, const std::vector<std::string>& frozen,
                            const std::vector<std::string>& unused = {}) {
  const CompileOptions options{
      .arch = "sm_80", .schedule = "stepwise", .grad = true, .frozen = frozen, .unused = unused};
  const plan::Plan plan = *plan::extract(emit(source, Stage::Cuda, options)).backward;
  const plan::ResolvedPlan resolved = plan::resolve(plan);
  const std::vector<void*> tensors(plan.signature.tensors.size());
  // A plan has other products for the gradients of a long call, which must do the same work.
  std::vector<double> perRow;
  for (const auto& [steps, batch] : {std::pair<int64_t, int64_t>{16, 3}, {2048, 20}}) {
    MultiplyAdds count;
    resolved.variants.back().run.execute({tensors.data(), nullptr, steps, batch, 1, {}}, nullptr, nullptr, 1, count);
    perRow.push_back(static_cast<double>(count.total) / (steps * batch));
  }
  EXPECT_EQ(perRow.front(), perRow.back());
  return perRow.front();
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

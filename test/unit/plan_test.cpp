#include <fmt/format.h>

#include <cmath>

#include "runtime/core/load_plan.h"
#include "runtime/core/plan_interpreter.h"
#include "runtime/programs.h"
#include "support/abi/specs.h"
#include "test/unit/chain_model.h"
#include "test/unit/support.h"
#include "test/unit/toy_model.h"

namespace rnnc::test {
namespace {

using namespace plan;
using testing::ElementsAre;
using testing::HasSubstr;

class Recorder final : public Sink {
 public:
  void launch(const Launch& step, size_t, int64_t blocks, std::span<void*> argumentAddresses) override {
    calls.push_back(fmt::format("{}<{}>", step.kernel, blocks));
    for (void* address : argumentAddresses) calls.back() += fmt::format(" {}", *static_cast<int64_t*>(address));
  }

  void gemm(const Gemm&, int64_t rows, int64_t input, int64_t weights, int64_t result) override {
    calls.push_back(fmt::format("gemm<{}> {} {} {}", rows, input, weights, result));
  }

  void clear(int64_t address, int64_t bytes) override { calls.push_back(fmt::format("clear<{}> {}", bytes, address)); }

  void replay(const Replay& loop) override {
    calls.push_back(fmt::format("replay {}", loop.index()));
    loop.evaluate(*this);
  }

  std::vector<std::string> calls;
};

/// With `packed` at 100, `scratch` at 200 and `tensor0` at 300.
std::vector<std::string> callsOf(const Routine& routine, int64_t steps, int64_t batch) {
  std::vector<std::string> kernels;
  Recorder recorder;
  void* const tensor = reinterpret_cast<void*>(300);
  const Call call{.tensors = &tensor, .steps = steps, .batch = batch, .stream = {}};
  ResolvedRoutine(routine, ResolvedRoutine::Kind::Run, {"Cell", {}, {TensorSpec()}}, kernels)
      .execute(call, reinterpret_cast<void*>(100), reinterpret_cast<void*>(200), 7, recorder);
  return recorder.calls;
}

std::string computed(Operator op, int64_t left, int64_t right) {
  return callsOf({Compute{"v", op, left, right}, Launch{"k", 1, 1, 0, {"v"}}}, 1, 1).at(0).substr(5);
}

std::string errorAfterEdit(std::string_view old, std::string_view replacement, const Plan& plan = toy::launchPlan()) {
  std::string text = toy::modelCu(plan);
  text.replace(text.rfind(old), old.size(), replacement);
  return errorOf([&] { extract(text); });
}

TEST(PlanFile, SurvivesARoundTripWithOneStepALine) {
  const std::string text = embed(toy::launchPlan(Precision::Bf16));
  EXPECT_EQ(embed(extract("// kernels\n" + text)), text);
  EXPECT_THAT(text, testing::StartsWith("/* rnnc plan, version 4\n{\n  \"cell\": \"Toy\",\n"));
  EXPECT_THAT(text, HasSubstr(R"(
      {"for": "t", "begin": 0, "end": "steps", "step": 1, "body": [
        {"launch": "one_step", "blocks": "batch", "threads": 4, "shared_bytes": 0, "arguments": ["scratch", )"));
}

Plan planWithGradients() {
  Plan plan = toy::launchPlan(), backward = plan;
  backward.signature.tensors.push_back({"grad:W", Role::Gradient, {4, 3}});
  backward.signature.frozen = {"table"};
  backward.signature.unused = {"h"};
  backward.variants[1].run.emplace_back(
      Gemm{Precision::F32, "batch", 4, 3, 1, {"tensor6", 4}, {"tensor2", 3}, {"tensor7", 3}, true});
  plan.backward = std::make_shared<Plan>(backward);
  return plan;
}

TEST(PlanFile, HoldsGradients) {
  const std::string text = embed(planWithGradients());
  EXPECT_THAT(text, HasSubstr("\n  \"backward\": {\n    \"cell\": \"Toy\",\n"));
  const Plan read = extract(text);
  EXPECT_EQ(embed(read), text);
  EXPECT_THAT(read.backward->signature.frozen, ElementsAre("table"));
  EXPECT_TRUE(std::get<Gemm>(read.backward->variants[1].run.back()).outer);
}

TEST(PlanFile, ChecksTheBackwardPlanToo) {
  const Plan plan = planWithGradients();
  EXPECT_THAT(errorAfterEdit("tensor7", "tensor8", plan), HasSubstr("backward: the variable 'tensor8' is not defined"));
  EXPECT_THAT(errorAfterEdit(R"("tensor6", "pitch": 4)", R"("tensor6", "pitch": 3)", plan),
              HasSubstr("\"pitch\" must be an integer from 4"));
  EXPECT_THAT(errorAfterEdit(R"(["table"])", "[1]", plan), HasSubstr("frozen[0]: \"frozen\" must be a string"));
}

TEST(PlanFile, HoldsEachKindOfLaunchAndGuard) {
  const std::vector<Step> steps{Launch{"k", 2, 1, 0, {}, 2}, Launch{"k", 1, 1, 0, {}, 1, true}, Clear{"scratch", 4},
                                Launch{"k", "multiprocessors", 1, 0, {}}, Loop{"i", 0, 2, 1, {}, 2}};
  std::vector<Plan> plans(steps.size() + 1, toy::launchPlan());
  for (size_t i = 0; i < steps.size(); ++i) plans[i].variants[0].run.push_back(steps[i]);
  plans.back().variants[0].minMultiprocessors = 2;
  for (const Plan& plan : plans) {
    const std::string text = embed(plan);
    EXPECT_EQ(embed(extract(text)), text);
  }
}

TEST(PlanFile, HoldsStreamsAndInt8) {
  const std::vector<Step> steps{UseStream{7}, Record{255}, Loop{"i", 0, 2, 1, {Wait{3}}}};
  std::vector<Plan> plans(steps.size() + 1, toy::launchPlan());
  for (size_t i = 0; i < steps.size(); ++i) plans[i].variants[0].run.push_back(steps[i]);
  plans.back().precision = Precision::Int8;
  plans.push_back(toy::launchPlan());
  plans.back().backward = std::make_shared<Plan>(plans.front());
  for (const Plan& plan : plans) {
    const std::string text = embed(plan);
    EXPECT_EQ(embed(extract(text)), text);
  }
  EXPECT_THAT(errorAfterEdit("\"stream\": 7", "\"stream\": 8", plans[0]), HasSubstr("an integer from 0 to 7"));
  EXPECT_THAT(errorAfterEdit("\"record\": 255", "\"record\": 256", plans[1]), HasSubstr("an integer from 0 to 255"));
  EXPECT_THAT(errorAfterEdit("\"gemm\": \"f32\"", "\"gemm\": \"int8\""), HasSubstr("cannot be in 'int8'"));
  EXPECT_ERROR(callsOf({Loop{"i", 0, 2, 1, {Loop{"j", 0, 2, 1, {UseStream{1}}}}, 2}}, 1, 1), "outside loops with");
  plans[0].packings[0].prepare.emplace_back(Wait{0});
  EXPECT_ERROR(extract(embed(plans[0])), "only for \"run\"");
}

TEST(PlanFile, HoldsExceptedBatches) {
  Plan plan = toy::launchPlan();
  plan.precision = Precision::Int8;
  plan.variants[0].exceptBatches = {{2, 3}, {5, 5}};
  const std::string text = embed(plan);
  EXPECT_EQ(extract(text).variants[0].exceptBatches, plan.variants[0].exceptBatches);
  EXPECT_THAT(errorAfterEdit("[5, 5]", "[5]", plan), HasSubstr("except_batches[1]: it must be a list of a first and"));
}

TEST(PlanFile, RefusesABadLaunch) {
  const Plan plan = chain::launchPlan();
  EXPECT_THAT(errorAfterEdit("\"cluster\": 4", "\"cluster\": 17", plan), HasSubstr("an integer from 1 to 16"));
  EXPECT_THAT(errorAfterEdit("\"cooperative\": true", "\"cooperative\": 1", plan), HasSubstr("true or false"));
  EXPECT_THAT(errorAfterEdit("\"replay\": 3", "\"replay\": -1", plan), HasSubstr("\"replay\" must be an integer"));
  EXPECT_THAT(errorAfterEdit("\"three\", \"right\"", "\"multiprocessors\", \"right\"", plan),
              HasSubstr("'multiprocessors' is not defined"));
}

TEST(PlanFile, ReadsAllOfEachOldVersionAndWritesItAsTheNewest) {
  for (const int version : {1, 2, 3, 4}) {
    const ModelFile file = readModelFile(fmt::format(RNNC_TEST_INPUTS "/version_{}.cu", version));
    const std::string opening = fmt::format("/* rnnc plan, version {}\n", version);
    EXPECT_EQ(embed(file.plan),
              "/* rnnc plan, version 4\n" + file.text.substr(file.text.rfind(opening) + opening.size()));
  }
}

TEST(PlanFile, NoNameCanEndTheComment) {
  Plan plan = toy::launchPlan();
  plan.signature.cell = "*/ int x; \\\n/* rnnc plan, version 2 Ω";
  plan.signature.sizes[0].first = "*/";
  plan.signature.tensors[5].fill = -INFINITY;
  const std::string text = embed(plan);
  EXPECT_EQ(std::ranges::count(text, '*'), 2);
  const Signature read = extract(text).signature;
  EXPECT_EQ(read.cell, plan.signature.cell);
  EXPECT_EQ(read.sizes, plan.signature.sizes);
  EXPECT_EQ(read.tensors[5].fill, -INFINITY);
}

TEST(PlanFile, GivesAPeriodOnlyToWhatIsSavedAtEachStep) {
  Plan plan = toy::launchPlan();
  plan.signature.tensors.back().period = 16;
  EXPECT_ERROR(extract(embed(plan)), "of 'y' does not suit its role");
  plan.signature.tensors.back().name = "saved:y";
  EXPECT_EQ(shapeOf(extract(embed(plan)).signature.tensors.back(), 33, 2)[0], 3);
  EXPECT_THAT(errorAfterEdit("\"period\": 16", "\"period\": 0", plan), HasSubstr("\"period\" must be an integer"));
}

TEST(PlanFile, RefusesWhatItCannotFollow) {
  EXPECT_ERROR(extract("__global__ void k() {}"), "there is no launch plan");
  EXPECT_THAT(errorAfterEdit("version 4", "version 5"),
              HasSubstr("has version 5, but this rnnc reads versions 1 to 4"));
  EXPECT_EQ(errorAfterEdit("*/", ""), "the launch plan is cut short");
  EXPECT_THAT(errorAfterEdit("\"variants\":", "variants:"), HasSubstr("not valid JSON"));
  EXPECT_THAT(errorAfterEdit("\"threads\": 4", "\"threads\": 2048"),
              HasSubstr("variants[1]: run[6]: body[0]: \"threads\" must be an integer from 1 to 1024"));
  EXPECT_THAT(errorAfterEdit("\"mul\"", "\"pow\""), HasSubstr("\"op\" is 'pow'"));
  EXPECT_THAT(errorAfterEdit("\"pitch\": 4", "\"pitch\": 1"), HasSubstr("\"pitch\" must be an integer from 2"));
  EXPECT_THAT(errorAfterEdit("tensor6", "tensor7"), HasSubstr("the variable 'tensor7' is not defined"));
  EXPECT_THAT(errorAfterEdit("tensor0", "tensor2"), HasSubstr("the variable 'tensor2' is not defined"));
  EXPECT_THAT(errorAfterEdit("scratch_bytes", "size"), HasSubstr("'scratch_bytes' is not defined"));
  EXPECT_THAT(errorAfterEdit("\"for\": \"t\"", "\"for\": \"rows\""), HasSubstr("'rows' is defined twice"));
  EXPECT_THAT(errorAfterEdit("\"packing\": \"rows\"", "\"packing\": \"x\""), HasSubstr("packing 'x' is not defined"));
  EXPECT_THAT(errorAfterEdit("\"name\": \"y\"", "\"name\": \"lengths\""), HasSubstr("'lengths' is taken"));
  EXPECT_THAT(errorAfterEdit("\"shape\": [3]", "\"shape\": []"), HasSubstr("of 'x' does not suit its role"));
  EXPECT_THAT(errorAfterEdit("[3]", std::string(9999, '[') + std::string(9999, ']')), HasSubstr("nests more than"));
}

TEST(PlanInterpreter, FollowsNestedLoopsAndSkipsEmptyWork) {
  const Routine routine{
      Gemm{Precision::F32, "steps", 1, 1, 1, {"tensor0"}, {"packed"}, {"scratch"}},
      Loop{"chunk",
           0,
           "steps",
           2,
           {Compute{"next", Operator::Add, "chunk", 2}, Compute{"end", Operator::Min, "next", "steps"},
            Loop{"t", "chunk", "end", 1, {Launch{"step", "batch", 1, 0, {"chunk", "t", "lengths"}}}}}},
      Loop{"t", 0, 1, 1, {Launch{"last", "steps", 1, 0, {}}}}};
  EXPECT_THAT(callsOf(routine, 3, 5),
              ElementsAre("gemm<3> 300 100 200", "step<5> 0 0 0", "step<5> 0 1 0", "step<5> 2 2 0", "last<3>"));
  EXPECT_THAT(callsOf(routine, 0, 5), ElementsAre());
}

TEST(PlanInterpreter, OffersALoopForReplayOnlyAtItsOwnTripCount) {
  const Routine routine{Loop{"t", 0, 1, 1, {}, 5}, Loop{"t", 1, "steps", 2, {Launch{"k", 1, 1, 0, {"t"}}}, 2}};
  EXPECT_THAT(callsOf(routine, 3, 1), ElementsAre("k<1> 1"));
  EXPECT_THAT(callsOf(routine, 4, 1), ElementsAre("replay 1", "k<1> 1", "k<1> 3"));
  EXPECT_THAT(callsOf(routine, 5, 1), ElementsAre("replay 1", "k<1> 1", "k<1> 3"));
  EXPECT_THAT(callsOf(routine, 6, 1), ElementsAre("k<1> 1", "k<1> 3", "k<1> 5"));
}

TEST(PlanInterpreter, ClearsWholeWordsAndLaunchesWholeClusters) {
  const Routine routine{Clear{"scratch", "steps"}, Launch{"k", "batch", 1, 0, {"multiprocessors"}, 2}};
  EXPECT_THAT(callsOf(routine, 8, 4), ElementsAre("clear<8> 200", "k<4> 7"));
  EXPECT_THAT(callsOf(routine, 0, 2), ElementsAre("k<2> 7"));
  EXPECT_ERROR(callsOf(routine, 6, 2), "part of a 4-byte word");
  EXPECT_ERROR(callsOf(routine, 8, 3), "asks for 3 blocks of 'k' in clusters of 2");
}

TEST(PlanInterpreter, Arithmetic) {
  EXPECT_EQ(computed(Operator::Sub, 2, 7), "-5");
  EXPECT_EQ(computed(Operator::Div, -7, 2), "-3");
  EXPECT_EQ(computed(Operator::Rem, -7, 2), "-1");
  EXPECT_EQ(computed(Operator::Max, -7, 2), "2");
  EXPECT_EQ(scratchBytes(toy::launchPlan().variants[1], 1 << 20, 1 << 20), int64_t{28} << 40);
  EXPECT_ERROR(computed(Operator::Mul, INT64_MAX, 2), "the call is too large");
  EXPECT_ERROR(computed(Operator::Div, INT64_MIN, -1), "overflows");
  EXPECT_ERROR(computed(Operator::Rem, 1, 0), "divides by zero");
  EXPECT_ERROR(callsOf({Loop{"t", 0, 1, 0, {}}}, 1, 1), "has step 0");
  EXPECT_ERROR(callsOf({Launch{"k", -1, 1, 0, {}}}, 1, 1), "asks for -1 blocks");
}

TEST(Nvrtc, CompilesWithoutADriverAndCaches) {
  const TemporaryFolder cache;
  const ScopedVariable variable("RNNC_CACHE_DIR", cache.path());
  const std::string source = toy::modelCu();
  std::string log;
  EXPECT_THAT(compileCuda(source, 90, CudaOutput::Cubin, &log), testing::StartsWith("\177ELF"));
  EXPECT_THAT(log, HasSubstr("registers"));
  for (int arch : {80, 90, 80}) {
    EXPECT_THAT(compileCuda(source, arch, CudaOutput::Ptx), HasSubstr(fmt::format(".target sm_{}", arch)));
  }
  EXPECT_EQ(cache.names().size(), 3);
  std::string cachedLog;
  compileCuda(source, 90, CudaOutput::Cubin, &cachedLog);
  EXPECT_EQ(cachedLog, log);  // It holds the time that the compile took.
  EXPECT_TRUE(hasNvrtc(90));
  EXPECT_FALSE(hasNvrtc(81));
  EXPECT_ERROR(compileCuda(source, 81, CudaOutput::Ptx), "cannot compile for sm_81");
  EXPECT_ERROR(compileCuda("not CUDA", 80, CudaOutput::Ptx), "model.cu(1): error");
}

}  // namespace
}  // namespace rnnc::test

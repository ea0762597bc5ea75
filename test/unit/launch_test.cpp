// Clusters and cooperative launches, and the choice of a variant that the GPU has room for.
#include "runtime/core/executable.h"
#include "runtime/programs.h"
#include "test/unit/chain_model.h"
#include "test/unit/driver_spy.h"
#include "test/unit/support.h"

namespace rnnc::test {
namespace {

std::string_view scheduleOf(const Program& program) { return program.executable().needs(1, 1, 1).schedule; }

plan::Launch& launchOf(plan::Plan& plan, size_t variant) {
  return std::get<plan::Launch>(plan.variants[variant].run.back());
}

void expectRight(Session& session, int64_t steps, int64_t batch) {
  const Tensors inputs = chain::inputs(steps, batch);
  EXPECT_EQ(dump(session.run(inputs)), dump(chain::expected(inputs)));
}

class CudaLaunchTest : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_GPU(); }
};

TEST_F(CudaLaunchTest, ClustersRunWhereThereAreAny) {
  plan::Plan plan = chain::launchPlan();
  plan.variants[chain::kCluster].minArch = 0;
  const Program program = chain::program({}, plan);
  EXPECT_EQ(scheduleOf(program), probeGpu().arch >= 90 ? "cluster" : "grid");
  if (probeGpu().arch < 90) EXPECT_ERROR(chain::program("cluster", plan), "'in_cluster' needs clusters");
  Session session(program, chain::weights());
  expectRight(session, 5, 3);
}

TEST_F(CudaLaunchTest, ACooperativeLaunchFillsTheGpuAndStartsWithClearFlags) {
  Session session(chain::program("grid"), chain::weights());
  expectRight(session, 2, probeGpu().multiprocessors / chain::kUnits + 2);
  expectRight(session, 4, 3);
}

TEST_F(CudaLaunchTest, AVariantThatNeedsMoreSmsIsPassedOverOrRefused) {
  plan::Plan guarded = chain::launchPlan();
  guarded.variants[chain::kCluster].minArch = 990;
  plan::Plan fixed = guarded;
  guarded.variants[chain::kGrid].minMultiprocessors = probeGpu().multiprocessors + 1;
  launchOf(fixed, chain::kGrid).blocks = 1 << 20;
  EXPECT_EQ(scheduleOf(chain::program({}, guarded)), "stepwise");
  EXPECT_EQ(scheduleOf(chain::program({}, fixed)), "stepwise");
  EXPECT_ERROR(chain::program("grid", guarded), "SMs, but can have");
  EXPECT_ERROR(chain::program("grid", fixed), "'in_grid' needs 1048576 blocks at once");
}

TEST_F(CudaLaunchTest, AClusterThatThereIsNoRoomForIsPassedOverOrRefused) {
  if (probeGpu().arch < 90) return;
  const DriverSpy<&cuda::Driver::cuOccupancyMaxActiveClusters> partitioned(CUDA_ERROR_INVALID_CLUSTER_SIZE);
  EXPECT_EQ(scheduleOf(chain::program()), "grid");
  EXPECT_ERROR(chain::program("cluster"), "there is no room for a cluster of 4 blocks of 'in_cluster'");
}

TEST_F(CudaLaunchTest, AForcedScheduleChoosesAmongTheVariantsOfItsName) {
  plan::Plan plan = chain::launchPlan();
  plan::Variant grid = plan.variants[chain::kGrid];
  plan.variants = {plan.variants[chain::kStepwise]};
  for (int64_t i = 1; i <= 3; ++i) {
    grid.minMultiprocessors = i == 1 ? 1 << 20 : 0;
    grid.maxBatch = i;
    grid.measure = {plan::Compute{"scratch_bytes", plan::Operator::Mul, i, 1000}};
    plan.variants.push_back(grid);
  }
  const Program program = chain::program("grid", plan);
  for (const auto& [batch, bytes] : {std::pair(1, 2000), std::pair(2, 2000), std::pair(3, 3000), std::pair(9, 3000)}) {
    EXPECT_EQ(program.executable().needs(1, batch, 1).scratchBytes, bytes);
  }
}

TEST_F(CudaLaunchTest, AVariantGivesWayAtItsExceptedBatchesAndThenReturns) {
  plan::Plan plan = chain::launchPlan();
  plan.variants = {plan.variants[chain::kGrid], plan.variants[chain::kStepwise]};
  plan.variants[0].maxBatch = 6;
  plan.variants[0].exceptBatches = {{2, 3}, {5, 5}};
  const Program program = chain::program({}, plan);
  std::string initials;
  for (int64_t batch = 1; batch <= 7; ++batch) initials += program.executable().needs(1, batch, 1).schedule.front();
  EXPECT_EQ(initials, "gssgsgs");
}

// Here "backward" is the same recurrence over again, on what the forward call saved.
TEST_F(CudaLaunchTest, ATapeServesWhicheverVariantsTheTwoDirectionsTake) {
  plan::Plan forward = chain::launchPlan(), backward = forward;
  forward.signature.tensors[3].name = backward.signature.tensors[1].name = "saved:y";
  backward.signature.tensors[2].name = "grad:h";
  backward.signature.tensors[3].name = "grad:x";
  backward.signature.tensors.push_back(forward.signature.tensors[1]);
  forward.variants[chain::kCluster].maxBatch = forward.variants[chain::kGrid].maxBatch = 2;
  std::ranges::reverse(backward.variants);
  backward.variants[0].maxBatch = 2;
  forward.backward = std::make_shared<plan::Plan>(backward);

  const Program program = chain::program({}, forward);
  Session session(program, chain::weights());
  std::map<int64_t, Tape> tapes;
  for (int64_t batch : {2, 3}) session.forward(chain::inputs(4, batch), tapes[batch]);
  for (const auto& [batch, tape] : tapes) {
    EXPECT_NE(program.executable().needs(4, batch, 1).schedule,
              program.backward().executable().needs(4, batch, 1).schedule);
    const Tensors inputs = chain::inputs(4, batch);
    EXPECT_EQ(floatsOf(session.backward(tape, inputs, {})["x"]),
              floatsOf(chain::expected({{"x", chain::expected(inputs)["y"]}})["y"]));
  }
}

}  // namespace
}  // namespace rnnc::test

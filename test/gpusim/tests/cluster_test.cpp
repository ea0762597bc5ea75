// Clusters: their launches, their barrier and distributed shared memory.
#include "test/gpusim/tests/cluster_protocol.h"
#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Cluster : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (deviceSm() < 90) GTEST_SKIP() << "it needs sm_90";
  }
};

constexpr int kBlocks = 8;
constexpr int kClusterSize = 4;
constexpr int kThreads = 64;
constexpr int kSteps = 3;

// A time loop passes each value on to the other warp of the next block.
constexpr const char* kOpening = R"(
#define ASM(text) asm volatile(text ";" ::: "memory");
#define ARRIVE ASM("barrier.cluster.arrive.aligned")
#define RELAXED_ARRIVE ASM("barrier.cluster.arrive.relaxed.aligned")
#define WAIT ASM("barrier.cluster.wait.aligned")
#define SYNC ARRIVE WAIT
#define LOOP(buffers) for (int step = 0, b = 0; step < steps; b = ++step % buffers)
#define PUSH store(map(&s[b][t ^ 32], (rank + 1) % 4), value + 1);
#define TAKE value = s[b][t];
#define OFFER s[b][t] = value + 1;
#define PULL value = *(int*)__cluster_map_shared_rank(&s[b][t ^ 32], (rank + 3) % 4);
__device__ unsigned map(int* p, unsigned rank) {
  unsigned address = __cvta_generic_to_shared(p);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
__device__ void store(unsigned address, int value) {
  asm volatile("st.shared::cluster.s32 [%0], %1;" :: "r"(address), "r"(value) : "memory");
}
KERNEL k(int* out, int* state, int steps) {
  __shared__ int s[2][64];
  const int t = threadIdx.x, rank = __clusterRelativeBlockRank();
  int value = blockIdx.x * 64 + t;
)";

constexpr const char* kRace = "race between blocks";

const std::vector<ClusterProtocol> kExchanges{
    {"Push", nullptr, "SYNC LOOP(2) { PUSH SYNC TAKE }"},
    {"Pull", nullptr, "LOOP(2) { OFFER SYNC PULL } SYNC"},
    {"RelaxedStart", nullptr, "RELAXED_ARRIVE WAIT LOOP(2) { PUSH SYNC TAKE }"},
    {"SplitBarrierWithOneBuffer", nullptr, "ARRIVE LOOP(1) { WAIT PUSH SYNC TAKE ARRIVE } WAIT"},
    {"FenceAndRelaxedArrival", nullptr,
     R"(SYNC LOOP(2) { PUSH ASM("fence.acq_rel.cluster") RELAXED_ARRIVE WAIT TAKE })"},
    {"ThroughGlobalMemory", nullptr,
     "LOOP(2) { int* p = state + b * 512 + blockIdx.x / 4 * 256; p[rank * 64 + t] = value + 1; SYNC "
     "value = p[(rank + 3) % 4 * 64 + (t ^ 32)]; }"},

    {"NoBarrierAtTheStart", "may not have started", "LOOP(2) { PUSH SYNC TAKE }"},
    {"NoWaitAtTheStart", "may not have started", "ARRIVE LOOP(2) { PUSH if (step == 0) WAIT SYNC TAKE }"},
    {"NoBarrierAtTheEnd", "exited", "LOOP(2) { OFFER SYNC PULL }"},
    {"NoWaitAtTheEnd", "exited", "LOOP(2) { OFFER SYNC PULL } ARRIVE"},
    {"OnlyABlockBarrier", "race between blocks|never written", "SYNC LOOP(2) { PUSH __syncthreads(); TAKE } SYNC"},
    {"OneBuffer", kRace, "SYNC LOOP(1) { PUSH SYNC TAKE }"},
    {"RelaxedArrival", kRace, "SYNC LOOP(2) { PUSH RELAXED_ARRIVE WAIT TAKE }"},
    {"FenceOfTheBlock", kRace, R"(SYNC LOOP(2) { PUSH ASM("fence.acq_rel.cta") RELAXED_ARRIVE WAIT TAKE })"},
    {"StoreAfterTheArrival", "race between blocks|never written", "SYNC LOOP(2) { ARRIVE PUSH WAIT TAKE }"},
    {"LoadBeforeTheWait", "race between blocks|never written", "SYNC LOOP(2) { PUSH ARRIVE TAKE WAIT }"},
    {"DataOfAnotherCluster", kRace, "state[value] = 1; SYNC value = state[value ^ 256];"},
    {"TwoArrivals", "arrives at the cluster's barrier twice", "ARRIVE SYNC"},
    {"WaitWithoutArrival", "without arriving", "WAIT"},
    {"WarpAtAnotherBarrier", "deadlock: .*wait for the cluster's barrier", "if (t < 32) { SYNC } __syncthreads();"},
    {"RankOutsideTheCluster", "rank 4, which the cluster does not have", "SYNC store(map(s[0] + t, 4), 1); SYNC"},
    {"RemoteOverrun", "out of bounds", "SYNC store(map(s[1] + t + 1, rank ^ 1), 1); SYNC"},
    {"RemoteAddressInAPlainStore", "needs .shared::cluster",
     R"(SYNC asm volatile("st.shared.s32 [%0], 1;" :: "r"(map(s[0] + t, rank ^ 1))); SYNC)"},
};

class ClusterExchange : public Cluster, public testing::WithParamInterface<ClusterProtocol> {};

TEST_P(ClusterExchange, IsJudgedAlikeInEveryOrder) {
  const ClusterProtocol& exchange = GetParam();
  const std::string image = compile(std::string(kOpening) + exchange.body + " out[blockIdx.x * 64 + t] = value; }");
  const auto run = [&] {
    const Array<int> out(kBlocks * kThreads), state(std::vector<int>(2 * kBlocks * kThreads));
    Module(image).launch("k", {.blocks = kBlocks, .threads = kThreads, .cluster = kClusterSize}, out, state, kSteps);
    return out.read();
  };
  // Three steps back in a cluster of four is one block on.
  const auto expected = [](int i) { return ((i & 256) + (i + kThreads) % 256 ^ 32) + kSteps; };
  forEachSeed([&] {
    if (exchange.fault) {
      EXPECT_THAT(faultsOf(run), ContainsRegex(exchange.fault));
    } else {
      EXPECT_EQ(run(), tabulate(kBlocks * kThreads, expected));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Planted, ClusterExchange, testing::ValuesIn(kExchanges),
                         [](const auto& test) { return test.param.name; });

TEST_F(Cluster, RegistersDescribeTheCluster) {
  const Module module(compile(R"(KERNEL __cluster_dims__(2, 3, 1) k(int* out) {
    out[blockIdx.y * 4 + blockIdx.x] = 1000 * __clusterSizeInBlocks() + 100 * __clusterIdx().y + 10 * __clusterIdx().x +
                                       __clusterRelativeBlockRank();
  })"));
  Array<int> out(24);
  void* argument = &out;
  check(cuLaunchKernel(module.function("k"), 4, 6, 1, 1, 1, 1, 0, nullptr, &argument, nullptr));
  EXPECT_EQ(out.read(),
            tabulate(24, [](int i) { return 6000 + i / 12 * 100 + i % 4 / 2 * 10 + i / 4 % 3 * 2 + i % 2; }));
}

TEST_F(Cluster, SizesAreChecked) {
  const std::string image = compile("KERNEL k() {} KERNEL __cluster_dims__(2, 1, 1) pairs() {}");
  const auto faultOf = [&](const char* kernel, unsigned blocks, unsigned cluster, bool optsIn = false) {
    return faultsOf([&] {
      const Module module(image);
      check(cuFuncSetAttribute(module.function(kernel), CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, optsIn));
      module.launch(kernel, {.blocks = blocks, .cluster = cluster});
    });
  };
  EXPECT_EQ(faultOf("k", 14, 7), "");
  EXPECT_THAT(faultOf("k", 9, 2), HasSubstr("does not divide the grid"));
  EXPECT_THAT(faultOf("k", 16, 16), HasSubstr("has over 8 blocks"));
  EXPECT_EQ(faultOf("k", 16, 16, true).empty(), deviceSm() < 110);
  EXPECT_THAT(faultOf("k", 32, 32, true), HasSubstr("has over"));
  EXPECT_THAT(faultOf("pairs", 4, 4), HasSubstr("is not the kernel's own"));
}

TEST_F(Cluster, OccupancyIsTheLimitOfACooperativeLaunch) {
  const std::string image = compile("KERNEL __cluster_dims__(8, 1, 1) k() {}");
  const CUlaunchConfig config{8, 1, 1, 1024, 1, 1, 0, nullptr, nullptr, 0};
  int clusters = 0;
  check(cuOccupancyMaxActiveClusters(&clusters, Module(image).function("k"), &config));
  EXPECT_GT(clusters, 0);
  EXPECT_LE(8 * clusters, 2 * deviceAttribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  const auto faultOf = [&](unsigned count) {
    return faultsOf([&] { Module(image).launch("k", {.blocks = 8 * count, .threads = 1024, .isCooperative = true}); });
  };
  EXPECT_EQ(faultOf(clusters), "");
  EXPECT_THAT(faultOf(clusters + 1), HasSubstr("is too large"));
}

}  // namespace
}  // namespace gpusim::test

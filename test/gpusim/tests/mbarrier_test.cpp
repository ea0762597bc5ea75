// mbarrier objects, and blocks of a cluster that exchange data through them with st.async.
#include <nlohmann/json.hpp>

#include "test/gpusim/tests/cluster_protocol.h"
#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using testing::ContainsRegex;

class Mbarrier : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (deviceSm() < 90) GTEST_SKIP() << "it needs sm_90";
  }
};

constexpr int kBlocks = 4;
constexpr int kThreads = 64;
constexpr int kSteps = 5;

// In a time loop, each thread sends a value to the other warp of both blocks of its cluster, and adds up what it gets.
constexpr const char* kOpening = R"(
#define ASM(text, ...) asm volatile(text ";" :: __VA_ARGS__ : "memory");
#define SYNC ASM("barrier.cluster.arrive; barrier.cluster.wait")
#define RELAXED_SYNC ASM("barrier.cluster.arrive.relaxed; barrier.cluster.wait")
#define INIT(n) if (t == 0) for (int i = 0; i < 2; ++i) ASM("mbarrier.init.shared::cta.b64 [%0], %1", "r"(own(m + i)), "r"(n))
#define FENCE_INIT(thread) if (t == thread) ASM("fence.mbarrier_init.release.cluster")
#define START INIT(1) SYNC
#define LOOP(buffers) for (int step = 0, b = 0, parity = 0; step < steps; b = ++step % buffers, parity = step / buffers % 2)
#define EXPECT(bytes) if (t == 0) ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1", "r"(own(m + b)), "r"(bytes))
#define TO_BOTH for (int r = 0; r < 2; ++r)
#define PLACE(r) "r"(map(&s[b][rank][t ^ 32], r))
#define ASYNC "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
#define SEND TO_BOTH ASM(ASYNC ".b32 [%0], %1, [%2]", PLACE(r), "r"(value + 1), "r"(map(m + b, r)))
#define SEND_AS(form, list, type) TO_BOTH ASM(ASYNC form " [%0], " list ", [%2]", PLACE(r), type(value + 1LL), "r"(map(m + b, r)))
#define R(x) "r"((int)(x))
#define STORE TO_BOTH ASM("st.shared::cluster.b32 [%0], %1", PLACE(r), "r"(value + 1))
#define ARRIVE(order) TO_BOTH ASM("mbarrier.arrive." #order ".shared::cluster.b64 _, [%0]", "r"(map(m + b, r)))
#define COMPLETE TO_BOTH ASM("mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%0], 4", "r"(map(m + b, r)))
#define WAIT_AS(form) for (int done = 0; !done;) asm volatile("{ .reg .pred p; mbarrier." #form \
  ".shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }" : "=r"(done) : "r"(own(m + b)), "r"(parity) : "memory");
#define WAIT WAIT_AS(try_wait.parity.acquire.cluster)
#define TAKE value = s[b][0][t].x + s[b][1][t].x;
#define STEP EXPECT(512) SEND WAIT TAKE
__device__ unsigned own(void* p) { return __cvta_generic_to_shared(p); }
__device__ unsigned map(void* p, unsigned rank) {
  unsigned address = own(p);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
KERNEL k(int* out, int steps) {
  __shared__ int4 s[2][2][64];
  __shared__ unsigned long long m[2];
  const int t = threadIdx.x, rank = __clusterRelativeBlockRank();
  int value = blockIdx.x * 64 + t;
)";

constexpr const char* kEarlyRead = "st.async that was not waited for|never written|race between (blocks|warps)";

const std::vector<ClusterProtocol> kExchanges{
    {"Scalars", nullptr, "START LOOP(2) { STEP }"},
    {"BytesBeforeTheyAreExpected", nullptr, "START LOOP(2) { SEND EXPECT(512) WAIT TAKE }"},
    {"Vectors", nullptr, R"(START LOOP(2) { EXPECT(2048) SEND_AS(".v4.b32", "{%1, %1, %1, %1}", R) WAIT TAKE })"},
    {"WideVectors", nullptr, R"(START LOOP(2) { EXPECT(2048) SEND_AS(".v2.b64", "{%1, %1}", "l") WAIT TAKE })"},
    {"FencedInit", nullptr, "INIT(1) FENCE_INIT(0) RELAXED_SYNC LOOP(2) { STEP }"},
    {"OneThreadWaits", nullptr, "START LOOP(2) { EXPECT(512) SEND if (t == 0) WAIT __syncthreads(); TAKE }"},
    {"RelaxedWaitAndFence", nullptr,
     R"(START LOOP(2) { EXPECT(512) SEND WAIT_AS(test_wait.parity.relaxed.cluster) ASM("fence.acq_rel.cluster") TAKE })"},
    {"OneBufferAndABarrier", nullptr, "START LOOP(1) { STEP SYNC }"},
    {"RemoteArrivals", nullptr, "INIT(128) SYNC LOOP(2) { STORE ARRIVE(release.cluster) WAIT TAKE }"},
    {"FencedCompletions", nullptr,
     R"(START LOOP(2) { EXPECT(512) STORE ASM("fence.acq_rel.cluster") COMPLETE WAIT TAKE })"},
    {"Invalidated", nullptr,
     R"(START SYNC if (t < 2) ASM("mbarrier.inval.shared::cta.b64 [%0]", "r"(own(m + t))) SYNC START LOOP(2) { STEP })"},

    {"NoWait", kEarlyRead, "START LOOP(2) { EXPECT(512) SEND TAKE } SYNC"},
    {"AClusterBarrierIsNoWait", "st.async that was not waited for",
     "START LOOP(2) { EXPECT(512) SEND SYNC TAKE WAIT }"},
    {"OnlyOneWarpWaits", kEarlyRead, "START LOOP(2) { EXPECT(512) SEND if (t < 32) WAIT TAKE }"},
    {"WrongParity", kEarlyRead, "START LOOP(2) { parity ^= 1; SEND WAIT TAKE } SYNC"},
    {"RelaxedWait", kEarlyRead, "START LOOP(2) { EXPECT(512) SEND WAIT_AS(try_wait.parity.relaxed.cluster) TAKE }"},
    {"WaitOfTheBlock", kEarlyRead, "START LOOP(2) { EXPECT(512) SEND WAIT_AS(try_wait.parity) TAKE }"},
    {"OneBuffer", "race", "START LOOP(1) { STEP }"},
    {"ReadAfterTheNextSend", "race",
     "START LOOP(2) { STEP ASM(\"\") if (step > 0) value += *(volatile int*)s[b ^ 1][0]; }"},
    {"TooManyBytes", "deadlock.*lacks 0 arrivals and 4 bytes", "START LOOP(2) { EXPECT(516) SEND WAIT TAKE }"},
    {"TooFewBytes", "deadlock|race|never written", "START LOOP(2) { EXPECT(256) SEND WAIT TAKE } SYNC"},
    {"NoArrival", "deadlock.*lacks 1 arrivals and -512 bytes", "START LOOP(2) { SEND WAIT TAKE }"},
    {"RelaxedArrivals", "race between", "INIT(128) SYNC LOOP(2) { STORE ARRIVE(relaxed.cluster) WAIT TAKE } SYNC"},
    {"UnfencedCompletions", "race between", "START LOOP(2) { EXPECT(512) STORE COMPLETE WAIT TAKE } SYNC"},
    {"ArrivalsOfTheBlock", "race between blocks",
     "INIT(128) SYNC LOOP(2) { STORE ARRIVE(release.cta) WAIT TAKE } SYNC"},
    {"TooManyArrivals", "before any wait has seen phase 0 end",
     "INIT(16) SYNC LOOP(2) { ARRIVE(release.cluster) } SYNC"},
    {"ExitBeforeTheWait", "may have exited when an st.async", "START { int b = 0; EXPECT(512) SEND } SYNC"},
    {"ExitBeforeACompletion", "may have exited|has exited", "START { int b = 0; COMPLETE } SYNC"},
    {"NoInit", "no valid mbarrier", "SYNC LOOP(2) { STEP }"},
    {"UnfencedInit", "race with mbarrier.init", "INIT(1) RELAXED_SYNC LOOP(2) { STEP }"},
    {"InitFencedByAnotherThread", "race with mbarrier.init", "INIT(1) FENCE_INIT(1) RELAXED_SYNC LOOP(2) { STEP }"},
    {"InitAgain", "without mbarrier.inval", "START START"},
    {"Overwritten", "has overwritten the mbarrier", "START if (t == 0) m[0] = 0; SYNC LOOP(2) { STEP }"},
    {"MbarrierOfAnotherBlock", "lie in different blocks",
     R"(START LOOP(2) ASM(ASYNC ".b32 [%0], 1, [%1]", PLACE(rank ^ 1), "r"(map(m, rank))) SYNC)"},
};

std::string imageOf(const char* body, Image image = Image::Ptx) {
  return compile(std::string(kOpening) + body + " out[blockIdx.x * 64 + t] = value; }", {}, image);
}

std::vector<int> run(const std::string& image) {
  const Array<int> out(kBlocks * kThreads);
  Module(image).launch("k", {.blocks = kBlocks, .threads = kThreads, .cluster = 2}, out, kSteps);
  return out.read();
}

int expected(int i) {
  int value = i / 128 * 128 + (i % kThreads ^ 32) + kThreads / 2;  // the mean of the cluster's, after an odd count
  for (int step = 0; step < kSteps; ++step) value = 2 * (value + 1);
  return value;
}

class MbarrierExchange : public Mbarrier, public testing::WithParamInterface<ClusterProtocol> {};

TEST_P(MbarrierExchange, IsJudgedAlikeInEveryOrder) {
  const ClusterProtocol& exchange = GetParam();
  const std::string image = imageOf(exchange.body, exchange.fault ? Image::Ptx : Image::Cubin);
  forEachSeed([&] {
    if (exchange.fault) {
      EXPECT_THAT(faultsOf([&] { run(image); }), ContainsRegex(exchange.fault));
    } else {
      EXPECT_EQ(run(image), tabulate(kBlocks * kThreads, expected));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Planted, MbarrierExchange, testing::ValuesIn(kExchanges),
                         [](const auto& test) { return test.param.name; });

TEST_F(Mbarrier, PhasesAndRemoteBytesAreCounted) {
  const std::string image = imageOf(kExchanges.front().body);
  const nlohmann::json counts = countsOf([&] { run(image); });
  EXPECT_EQ(counts["mbarrier_phases"], kBlocks * kSteps);
  EXPECT_EQ(counts["remote_store_bytes"], kBlocks * kSteps * kThreads * 4);
  EXPECT_EQ(counts["fences"], 0);
}

// They use states in place of parities, and drop arrivals.
TEST_F(Mbarrier, ServesTheToolkitsPrimitives) {
  const Module module(compile(R"(#include <cuda_awbarrier_primitives.h>
    KERNEL k(int* out) {
      __shared__ __mbarrier_t barrier;
      __shared__ int s[2][96];
      const int t = threadIdx.x;
      if (t == 0) __mbarrier_init(&barrier, 96);
      __syncthreads();
      if (t >= 64) return void(__mbarrier_arrive_and_drop(&barrier));
      int value = t;
      for (int step = 0; step < 3; ++step) {
        s[step % 2][t] = value + 1;
        const __mbarrier_token_t token = __mbarrier_arrive(&barrier);
        while (!__mbarrier_test_wait(&barrier, token)) {}
        value = s[step % 2][63 - t];
      }
      out[t] = value;
    })"));
  forEachSeed([&] {
    const Array<int> out(64);
    module.launch("k", {1, 96}, out);
    EXPECT_EQ(out.read(), tabulate(64, [](int t) { return 66 - t; }));
  });
}

}  // namespace
}  // namespace gpusim::test

// Blocks that exchange data with a step's tag in it, through relaxed accesses and no fence. These cannot race, so a
// mistake must show in the result or as a deadlock.
#include <nlohmann/json.hpp>

#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using testing::HasSubstr;
using Tags = GpuTest;

constexpr int kBlocks = 3;
constexpr int kThreads = 64;
constexpr int kSteps = 8;
// Two stores arrive in the wrong order in only some of the steps.
constexpr int kStepsToGoWrong = 64;

// Each thread offers a value in a cell of 16 bytes, and adds up those of its place in every block. A get says whether
// the tag was the step's.
constexpr const char* kOpening = R"(
typedef unsigned long long u64;
#define ST(form, ...) asm volatile(form ";" :: "l"(p), __VA_ARGS__ : "memory")
#define LD(form, ...) asm volatile(form ";" : __VA_ARGS__ : "l"(p) : "memory")
__device__ void put64(int4* p, int v, int tag) { ST("st.relaxed.gpu.b64 [%0], %1", "l"((u64)tag << 32 | v)); }
__device__ void putVolatile(int4* p, int v, int tag) { *(volatile u64*)p = (u64)tag << 32 | v; }
__device__ void putVector(int4* p, int v, int tag) { ST("st.relaxed.gpu.v2.b32 [%0], {%1, %2}", "r"(v), "r"(tag)); }
__device__ void putApart(int4* p, int v, int tag) { *(volatile int*)&p->x = v; *(volatile int*)&p->y = tag; }
__device__ void putWeak(int4* p, int v, int tag) { ST("st.b64 [%0], %1", "l"((u64)tag << 32 | v)); }
__device__ void put128(int4* p, int v, int tag) {
  ST("{ .reg .b128 q; mov.b128 q, {%1, %2}; st.relaxed.gpu.b128 [%0], q; }", "l"((u64)v), "l"((u64)tag));
}
__device__ void putPair(int4* p, int v, int tag) {
  ST("st.relaxed.gpu.v2.b64 [%0], {%1, %2}", "l"((u64)tag << 32 | v), "l"((u64)tag << 32));
}
__device__ bool get64(int4* p, int& v, int tag) {
  u64 w; LD("ld.relaxed.gpu.b64 %0, [%1]", "=l"(w)); v = w; return w >> 32 == tag;
}
__device__ bool getVolatile(int4* p, int& v, int tag) { const u64 w = *(volatile u64*)p; v = w; return w >> 32 == tag; }
__device__ bool getVector(int4* p, int& v, int tag) {
  int t; LD("ld.relaxed.gpu.v2.b32 {%0, %1}, [%2]", "=r"(v), "=r"(t)); return t == tag;
}
__device__ bool getApart(int4* p, int& v, int tag) {
  const int t = *(volatile int*)&p->y; v = *(volatile int*)&p->x; return t == tag;
}
__device__ bool get128(int4* p, int& v, int tag) {
  u64 a, b; LD("{ .reg .b128 q; ld.relaxed.gpu.b128 q, [%2]; mov.b128 {%0, %1}, q; }", "=l"(a), "=l"(b));
  v = a; return b == tag;
}
__device__ int getPair(int4* p, int& v, int tag) {
  u64 a, b; LD("ld.relaxed.gpu.v2.b64 {%0, %1}, [%2]", "=l"(a), "=l"(b));
  v = a; return (a >> 32 == tag) + 2 * (b >> 32 == tag);
}
__device__ bool getBothTags(int4* p, int& v, int tag) { return getPair(p, v, tag) == 3; }
__device__ bool getOneTag(int4* p, int& v, int tag) { return getPair(p, v, tag) & 2; }
__device__ bool getAnyTag(int4* p, int& v, int tag) { return get64(p, v, tag) || true; }
__device__ bool getLaterTag(int4* p, int& v, int tag) {
  u64 w; LD("ld.relaxed.gpu.b64 %0, [%1]", "=l"(w)); v = w; return w >> 32 >= tag;
}
__device__ bool getWrongTag(int4* p, int& v, int tag) { return get64(p, v, tag + 1); }
KERNEL k(int* out, int4* cells, int steps) {
  const int t = threadIdx.x;
  int value = blockIdx.x * 64 + t;
  for (int step = 1; step <= steps; ++step) {
    int4* buffer = cells + step % BUFFERS * 192;
    PUT(buffer + blockIdx.x * 64 + t, value + blockIdx.x, step);
    int got[3];
    for (bool done = false; !done; done = VOTE(done)) {
      done = true;
      for (int b = 0; b < 3; ++b) done &= GET(buffer + b * 64 + t, got[b], step);
    }
    value = (got[0] + got[1] + got[2]) % 65521;
  }
  out[blockIdx.x * 64 + t] = value;
})";

constexpr const char* kWrong = "a wrong result";

struct Exchange {
  const char* name;
  const char* outcome;  // a part of the fault, kWrong, or nothing
  const char* put;
  const char* get;
  int buffers = 2;
  const char* vote = "x";
};

void PrintTo(const Exchange& exchange, std::ostream* stream) { *stream << exchange.name; }

const std::vector<Exchange> kExchanges{
    {"Of64Bits", "", "put64", "get64"},
    {"Of128Bits", "", "put128", "get128"},
    {"Volatile", "", "putVolatile", "getVolatile"},
    {"ATagInEachElement", "", "putPair", "getBothTags"},
    {"TheWarpRetries", "", "put64", "get64", 2, "__all_sync(~0,x)"},
    {"TheBlockRetries", "", "put64", "get64", 2, "__syncthreads_and(x)"},

    {"NoCheck", kWrong, "put64", "getAnyTag"},
    {"TornVector", kWrong, "putVector", "getVector"},
    {"TornVectorThatTheBlockRetries", kWrong, "putVector", "getVector", 2, "__syncthreads_and(x)"},
    {"ATagOfTheOtherElement", kWrong, "putPair", "getOneTag"},
    {"ATagInAnotherStore", kWrong, "putApart", "getApart"},
    {"OneBuffer", "overwritten before it was read", "put64", "get64", 1},
    {"OneBufferAndAnyLaterTag", kWrong, "put64", "getLaterTag", 1},
    {"ATagThatNeverComes", "deadlock", "put64", "getWrongTag"},
    {"AVectorLoadOfAScalar", "race of mixed sizes", "put64", "getVector"},
    {"AScalarLoadOfAVector", "race of mixed sizes", "putPair", "get128"},
    {"AWeakStore", "race between blocks", "putWeak", "get64"},
};

std::string imageOf(const Exchange& exchange) {
  return compile(kOpening,
                 {std::string("-DPUT=") + exchange.put, std::string("-DGET=") + exchange.get,
                  "-DBUFFERS=" + std::to_string(exchange.buffers), std::string("-DVOTE(x)=") + exchange.vote},
                 Image::Ptx);
}

constexpr Shape kShape{.blocks = kBlocks, .threads = kThreads, .isCooperative = true};
constexpr int kCellWords = 2 * kBlocks * kThreads * 4;

int expected(int i, int steps) {
  int value = i % kThreads + kThreads;  // the mean of the blocks'
  for (int step = 0; step < steps; ++step) value = 3 * (value + 1) % 65521;
  return value;
}

class TagExchange : public GpuTest, public testing::WithParamInterface<Exchange> {};

TEST_P(TagExchange, IsJudgedAlikeInEveryOrder) {
  const std::string image = imageOf(GetParam());
  const std::string outcome = GetParam().outcome;
  const int steps = outcome == kWrong ? kStepsToGoWrong : kSteps;
  forEachSeed([&] {
    bool isRight = true;
    std::string found = faultsOf([&] {
      const Array<int> out(kBlocks * kThreads);
      Module(image).launch("k", kShape, out, Array(std::vector<int>(kCellWords)), steps);
      isRight = out.read() == tabulate(kBlocks * kThreads, [&](int i) { return expected(i, steps); });
    });
    if (!isRight) found = kWrong;
    EXPECT_EQ(found.empty(), outcome.empty()) << found;
    EXPECT_THAT(found, HasSubstr(outcome));
  });
}

INSTANTIATE_TEST_SUITE_P(Planted, TagExchange, testing::ValuesIn(kExchanges),
                         [](const auto& test) { return test.param.name; });

TEST_F(Tags, TheBuffersMustHaveBeenCleared) {
  const std::string image = imageOf(kExchanges.front());
  EXPECT_THAT(faultsOf([&] { Module(image).launch("k", kShape, Array<int>(192), Array<int>(kCellWords), kSteps); }),
              HasSubstr("never written"));
}

TEST_F(Tags, PollsAreCountedOnceHoweverLongTheySpin) {
  const Module module(imageOf(kExchanges.front()));
  forEachSeed([&] {
    const Array<int> out(kBlocks * kThreads), cells((std::vector<int>(kCellWords)));
    const nlohmann::json counts = countsOf([&] { module.launch("k", kShape, out, cells, kSteps); });
    EXPECT_EQ(counts["polled_bytes"], kSteps * kBlocks * kThreads * kBlocks * 8);
    EXPECT_EQ(counts["polled_sectors"], kSteps * kBlocks * kThreads * kBlocks / 2);
    EXPECT_GT(counts["strong_load_bytes"], counts["polled_bytes"]);
  });
}

// Coherence: a thread never goes back to an older value, nor gets one older than a barrier or a flag has shown it.
TEST_F(Tags, StaleValuesAreOnlyThoseThatCoherenceAllows) {
  const Module module(compile(R"(KERNEL k(volatile int* p, int* errors) {
    if (blockIdx.x == 0) {
      for (int i = 1; i <= 20; ++i) {
        if (threadIdx.x == 0) p[0] = i;
        __syncthreads();
        if (p[0] != i) atomicAdd(errors, 1);
        __syncthreads();
      }
      if (threadIdx.x == 0) { p[1] = 1; __threadfence(); p[2] = 1; }
      return;
    }
    for (int last = 0, now = 0; now < 20; last = now) if ((now = p[0]) < last) atomicAdd(errors, 1);
    while (!p[2]) {}
    __threadfence();
    if (!p[1]) atomicAdd(errors, 1);
  })"));
  forEachSeed([&] {
    const Array<int> errors(std::vector{0});
    module.launch("k", kShape, Array(std::vector<int>(3)), errors);
    EXPECT_EQ(errors.read()[0], 0);
  });
}

TEST_F(Tags, RegistersOf128BitsArePackedLowPartFirst) {
  const Array<int> words(std::vector{1, 2, 3, 4, 0, 0, 0, 0});
  Module(compile(R"(KERNEL k(int* p) { asm volatile("{ .reg .b128 q, r; .reg .b32 a, b, c, d;"
    "ld.b128 q, [%0]; mov.b128 r, q; mov.b128 {a, b, c, d}, r; mov.b128 q, {b, c, d, a}; st.b128 [%0+16], q; }"
    :: "l"(p) : "memory"); })"))
      .launch("k", {1, 1}, words);
  EXPECT_THAT(words.read(), testing::ElementsAre(1, 2, 3, 4, 2, 3, 4, 1));
}

}  // namespace
}  // namespace gpusim::test

// One planted fault of each kind that a kernel can have.
#include <algorithm>

#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using testing::ContainsRegex;

struct Planted {
  const char* name;
  const char* message;  // a regular expression
  const char* body;
  Shape shape = {1, 64, 256};
  int sm = 75;
};

void PrintTo(const Planted& planted, std::ostream* stream) { *stream << planted.name; }

// `out` has 64 zeros, and `fresh` 64 elements that were never written.
constexpr const char* kOpening = R"(
struct Four { int values[4]; };
__constant__ int table[4];
extern "C" __device__ int elsewhere(int);
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ unsigned address(const void* p) { return __cvta_generic_to_shared(p); }
KERNEL k(int* out, int* fresh, int one, const __grid_constant__ Four four) {
  __shared__ int s[64], other[64];
  extern __shared__ int dynamic[];
  const int t = threadIdx.x;
)";

const std::vector<Planted> kPlanted{
    {"UnknownInstruction", "unknown instruction 'vadd.u32.u32.u32'",
     R"(asm("vadd.u32.u32.u32 %0, %1, %1;" : "=r"(out[t]) : "r"(t));)"},
    {"UnknownModifier", "unknown instruction 'prmt.b32.f4e'",
     R"(asm("prmt.b32.f4e %0, %1, %1, 1;" : "=r"(out[t]) : "r"(t));)"},
    {"UnknownRegister", "unknown register.* '%clock", "out[t] = clock();"},
    {"UnknownCall", "unknown call of 'elsewhere'", "out[t] = elsewhere(t);"},
    {"Recursion", "is recursive", "out[t] = fibonacci(t);"},

    {"GlobalOverrun", "store by thread 63 is out of bounds: 4 bytes at offset 256 of the global allocation .*256 bytes",
     "out[t + 1] = 1;"},
    {"GlobalUnderrun", "load by thread 0 is out of bounds: 4 bytes at offset -4 of", "fresh[t] = out[t - 1];"},
    {"TruncatedPointer", "which is not device memory", "*(int*)(size_t)(unsigned)(size_t)out = 1;"},
    {"SharedOverrunIntoNeighbour", "out of bounds: 4 bytes at offset 256 of shared variable",
     "other[t] = 1; s[t + one] = 2; __syncthreads(); out[t] = s[t] + other[t];"},
    {"DynamicSharedOverrun", "offset 252 of shared variable 'dynamic' .252 bytes", "dynamic[t] = 1;", {1, 64, 252}},
    {"LocalOverrun", "out of bounds: .* local variable",
     "int a[8]; for (int i = 0; i < 8; ++i) a[i * one] = i; out[t] = a[t];"},
    {"ParameterOverrun", "out of bounds: 4 bytes at offset 16 of parameter 'k_param_3'", "out[t] = four.values[t];"},
    {"ConstantOverrun", "out of bounds: 4 bytes at offset 16 of constant 'table'", "out[t] = table[t];"},
    {"MisalignedGlobal", "misaligned: 16 bytes at offset 8 of the global",
     "if (t == 0) *(int4*)(out + 2) = make_int4(t, one, t, one);"},
    {"SharedAlignmentNotDeclared", "misaligned: .* alignment of only 4",
     R"(asm volatile("st.shared.v2.b32 [%0], {%1, %1};" :: "r"(address(s)), "r"(one));)"},

    {"UnwrittenGlobal", "load by thread 0 reads memory that was never written, at offset 0 of the global",
     "out[t] = fresh[t];"},
    {"UnwrittenByte", "never written, at offset 3 of",
     "char* p = (char*)(fresh + t); for (int i = 0; i < 3 * one; ++i) p[i] = 1; __syncthreads(); out[t] = fresh[t];"},
    {"UnwrittenShared", "never written, at offset 252 of shared",
     "if (t < 63) s[t] = t; __syncthreads(); out[t] = s[t];"},
    {"UnwrittenPartOfAWidenedLoad", "never written, at offset 8 of shared",
     "if (t < 2) dynamic[t] = t; __syncthreads(); out[t] = dynamic[0] * dynamic[1] + dynamic[2];"},
    {"UnwrittenLastElementOfAVector", "never written, at offset 12 of shared",
     "if (t < 3) dynamic[t] = t; __syncthreads(); const int4 v = *(int4*)dynamic; out[t] = v.x + v.y + v.w;"},
    {"RaceInAWidenedLoad", "race between lanes: .* at offset 8 of shared",
     "dynamic[t] = t; __syncthreads(); out[t] = dynamic[0] * dynamic[1] + dynamic[2]; if (t == 9) dynamic[2] = 0;"},
    {"OverrunInAWidenedLoad",
     "out of bounds: 4 bytes at offset 8 of shared",
     "if (t < 2) dynamic[t] = t; __syncthreads(); out[t] = dynamic[0] * dynamic[1] + dynamic[2];",
     {1, 64, 8}},
    {"SharedOfAnEarlierBlock",
     "never written, at offset 0 of shared",
     "if (blockIdx.x == 1) s[t] = t; __syncthreads(); if (blockIdx.x == 0) out[t] = s[t];",
     {2, 64}},

    {"ReadAfterWrite",
     "race between warps: nothing orders the load by thread 32 after the store by thread 0 at PTX line",
     "if (t < 32) s[t] = t; __syncwarp(); if (t >= 32) out[t] = s[t - 32];"},
    {"WriteAfterRead", "race between warps: nothing orders the store by thread 32 after the load by thread 0",
     "s[t] = t; __syncthreads(); if (t < 32) out[t] = s[t + 32]; __syncwarp(); s[t] = 0; __syncthreads(); out[t] += "
     "s[0];"},
    {"WriteAfterReadsOfManyWarps", "race between warps: .* and others",
     "s[t] = t; __syncthreads(); out[t] = s[0]; __syncwarp(); if (t == 63) s[0] = 1; __syncthreads(); out[t] += s[0];"},
    {"WriteAfterWrite", "race between warps: nothing orders the store by thread 32 after the store by thread 0",
     "if (t % 32 == 0) out[0] = t;"},
    {"LanesWithoutSyncwarp", "race between lanes: nothing orders the load by thread 0 after the store by thread 1",
     "s[t] = t; out[t] = s[t ^ one];"},
    {"LanesOverwriteABroadcast",
     "race between lanes: nothing orders the store by thread 0 after the load by thread 1",
     "s[t] = t; __syncwarp(); out[t] = s[0]; s[t] = 9; __syncwarp(); out[t] += s[0];",
     {1, 32}},
    {"ShuffleOrdersNothing", "race between lanes", "s[t] = t; out[t] = s[__shfl_xor_sync(~0u, t, 1)];"},
    {"SyncwarpOfTheWrongLanes", "race between lanes", "s[t] = t; __syncwarp(0xffffu << (t & 16)); out[t] = s[t ^ 16];"},
    {"NamedBarrierOfOtherWarps",
     "race between warps",
     R"(if (t == 0) s[0] = one; if (t >= 32) { asm volatile("bar.sync 1, 64;" ::: "memory"); out[t - 32] = s[0]; })",
     {1, 96}},
    {"WideStoreOverNarrowOne", "race between warps", "if (t == 0) ((short*)out)[1] = 1; if (t == 32) out[0] = 2;"},
    {"BlocksWriteTheSameWord", "race between blocks", "__syncthreads(); out[t] = blockIdx.x;", {2, 64}},
    {"BlockWritesWhatAnotherRead",
     "race between blocks: .* after the load",
     "if (blockIdx.x == 1) fresh[t] = out[t]; __syncthreads(); if (blockIdx.x == 0) out[t] = 1;",
     {2, 64}},
    {"PlainReadOfAtomic", "race between", "atomicAdd(out, 1); fresh[t] = out[0];"},
    {"NonCoherentLoadOfOwnStore", "non-coherent cache, but this launch wrote",
     "out[t] = t; __syncthreads(); fresh[t] = __ldg(out + 63 - t);"},
    {"CopyNotWaitedFor",
     "race with a cp.async that was not waited for",
     R"(asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group; cp.async.wait_group 1;"
                     :: "r"(address(s + t)), "l"(out + t) : "memory");
        __syncthreads(); fresh[t] = s[t];)",
     {1, 64},
     80},
    {"SourceOfACopyChanges",
     "the source of thread 0 changed",
     R"(asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(address(s + t)), "l"(out + t) : "memory");
        out[t] = 1; asm volatile("cp.async.wait_all;" ::: "memory");)",
     {1, 64},
     80},
    {"SourceOfACopyIsGivenAwayBeforeTheWait",
     "race between warps: .* after the load",
     R"(asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(address(s + t)), "l"(out + t) : "memory");
        __syncthreads(); asm volatile("cp.async.wait_all;" ::: "memory"); if (t == 32) out[0] = 1;)",
     {1, 64},
     80},
    {"CopyWaitedForAfterTheBarrier",
     "race between",
     R"(asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(address(s + t)), "l"(out + t) : "memory");
        __syncthreads(); asm volatile("cp.async.wait_all;" ::: "memory"); fresh[t] = s[t ^ 1];)",
     {1, 64},
     80},

    {"BarrierDivergesInAWarp", "divergent barrier: lanes of warp 0 wait at PTX lines",
     "if (t % 2) { __syncthreads(); out[t] = 1; } else { fresh[t] = 2; __syncthreads(); }"},
    {"BarrierDivergesInABlock", "divergent barrier: warp 1 is here, but warp 0 waits at PTX line",
     "if (t < 32) __syncthreads(); out[t] = 1; __syncthreads();"},
    {"BarrierCannotComplete", "deadlock: no barrier can complete", R"(asm volatile("bar.sync 1, 96;");)"},
    {"ShuffleWaitsForLanesAtABarrier", "deadlock: the lanes of warp 0 never meet",
     "if (t < 16) out[t] = __shfl_sync(~0u, t, 0); __syncthreads();"},
    {"LaneOutsideItsMask", "thread 16 is not in its member mask", "out[t] = __shfl_sync(0xffff, t, 0);"},
    {"MatrixInstructionInAPartialWarp",
     "needs all 32 lanes",
     R"(asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out[t]) : "r"(t));)",
     {1, 48}},
    {"SpinOnAnotherBlock", "deadlock: warp 0 spins", "atomicAdd(out, 1); while (*(volatile int*)out < 2);", {2, 1}},
    {"EndlessLoop", "deadlock: warp 0 is still looping",
     R"(asm volatile("{ .reg .b32 i; mov.b32 i, 0; AGAIN: add.u32 i, i, 1; bra AGAIN; }");)"},
    {"SpinByAWeakLoad", "deadlock: warp 0 repeats a loop that changes nothing",
     R"(for (int v = 0; v == 0;) asm volatile("ld.b32 %0, [%1];" : "=r"(v) : "l"(out) : "memory");)"},
    {"ALoopThatCountsInMemoryEnds", "thread 0 trapped",
     R"(asm volatile("{ .reg .b32 i; .reg .pred p; AGAIN: ld.b32 i, [%0]; add.u32 i, i, 1; st.b32 [%0], i; "
                     "setp.lt.u32 p, i, 9000; mov.b32 i, 0; @p bra AGAIN; }" :: "l"(out + t) : "memory"); __trap();)"},
    {"Trap", "thread 5 trapped", "if (t == 5) __trap();"},
    {"Assertion", "thread 9 failed the assertion `t < 9`", "assert(t < 9);"},
};

class KernelFault : public GpuTest, public testing::WithParamInterface<Planted> {};

TEST_P(KernelFault, IsFoundAndLocated) {
  const Planted& planted = GetParam();
  if (deviceSm() < planted.sm) GTEST_SKIP() << "it needs sm_" << planted.sm;
  const std::string ptx = compile(std::string(kOpening) + planted.body + "}", {}, Image::Ptx);
  const std::string faults = faultsOf([&] {
    Module(ptx).launch("k", planted.shape, Array<int>(std::vector<int>(64)), Array<int>(64), 1, std::array<int, 4>{});
  });
  EXPECT_THAT(faults, ContainsRegex(planted.message));
  EXPECT_THAT(faults, ContainsRegex("kernel 'k', PTX line [0-9]+ "));
}

INSTANTIATE_TEST_SUITE_P(Planted, KernelFault, testing::ValuesIn(kPlanted),
                         [](const auto& test) { return test.param.name; });

using FaultLocation = GpuTest;

TEST_F(FaultLocation, ACubinGivesTheLineOfItsPtx) {
  const std::string source = "KERNEL k(int* out) { out[blockIdx.x] = 1; }";
  const std::string ptx = compile(source, {}, Image::Ptx);
  const auto line = 1 + std::count(ptx.begin(), ptx.begin() + ptx.find("st.global"), '\n');
  EXPECT_THAT(faultsOf([&] { Module(compile(source)).launch("k", {3, 1}, Array<int>(2)); }),
              ContainsRegex("kernel 'k', PTX line " + std::to_string(line) + " .st.global.*, block .2, 0, 0.: "));
}

TEST_F(FaultLocation, AnInstructionThatTheTargetLacks) {
  const std::string ptx =
      compile(R"(KERNEL k() { asm volatile("cp.async.commit_group;"); })", {"-arch=compute_75"}, Image::Ptx);
  EXPECT_THAT(faultsOf([&] { Module(ptx).launch("k", {}); }),
              ContainsRegex("kernel 'k', PTX line .*'cp.async.commit_group' needs sm_80, but the target is sm_75"));
}

TEST_F(FaultLocation, BrokenPtx) {
  EXPECT_THAT(faultsOf([] { Module(".version 8.0\n.target sm_75\n.entry k() { ret").function("k"); }),
              ContainsRegex("PTX line 3: expected"));
}

}  // namespace
}  // namespace gpusim::test

// The counts of the report, on kernels whose counts are plain to see.
#include <nlohmann/json.hpp>

#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using Counts = GpuTest;

/// Leaves out the zeros.
nlohmann::json countsOfKernel(const std::string& body, const Shape& shape = {}) {
  const Module module(compile(R"(
    __device__ __noinline__ int twice(int x) { return 2 * x; }
    KERNEL k(int* p, int one) {
      __shared__ __align__(128) int s[1024];
      const int t = threadIdx.x;
      const unsigned base = __cvta_generic_to_shared(s);)" +
                              body + "}"));
  const Array<int> zeros(std::vector<int>(1024));
  const nlohmann::json all = countsOf([&] { module.launch("k", shape, zeros, 1); });
  nlohmann::json counts;
  for (const auto& [name, count] : all.items()) {
    if (count != 0 && count.is_number()) counts[name] = count;
  }
  return counts;
}

TEST_F(Counts, FollowTheStride) {
  const Module module(compile(R"(template <class T> __device__ void copy(T* out, const T* in, int stride) {
                                   __shared__ T s[1024];
                                   s[threadIdx.x * stride] = in[threadIdx.x * stride];
                                   __syncthreads();
                                   out[blockIdx.x * 32 + threadIdx.x] = s[0];
                                 }
                                 KERNEL words(int* out, const int* in, int stride) { copy(out, in, stride); }
                                 KERNEL pairs(int2* out, const int2* in, int stride) { copy(out, in, stride); }
                                 KERNEL vectors(int4* out, const int4* in, int stride) { copy(out, in, stride); })"));
  const Array<int> in(std::vector<int>(4096)), out(256);
  const auto counts = [&](const char* kernel, int stride) {
    return countsOf([&] { module.launch(kernel, {2, 32}, out, in, stride); });
  };
  EXPECT_EQ(counts("words", 0)["global_load_bytes"], 2 * 128);
  EXPECT_EQ(counts("words", 0)["global_load_used_bytes"], 2 * 4);
  EXPECT_EQ(counts("words", 0)["global_load_sectors"], 2 * 1);
  EXPECT_EQ(counts("words", 1)["global_load_sectors"], 2 * 4);
  EXPECT_EQ(counts("words", 2)["global_load_sectors"], 2 * 8);
  EXPECT_EQ(counts("words", 1)["bank_conflicts"], 0);
  EXPECT_EQ(counts("words", 2)["bank_conflicts"], 2 * 1);
  EXPECT_EQ(counts("words", 3)["bank_conflicts"], 0);
  EXPECT_EQ(counts("words", 32)["bank_conflicts"], 2 * 31);
  EXPECT_EQ(counts("pairs", 1)["bank_conflicts"], 0);
  EXPECT_EQ(counts("pairs", 2)["bank_conflicts"], 2 * 2 * 1);
  EXPECT_EQ(counts("vectors", 1)["bank_conflicts"], 0);
  EXPECT_EQ(counts("vectors", 3)["bank_conflicts"], 0);
  EXPECT_EQ(counts("vectors", 8)["bank_conflicts"], 2 * 4 * 7);
}

TEST_F(Counts, LoadsAreToldApartByAllocation) {
  const Module module(compile("KERNEL k(int* a, int* b, int* out) { out[threadIdx.x] = *(threadIdx.x % 4 ? a : b); }"));
  const Array<int> a(std::vector<int>(10)), b(std::vector<int>(20)), out(64);
  EXPECT_EQ(countsOf([&] { module.launch("k", {1, 64}, a, b, out); })["global_load_bytes_by_allocation"],
            nlohmann::json::parse(R"({"40": 192, "80": 64})"));
}

TEST_F(Counts, TheRowsOfEachMatrixShareAPass) {
  const auto conflicts = [](int rowBytes) {
    return countsOfKernel(R"(
      for (int i = t; i < 1024; i += 32) s[i] = i;
      __syncwarp();
      asm volatile("{ .reg .b32 a, b; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {a, b}, [%0]; }" :: "r"(base + t * )" +
                          std::to_string(rowBytes) + R"() : "memory");)")
        .value("bank_conflicts", 0);
  };
  EXPECT_EQ(conflicts(16), 0);
  EXPECT_EQ(conflicts(128), 2 * 7);
  EXPECT_EQ(conflicts(144), 0);
}

TEST_F(Counts, FlagsAreApartFromData) {
  EXPECT_EQ(countsOfKernel(R"(p[64 + t] = p[32 + t];
                              __syncthreads();
                              if (t == 0) { __threadfence(); atomicAdd(p, 1); while (!*(volatile int*)p) {} })"),
            nlohmann::json::parse(R"({"launches": 1, "blocks": 1, "barriers": 1, "fences": 1, "atomics": 1,
              "polled_bytes": 4, "polled_sectors": 1, "trips": 1,
              "global_load_bytes": 128, "global_load_used_bytes": 128, "global_load_sectors": 4,
              "global_store_bytes": 128, "global_store_used_bytes": 128, "global_store_sectors": 4,
              "strong_load_bytes": 4, "strong_load_sectors": 1, "strong_store_bytes": 4, "strong_store_sectors": 1})"));
}

TEST_F(Counts, LanesMeetAgainAfterASpin) {
  forEachSeed([] {
    const nlohmann::json counts = countsOfKernel(
        R"(if (t == 0) { atomicAdd(p, 1); while (*(volatile int*)p < 3) {} }
           p[32 * (blockIdx.x + 1) + t] = t;)",
        {.blocks = 3, .isCooperative = true});
    EXPECT_EQ(counts["global_store_sectors"], 3 * 4);
  });
}

TEST_F(Counts, TripsAreLoadsThatWaitForEachOther) {
  const auto trips = [](const char* body) {
    return countsOfKernel(std::string("volatile int* v = p;") + body, {1, 64})["trips"];
  };
  EXPECT_EQ(trips("const int a = v[t], b = v[t + 64]; p[t + 128] = a + b;"), 1);
  EXPECT_EQ(trips("p[t + 128] = v[v[t] + 64];"), 2);
  EXPECT_EQ(trips("const int a = v[t]; __syncthreads(); p[t + 128] = a + v[t];"), 2);
}

TEST_F(Counts, MultiplyAddsInMmaAreApart) {
  const nlohmann::json counts = countsOfKernel(R"(
    asm volatile("{ .reg .b32 a; .reg .f32 c, d, e, f; mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                 "{c, d, e, f}, {a, a}, {a}, {c, d, e, f}; }");
    if (t < 5) p[t] = fmaf(t, one, 0.5f) * t * 3.0f;)");
  EXPECT_EQ(counts["mma_multiply_adds"], 16 * 8 * 8);
  EXPECT_EQ(counts["multiply_adds"], 5);
  EXPECT_EQ(counts["multiplications"], 2 * 5);
}

TEST_F(Counts, ReleasesAreOfThreads) {
  EXPECT_EQ(countsOfKernel(R"(if (t < 3) asm volatile("red.release.gpu.add.s32 [%0], 1;" :: "l"(p));)")["releases"], 3);
}

TEST_F(Counts, CallsAndSlowPathsAreThoseExecuted) {
  const nlohmann::json counts = countsOfKernel(
      "p[t] = twice(t) + 1.0f / (t + one) + __fdividef(t, one); if (t < 32) p[t + 64] = twice(one);", {1, 64});
  EXPECT_EQ(counts["calls"], 3);
  EXPECT_EQ(counts["slow_paths"], 2);
}

TEST_F(Counts, OfACluster) {
  if (deviceSm() < 90) GTEST_SKIP() << "it needs sm_90";
  EXPECT_EQ(countsOfKernel(R"(asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
                              *(int*)__cluster_map_shared_rank(s + 2 * t, blockIdx.x ^ 1) = t;
                              asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");)",
                           {.blocks = 2, .cluster = 2}),
            nlohmann::json::parse(R"({"launches": 1, "blocks": 2, "cluster_barriers": 4, "bank_conflicts": 2,
                                      "remote_store_bytes": 256})"));
}

TEST_F(Counts, OfTheProcess) {
  const nlohmann::json counts = countsOf([] {
    const Array<int> array(1);
    CUstream stream = newStream();
    check(cuMemsetD32Async(array.address(), 1, 1, stream));
    while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
    }
    check(cuStreamSynchronize(stream));
    check(cuMemFree(array.address()));
  });
  EXPECT_EQ(counts,
            nlohmann::json::parse(R"({"allocations": 1, "frees": 1, "host_synchronizations": 2, "memset_bytes": 4})"));
}

}  // namespace
}  // namespace gpusim::test

// Each kernel repeats one thing that the cost model counts, for `rounds` rounds. micro.py launches them, and says how
// many of what a round holds. `memory` starts as zeros, and `y` only keeps results from being optimised away.
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(512) name(char* memory, float* y, long long rounds)
#define REPEAT(count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define EACH_ROUND for (int round = 0; round < rounds; ++round)

extern __shared__ __align__(16) char shared[];

__device__ __forceinline__ unsigned sharedAt(int offset) { return (unsigned)__cvta_generic_to_shared(shared + offset); }

__device__ __forceinline__ void keep(float* y, float value) {
  if (value == 12345.678F) *y = value;
}

__device__ __forceinline__ void fma(float& value, float factor) {
  asm volatile("fma.rn.f32 %0, %0, %1, %1;" : "+f"(value) : "f"(factor));
}

template <int chains>
__device__ __forceinline__ void multiplyAndAdd(float* y, long long rounds) {
  const float factor = 1.0F / (2 + threadIdx.x);
  float values[chains];
  REPEAT(chains) values[i] = i;
  EACH_ROUND REPEAT(128) fma(values[i % chains], factor);
  REPEAT(chains) keep(y, values[i]);
}

KERNEL(issue) { multiplyAndAdd<8>(y, rounds); }
KERNEL(arithmetic) { multiplyAndAdd<1>(y, rounds); }

KERNEL(shared_load) {
  auto* words = reinterpret_cast<volatile unsigned*>(shared);
  unsigned address = sharedAt(4 * threadIdx.x);
  words[threadIdx.x] = address;
  EACH_ROUND REPEAT(32) asm volatile("ld.volatile.shared.u32 %0, [%0];" : "+r"(address));
  keep(y, address);
}

KERNEL(shared_pass) {
  reinterpret_cast<float4*>(shared)[threadIdx.x] = make_float4(1, 2, 3, 4);
  float a = 0, b = 0, c = 0, d = 0;
  EACH_ROUND REPEAT(32) {
    asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(a), "=f"(b), "=f"(c), "=f"(d)
                 : "r"(sharedAt(16 * threadIdx.x))
                 : "memory");
  }
  keep(y, a + b + c + d);
}

KERNEL(shuffle) {
  float value = threadIdx.x;
  EACH_ROUND REPEAT(32) value = __shfl_xor_sync(~0U, value, 1 + i % 16);
  keep(y, value);
}

// Each load's zero goes into the next one's address. A call goes on from where the last one stopped, and an odd stride
// reaches every line before it repeats one.
template <unsigned lines>
__device__ __forceinline__ void walk(char* memory, long long rounds) {
  auto* words = reinterpret_cast<unsigned*>(memory);
  unsigned line = words[1];
  EACH_ROUND {
    unsigned zero;
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(zero) : "l"(__cvta_generic_to_global(words + 32LL * line)));
    line = (line + zero + 97) % lines;
  }
  __syncwarp();
  words[1] = line;
}

KERNEL(cached_load) { walk<(1 << 13)>(memory, rounds); }
KERNEL(memory_load) { walk<MEMORY_BYTES / 128>(memory, rounds); }

KERNEL(block_barrier) { EACH_ROUND REPEAT(8) __syncthreads(); }

KERNEL(signal) {
  if (threadIdx.x != 0) return;
  EACH_ROUND asm volatile("red.relaxed.gpu.global.add.u64 [%0], 1;" ::"l"(__cvta_generic_to_global(memory)) : "memory");
}

KERNEL(nothing) {}

// As a persistent kernel does with its weights.
KERNEL(fill_shared) {
  constexpr int kPieces = (48 << 10) / 16;
  auto* pieces = reinterpret_cast<float4*>(shared);
  for (int i = threadIdx.x; i < kPieces; i += blockDim.x) {
    pieces[i] = reinterpret_cast<const float4*>(memory)[blockIdx.x * kPieces + i];
  }
  __syncthreads();
  keep(y, pieces[kPieces - 1 - threadIdx.x].x);
}

#if __CUDA_ARCH__ >= 800
template <int chains>
__device__ __forceinline__ void multiplyTiles(float* y, long long rounds) {
  const unsigned operand = 0x2c002c00 + threadIdx.x;
  float sums[chains][4] = {};
  EACH_ROUND REPEAT(32) {
    float* sum = sums[i % chains];
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, "
        "{%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(operand + i % chains));
  }
  REPEAT(4 * chains) keep(y, sums[i / 4][i % 4]);
}

KERNEL(mma) { multiplyTiles<1>(y, rounds); }
KERNEL(mma_issue) { multiplyTiles<4>(y, rounds); }

// The exchange of the grid schedule: every block writes its share of `bytes`, and then copies them all.
template <int bytes>
__device__ __forceinline__ void exchange(char* memory, float* y, long long rounds) {
  const size_t counter = __cvta_generic_to_global(memory);
  EACH_ROUND {
    char* mirror = memory + 128 + round % 2 * bytes;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes / 2; i += gridDim.x * blockDim.x) {
      reinterpret_cast<short*>(mirror)[i] = round;
    }
    __syncthreads();
    if (threadIdx.x == blockDim.x - 1) {
      asm volatile("red.release.gpu.global.add.u64 [%0], 1;" ::"l"(counter) : "memory");
      long long seen;
      do {
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(counter) : "memory");
      } while (seen < (round + 1LL) * gridDim.x);
    }
    __syncthreads();
    for (int i = 16 * threadIdx.x; i < bytes; i += 16 * blockDim.x) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(sharedAt(i)),
                   "l"(__cvta_generic_to_global(mirror + i))
                   : "memory");
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  }
  keep(y, *reinterpret_cast<float*>(shared));
}

KERNEL(narrow_exchange) { exchange<1024>(memory, y, rounds); }
KERNEL(wide_exchange) { exchange<(48 << 10)>(memory, y, rounds); }
#endif

#if __CUDA_ARCH__ >= 900
KERNEL(cluster_barrier) {
  EACH_ROUND asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" :: : "memory");
}

// The exchange of the cluster schedule: each thread stores `values` halves in every block.
template <int values>
__device__ __forceinline__ void broadcast(long long rounds) {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
  EACH_ROUND {
    REPEAT(8 * values) {
      const unsigned own = sharedAt(2 * ((i / 8 * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x));
      asm volatile(
          "{ .reg .u32 theirs; mapa.shared::cluster.u32 theirs, %0, %1; st.shared::cluster.u16 [theirs], %2; }" ::"r"(
              own),
          "r"(i % 8), "h"((unsigned short)round)
          : "memory");
    }
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
  }
}

KERNEL(cluster_release) { broadcast<1>(rounds); }
KERNEL(remote_store) { broadcast<8>(rounds); }
#endif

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

// The exchange of the grid schedule, for blocks of 256 threads. A packet is a word and the round's tag. Every block
// posts its share of a mailbox, and then polls all of it.
template <int bytes>
__device__ __forceinline__ void exchange(char* memory, float* y, long long rounds) {
  constexpr int kThreads = 256, kPieces = bytes / 16, kLoads = kPieces / kThreads;
  const int share = kPieces / gridDim.x + (blockIdx.x < kPieces % gridDim.x);
  const int first = kPieces / gridDim.x * blockIdx.x + min(blockIdx.x, kPieces % gridDim.x);
  auto* words = reinterpret_cast<uint2*>(shared);
  REPEAT(kLoads) words[i * kThreads + threadIdx.x] = {};
  __syncthreads();
  EACH_ROUND {
    const size_t mailbox = __cvta_generic_to_global(memory + round % 2 * bytes);
    const unsigned tag = round + 1;
    const unsigned long long packet = (unsigned long long)tag << 32 | words[kPieces - 1 - threadIdx.x].x;
    __syncthreads();
    for (int i = threadIdx.x; i < share; i += kThreads) {
      asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %1};" ::"l"(mailbox + 16 * (first + i)), "l"(packet)
                   : "memory");
    }
    unsigned long long low[kLoads] = {}, high[kLoads] = {};
    for (bool isWhole = false; !isWhole;) {
      REPEAT(kLoads) {
        if (low[i] >> 32 == tag && high[i] >> 32 == tag) continue;
        asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];"
                     : "=l"(low[i]), "=l"(high[i])
                     : "l"(mailbox + 16 * (i * kThreads + threadIdx.x))
                     : "memory");
      }
      isWhole = true;
      REPEAT(kLoads) isWhole &= low[i] >> 32 == tag && high[i] >> 32 == tag;
    }
    REPEAT(kLoads) words[i * kThreads + threadIdx.x] = {(unsigned)low[i], (unsigned)high[i]};
    __syncthreads();
  }
  keep(y, words[0].y);
}

KERNEL(narrow_exchange) { exchange<(4 << 10)>(memory, y, rounds); }
KERNEL(wide_exchange) { exchange<(32 << 10)>(memory, y, rounds); }
#endif

// NVRTC 12.0 lacks `st.async`.
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ > 0)
__device__ __forceinline__ void meetCluster() {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

// The exchange of the cluster schedule, for 8 blocks of 256 threads. Each sends `piece` bytes to every other, whose
// mbarrier counts them. Rounds take two buffers and two mbarriers in turn.
template <int piece>
__device__ __forceinline__ void broadcast(long long rounds) {
  constexpr int kBlocks = 8, kThreads = 256, kStores = piece / 16, kBytes = kBlocks * piece;
  constexpr int kExpected = kBytes - piece;
  if (threadIdx.x < 2)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(sharedAt(8 * threadIdx.x)) : "memory");
  meetCluster();
  EACH_ROUND {
    const unsigned meter = sharedAt(round % 2 * 8), buffer = sharedAt(128 + round % 2 * kBytes + blockIdx.x * piece);
    __syncthreads();
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(meter), "r"(kExpected) : "memory");
    }
    for (int i = threadIdx.x; i < (kBlocks - 1) * kStores; i += kThreads) {
      asm volatile(
          "{ .reg .u32 to, meter; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 meter, %1, %2; "
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %3, %3, %3}, [meter]; }" ::"r"(
              buffer + i % kStores * 16),
          "r"(meter), "r"((blockIdx.x + 1 + i / kStores) % kBlocks), "r"(round)
          : "memory");
    }
    for (unsigned hasEnded = 0; !hasEnded;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; "
          "}"
          : "=r"(hasEnded)
          : "r"(meter), "r"(round / 2 % 2)
          : "memory");
    }
  }
  meetCluster();
}

KERNEL(cluster_trip) { broadcast<32>(rounds); }
KERNEL(remote_sector) { broadcast<(2 << 10)>(rounds); }
#endif

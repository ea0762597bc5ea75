// Stored, in f32, scheduled for sm_80. Written by rnnc.
// The plan at the end says which kernels to launch, for any number of steps and sequences.

#define RNNC_INLINE static __device__ __forceinline__

namespace rnnc {

template <typename T>
RNNC_INLINE T least(T a, T b) { return a < b ? a : b; }

template <typename T>
RNNC_INLINE T greatest(T a, T b) { return a > b ? a : b; }

RNNC_INLINE float from_bits(unsigned bits) { return __uint_as_float(bits); }

RNNC_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }

RNNC_INLINE float ex2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

RNNC_INLINE float rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

RNNC_INLINE float shuffle_xor(float x, int mask) { return __shfl_xor_sync(0xffffffffu, x, mask); }

RNNC_INLINE void signal(long long* counter) {
  asm volatile("red.release.gpu.global.add.u64 [%0], 1;" :: "l"(__cvta_generic_to_global(counter)) : "memory");
}

RNNC_INLINE void await(const long long* counter, long long count) {
  long long seen;
  do {
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(__cvta_generic_to_global(counter)) : "memory");
  } while (seen < count);
}

RNNC_INLINE void copy_4(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               :: "r"((unsigned)__cvta_generic_to_shared(shared)), "l"(__cvta_generic_to_global(global)) : "memory");
#else
  *(float*)shared = *(const float*)global;
#endif
}

RNNC_INLINE void copy_16(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :: "r"((unsigned)__cvta_generic_to_shared(shared)), "l"(__cvta_generic_to_global(global)) : "memory");
#else
  *(uint4*)shared = *(const uint4*)global;
#endif
}

RNNC_INLINE void end_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

RNNC_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

template <int pending>
RNNC_INLINE void await_older_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");
#endif
}

RNNC_INLINE float tanh(float v) {
  const float small = rnnc::ex2(-2.88539008f * ::fabsf(v));
  const float far = ::copysignf(1.0f - 2.0f * small * rnnc::rcp(1.0f + small), v);
  const float s = v * v;
  const float near = v + v * s * (-0.333333333f + s * (0.133333333f + s * (-0.0539682540f + s * 0.0218694885f)));
  return s < 0.09f ? near : far;
}

}  // namespace rnnc

// Packs the weights of a product by warps.
extern "C" __global__ void __launch_bounds__(256, 1) pack_h(
    float* packed,
    const float* tensor1) {
  const long long index = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (index < 1024) {
    const long long packed_row = index / 256 * 8 + (int)(index / 16 % 8);
    const int k = (int)(index / 128 % 2) * 16 + (int)(index % 16);
    const long long unit = packed_row / 8 * 8 + (int)(packed_row % 8);
    packed[index] = tensor1[unit * 32 + k];
  }
}

// Every step of a recurrence. 2 blocks take 8 sequences and keep the weights on the chip.
extern "C" __global__ void __launch_bounds__(64, 1) scan_grid_h(
    long long copies,
    const float4* packed_weights,
    long long batch,
    const long long* lengths,
    long long steps,
    long long begin,
    long long end,
    const float* x,
    float* h_state,
    float* h_operand_mirror,
    long long* counters,
    float* y) {
  extern __shared__ __align__(16) char shared_memory[];
  const long long group = (long long)blockIdx.x / 2;
  const int rank = (int)((long long)blockIdx.x % 2);
  float* const x_ahead = (float*)(shared_memory + 2304);
  const int lane = (int)threadIdx.x % 32;
  const int warp = (int)threadIdx.x / 32;
  float* const h_operand = (float*)(shared_memory + 0);
  long long signals[1] = {};
  long long mirror[1] = {};
  signals[0] = 0;
  mirror[0] = 0;
  float4 weights[2] = {};
  const int tile = rank * 2 + warp;
  #pragma unroll
  for (int k = 0; k < 2; ++k) {
    weights[k] = packed_weights[(tile * 2 + k) * 32 + lane];
  }
  for (long long first = group * 8; first < batch; first += copies * 8) {
    const int rows = (int)rnnc::least<long long>(batch - first, 8);
    long long length[2] = {};
    #pragma unroll
    for (int r = 0; r < 2; ++r) {
      long long at;
      if (lengths != nullptr) {
        const long long given = lengths[first + rnnc::least<int>(lane % 4 * 2 + r, rows - 1)];
        at = steps < given ? -1 : given;
      } else {
        at = steps;
      }
      length[r] = at;
    }
    long long longest[1] = {};
    longest[0] = 0;
    for (int row = 0; row < 8; ++row) {
      long long at;
      if (lengths != nullptr) {
        const long long given = lengths[first + rnnc::least<int>(row, rows - 1)];
        at = steps < given ? -1 : given;
      } else {
        at = steps;
      }
      longest[0] = rnnc::greatest<long long>(longest[0], at);
    }
    const long long stop = rnnc::least<long long>(rnnc::greatest<long long>(longest[0], begin), end);
    const long long count = stop - begin;
    float h[2] = {};
    for (int step = 0; step < 2; ++step) {
      if (step < count) {
        const long long later = begin + step;
        #pragma unroll
        for (int e = 0; e < 2; ++e) {
          const int row = lane % 4 * 2 + e;
          const int unit = tile * 8 + lane / 4;
          const int sequence = rnnc::least<int>(row, rows - 1);
          rnnc::copy_4(&x_ahead[(step * 2 + e) * 64 + (int)threadIdx.x], &x[(later * batch + first) * 32 + (sequence * 32 + unit)]);
        }
      }
    }
    #pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int row = lane % 4 * 2 + e;
      const int unit = tile * 8 + lane / 4;
      const int sequence = rnnc::least<int>(row, rows - 1);
      float v;
      if (row < rows) {
        v = h_state[first * 32 + (sequence * 32 + unit)];
      } else {
        v = 0.0f;
      }
      h[e] = v;
    }
    #pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int row = lane % 4 * 2 + e;
      const int unit = tile * 8 + lane / 4;
      const int sequence = rnnc::least<int>(row, rows - 1);
      float v;
      if (row < rows) {
        v = h_state[first * 32 + (sequence * 32 + unit)];
      } else {
        v = 0.0f;
      }
      h_operand_mirror[group * 608 + (int)(mirror[0] % 2) * 288 + (row * 36 + unit)] = v;
    }
    __syncthreads();  // The whole block has written before one thread signals for it.
    if ((int)threadIdx.x == 63) {
      rnnc::signal(&counters[group * 304]);
    }
    signals[0] = signals[0] + 2;
    if ((int)threadIdx.x == 63) {
      rnnc::await(&counters[group * 304], signals[0]);
    }
    __syncthreads();  // Every block has signalled before any thread copies.
    const long long at = group * 608 + (int)(mirror[0] % 2) * 288;
    for (int i = (int)threadIdx.x * 4; i < 288; i += 256) {
      rnnc::copy_16(&h_operand[i], &h_operand_mirror[at + i]);
    }
    rnnc::await_copies();  // This thread's copies have arrived.
    __syncthreads();  // h_operand is complete before other threads read.
    mirror[0] = 1 - (int)(mirror[0] % 2);
    // The time loop.
    for (long long step = 0; step < count; ++step) {
      const long long time = begin + step;
      const int parity = (int)(step % 2);
      float h_operand_out[2] = {};
      float y_out[2] = {};
      float sums[2] = {};
      float own_sums[8] = {};
      #pragma unroll
      for (int i = 0; i < 8; ++i) {
        own_sums[i] = 0.0f;
      }
      const int operand_at = parity * 288 + lane % 4 * 4;
      #pragma unroll
      for (int k = 0; k < 2; ++k) {
        float4 pieces[1] = {};
        pieces[0] = weights[k];
        #pragma unroll
        for (int r = 0; r < 8; ++r) {
          const float4 input = *(const float4*)&h_operand[operand_at + r * 36 + k * 16];
          const float4 w = pieces[0];
          const float v = rnnc::fma(w.w, input.w, rnnc::fma(w.z, input.z, rnnc::fma(w.y, input.y, rnnc::fma(w.x, input.x, own_sums[r]))));
          own_sums[r] = v;
        }
      }
      const bool keeps_lower = lane / 2 % 2 == 0;
      #pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float v = own_sums[r];
        const float v_2 = own_sums[r + 4];
        const float v_3 = rnnc::shuffle_xor(keeps_lower ? v_2 : v, 2);
        own_sums[r] = (keeps_lower ? v : v_2) + v_3;
      }
      const bool keeps_lower_2 = lane % 2 == 0;
      #pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float v = own_sums[r];
        const float v_4 = own_sums[r + 2];
        const float v_5 = rnnc::shuffle_xor(keeps_lower_2 ? v_4 : v, 1);
        own_sums[r] = (keeps_lower_2 ? v : v_4) + v_5;
      }
      #pragma unroll
      for (int e = 0; e < 2; ++e) {
        sums[e] = own_sums[e];
      }
      #pragma unroll
      for (int e = 0; e < 2; ++e) {
        const bool active = time < (e == 0 ? length[0] : length[1]);
        const float h_next = rnnc::tanh(x_ahead[(parity * 2 + e) * 64 + (int)threadIdx.x] + sums[e]);  // line 5
        const float v = active ? h_next : h[e];
        y_out[e] = active ? h_next : 0.0f;
        h[e] = v;
        h_operand_out[e] = v;
      }
      #pragma unroll
      for (int e = 0; e < 2; ++e) {
        const int row = lane % 4 * 2 + e;
        const int unit = tile * 8 + lane / 4;
        h_operand_mirror[group * 608 + (int)(mirror[0] % 2) * 288 + (row * 36 + unit)] = h_operand_out[e];
      }
      __syncthreads();  // The whole block has written before one thread signals for it.
      if ((int)threadIdx.x == 63) {
        rnnc::signal(&counters[group * 304]);
      }
      #pragma unroll
      for (int e = 0; e < 2; ++e) {
        const int row = lane % 4 * 2 + e;
        const int unit = tile * 8 + lane / 4;
        const int sequence = rnnc::least<int>(row, rows - 1);
        if (row < rows) {
          y[(time * batch + first) * 32 + (sequence * 32 + unit)] = y_out[e];
        }
      }
      signals[0] = signals[0] + 2;
      if ((int)threadIdx.x == 63) {
        rnnc::await(&counters[group * 304], signals[0]);
      }
      __syncthreads();  // Every block has signalled before any thread copies.
      const long long at_2 = group * 608 + (int)(mirror[0] % 2) * 288;
      for (int i = (int)threadIdx.x * 4; i < 288; i += 256) {
        rnnc::copy_16(&h_operand[(1 - parity) * 288 + i], &h_operand_mirror[at_2 + i]);
      }
      rnnc::end_copies();
      if (step + 2 < count) {
        const long long later = begin + (step + 2);
        #pragma unroll
        for (int e = 0; e < 2; ++e) {
          const int row = lane % 4 * 2 + e;
          const int unit = tile * 8 + lane / 4;
          const int sequence = rnnc::least<int>(row, rows - 1);
          rnnc::copy_4(&x_ahead[((int)((step + 2) % 2) * 2 + e) * 64 + (int)threadIdx.x], &x[(later * batch + first) * 32 + (sequence * 32 + unit)]);
        }
      }
      rnnc::await_older_copies<0>();  // This thread's copies have arrived.
      __syncthreads();  // h_operand is complete before other threads read.
      mirror[0] = 1 - (int)(mirror[0] % 2);
    }
    #pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int row = lane % 4 * 2 + e;
      const int unit = tile * 8 + lane / 4;
      const int sequence = rnnc::least<int>(row, rows - 1);
      const long long at_3 = e == 0 ? length[0] : length[1];
      if (row < rows) {
        h_state[first * 32 + (sequence * 32 + unit)] = at_3 < 0 ? rnnc::from_bits(0x7fc00000u) : h[e];
      }
    }
    // The steps past the longest sequence are only zeroed.
    for (long long time = rnnc::least<long long>(length[0], length[1]) < 0 ? begin : stop; time < end; ++time) {
      #pragma unroll
      for (int e = 0; e < 2; ++e) {
        const int row = lane % 4 * 2 + e;
        const int unit = tile * 8 + lane / 4;
        const int sequence = rnnc::least<int>(row, rows - 1);
        const bool v = (e == 0 ? length[0] : length[1]) < 0;
        if ((v ? begin : stop) < time + 1) {
          if (row < rows) {
            y[(time * batch + first) * 32 + (sequence * 32 + unit)] = v ? rnnc::from_bits(0x7fc00000u) : 0.0f;
          }
        }
      }
    }
  }
}

/* rnnc plan, version 4
{
  "cell": "Stored",
  "sizes": {},
  "precision": "f32",
  "tensors": [
    {"name": "x", "role": "input", "shape": [32], "per_step": true},
    {"name": "R", "role": "param", "shape": [32, 32], "initializer": "xavier"},
    {"name": "h", "role": "state", "shape": [32]},
    {"name": "y", "role": "output", "shape": [32], "per_step": true}
  ],
  "packings": [
    {"name": "grid", "bytes": 4096, "prepare": [
      {"launch": "pack_h", "blocks": 4, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "tensor1"]}
    ]}
  ],
  "variants": [
    {"schedule": "grid", "packing": "grid", "min_arch": 80, "shared_bytes": 3328, "min_multiprocessors": 2, "measure": [
      {"set": "v0", "op": "add", "left": "batch", "right": 7},
      {"set": "v1", "op": "div", "left": "v0", "right": 8},
      {"set": "v2", "op": "min", "left": "v1", "right": 128},
      {"set": "v3", "op": "mul", "left": "v2", "right": 2432},
      {"set": "v4", "op": "max", "left": 0, "right": "v3"},
      {"set": "v5", "op": "add", "left": "v4", "right": 255},
      {"set": "v6", "op": "div", "left": "v5", "right": 256},
      {"set": "v7", "op": "mul", "left": "v6", "right": 256},
      {"set": "scratch_bytes", "op": "add", "left": "v7", "right": 0}
    ], "run": [
      {"set": "v0", "op": "max", "left": "batch", "right": 1},
      {"set": "v1", "op": "div", "left": 1073741824, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "add", "left": "batch", "right": 7},
      {"set": "v5", "op": "div", "left": "v4", "right": 8},
      {"set": "v6", "op": "min", "left": "v5", "right": 128},
      {"for": "done7", "begin": 0, "end": "steps", "step": "chunk3", "body": [
        {"set": "v8", "op": "add", "left": "done7", "right": "chunk3"},
        {"set": "end9", "op": "min", "left": "v8", "right": "steps"},
        {"set": "v10", "op": "div", "left": "multiprocessors", "right": 2},
        {"set": "copies11", "op": "min", "left": "v6", "right": "v10"},
        {"set": "v12", "op": "mul", "left": "copies11", "right": 2432},
        {"clear": "scratch", "bytes": "v12"},
        {"set": "v13", "op": "add", "left": "scratch", "right": 128},
        {"set": "v14", "op": "mul", "left": "copies11", "right": 2},
        {"launch": "scan_grid_h", "blocks": "v14", "threads": 64, "shared_bytes": 3328, "cooperative": true, "arguments": ["copies11", "packed", "batch", "lengths", "steps", "done7", "end9", "tensor0", "tensor2", "v13", "scratch", "tensor3"]}
      ]}
    ]}
  ]
}
*/

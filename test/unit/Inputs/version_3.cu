// Stored, V = 5, I = 3, H = 4, in int8, scheduled for sm_80. Written by rnnc.
// The plan at the end says which kernels to launch, for any number of steps and sequences.

#define RNNC_INLINE static __device__ __forceinline__

namespace rnnc {

template <typename T>
RNNC_INLINE T least(T a, T b) { return a < b ? a : b; }

template <typename T>
RNNC_INLINE T greatest(T a, T b) { return a > b ? a : b; }

template <typename T>
RNNC_INLINE T* global(long long at) { return (T*)__cvta_global_to_generic(at); }

RNNC_INLINE float from_bits(unsigned bits) { return __uint_as_float(bits); }

// Never fused with a product, which would make a * a - b * b negative for equal a and b.
RNNC_INLINE float sub(float a, float b) { return __fsub_rn(a, b); }

RNNC_INLINE float ex2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

RNNC_INLINE float rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

RNNC_INLINE float min(float a, float b) { return a < b || a != a ? a : b; }

RNNC_INLINE float max(float a, float b) { return a > b || a != a ? a : b; }

RNNC_INLINE float abs(float x) { return ::fabsf(x); }

RNNC_INLINE float tanh(float x) {
  const float small = rnnc::ex2(-2.88539008f * ::fabsf(x));
  const float far = ::copysignf(1.0f - 2.0f * small * rnnc::rcp(1.0f + small), x);
  const float s = x * x;
  const float near = x + x * s * (-0.333333333f + s * (0.133333333f + s * (-0.0539682540f + s * 0.0218694885f)));
  return s < 0.09f ? near : far;
}

RNNC_INLINE unsigned short to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
#endif
}

// The bf16 that the lowest byte stands for.
RNNC_INLINE unsigned widen(unsigned bytes, float scale) { return rnnc::to_bf16((signed char)bytes * scale); }

RNNC_INLINE unsigned widen_2(unsigned bytes, float scale) {
  return rnnc::widen(bytes, scale) | rnnc::widen(bytes >> 8, scale) << 16;
}

RNNC_INLINE uint4 widen_8(uint2 bytes, float even, float odd) {
  return {rnnc::widen_2(bytes.x, even), rnnc::widen_2(bytes.x >> 16, odd), rnnc::widen_2(bytes.y, even),
          rnnc::widen_2(bytes.y >> 16, odd)};
}

RNNC_INLINE float shuffle_xor(float x, int mask) { return __shfl_xor_sync(0xffffffffu, x, mask); }

RNNC_INLINE uint2 ldmatrix(const void* row) {
  uint2 b;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(b.x), "=r"(b.y)
               : "r"((unsigned)__cvta_generic_to_shared(row))
               : "memory");
  return b;
}

RNNC_INLINE void copy_4(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               :: "r"((unsigned)__cvta_generic_to_shared(shared)), "l"(__cvta_generic_to_global(global)) : "memory");
#else
  *(float*)shared = *(const float*)global;
#endif
}

RNNC_INLINE void end_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int pending>
RNNC_INLINE void await_older_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");
#endif
}

RNNC_INLINE void mma_bf16(float* sums, uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  __trap();  // The plan does not launch this kernel on such a device.
#endif
}

}  // namespace rnnc

// Finds the scales of a product. A warp takes a row.
extern "C" __global__ void __launch_bounds__(256, 1) scale_W_product(
    float* scales,
    const float* tensor3) {
  const long long packed_row = (long long)blockIdx.x * 8 + (int)threadIdx.x / 32;
  if (packed_row < 4) {
    float own[1] = {};
    own[0] = 0.0f;
    for (int column = (int)threadIdx.x % 32; column < 8; column += 32) {
      const int k = (int)((packed_row * 8 + column) % 8);
      const int unit = (int)((packed_row * 8 + column) / 8 % 4);
      float v;
      if (k < 3) {
        v = tensor3[unit * 3 + k];
      } else {
        v = 0.0f;
      }
      own[0] = rnnc::max(own[0], rnnc::abs(v));
    }
    const float v = own[0];
    const float v_2 = rnnc::shuffle_xor(v, 16);
    const float v_3 = rnnc::max(v, v_2);
    const float v_4 = rnnc::shuffle_xor(v_3, 8);
    const float v_5 = rnnc::max(v_3, v_4);
    const float v_6 = rnnc::shuffle_xor(v_5, 4);
    const float v_7 = rnnc::max(v_5, v_6);
    const float v_8 = rnnc::shuffle_xor(v_7, 2);
    const float v_9 = rnnc::max(v_7, v_8);
    const float v_10 = rnnc::shuffle_xor(v_9, 1);
    const float v_11 = rnnc::max(v_9, v_10);
    if ((int)threadIdx.x % 32 == 0) {
      scales[packed_row] = (v_11 + rnnc::sub(v_11, v_11)) / 127.0f;
    }
  }
}

// Packs the weights of a product by rows.
extern "C" __global__ void __launch_bounds__(256, 1) pack_W_product(
    signed char* packed,
    const float* tensor3,
    const float* scales) {
  const long long index = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (index < 32) {
    const int k = (int)(index % 8);
    const int unit = (int)(index / 8 % 4);
    float v;
    if (k < 3) {
      v = tensor3[unit * 3 + k];
    } else {
      v = 0.0f;
    }
    const float scale = scales[index / 8];
    const float steps = (float)(scale > 0.0f) != 0.0f ? v / scale : 0.0f;
    packed[index] = (signed char)::rintf(rnnc::max(rnnc::min(steps, 127.0f), -127.0f));
  }
}

// Finds the scales of a product. A warp takes a row.
extern "C" __global__ void __launch_bounds__(256, 1) scale_h(
    float* scales,
    const float* tensor4) {
  const long long packed_row = (long long)blockIdx.x * 8 + (int)threadIdx.x / 32;
  if (packed_row < 16) {
    float own[1] = {};
    own[0] = 0.0f;
    for (int column = (int)threadIdx.x % 32; column < 16; column += 32) {
      const int k = (int)((packed_row * 16 + column) % 16);
      const int unit = (int)((packed_row * 16 + column) / 16 % 16);
      float v;
      if (unit < 4 && k < 4) {
        v = tensor4[unit * 4 + k];
      } else {
        v = 0.0f;
      }
      own[0] = rnnc::max(own[0], rnnc::abs(v));
    }
    const float v = own[0];
    const float v_2 = rnnc::shuffle_xor(v, 16);
    const float v_3 = rnnc::max(v, v_2);
    const float v_4 = rnnc::shuffle_xor(v_3, 8);
    const float v_5 = rnnc::max(v_3, v_4);
    const float v_6 = rnnc::shuffle_xor(v_5, 4);
    const float v_7 = rnnc::max(v_5, v_6);
    const float v_8 = rnnc::shuffle_xor(v_7, 2);
    const float v_9 = rnnc::max(v_7, v_8);
    const float v_10 = rnnc::shuffle_xor(v_9, 1);
    const float v_11 = rnnc::max(v_9, v_10);
    if ((int)threadIdx.x % 32 == 0) {
      scales[packed_row] = (v_11 + rnnc::sub(v_11, v_11)) / 127.0f;
    }
  }
}

// Packs the weights of a product as mma fragments.
extern "C" __global__ void __launch_bounds__(256, 1) pack_h(
    signed char* packed,
    const float* tensor4,
    const float* scales) {
  const long long index = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (index < 256) {
    const int unit = (int)(index / 2 / 2 / 2 / 4 % 8) + (int)(index / 2 % 2) * 8;
    const int k = ((int)(index / 2 / 2 / 2 % 4) + (int)(index / 2 / 2 % 2) * 4) * 2 + (int)(index % 2);
    float v;
    if (unit < 4 && k < 4) {
      v = tensor4[unit * 4 + k];
    } else {
      v = 0.0f;
    }
    const float scale = scales[index / 256 * 16 + ((int)(index / 32 % 8) + (int)(index / 2 % 2) * 8)];
    const float steps = (float)(scale > 0.0f) != 0.0f ? v / scale : 0.0f;
    packed[index] = (signed char)::rintf(rnnc::max(rnnc::min(steps, 127.0f), -127.0f));
  }
}

// Widens the weights of a product for cuBLAS.
extern "C" __global__ void __launch_bounds__(256, 1) widen_W_product(
    const uint2* packed_weights,
    const float* scales,
    uint4* widened) {
  const long long piece = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (piece < 4) {
    const float v = scales[piece * 8 / 8];
    widened[piece] = rnnc::widen_8(packed_weights[piece], v, v);
  }
}

// Work outside every recurrence. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) map_W_product(
    long long begin,
    long long batch,
    const long long* lengths,
    long long steps,
    const float* x,
    unsigned short* x_operand) {
  const long long row = (long long)blockIdx.x;
  const long long time = begin + row / batch;
  const long long sequence = row % batch;
  for (int unit = (int)threadIdx.x; unit < 3; unit += 32) {
    const float v = x[time * batch * 3 + (sequence * 3 + unit)];
    x_operand[row * 8 + unit] = rnnc::to_bf16(v + rnnc::sub(v, v));
  }
}

// Work outside every recurrence. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) map_W_product_11(
    long long begin,
    long long batch,
    const long long* lengths,
    long long steps,
    const float* products,
    const long long* token,
    const float* table,
    float* W_product_) {
  const long long row = (long long)blockIdx.x;
  const long long time = begin + row / batch;
  const long long sequence = row % batch;
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    const long long token_2 = token[time * batch + sequence];
    const float v = products[row * 8 + unit];
    float entry;
    if (-1 < token_2 && token_2 < 5) {
      entry = table[token_2 * 4 + unit];
    } else {
      entry = rnnc::from_bits(0x7fc00000u);
    }
    W_product_[time * batch * 16 + (sequence * 16 + unit)] = v + entry;
  }
}

// Every step of a recurrence. A block takes 8 sequences and keeps the weights on the chip.
extern "C" __global__ void __launch_bounds__(32, 1) scan_block_h(
    const uint2* packed_weights,
    const float* scales,
    long long batch,
    const long long* lengths,
    long long steps,
    long long begin,
    long long end,
    const float* W_product_,
    float* h_state,
    float* y) {
  extern __shared__ __align__(16) char shared_memory[];
  const long long group = (long long)blockIdx.x;
  float* const W_product_ahead_ = (float*)(shared_memory + 768);
  const int lane = (int)threadIdx.x % 32;
  unsigned short* const h_operand = (unsigned short*)(shared_memory + 0);
  for (int i = (int)threadIdx.x; i < 192; i += 32) {
    h_operand[i / 12 / 8 * 192 + i / 12 % 8 * 24 + 4 + i % 12] = rnnc::to_bf16(0.0f + rnnc::sub(0.0f, 0.0f));
  }
  uint4 weights[1] = {};
  const uint4 v = rnnc::widen_8(packed_weights[lane], scales[lane * 8 / 256 * 16 + (lane * 8 / 32 % 8 + lane * 8 / 2 % 2 * 8)], scales[(lane * 8 + 2) / 256 * 16 + ((lane * 8 + 2) / 32 % 8 + (lane * 8 + 2) / 2 % 2 * 8)]);
  weights[0] = v;
  const long long first = group * 8;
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
  float h[4] = {};
  for (int step = 0; step < 4; ++step) {
    if (step < count) {
      const long long later = begin + step;
      #pragma unroll
      for (int e = 0; e < 4; ++e) {
        const int row = lane % 4 * 2 + e % 2;
        const int unit = rnnc::least<int>(lane / 4 + e / 2 * 8, 3);
        const int sequence = rnnc::least<int>(row, rows - 1);
        rnnc::copy_4(&W_product_ahead_[(step % 4 * 4 + e) * 32 + (int)threadIdx.x], &W_product_[(later * batch + first) * 16 + (sequence * 16 + unit)]);
      }
    }
    rnnc::end_copies();
  }
  #pragma unroll
  for (int e = 0; e < 4; ++e) {
    const int row = lane % 4 * 2 + e % 2;
    const int unit = rnnc::least<int>(lane / 4 + e / 2 * 8, 3);
    const int sequence = rnnc::least<int>(row, rows - 1);
    float v_2;
    if (lane / 4 + e / 2 * 8 < 4 && row < rows) {
      v_2 = h_state[first * 4 + (sequence * 4 + unit)];
    } else {
      v_2 = 0.0f;
    }
    h[e] = v_2;
  }
  #pragma unroll
  for (int e = 0; e < 4; ++e) {
    const int row = lane % 4 * 2 + e % 2;
    const int unit = rnnc::least<int>(lane / 4 + e / 2 * 8, 3);
    const int sequence = rnnc::least<int>(row, rows - 1);
    float v_3;
    if (lane / 4 + e / 2 * 8 < 4 && row < rows) {
      v_3 = h_state[first * 4 + (sequence * 4 + unit)];
    } else {
      v_3 = 0.0f;
    }
    if (lane / 4 + e / 2 * 8 < 4) {
      h_operand[row * 24 + unit] = rnnc::to_bf16(v_3 + rnnc::sub(v_3, v_3));
    }
  }
  __syncthreads();  // h_operand is complete before other threads read.
  // The time loop.
  for (long long step = 0; step < count; ++step) {
    const long long time = begin + step;
    const int parity = (int)(step % 2);
    rnnc::await_older_copies<3>();  // This step's inputs have arrived.
    float h_operand_out[4] = {};
    float y_out[4] = {};
    float sums[4] = {};
    float own_sums[4] = {};
    #pragma unroll
    for (int i = 0; i < 4; ++i) {
      own_sums[i] = 0.0f;
    }
    const int operand_at = parity * 192 + lane % 8 * 24 + lane / 8 % 2 * 8;
    const uint2 input = rnnc::ldmatrix(&h_operand[operand_at]);
    rnnc::mma_bf16(&own_sums[0], weights[0], input);
    #pragma unroll
    for (int e = 0; e < 4; ++e) {
      sums[e] = own_sums[e];
    }
    #pragma unroll
    for (int e = 0; e < 4; ++e) {
      const bool active = time < (e % 2 == 0 ? length[0] : length[1]);
      const float h_next = rnnc::tanh(W_product_ahead_[((int)(step % 4) * 4 + e) * 32 + (int)threadIdx.x] + sums[e]);  // line 10
      const float v_4 = active ? h_next : h[e];
      y_out[e] = active ? h_next : 0.0f;
      h[e] = v_4;
      h_operand_out[e] = v_4;
    }
    #pragma unroll
    for (int e = 0; e < 4; ++e) {
      const int row = lane % 4 * 2 + e % 2;
      const int unit = rnnc::least<int>(lane / 4 + e / 2 * 8, 3);
      const float v_5 = h_operand_out[e];
      if (lane / 4 + e / 2 * 8 < 4) {
        h_operand[(1 - parity) * 192 + (row * 24 + unit)] = rnnc::to_bf16(v_5 + rnnc::sub(v_5, v_5));
      }
    }
    #pragma unroll
    for (int e = 0; e < 4; ++e) {
      const int row = lane % 4 * 2 + e % 2;
      const int unit = rnnc::least<int>(lane / 4 + e / 2 * 8, 3);
      const int sequence = rnnc::least<int>(row, rows - 1);
      if (lane / 4 + e / 2 * 8 < 4 && row < rows) {
        y[(time * batch + first) * 4 + (sequence * 4 + unit)] = y_out[e];
      }
    }
    if (step + 4 < count) {
      const long long later = begin + (step + 4);
      #pragma unroll
      for (int e = 0; e < 4; ++e) {
        const int row = lane % 4 * 2 + e % 2;
        const int unit = rnnc::least<int>(lane / 4 + e / 2 * 8, 3);
        const int sequence = rnnc::least<int>(row, rows - 1);
        rnnc::copy_4(&W_product_ahead_[((int)((step + 4) % 4) * 4 + e) * 32 + (int)threadIdx.x], &W_product_[(later * batch + first) * 16 + (sequence * 16 + unit)]);
      }
    }
    rnnc::end_copies();
    __syncthreads();  // h_operand is complete before other threads read.
  }
  #pragma unroll
  for (int e = 0; e < 4; ++e) {
    const int row = lane % 4 * 2 + e % 2;
    const int unit = rnnc::least<int>(lane / 4 + e / 2 * 8, 3);
    const int sequence = rnnc::least<int>(row, rows - 1);
    const long long at = e % 2 == 0 ? length[0] : length[1];
    if (lane / 4 + e / 2 * 8 < 4 && row < rows) {
      h_state[first * 4 + (sequence * 4 + unit)] = at < 0 ? rnnc::from_bits(0x7fc00000u) : h[e];
    }
  }
  // The steps past the longest sequence are only zeroed.
  for (long long time = rnnc::least<long long>(length[0], length[1]) < 0 ? begin : stop; time < end; ++time) {
    #pragma unroll
    for (int e = 0; e < 4; ++e) {
      const int row = lane % 4 * 2 + e % 2;
      const int unit = rnnc::least<int>(lane / 4 + e / 2 * 8, 3);
      const int sequence = rnnc::least<int>(row, rows - 1);
      const bool v_6 = (e % 2 == 0 ? length[0] : length[1]) < 0;
      if ((v_6 ? begin : stop) < time + 1) {
        if (lane / 4 + e / 2 * 8 < 4 && row < rows) {
          y[(time * batch + first) * 4 + (sequence * 4 + unit)] = v_6 ? rnnc::from_bits(0x7fc00000u) : 0.0f;
        }
      }
    }
  }
}

// Finds the scales of a product. A warp takes a row.
extern "C" __global__ void __launch_bounds__(256, 1) scale_h_16(
    float* scales,
    const float* tensor4) {
  const long long packed_row = (long long)blockIdx.x * 8 + (int)threadIdx.x / 32;
  if (packed_row < 4) {
    float own[1] = {};
    own[0] = 0.0f;
    for (int column = (int)threadIdx.x % 32; column < 8; column += 32) {
      const int k = (int)((packed_row * 8 + column) % 8);
      const int unit = (int)((packed_row * 8 + column) / 8 % 4);
      float v;
      if (k < 4) {
        v = tensor4[unit * 4 + k];
      } else {
        v = 0.0f;
      }
      own[0] = rnnc::max(own[0], rnnc::abs(v));
    }
    const float v = own[0];
    const float v_2 = rnnc::shuffle_xor(v, 16);
    const float v_3 = rnnc::max(v, v_2);
    const float v_4 = rnnc::shuffle_xor(v_3, 8);
    const float v_5 = rnnc::max(v_3, v_4);
    const float v_6 = rnnc::shuffle_xor(v_5, 4);
    const float v_7 = rnnc::max(v_5, v_6);
    const float v_8 = rnnc::shuffle_xor(v_7, 2);
    const float v_9 = rnnc::max(v_7, v_8);
    const float v_10 = rnnc::shuffle_xor(v_9, 1);
    const float v_11 = rnnc::max(v_9, v_10);
    if ((int)threadIdx.x % 32 == 0) {
      scales[packed_row] = (v_11 + rnnc::sub(v_11, v_11)) / 127.0f;
    }
  }
}

// Packs the weights of a product by rows.
extern "C" __global__ void __launch_bounds__(256, 1) pack_h_17(
    signed char* packed,
    const float* tensor4,
    const float* scales) {
  const long long index = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (index < 32) {
    const int k = (int)(index % 8);
    const int unit = (int)(index / 8 % 4);
    float v;
    if (k < 4) {
      v = tensor4[unit * 4 + k];
    } else {
      v = 0.0f;
    }
    const float scale = scales[index / 8];
    const float steps = (float)(scale > 0.0f) != 0.0f ? v / scale : 0.0f;
    packed[index] = (signed char)::rintf(rnnc::max(rnnc::min(steps, 127.0f), -127.0f));
  }
}

// Copies the states into the scan's buffers. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_h_load(
    const long long* lengths,
    long long steps,
    const float* h_state,
    float* h,
    unsigned short* h_operand_next) {
  const long long row = (long long)blockIdx.x;
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    h[row * 8 + unit] = h_state[row * 4 + unit];
  }
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    const float v = h_state[row * 4 + unit];
    h_operand_next[row * 8 + unit] = rnnc::to_bf16(v + rnnc::sub(v, v));
  }
}

// One step's work up to the next product. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_h(
    const long long* arguments,
    long long offset,
    const float* products,
    long long batch,
    float* h,
    unsigned short* h_operand_next) {
  float* const y = rnnc::global<float>(arguments[4]);
  float* const W_product_ = rnnc::global<float>(arguments[3]);
  const long long steps = arguments[2];
  long long* const lengths = rnnc::global<long long>(arguments[1]);
  const long long begin = arguments[0];
  const long long row = (long long)blockIdx.x;
  const long long time = begin + offset;
  long long length;
  if (lengths != nullptr) {
    const long long given = lengths[row];
    length = steps < given ? -1 : given;
  } else {
    length = steps;
  }
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    const bool active = time < length;
    const float h_next = rnnc::tanh(W_product_[time * batch * 16 + (row * 16 + unit)] + products[row * 8 + unit]);  // line 10
    const float v = active ? h_next : h[row * 8 + unit];
    y[time * batch * 4 + (row * 4 + unit)] = length < 0 ? rnnc::from_bits(0x7fc00000u) : (active ? h_next : 0.0f);
    h[row * 8 + unit] = v;
    h_operand_next[row * 8 + unit] = rnnc::to_bf16(v + rnnc::sub(v, v));
  }
}

// Tells a chunk of steps where this call's tensors are.
extern "C" __global__ void __launch_bounds__(1, 1) step_h_arguments(
    long long* arguments,
    long long value0,
    long long value1,
    long long value2,
    long long value3,
    long long value4) {
  arguments[0] = value0;
  arguments[1] = value1;
  arguments[2] = value2;
  arguments[3] = value3;
  arguments[4] = value4;
}

// Copies the states out of the scan's buffers. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_h_store(
    const long long* lengths,
    long long steps,
    const float* h,
    float* h_state) {
  const long long row = (long long)blockIdx.x;
  long long length;
  if (lengths != nullptr) {
    const long long given = lengths[row];
    length = steps < given ? -1 : given;
  } else {
    length = steps;
  }
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    h_state[row * 4 + unit] = length < 0 ? rnnc::from_bits(0x7fc00000u) : h[row * 8 + unit];
  }
}

/* rnnc plan, version 3
{
  "cell": "Stored",
  "sizes": {"V": 5, "I": 3, "H": 4},
  "precision": "int8",
  "tensors": [
    {"name": "x", "role": "input", "shape": [3], "per_step": true},
    {"name": "token", "role": "input", "shape": [], "per_step": true, "token_limit": 5},
    {"name": "table", "role": "param", "shape": [5, 4], "initializer": "xavier"},
    {"name": "W", "role": "param", "shape": [4, 3], "initializer": "xavier"},
    {"name": "R", "role": "param", "shape": [4, 4], "initializer": "xavier"},
    {"name": "h", "role": "state", "shape": [4], "fill": 0.5},
    {"name": "y", "role": "output", "shape": [4], "per_step": true}
  ],
  "packings": [
    {"name": "block", "bytes": 768, "prepare": [
      {"set": "v0", "op": "add", "left": "packed", "right": 32},
      {"launch": "scale_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v0", "tensor3"]},
      {"launch": "pack_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "tensor3", "v0"]},
      {"set": "v1", "op": "add", "left": "packed", "right": 256},
      {"set": "v2", "op": "add", "left": "v1", "right": 256},
      {"launch": "scale_h", "blocks": 2, "threads": 256, "shared_bytes": 0, "arguments": ["v2", "tensor4"]},
      {"launch": "pack_h", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v1", "tensor4", "v2"]}
    ]},
    {"name": "stepwise", "bytes": 512, "prepare": [
      {"set": "v0", "op": "add", "left": "packed", "right": 32},
      {"launch": "scale_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v0", "tensor3"]},
      {"launch": "pack_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "tensor3", "v0"]},
      {"set": "v1", "op": "add", "left": "packed", "right": 256},
      {"set": "v2", "op": "add", "left": "v1", "right": 32},
      {"launch": "scale_h_16", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v2", "tensor4"]},
      {"launch": "pack_h_17", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v1", "tensor4", "v2"]}
    ]}
  ],
  "variants": [
    {"schedule": "block", "packing": "block", "min_arch": 80, "shared_bytes": 2816, "measure": [
      {"set": "v0", "op": "max", "left": "batch", "right": 1},
      {"set": "v1", "op": "div", "left": 9586980, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "mul", "left": "chunk3", "right": 48},
      {"set": "v5", "op": "max", "left": "v4", "right": 0},
      {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
      {"set": "v7", "op": "add", "left": "v6", "right": 256},
      {"set": "v8", "op": "add", "left": "v7", "right": 255},
      {"set": "v9", "op": "div", "left": "v8", "right": 256},
      {"set": "v10", "op": "mul", "left": "v9", "right": 256},
      {"set": "v11", "op": "mul", "left": "chunk3", "right": 64},
      {"set": "v12", "op": "mul", "left": "v11", "right": "batch"},
      {"set": "v13", "op": "add", "left": "v10", "right": "v12"},
      {"set": "scratch_bytes", "op": "add", "left": "v13", "right": 0}
    ], "run": [
      {"set": "v0", "op": "max", "left": "batch", "right": 1},
      {"set": "v1", "op": "div", "left": 9586980, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "mul", "left": "chunk3", "right": 48},
      {"set": "v5", "op": "max", "left": "v4", "right": 0},
      {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
      {"set": "v7", "op": "add", "left": "v6", "right": 256},
      {"set": "v8", "op": "add", "left": "v7", "right": 255},
      {"set": "v9", "op": "div", "left": "v8", "right": 256},
      {"set": "v10", "op": "mul", "left": "v9", "right": 256},
      {"set": "v11", "op": "add", "left": "scratch", "right": "v10"},
      {"for": "done12", "begin": 0, "end": "steps", "step": "chunk3", "body": [
        {"set": "v13", "op": "add", "left": "done12", "right": "chunk3"},
        {"set": "end14", "op": "min", "left": "v13", "right": "steps"},
        {"set": "v15", "op": "add", "left": "scratch", "right": 256},
        {"set": "v16", "op": "add", "left": "packed", "right": 32},
        {"launch": "widen_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "v16", "scratch"]},
        {"set": "v17", "op": "sub", "left": "end14", "right": "done12"},
        {"set": "v18", "op": "mul", "left": "v17", "right": "batch"},
        {"launch": "map_W_product", "blocks": "v18", "threads": 32, "shared_bytes": 0, "arguments": ["done12", "batch", "lengths", "steps", "tensor0", "v15"]},
        {"set": "v19", "op": "mul", "left": "v18", "right": 16},
        {"set": "v20", "op": "add", "left": "v15", "right": "v19"},
        {"gemm": "bf16", "rows": "v18", "units": 4, "depth": 3, "count": 1, "input": {"address": "v15", "pitch": 8, "stride": 8}, "weights": {"address": "scratch", "pitch": 8, "stride": 32}, "result": {"address": "v20", "pitch": 8, "stride": 4}},
        {"set": "v21", "op": "mul", "left": "done12", "right": "batch"},
        {"set": "v22", "op": "mul", "left": "v21", "right": 16},
        {"set": "v23", "op": "mul", "left": "v22", "right": 4},
        {"set": "v24", "op": "sub", "left": "v11", "right": "v23"},
        {"launch": "map_W_product_11", "blocks": "v18", "threads": 32, "shared_bytes": 0, "arguments": ["done12", "batch", "lengths", "steps", "v20", "tensor1", "tensor2", "v24"]},
        {"set": "v25", "op": "add", "left": "batch", "right": 7},
        {"set": "v26", "op": "div", "left": "v25", "right": 8},
        {"set": "v27", "op": "add", "left": "packed", "right": 256},
        {"set": "v28", "op": "add", "left": "v27", "right": 256},
        {"launch": "scan_block_h", "blocks": "v26", "threads": 32, "shared_bytes": 2816, "arguments": ["v27", "v28", "batch", "lengths", "steps", "done12", "end14", "v24", "tensor5", "tensor6"]}
      ]}
    ]},
    {"schedule": "stepwise", "packing": "stepwise", "min_arch": 80, "shared_bytes": 0, "measure": [
      {"set": "v0", "op": "max", "left": "batch", "right": 1},
      {"set": "v1", "op": "div", "left": 9586980, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "mul", "left": "chunk3", "right": 48},
      {"set": "v5", "op": "max", "left": "v4", "right": 96},
      {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
      {"set": "v7", "op": "add", "left": "v6", "right": 512},
      {"set": "v8", "op": "add", "left": "v7", "right": 255},
      {"set": "v9", "op": "div", "left": "v8", "right": 256},
      {"set": "v10", "op": "mul", "left": "v9", "right": 256},
      {"set": "v11", "op": "mul", "left": "chunk3", "right": 64},
      {"set": "v12", "op": "mul", "left": "v11", "right": "batch"},
      {"set": "v13", "op": "add", "left": "v10", "right": "v12"},
      {"set": "scratch_bytes", "op": "add", "left": "v13", "right": 0}
    ], "run": [
      {"set": "v0", "op": "max", "left": "batch", "right": 1},
      {"set": "v1", "op": "div", "left": 9586980, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "mul", "left": "chunk3", "right": 48},
      {"set": "v5", "op": "max", "left": "v4", "right": 96},
      {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
      {"set": "v7", "op": "add", "left": "v6", "right": 512},
      {"set": "v8", "op": "add", "left": "v7", "right": 255},
      {"set": "v9", "op": "div", "left": "v8", "right": 256},
      {"set": "v10", "op": "mul", "left": "v9", "right": 256},
      {"set": "v11", "op": "add", "left": "scratch", "right": "v10"},
      {"for": "done12", "begin": 0, "end": "steps", "step": "chunk3", "body": [
        {"set": "v13", "op": "add", "left": "done12", "right": "chunk3"},
        {"set": "end14", "op": "min", "left": "v13", "right": "steps"},
        {"set": "v15", "op": "add", "left": "scratch", "right": 256},
        {"set": "v16", "op": "add", "left": "packed", "right": 32},
        {"launch": "widen_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "v16", "scratch"]},
        {"set": "v17", "op": "sub", "left": "end14", "right": "done12"},
        {"set": "v18", "op": "mul", "left": "v17", "right": "batch"},
        {"launch": "map_W_product", "blocks": "v18", "threads": 32, "shared_bytes": 0, "arguments": ["done12", "batch", "lengths", "steps", "tensor0", "v15"]},
        {"set": "v19", "op": "mul", "left": "v18", "right": 16},
        {"set": "v20", "op": "add", "left": "v15", "right": "v19"},
        {"gemm": "bf16", "rows": "v18", "units": 4, "depth": 3, "count": 1, "input": {"address": "v15", "pitch": 8, "stride": 8}, "weights": {"address": "scratch", "pitch": 8, "stride": 32}, "result": {"address": "v20", "pitch": 8, "stride": 4}},
        {"set": "v21", "op": "mul", "left": "done12", "right": "batch"},
        {"set": "v22", "op": "mul", "left": "v21", "right": 16},
        {"set": "v23", "op": "mul", "left": "v22", "right": 4},
        {"set": "v24", "op": "sub", "left": "v11", "right": "v23"},
        {"launch": "map_W_product_11", "blocks": "v18", "threads": 32, "shared_bytes": 0, "arguments": ["done12", "batch", "lengths", "steps", "v20", "tensor1", "tensor2", "v24"]},
        {"set": "v25", "op": "add", "left": "scratch", "right": 512},
        {"set": "v26", "op": "add", "left": "packed", "right": 256},
        {"set": "v27", "op": "add", "left": "v26", "right": 32},
        {"launch": "widen_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v26", "v27", "v15"]},
        {"set": "v28", "op": "mul", "left": "batch", "right": 32},
        {"set": "v29", "op": "add", "left": "v25", "right": "v28"},
        {"launch": "step_h_load", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["lengths", "steps", "tensor5", "v25", "v29"]},
        {"for": "stepped30", "begin": 0, "end": "v17", "step": 16, "body": [
          {"set": "v31", "op": "sub", "left": "v17", "right": "stepped30"},
          {"set": "v32", "op": "min", "left": "v31", "right": 16},
          {"set": "time33", "op": "add", "left": "done12", "right": "stepped30"},
          {"launch": "step_h_arguments", "blocks": 1, "threads": 1, "shared_bytes": 0, "arguments": ["scratch", "time33", "lengths", "steps", "v24", "tensor6"]},
          {"for": "step34", "begin": 0, "end": "v32", "step": 1, "replay": 16, "body": [
            {"set": "parity35", "op": "rem", "left": "step34", "right": 2},
            {"set": "v36", "op": "mul", "left": "parity35", "right": 16},
            {"set": "v37", "op": "add", "left": "v36", "right": 32},
            {"set": "v38", "op": "mul", "left": "batch", "right": "v37"},
            {"set": "v39", "op": "add", "left": "v25", "right": "v38"},
            {"set": "v40", "op": "mul", "left": "batch", "right": 64},
            {"set": "v41", "op": "add", "left": "v25", "right": "v40"},
            {"gemm": "bf16", "rows": "batch", "units": 4, "depth": 4, "count": 1, "input": {"address": "v39", "pitch": 8, "stride": 8}, "weights": {"address": "v15", "pitch": 8, "stride": 32}, "result": {"address": "v41", "pitch": 8, "stride": 4}},
            {"set": "v42", "op": "sub", "left": 1, "right": "parity35"},
            {"set": "v43", "op": "mul", "left": "v42", "right": 16},
            {"set": "v44", "op": "add", "left": "v43", "right": 32},
            {"set": "v45", "op": "mul", "left": "batch", "right": "v44"},
            {"set": "v46", "op": "add", "left": "v25", "right": "v45"},
            {"launch": "step_h", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["scratch", "step34", "v41", "batch", "v25", "v46"]}
          ]}
        ]},
        {"launch": "step_h_store", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["lengths", "steps", "v25", "tensor5"]}
      ]}
    ]}
  ]
}
*/

// Stored, V = 5, I = 3, H = 4, in f32, scheduled for sm_80. Written by rnnc.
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

RNNC_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }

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

RNNC_INLINE float tanh(float x) {
  const float small = rnnc::ex2(-2.88539008f * ::fabsf(x));
  const float far = ::copysignf(1.0f - 2.0f * small * rnnc::rcp(1.0f + small), x);
  const float s = x * x;
  const float near = x + x * s * (-0.333333333f + s * (0.133333333f + s * (-0.0539682540f + s * 0.0218694885f)));
  return s < 0.09f ? near : far;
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

}  // namespace rnnc

// Packs the weights of a product by rows.
extern "C" __global__ void __launch_bounds__(256, 1) pack_W_product(
    float* packed,
    const float* tensor3) {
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
    packed[index] = v;
  }
}

// Packs the weights of a product by warps.
extern "C" __global__ void __launch_bounds__(256, 1) pack_h(
    float* packed,
    const float* tensor4) {
  const long long index = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (index < 128) {
    const int k = (int)(index % 4);
    const int unit = (int)(index / 4 % 32);
    float v;
    if (unit < 4) {
      v = tensor4[unit * 4 + k];
    } else {
      v = 0.0f;
    }
    packed[index] = v;
  }
}

// Work outside every recurrence. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) map_W_product(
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

// Every step of a recurrence. A block takes one sequence and keeps the weights on the chip.
extern "C" __global__ void __launch_bounds__(32, 1) scan_block_h(
    const float4* packed_weights,
    long long batch,
    const long long* lengths,
    long long steps,
    long long begin,
    long long end,
    const float* W_product_,
    float* h_state,
    float* y,
    float* saved_h) {
  extern __shared__ __align__(16) char shared_memory[];
  const long long group = (long long)blockIdx.x;
  float* const W_product_ahead_ = (float*)(shared_memory + 128);
  const int lane = (int)threadIdx.x % 32;
  float* const h_operand = (float*)(shared_memory + 0);
  float4 weights[1] = {};
  weights[0] = packed_weights[lane];
  long long length[1] = {};
  long long at;
  if (lengths != nullptr) {
    const long long given = lengths[group];
    at = steps < given ? -1 : given;
  } else {
    at = steps;
  }
  length[0] = at;
  const long long stop = rnnc::least<long long>(rnnc::greatest<long long>(length[0], begin), end);
  const long long count = stop - begin;
  float h[1] = {};
  for (int step = 0; step < 4; ++step) {
    if (step < count) {
      const long long later = begin + step;
      const int unit = rnnc::least<int>(lane, 3);
      rnnc::copy_4(&W_product_ahead_[step % 4 * 32 + (int)threadIdx.x], &W_product_[(later * batch + group) * 16 + unit]);
    }
    rnnc::end_copies();
  }
  const int unit = rnnc::least<int>(lane, 3);
  float v;
  if (lane < 4) {
    v = h_state[group * 4 + unit];
  } else {
    v = 0.0f;
  }
  h[0] = v;
  float v_2;
  if (lane < 4) {
    v_2 = h_state[group * 4 + unit];
  } else {
    v_2 = 0.0f;
  }
  if (lane < 4) {
    h_operand[unit] = v_2;
  }
  __syncthreads();  // h_operand is complete before other threads read.
  // The time loop.
  for (long long step = 0; step < count; ++step) {
    const long long time = begin + step;
    const int parity = (int)(step % 2);
    rnnc::await_older_copies<3>();  // This step's inputs have arrived.
    float h_operand_out[1] = {};
    float y_out[1] = {};
    float saved_h_out[1] = {};
    float sums[1] = {};
    const int operand_at = parity * 8;
    float own_sums[1] = {};
    own_sums[0] = 0.0f;
    float4 pieces[1] = {};
    pieces[0] = weights[0];
    const float4 input = *(const float4*)&h_operand[operand_at];
    const float4 w = pieces[0];
    const float v_3 = rnnc::fma(w.w, input.w, rnnc::fma(w.z, input.z, rnnc::fma(w.y, input.y, rnnc::fma(w.x, input.x, own_sums[0]))));
    own_sums[0] = v_3;
    sums[0] = own_sums[0];
    const bool active = time < length[0];
    const float h_next = rnnc::tanh(W_product_ahead_[(int)(step % 4) * 32 + (int)threadIdx.x] + sums[0]);  // line 9
    const float v_4 = h[0];
    const float v_5 = active ? h_next : v_4;
    y_out[0] = active ? h_next : 0.0f;
    saved_h_out[0] = active ? v_4 : 0.0f;
    h[0] = v_5;
    h_operand_out[0] = v_5;
    const float v_6 = h_operand_out[0];
    if (lane < 4) {
      h_operand[(1 - parity) * 8 + unit] = v_6;
    }
    if (lane < 4) {
      y[(time * batch + group) * 4 + unit] = y_out[0];
      saved_h[(time * batch + group) * 4 + unit] = saved_h_out[0];
    }
    if (step + 4 < count) {
      const long long later = begin + (step + 4);
      rnnc::copy_4(&W_product_ahead_[(int)((step + 4) % 4) * 32 + (int)threadIdx.x], &W_product_[(later * batch + group) * 16 + unit]);
    }
    rnnc::end_copies();
    __syncthreads();  // h_operand is complete before other threads read.
  }
  const long long at_2 = length[0];
  if (lane < 4) {
    h_state[group * 4 + unit] = at_2 < 0 ? rnnc::from_bits(0x7fc00000u) : h[0];
  }
  const long long at_3 = length[0];
  // The steps past the longest sequence are only zeroed.
  for (long long time = rnnc::least<long long>(at_3, at_3) < 0 ? begin : stop; time < end; ++time) {
    const bool v_7 = length[0] < 0;
    if ((v_7 ? begin : stop) < time + 1) {
      const float v_8 = v_7 ? rnnc::from_bits(0x7fc00000u) : 0.0f;
      if (lane < 4) {
        y[(time * batch + group) * 4 + unit] = v_8;
      }
      if (lane < 4) {
        saved_h[(time * batch + group) * 4 + unit] = v_8;
      }
    }
  }
}

// Work outside every recurrence. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) map_saved_h_next(
    long long begin,
    long long batch,
    const long long* lengths,
    long long steps,
    const float* y,
    float* saved_h_next) {
  const long long row = (long long)blockIdx.x;
  const long long time = begin + row / batch;
  const long long sequence = row % batch;
  long long length;
  if (lengths != nullptr) {
    const long long given = lengths[sequence];
    length = steps < given ? -1 : given;
  } else {
    length = steps;
  }
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    const long long at = time * batch * 4 + (sequence * 4 + unit);
    saved_h_next[at] = length < 0 ? rnnc::from_bits(0x7fc00000u) : y[at];
  }
}

// Packs the weights of a product by rows.
extern "C" __global__ void __launch_bounds__(256, 1) pack_h_14(
    float* packed,
    const float* tensor4) {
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
    packed[index] = v;
  }
}

// Copies the states into the scan's buffers. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_h_load(
    const long long* lengths,
    long long steps,
    const float* h_state,
    float* h,
    float* h_operand_next) {
  const long long row = (long long)blockIdx.x;
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    h[row * 8 + unit] = h_state[row * 4 + unit];
  }
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    h_operand_next[row * 8 + unit] = h_state[row * 4 + unit];
  }
}

// One step's work up to the next product. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_h(
    const long long* arguments,
    long long offset,
    const float* products,
    long long batch,
    float* h,
    float* h_operand_next) {
  float* const saved_h = rnnc::global<float>(arguments[5]);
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
    const float h_next = rnnc::tanh(W_product_[time * batch * 16 + (row * 16 + unit)] + products[row * 8 + unit]);  // line 9
    const float v = h[row * 8 + unit];
    const float v_2 = active ? h_next : v;
    y[time * batch * 4 + (row * 4 + unit)] = length < 0 ? rnnc::from_bits(0x7fc00000u) : (active ? h_next : 0.0f);
    saved_h[time * batch * 4 + (row * 4 + unit)] = length < 0 ? rnnc::from_bits(0x7fc00000u) : (active ? v : 0.0f);
    h[row * 8 + unit] = v_2;
    h_operand_next[row * 8 + unit] = v_2;
  }
}

// Tells a chunk of steps where this call's tensors are.
extern "C" __global__ void __launch_bounds__(1, 1) step_h_arguments(
    long long* arguments,
    long long value0,
    long long value1,
    long long value2,
    long long value3,
    long long value4,
    long long value5) {
  arguments[0] = value0;
  arguments[1] = value1;
  arguments[2] = value2;
  arguments[3] = value3;
  arguments[4] = value4;
  arguments[5] = value5;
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

// Packs the weights of a product by warps.
extern "C" __global__ void __launch_bounds__(256, 1) pack_backward_grad_h(
    float* packed,
    const float* tensor11) {
  const long long index = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (index < 128) {
    const int k = (int)(index % 4);
    const int unit = (int)(index / 4 % 32);
    float v;
    if (unit < 4) {
      v = tensor11[k * 4 + unit];
    } else {
      v = 0.0f;
    }
    packed[index] = v;
  }
}

// Packs the weights of a product by rows.
extern "C" __global__ void __launch_bounds__(256, 1) pack_backward_grad_table(
    float* packed,
    const float* tensor10) {
  const long long index = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (index < 24) {
    const int k = (int)(index % 8);
    const int unit = (int)(index / 8 % 3);
    float v;
    if (k < 4) {
      v = tensor10[k * 3 + unit];
    } else {
      v = 0.0f;
    }
    packed[index] = v;
  }
}

// Every step of a recurrence. A block takes one sequence and keeps the weights on the chip.
extern "C" __global__ void __launch_bounds__(32, 1) scan_block_backward_grad_h(
    const float4* packed_weights,
    long long batch,
    const long long* lengths,
    long long steps,
    long long begin,
    long long end,
    const float* seed_y,
    const float* saved_h_next,
    float* grad_h_state,
    float* batched) {
  extern __shared__ __align__(16) char shared_memory[];
  const long long group = (long long)blockIdx.x;
  float* const seed_y_ahead = (float*)(shared_memory + 128);
  float* const h_next_ahead = (float*)(shared_memory + 640);
  const int lane = (int)threadIdx.x % 32;
  float* const value_operand = (float*)(shared_memory + 0);
  float4 weights[1] = {};
  weights[0] = packed_weights[lane];
  long long length[1] = {};
  long long at;
  if (lengths != nullptr) {
    const long long given = lengths[group];
    at = steps < given ? -1 : given;
  } else {
    at = steps;
  }
  length[0] = at;
  const long long stop = rnnc::least<long long>(rnnc::greatest<long long>(length[0], begin), end);
  const long long count = stop - begin;
  float grad_h[1] = {};
  for (int step = 0; step < 4; ++step) {
    if (step < count) {
      const long long later = stop - 1 - step;
      const int unit = rnnc::least<int>(lane, 3);
      rnnc::copy_4(&seed_y_ahead[step % 4 * 32 + (int)threadIdx.x], &seed_y[(later * batch + group) * 4 + unit]);
      rnnc::copy_4(&h_next_ahead[step % 4 * 32 + (int)threadIdx.x], &saved_h_next[(later * batch + group) * 4 + unit]);
    }
    rnnc::end_copies();
  }
  const int unit = rnnc::least<int>(lane, 3);
  float v;
  if (lane < 4) {
    v = grad_h_state[group * 4 + unit];
  } else {
    v = 0.0f;
  }
  grad_h[0] = v;
  // The time loop.
  for (long long step = 0; step < count; ++step) {
    const long long time = stop - 1 - step;
    const int parity = (int)(step % 2);
    rnnc::await_older_copies<3>();  // This step's inputs have arrived.
    float value_operand_out[1] = {};
    float batched_out[1] = {};
    const bool active = time < length[0];
    const int at_2 = (int)(step % 4) * 32 + (int)threadIdx.x;
    const float d_h_next = grad_h[0] + seed_y_ahead[at_2];  // line 9
    const float v_2 = h_next_ahead[at_2];
    const float v_3 = d_h_next * rnnc::sub(1.0f, v_2 * v_2);
    batched_out[0] = active ? v_3 : 0.0f;
    value_operand_out[0] = v_3;
    const float v_4 = value_operand_out[0];
    if (lane < 4) {
      value_operand[parity * 8 + unit] = v_4;
    }
    if (lane < 4) {
      batched[(time * batch + group) * 16 + unit] = batched_out[0];
    }
    if (step + 4 < count) {
      const long long later = stop - 1 - (step + 4);
      const int at_3 = (int)((step + 4) % 4) * 32 + (int)threadIdx.x;
      rnnc::copy_4(&seed_y_ahead[at_3], &seed_y[(later * batch + group) * 4 + unit]);
      rnnc::copy_4(&h_next_ahead[at_3], &saved_h_next[(later * batch + group) * 4 + unit]);
    }
    rnnc::end_copies();
    __syncthreads();  // value_operand is complete before other threads read.
    float sums[1] = {};
    const int operand_at = parity * 8;
    float own_sums[1] = {};
    own_sums[0] = 0.0f;
    float4 pieces[1] = {};
    pieces[0] = weights[0];
    const float4 input = *(const float4*)&value_operand[operand_at];
    const float4 w = pieces[0];
    const float v_5 = rnnc::fma(w.w, input.w, rnnc::fma(w.z, input.z, rnnc::fma(w.y, input.y, rnnc::fma(w.x, input.x, own_sums[0]))));
    own_sums[0] = v_5;
    sums[0] = own_sums[0];
    const bool active_2 = time < length[0];
    grad_h[0] = active_2 ? sums[0] : grad_h[0];
  }
  const long long at_4 = length[0];
  if (lane < 4) {
    grad_h_state[group * 4 + unit] = at_4 < 0 ? rnnc::from_bits(0x7fc00000u) : grad_h[0];
  }
  const long long at_5 = length[0];
  // The steps past the longest sequence are only zeroed.
  for (long long time = rnnc::least<long long>(at_5, at_5) < 0 ? begin : stop; time < end; ++time) {
    if ((length[0] < 0 ? begin : stop) < time + 1) {
      if (lane < 4) {
        batched[(time * batch + group) * 16 + unit] = 0.0f;
      }
    }
  }
}

// Work outside every recurrence. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) map_backward_grad_table(
    long long begin,
    long long batch,
    const long long* lengths,
    long long steps,
    const float* saved_h,
    float* h_operand,
    const float* x,
    float* x_operand) {
  const long long row = (long long)blockIdx.x;
  const long long time = begin + row / batch;
  const long long sequence = row % batch;
  long long length;
  if (lengths != nullptr) {
    const long long given = lengths[sequence];
    length = steps < given ? -1 : given;
  } else {
    length = steps;
  }
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    const bool active = time < length;
    h_operand[row * 8 + unit] = active ? saved_h[time * batch * 4 + (sequence * 4 + unit)] : 0.0f;
  }
  for (int unit = (int)threadIdx.x; unit < 3; unit += 32) {
    const bool active = time < length;
    x_operand[row * 8 + unit] = active ? x[time * batch * 3 + (sequence * 3 + unit)] : 0.0f;
  }
}

// Work outside every recurrence. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) map_backward_grad_table_30(
    long long begin,
    long long batch,
    const long long* lengths,
    long long steps,
    const float* products,
    float* grad_x) {
  const long long row = (long long)blockIdx.x;
  const long long time = begin + row / batch;
  const long long sequence = row % batch;
  long long length;
  if (lengths != nullptr) {
    const long long given = lengths[sequence];
    length = steps < given ? -1 : given;
  } else {
    length = steps;
  }
  for (int unit = (int)threadIdx.x; unit < 3; unit += 32) {
    const bool active = time < length;
    grad_x[time * batch * 3 + (sequence * 3 + unit)] = length < 0 ? rnnc::from_bits(0x7fc00000u) : (active ? products[row * 8 + unit] : 0.0f);
  }
}

// Adds rows to a table's gradient. A block walks them all, and takes its own entries.
extern "C" __global__ void __launch_bounds__(32, 1) add_grad_table(
    float* grad_table,
    const float* batched,
    long long first_row,
    long long rows,
    const long long* token) {
  for (long long row = first_row; row < first_row + rows; ++row) {
    const long long token_2 = token[row];
    if (-1 < token_2 && token_2 < 5 && (int)(token_2 % 4) == (long long)blockIdx.x) {
      for (int column = (int)threadIdx.x; column < 4; column += 32) {
        grad_table[token_2 * 4 + column] = grad_table[token_2 * 4 + column] + batched[row * 16 + column];
      }
    }
  }
}

// Packs the weights of a product by rows.
extern "C" __global__ void __launch_bounds__(256, 1) pack_backward_grad_h_33(
    float* packed,
    const float* tensor11) {
  const long long index = (long long)blockIdx.x * 256 + (int)threadIdx.x;
  if (index < 32) {
    const int k = (int)(index % 8);
    const int unit = (int)(index / 8 % 4);
    float v;
    if (k < 4) {
      v = tensor11[k * 4 + unit];
    } else {
      v = 0.0f;
    }
    packed[index] = v;
  }
}

// Copies the states into the scan's buffers. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_backward_grad_h_load(
    const long long* lengths,
    long long steps,
    const float* grad_h_state,
    float* grad_h) {
  const long long row = (long long)blockIdx.x;
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    grad_h[row * 8 + unit] = grad_h_state[row * 4 + unit];
  }
}

// One step's work up to the next product. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_backward_grad_h(
    const long long* arguments,
    long long offset,
    const float* grad_h,
    long long batch,
    float* value_operand) {
  float* const batched = rnnc::global<float>(arguments[5]);
  float* const saved_h_next = rnnc::global<float>(arguments[4]);
  float* const seed_y = rnnc::global<float>(arguments[3]);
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
    const float d_h_next = grad_h[row * 8 + unit] + seed_y[time * batch * 4 + (row * 4 + unit)];  // line 9
    const float v = saved_h_next[time * batch * 4 + (row * 4 + unit)];
    const float v_2 = d_h_next * rnnc::sub(1.0f, v * v);
    batched[time * batch * 16 + (row * 16 + unit)] = active ? v_2 : 0.0f;
    value_operand[row * 8 + unit] = v_2;
  }
}

// One step's work up to the next product. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_backward_grad_h_39(
    const long long* arguments,
    long long offset,
    const float* products,
    float* grad_h) {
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
    grad_h[row * 8 + unit] = active ? products[row * 8 + unit] : grad_h[row * 8 + unit];
  }
}

// Copies the states out of the scan's buffers. A block takes a row.
extern "C" __global__ void __launch_bounds__(32, 1) step_backward_grad_h_store(
    const long long* lengths,
    long long steps,
    const float* grad_h,
    float* grad_h_state) {
  const long long row = (long long)blockIdx.x;
  long long length;
  if (lengths != nullptr) {
    const long long given = lengths[row];
    length = steps < given ? -1 : given;
  } else {
    length = steps;
  }
  for (int unit = (int)threadIdx.x; unit < 4; unit += 32) {
    grad_h_state[row * 4 + unit] = length < 0 ? rnnc::from_bits(0x7fc00000u) : grad_h[row * 8 + unit];
  }
}

/* rnnc plan, version 2
{
  "cell": "Stored",
  "sizes": {"V": 5, "I": 3, "H": 4},
  "precision": "f32",
  "tensors": [
    {"name": "x", "role": "input", "shape": [3], "per_step": true},
    {"name": "token", "role": "input", "shape": [], "per_step": true, "token_limit": 5},
    {"name": "table", "role": "param", "shape": [5, 4], "initializer": "xavier"},
    {"name": "W", "role": "param", "shape": [4, 3], "initializer": "xavier"},
    {"name": "R", "role": "param", "shape": [4, 4], "initializer": "xavier"},
    {"name": "h", "role": "state", "shape": [4], "fill": 0.5},
    {"name": "y", "role": "output", "shape": [4], "per_step": true},
    {"name": "saved:h", "role": "output", "shape": [4], "per_step": true},
    {"name": "saved:h'", "role": "output", "shape": [4], "per_step": true}
  ],
  "packings": [
    {"name": "block", "bytes": 768, "prepare": [
      {"launch": "pack_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "tensor3"]},
      {"set": "v0", "op": "add", "left": "packed", "right": 256},
      {"launch": "pack_h", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v0", "tensor4"]}
    ]},
    {"name": "stepwise", "bytes": 512, "prepare": [
      {"launch": "pack_W_product", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "tensor3"]},
      {"set": "v0", "op": "add", "left": "packed", "right": 256},
      {"launch": "pack_h_14", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v0", "tensor4"]}
    ]}
  ],
  "variants": [
    {"schedule": "block", "packing": "block", "min_arch": 75, "shared_bytes": 640, "measure": [
      {"set": "v0", "op": "max", "left": "batch", "right": 1},
      {"set": "v1", "op": "div", "left": 11184810, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "mul", "left": "chunk3", "right": 32},
      {"set": "v5", "op": "max", "left": "v4", "right": 0},
      {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
      {"set": "v7", "op": "add", "left": "v6", "right": 255},
      {"set": "v8", "op": "div", "left": "v7", "right": 256},
      {"set": "v9", "op": "mul", "left": "v8", "right": 256},
      {"set": "v10", "op": "mul", "left": "chunk3", "right": 64},
      {"set": "v11", "op": "mul", "left": "v10", "right": "batch"},
      {"set": "v12", "op": "add", "left": "v9", "right": "v11"},
      {"set": "scratch_bytes", "op": "add", "left": "v12", "right": 0}
    ], "run": [
      {"set": "v0", "op": "max", "left": "batch", "right": 1},
      {"set": "v1", "op": "div", "left": 11184810, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "mul", "left": "chunk3", "right": 32},
      {"set": "v5", "op": "max", "left": "v4", "right": 0},
      {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
      {"set": "v7", "op": "add", "left": "v6", "right": 255},
      {"set": "v8", "op": "div", "left": "v7", "right": 256},
      {"set": "v9", "op": "mul", "left": "v8", "right": 256},
      {"set": "v10", "op": "add", "left": "scratch", "right": "v9"},
      {"for": "done11", "begin": 0, "end": "steps", "step": "chunk3", "body": [
        {"set": "v12", "op": "add", "left": "done11", "right": "chunk3"},
        {"set": "end13", "op": "min", "left": "v12", "right": "steps"},
        {"set": "v14", "op": "sub", "left": "end13", "right": "done11"},
        {"set": "v15", "op": "mul", "left": "v14", "right": "batch"},
        {"set": "v16", "op": "mul", "left": "done11", "right": "batch"},
        {"set": "v17", "op": "mul", "left": "v16", "right": 3},
        {"set": "v18", "op": "mul", "left": "v17", "right": 4},
        {"set": "v19", "op": "add", "left": "tensor0", "right": "v18"},
        {"gemm": "f32", "rows": "v15", "units": 4, "depth": 3, "count": 1, "input": {"address": "v19", "pitch": 3, "stride": 3}, "weights": {"address": "packed", "pitch": 8, "stride": 32}, "result": {"address": "scratch", "pitch": 8, "stride": 4}},
        {"set": "v20", "op": "mul", "left": "v16", "right": 16},
        {"set": "v21", "op": "mul", "left": "v20", "right": 4},
        {"set": "v22", "op": "sub", "left": "v10", "right": "v21"},
        {"launch": "map_W_product", "blocks": "v15", "threads": 32, "shared_bytes": 0, "arguments": ["done11", "batch", "lengths", "steps", "scratch", "tensor1", "tensor2", "v22"]},
        {"set": "v23", "op": "add", "left": "packed", "right": 256},
        {"launch": "scan_block_h", "blocks": "batch", "threads": 32, "shared_bytes": 640, "arguments": ["v23", "batch", "lengths", "steps", "done11", "end13", "v22", "tensor5", "tensor6", "tensor7"]},
        {"launch": "map_saved_h_next", "blocks": "v15", "threads": 32, "shared_bytes": 0, "arguments": ["done11", "batch", "lengths", "steps", "tensor6", "tensor8"]}
      ]}
    ]},
    {"schedule": "stepwise", "packing": "stepwise", "min_arch": 75, "shared_bytes": 0, "measure": [
      {"set": "v0", "op": "max", "left": "batch", "right": 1},
      {"set": "v1", "op": "div", "left": 11184810, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "mul", "left": "chunk3", "right": 32},
      {"set": "v5", "op": "max", "left": "v4", "right": 128},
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
      {"set": "v1", "op": "div", "left": 11184810, "right": "v0"},
      {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
      {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
      {"set": "v4", "op": "mul", "left": "chunk3", "right": 32},
      {"set": "v5", "op": "max", "left": "v4", "right": 128},
      {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
      {"set": "v7", "op": "add", "left": "v6", "right": 256},
      {"set": "v8", "op": "add", "left": "v7", "right": 255},
      {"set": "v9", "op": "div", "left": "v8", "right": 256},
      {"set": "v10", "op": "mul", "left": "v9", "right": 256},
      {"set": "v11", "op": "add", "left": "scratch", "right": "v10"},
      {"for": "done12", "begin": 0, "end": "steps", "step": "chunk3", "body": [
        {"set": "v13", "op": "add", "left": "done12", "right": "chunk3"},
        {"set": "end14", "op": "min", "left": "v13", "right": "steps"},
        {"set": "v15", "op": "sub", "left": "end14", "right": "done12"},
        {"set": "v16", "op": "mul", "left": "v15", "right": "batch"},
        {"set": "v17", "op": "mul", "left": "done12", "right": "batch"},
        {"set": "v18", "op": "mul", "left": "v17", "right": 3},
        {"set": "v19", "op": "mul", "left": "v18", "right": 4},
        {"set": "v20", "op": "add", "left": "tensor0", "right": "v19"},
        {"gemm": "f32", "rows": "v16", "units": 4, "depth": 3, "count": 1, "input": {"address": "v20", "pitch": 3, "stride": 3}, "weights": {"address": "packed", "pitch": 8, "stride": 32}, "result": {"address": "scratch", "pitch": 8, "stride": 4}},
        {"set": "v21", "op": "mul", "left": "v17", "right": 16},
        {"set": "v22", "op": "mul", "left": "v21", "right": 4},
        {"set": "v23", "op": "sub", "left": "v11", "right": "v22"},
        {"launch": "map_W_product", "blocks": "v16", "threads": 32, "shared_bytes": 0, "arguments": ["done12", "batch", "lengths", "steps", "scratch", "tensor1", "tensor2", "v23"]},
        {"set": "v24", "op": "add", "left": "scratch", "right": 256},
        {"set": "v25", "op": "mul", "left": "batch", "right": 32},
        {"set": "v26", "op": "add", "left": "v24", "right": "v25"},
        {"launch": "step_h_load", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["lengths", "steps", "tensor5", "v24", "v26"]},
        {"for": "stepped27", "begin": 0, "end": "v15", "step": 16, "body": [
          {"set": "v28", "op": "sub", "left": "v15", "right": "stepped27"},
          {"set": "v29", "op": "min", "left": "v28", "right": 16},
          {"set": "time30", "op": "add", "left": "done12", "right": "stepped27"},
          {"launch": "step_h_arguments", "blocks": 1, "threads": 1, "shared_bytes": 0, "arguments": ["scratch", "time30", "lengths", "steps", "v23", "tensor6", "tensor7"]},
          {"for": "step31", "begin": 0, "end": "v29", "step": 1, "replay": 16, "body": [
            {"set": "parity32", "op": "rem", "left": "step31", "right": 2},
            {"set": "v33", "op": "mul", "left": "parity32", "right": 32},
            {"set": "v34", "op": "add", "left": "v33", "right": 32},
            {"set": "v35", "op": "mul", "left": "batch", "right": "v34"},
            {"set": "v36", "op": "add", "left": "v24", "right": "v35"},
            {"set": "v37", "op": "mul", "left": "batch", "right": 96},
            {"set": "v38", "op": "add", "left": "v24", "right": "v37"},
            {"set": "v39", "op": "add", "left": "packed", "right": 256},
            {"gemm": "f32", "rows": "batch", "units": 4, "depth": 4, "count": 1, "input": {"address": "v36", "pitch": 8, "stride": 8}, "weights": {"address": "v39", "pitch": 8, "stride": 32}, "result": {"address": "v38", "pitch": 8, "stride": 4}},
            {"set": "v40", "op": "sub", "left": 1, "right": "parity32"},
            {"set": "v41", "op": "mul", "left": "v40", "right": 32},
            {"set": "v42", "op": "add", "left": "v41", "right": 32},
            {"set": "v43", "op": "mul", "left": "batch", "right": "v42"},
            {"set": "v44", "op": "add", "left": "v24", "right": "v43"},
            {"launch": "step_h", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["scratch", "step31", "v38", "batch", "v24", "v44"]}
          ]}
        ]},
        {"launch": "step_h_store", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["lengths", "steps", "v24", "tensor5"]},
        {"launch": "map_saved_h_next", "blocks": "v16", "threads": 32, "shared_bytes": 0, "arguments": ["done12", "batch", "lengths", "steps", "tensor6", "tensor8"]}
      ]}
    ]}
  ],
  "backward": {
    "cell": "Stored",
    "sizes": {"V": 5, "I": 3, "H": 4},
    "precision": "f32",
    "tensors": [
      {"name": "saved:h", "role": "input", "shape": [4], "per_step": true},
      {"name": "saved:h'", "role": "input", "shape": [4], "per_step": true},
      {"name": "grad:h", "role": "state", "shape": [4]},
      {"name": "seed:y", "role": "input", "shape": [4], "per_step": true},
      {"name": "grad:table", "role": "gradient", "shape": [5, 4]},
      {"name": "grad:R", "role": "gradient", "shape": [4, 4]},
      {"name": "grad:W", "role": "gradient", "shape": [4, 3]},
      {"name": "x", "role": "input", "shape": [3], "per_step": true},
      {"name": "token", "role": "input", "shape": [], "per_step": true, "token_limit": 5},
      {"name": "table", "role": "param", "shape": [5, 4], "initializer": "xavier"},
      {"name": "W", "role": "param", "shape": [4, 3], "initializer": "xavier"},
      {"name": "R", "role": "param", "shape": [4, 4], "initializer": "xavier"},
      {"name": "grad:x", "role": "output", "shape": [3], "per_step": true}
    ],
    "packings": [
      {"name": "block", "bytes": 768, "prepare": [
        {"launch": "pack_backward_grad_h", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "tensor11"]},
        {"set": "v0", "op": "add", "left": "packed", "right": 512},
        {"launch": "pack_backward_grad_table", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v0", "tensor10"]}
      ]},
      {"name": "stepwise", "bytes": 512, "prepare": [
        {"launch": "pack_backward_grad_h_33", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["packed", "tensor11"]},
        {"set": "v0", "op": "add", "left": "packed", "right": 256},
        {"launch": "pack_backward_grad_table", "blocks": 1, "threads": 256, "shared_bytes": 0, "arguments": ["v0", "tensor10"]}
      ]}
    ],
    "variants": [
      {"schedule": "block", "packing": "block", "min_arch": 75, "shared_bytes": 1152, "measure": [
        {"set": "v0", "op": "max", "left": "batch", "right": 1},
        {"set": "v1", "op": "div", "left": 6710886, "right": "v0"},
        {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
        {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
        {"set": "v4", "op": "mul", "left": "chunk3", "right": 96},
        {"set": "v5", "op": "max", "left": "v4", "right": 0},
        {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
        {"set": "v7", "op": "add", "left": "v6", "right": 255},
        {"set": "v8", "op": "div", "left": "v7", "right": 256},
        {"set": "v9", "op": "mul", "left": "v8", "right": 256},
        {"set": "v10", "op": "mul", "left": "chunk3", "right": 64},
        {"set": "v11", "op": "mul", "left": "v10", "right": "batch"},
        {"set": "v12", "op": "add", "left": "v9", "right": "v11"},
        {"set": "scratch_bytes", "op": "add", "left": "v12", "right": 0}
      ], "run": [
        {"set": "v0", "op": "max", "left": "batch", "right": 1},
        {"set": "v1", "op": "div", "left": 6710886, "right": "v0"},
        {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
        {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
        {"set": "v4", "op": "mul", "left": "chunk3", "right": 96},
        {"set": "v5", "op": "max", "left": "v4", "right": 0},
        {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
        {"set": "v7", "op": "add", "left": "v6", "right": 255},
        {"set": "v8", "op": "div", "left": "v7", "right": 256},
        {"set": "v9", "op": "mul", "left": "v8", "right": 256},
        {"set": "v10", "op": "add", "left": "scratch", "right": "v9"},
        {"for": "done11", "begin": 0, "end": "steps", "step": "chunk3", "body": [
          {"set": "v12", "op": "add", "left": "done11", "right": "chunk3"},
          {"set": "v13", "op": "min", "left": "v12", "right": "steps"},
          {"set": "begin14", "op": "sub", "left": "steps", "right": "v13"},
          {"set": "end15", "op": "sub", "left": "steps", "right": "done11"},
          {"set": "v16", "op": "mul", "left": "begin14", "right": "batch"},
          {"set": "v17", "op": "mul", "left": "v16", "right": 16},
          {"set": "v18", "op": "mul", "left": "v17", "right": 4},
          {"set": "v19", "op": "sub", "left": "v10", "right": "v18"},
          {"launch": "scan_block_backward_grad_h", "blocks": "batch", "threads": 32, "shared_bytes": 1152, "arguments": ["packed", "batch", "lengths", "steps", "begin14", "end15", "tensor3", "tensor1", "tensor2", "v19"]},
          {"set": "v20", "op": "sub", "left": "end15", "right": "begin14"},
          {"set": "v21", "op": "mul", "left": "v20", "right": "batch"},
          {"set": "v22", "op": "mul", "left": "v21", "right": 32},
          {"set": "v23", "op": "add", "left": "scratch", "right": "v22"},
          {"launch": "map_backward_grad_table", "blocks": "v21", "threads": 32, "shared_bytes": 0, "arguments": ["begin14", "batch", "lengths", "steps", "tensor0", "scratch", "tensor7", "v23"]},
          {"set": "v24", "op": "add", "left": "v19", "right": "v18"},
          {"set": "v25", "op": "mul", "left": "v21", "right": 64},
          {"set": "v26", "op": "add", "left": "scratch", "right": "v25"},
          {"set": "v27", "op": "add", "left": "packed", "right": 512},
          {"gemm": "f32", "rows": "v21", "units": 3, "depth": 4, "count": 1, "input": {"address": "v24", "pitch": 16, "stride": 4}, "weights": {"address": "v27", "pitch": 8, "stride": 24}, "result": {"address": "v26", "pitch": 8, "stride": 3}},
          {"launch": "map_backward_grad_table_30", "blocks": "v21", "threads": 32, "shared_bytes": 0, "arguments": ["begin14", "batch", "lengths", "steps", "v26", "tensor12"]},
          {"outer": "f32", "rows": "v21", "units": 4, "depth": 4, "count": 1, "input": {"address": "v24", "pitch": 16, "stride": 4}, "weights": {"address": "scratch", "pitch": 8, "stride": 8}, "result": {"address": "tensor5", "pitch": 4, "stride": 16}},
          {"outer": "f32", "rows": "v21", "units": 4, "depth": 3, "count": 1, "input": {"address": "v24", "pitch": 16, "stride": 4}, "weights": {"address": "v23", "pitch": 8, "stride": 8}, "result": {"address": "tensor6", "pitch": 3, "stride": 12}},
          {"launch": "add_grad_table", "blocks": 4, "threads": 32, "shared_bytes": 0, "arguments": ["tensor4", "v19", "v16", "v21", "tensor8"]}
        ]}
      ]},
      {"schedule": "stepwise", "packing": "stepwise", "min_arch": 75, "shared_bytes": 0, "measure": [
        {"set": "v0", "op": "max", "left": "batch", "right": 1},
        {"set": "v1", "op": "div", "left": 6710886, "right": "v0"},
        {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
        {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
        {"set": "v4", "op": "mul", "left": "chunk3", "right": 96},
        {"set": "v5", "op": "max", "left": "v4", "right": 96},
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
        {"set": "v1", "op": "div", "left": 6710886, "right": "v0"},
        {"set": "v2", "op": "min", "left": "steps", "right": "v1"},
        {"set": "chunk3", "op": "max", "left": "v2", "right": 1},
        {"set": "v4", "op": "mul", "left": "chunk3", "right": 96},
        {"set": "v5", "op": "max", "left": "v4", "right": 96},
        {"set": "v6", "op": "mul", "left": "batch", "right": "v5"},
        {"set": "v7", "op": "add", "left": "v6", "right": 256},
        {"set": "v8", "op": "add", "left": "v7", "right": 255},
        {"set": "v9", "op": "div", "left": "v8", "right": 256},
        {"set": "v10", "op": "mul", "left": "v9", "right": 256},
        {"set": "v11", "op": "add", "left": "scratch", "right": "v10"},
        {"for": "done12", "begin": 0, "end": "steps", "step": "chunk3", "body": [
          {"set": "v13", "op": "add", "left": "done12", "right": "chunk3"},
          {"set": "v14", "op": "min", "left": "v13", "right": "steps"},
          {"set": "begin15", "op": "sub", "left": "steps", "right": "v14"},
          {"set": "end16", "op": "sub", "left": "steps", "right": "done12"},
          {"set": "v17", "op": "add", "left": "scratch", "right": 256},
          {"set": "v18", "op": "sub", "left": "end16", "right": "begin15"},
          {"launch": "step_backward_grad_h_load", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["lengths", "steps", "tensor2", "v17"]},
          {"for": "stepped19", "begin": 0, "end": "v18", "step": 16, "body": [
            {"set": "v20", "op": "sub", "left": "v18", "right": "stepped19"},
            {"set": "v21", "op": "min", "left": "v20", "right": 16},
            {"set": "v22", "op": "sub", "left": "end16", "right": 1},
            {"set": "time23", "op": "sub", "left": "v22", "right": "stepped19"},
            {"set": "v24", "op": "mul", "left": "begin15", "right": "batch"},
            {"set": "v25", "op": "mul", "left": "v24", "right": 16},
            {"set": "v26", "op": "mul", "left": "v25", "right": 4},
            {"set": "v27", "op": "sub", "left": "v11", "right": "v26"},
            {"launch": "step_h_arguments", "blocks": 1, "threads": 1, "shared_bytes": 0, "arguments": ["scratch", "time23", "lengths", "steps", "tensor3", "tensor1", "v27"]},
            {"for": "step28", "begin": 0, "end": "v21", "step": 1, "replay": 16, "body": [
              {"set": "v29", "op": "sub", "left": 0, "right": "step28"},
              {"set": "v30", "op": "mul", "left": "batch", "right": 32},
              {"set": "v31", "op": "add", "left": "v17", "right": "v30"},
              {"launch": "step_backward_grad_h", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["scratch", "v29", "v17", "batch", "v31"]},
              {"set": "v32", "op": "mul", "left": "batch", "right": 64},
              {"set": "v33", "op": "add", "left": "v17", "right": "v32"},
              {"gemm": "f32", "rows": "batch", "units": 4, "depth": 4, "count": 1, "input": {"address": "v31", "pitch": 8, "stride": 8}, "weights": {"address": "packed", "pitch": 8, "stride": 32}, "result": {"address": "v33", "pitch": 8, "stride": 4}},
              {"launch": "step_backward_grad_h_39", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["scratch", "v29", "v33", "v17"]}
            ]}
          ]},
          {"launch": "step_backward_grad_h_store", "blocks": "batch", "threads": 32, "shared_bytes": 0, "arguments": ["lengths", "steps", "v17", "tensor2"]},
          {"set": "v34", "op": "mul", "left": "v18", "right": "batch"},
          {"set": "v35", "op": "mul", "left": "v34", "right": 32},
          {"set": "v36", "op": "add", "left": "scratch", "right": "v35"},
          {"launch": "map_backward_grad_table", "blocks": "v34", "threads": 32, "shared_bytes": 0, "arguments": ["begin15", "batch", "lengths", "steps", "tensor0", "scratch", "tensor7", "v36"]},
          {"set": "v37", "op": "mul", "left": "begin15", "right": "batch"},
          {"set": "v38", "op": "mul", "left": "v37", "right": 16},
          {"set": "v39", "op": "mul", "left": "v38", "right": 4},
          {"set": "v40", "op": "sub", "left": "v11", "right": "v39"},
          {"set": "v41", "op": "add", "left": "v40", "right": "v39"},
          {"set": "v42", "op": "mul", "left": "v34", "right": 64},
          {"set": "v43", "op": "add", "left": "scratch", "right": "v42"},
          {"set": "v44", "op": "add", "left": "packed", "right": 256},
          {"gemm": "f32", "rows": "v34", "units": 3, "depth": 4, "count": 1, "input": {"address": "v41", "pitch": 16, "stride": 4}, "weights": {"address": "v44", "pitch": 8, "stride": 24}, "result": {"address": "v43", "pitch": 8, "stride": 3}},
          {"launch": "map_backward_grad_table_30", "blocks": "v34", "threads": 32, "shared_bytes": 0, "arguments": ["begin15", "batch", "lengths", "steps", "v43", "tensor12"]},
          {"outer": "f32", "rows": "v34", "units": 4, "depth": 4, "count": 1, "input": {"address": "v41", "pitch": 16, "stride": 4}, "weights": {"address": "scratch", "pitch": 8, "stride": 8}, "result": {"address": "tensor5", "pitch": 4, "stride": 16}},
          {"outer": "f32", "rows": "v34", "units": 4, "depth": 3, "count": 1, "input": {"address": "v41", "pitch": 16, "stride": 4}, "weights": {"address": "v36", "pitch": 8, "stride": 8}, "result": {"address": "tensor6", "pitch": 3, "stride": 12}},
          {"launch": "add_grad_table", "blocks": 4, "threads": 32, "shared_bytes": 0, "arguments": ["tensor4", "v40", "v37", "v34", "tensor8"]}
        ]}
      ]}
    ]
  }
}
*/

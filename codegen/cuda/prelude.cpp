#include "codegen/cuda/prelude.h"

#include "ir/rnn/functions.h"

namespace rnnc::cuda {
namespace {

struct Definition {
  std::string_view name;
  std::string text;
};

std::string unary(std::string_view name, std::string_view instruction) {
  return fmt::format(R"(RNNC_INLINE float {}(float x) {{
  asm("{} %0, %0;" : "+f"(x));
  return x;
}})",
                     name, instruction);
}

std::string mma(std::string_view type, std::string_view shape) {
  return fmt::format(R"(RNNC_INLINE void mma_{0}(float* sums, uint4 a, uint2 b) {{
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.{1}.row.col.f32.{0}.{0}.f32 "
               "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  __trap();  // The plan does not launch this kernel on such a device.
#endif
}})",
                     type, shape);
}

/// A function of instructions that older GPUs lack.
std::string since(int arch, std::string_view declaration, std::string_view body, std::string_view older = "__trap();") {
  return fmt::format("RNNC_INLINE {} {{\n#if __CUDA_ARCH__ >= {}0\n  {}\n{}#endif\n}}", declaration, arch, body,
                     older.empty() ? "" : fmt::format("#else\n  {}\n", older));
}

std::string pair(std::string_view type) {
  return since(80, fmt::format("unsigned pair_{}(float low, float high)", type),
               fmt::format(R"(unsigned bits;
  asm("cvt.rn.{}x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;)",
                           type),
               fmt::format("return rnnc::to_{0}(low) | (unsigned)rnnc::to_{0}(high) << 16;", type));
}

// Without cp.async a copy is made at once, and there is nothing to wait for.
std::string copyWord() {
  return since(80, "void copy_4(void* shared, const void* global)",
               R"(asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               :: "r"((unsigned)__cvta_generic_to_shared(shared)), "l"(__cvta_generic_to_global(global)) : "memory");)",
               "*(float*)shared = *(const float*)global;");
}

// NVRTC 12.0 lacks `st.async`, and needs a fence in its place.
std::string send(int words) {
  const std::string type = words == 1 ? "float" : fmt::format("float{}", words);
  const std::string vector = words == 1 ? "" : fmt::format(".v{}", words);
  const char* list = words == 1 ? "%3" : words == 2 ? "{%3, %4}" : "{%3, %4, %5, %6}";
  std::string values;
  for (int i = 0; i < words; ++i) {
    values += fmt::format(R"(, "r"(__float_as_uint(value{})))", words == 1 ? "" : fmt::format(".{}", "xyzw"[i]));
  }
  return since(90, fmt::format("void send_{0}({1}* own, long long* meter, int rank, {1} value)", 4 * words, type),
               fmt::format(R"(asm volatile("{{ .reg .u32 at, meter; mapa.shared::cluster.u32 at, %0, %2; "
               "mapa.shared::cluster.u32 meter, %1, %2; "
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
               "st.shared::cluster{0}.b32 [at], {1}; fence.acq_rel.cluster; "
               "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [meter], {3}; }}"
#else
               "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{0}.b32 [at], {1}, [meter]; }}"
#endif
               :: "r"(rnnc::in_shared(own)), "r"(rnnc::in_shared(meter)), "r"(rank){2} : "memory");)",
                           vector, list, values, 4 * words));
}

// A vector may tear, but only between its 64-bit elements.
constexpr const char* kPackets =
    R"(// A packet is 64 bits, which one access moves whole. Its upper word has a tag, or in a tight one that word's last bit.
RNNC_SPARE void put(uint2* at, uint2 p) {
  asm volatile("{ .reg .b64 a; mov.b64 a, {%1, %2}; st.relaxed.gpu.global.b64 [%0], a; }"
               :: "l"(__cvta_generic_to_global(at)), "r"(p.x), "r"(p.y) : "memory");
}
RNNC_SPARE void put(uint4* at, uint4 p) {
  asm volatile("{ .reg .b64 a, b; mov.b64 a, {%1, %2}; mov.b64 b, {%3, %4}; st.relaxed.gpu.global.v2.b64 [%0], {a, b}; }"
               :: "l"(__cvta_generic_to_global(at)), "r"(p.x), "r"(p.y), "r"(p.z), "r"(p.w) : "memory");
}
RNNC_SPARE void get(const uint2* at, uint2& p, unsigned wanted) {
  asm volatile("{ .reg .b64 a; .reg .pred p; setp.ne.u32 p, %3, 0; mov.b64 a, {%0, %1}; "
               "@p ld.relaxed.gpu.global.b64 a, [%2]; mov.b64 {%0, %1}, a; }"
               : "+r"(p.x), "+r"(p.y) : "l"(__cvta_generic_to_global(at)), "r"(wanted) : "memory");
}
RNNC_SPARE void get(const uint4* at, uint4& p, unsigned wanted) {
  asm volatile("{ .reg .b64 a, b; .reg .pred p; setp.ne.u32 p, %5, 0; mov.b64 a, {%0, %1}; mov.b64 b, {%2, %3}; "
               "@p ld.relaxed.gpu.global.v2.b64 {a, b}, [%4]; mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b; }"
               : "+r"(p.x), "+r"(p.y), "+r"(p.z), "+r"(p.w) : "l"(__cvta_generic_to_global(at)), "r"(wanted) : "memory");
}
RNNC_SPARE unsigned tight(float x, unsigned tag) { return (__float_as_uint(x) & ~1u) | (tag & 1u); }
RNNC_SPARE void pack(uint2& p, float v, unsigned tag) { p = {__float_as_uint(v), tag}; }
RNNC_SPARE void pack(uint4& p, float2 v, unsigned tag) { p = {__float_as_uint(v.x), tag, __float_as_uint(v.y), tag}; }
RNNC_SPARE void pack(uint2& p, float2 v, unsigned tag) { p = {__float_as_uint(v.x), tight(v.y, tag)}; }
RNNC_SPARE void pack(uint4& p, float4 v, unsigned tag) {
  p = {__float_as_uint(v.x), tight(v.y, tag), __float_as_uint(v.z), tight(v.w, tag)};
}
RNNC_SPARE void unpack(uint2 p, float& v, unsigned) { v = __uint_as_float(p.x); }
// The tags cancel. Without them ptxas would pair up the words inside the poll's loop, in more registers.
RNNC_SPARE void unpack(uint4 p, float2& v, unsigned tag) {
  v = {__uint_as_float(p.x + p.y - tag), __uint_as_float(p.z + p.w - tag)};
}
RNNC_SPARE void unpack(uint2 p, float2& v, unsigned) { v = {__uint_as_float(p.x), __uint_as_float(p.y & ~1u)}; }
RNNC_SPARE void unpack(uint4 p, float4& v, unsigned) {
  v = {__uint_as_float(p.x), __uint_as_float(p.y & ~1u), __uint_as_float(p.z), __uint_as_float(p.w & ~1u)};
}
// In the last bit.
RNNC_SPARE unsigned lacks(uint2 p, unsigned tag) { return p.y ^ tag; }
RNNC_SPARE unsigned lacks(uint4 p, unsigned tag) { return ((p.y ^ tag) | (p.w ^ tag)); })";

constexpr const char* kPost = R"(template <typename Packets, typename T>
RNNC_INLINE void post(Packets* at, T value, unsigned tag) {
  Packets p;
  rnnc::pack(p, value, tag);
  rnnc::put(at, p);
})";

constexpr const char* kPoll =
    R"(// All the loads are in flight together, and only those that came too early are made again.
template <int stride, typename T, int most, typename Packets>
RNNC_INLINE void poll(T (&values)[most], const Packets* from, int count, unsigned tag) {
  Packets got[most] = {};
  const unsigned all = ((1u << rnnc::least(rnnc::greatest(count, 0), most)) - 1) << (32 - most);
  unsigned missing = all;
  do {
#pragma unroll
    for (int i = 0; i < most; ++i) rnnc::get(from + i * stride, got[i], missing & 1u << (32 - most + i));
#pragma unroll
    for (int i = 0; i < most; ++i) missing = __funnelshift_r(missing, rnnc::lacks(got[i], tag), 1);
    missing &= all;
  } while (missing);
#pragma unroll
  for (int i = 0; i < most; ++i) rnnc::unpack(got[i], values[i], i < count ? tag : 0);
})";

Definition define(const rnn::FunctionDefinition& function) {
  const std::string_view name = stringifyFunction(function.function);
  return {name, fmt::format("RNNC_INLINE float {}(float {}) {{\n  {}\n}}", name,
                            llvm::join(llvm::split(function.parameters, ", "), ", float "), function.cuda)};
}

// Each comes after those that it calls.
std::vector<Definition> listDefinitions() {
  std::vector<Definition> all = {
      {"least", "template <typename T>\nRNNC_INLINE T least(T a, T b) { return a < b ? a : b; }"},
      {"greatest", "template <typename T>\nRNNC_INLINE T greatest(T a, T b) { return a > b ? a : b; }"},
      {"global",
       "template <typename T>\nRNNC_INLINE T* global(long long at) { return (T*)__cvta_global_to_generic(at); }"},
      {"from_bits", "RNNC_INLINE float from_bits(unsigned bits) { return __uint_as_float(bits); }"},
      {"fma", "RNNC_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }"},
      {"ex2", unary("ex2", "ex2.approx.ftz.f32")},
      {"rcp", unary("rcp", "rcp.approx.ftz.f32")},
      {"sqrt_approx", unary("sqrt_approx", "sqrt.approx.f32")},
      {"rsqrt_approx", unary("rsqrt_approx", "rsqrt.approx.f32")},
      {"div_full", R"(// Within 2 ulp, and without the call that `/` makes for rare operands.
RNNC_INLINE float div_full(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
})"},
      {"to_bf16", R"(RNNC_INLINE unsigned short to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
#endif
})"},
      {"to_f16", R"(RNNC_INLINE unsigned short to_f16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
})"},
      {"pair_bf16", pair("bf16")},
      {"pair_f16", pair("f16")},
      {"round_bf16",
       "RNNC_INLINE float round_bf16(float x) { return __uint_as_float((unsigned)rnnc::to_bf16(x) << 16); }"},
      {"round_f16", R"(RNNC_INLINE float round_f16(float x) {
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(rnnc::to_f16(x)));
  return x;
})"},
      {"round_tf32", R"(RNNC_INLINE float round_tf32(float x) {
  return __uint_as_float(x != x ? 0x7fc00000u : (__float_as_uint(x) + 0x1000u) & 0xffffe000u);
})"},
      {"widen", R"(// The bf16 that the lowest byte stands for.
RNNC_INLINE unsigned widen(unsigned bytes, float scale) { return rnnc::to_bf16((signed char)bytes * scale); })"},
      {"widen_4", R"(RNNC_INLINE float4 widen_4(unsigned bytes, float scale) {
  const auto at = [=](int shift) { return __uint_as_float(rnnc::widen(bytes >> shift, scale) << 16); };
  return {at(0), at(8), at(16), at(24)};
})"},
      {"widen_2", R"(RNNC_INLINE unsigned widen_2(unsigned bytes, float scale) {
  return rnnc::widen(bytes, scale) | rnnc::widen(bytes >> 8, scale) << 16;
})"},
      {"widen_8", R"(RNNC_INLINE uint4 widen_8(uint2 bytes, float even, float odd) {
  return {rnnc::widen_2(bytes.x, even), rnnc::widen_2(bytes.x >> 16, odd), rnnc::widen_2(bytes.y, even),
          rnnc::widen_2(bytes.y >> 16, odd)};
})"},
      {"fresh", R"(RNNC_INLINE int fresh(int index) {
  asm volatile("" : "+r"(index));
  return index;
})"},
      {"shuffle_xor",
       "RNNC_INLINE float shuffle_xor(float x, int mask) { return __shfl_xor_sync(0xffffffffu, x, mask); }"},
      {"ldmatrix", R"(RNNC_INLINE uint2 ldmatrix(const void* row) {
  uint2 b;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(b.x), "=r"(b.y)
               : "r"((unsigned)__cvta_generic_to_shared(row))
               : "memory");
  return b;
})"},
      {"cluster_arrive",
       since(90, "void cluster_arrive()", R"(asm volatile("barrier.cluster.arrive.release;" ::: "memory");)")},
      {"cluster_wait",
       since(90, "void cluster_wait()", R"(asm volatile("barrier.cluster.wait.acquire;" ::: "memory");)")},
      {"in_shared", "RNNC_SPARE unsigned in_shared(const void* at) { return (unsigned)__cvta_generic_to_shared(at); }"},
      {"open_meter", since(90, "void open_meter(long long* meter, int arrivals)",
                           R"(asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(rnnc::in_shared(meter)), "r"(arrivals) : "memory");)")},
      {"send_4", send(1)},
      {"send_8", send(2)},
      {"send_16", send(4)},
      {"expect", since(90, "void expect(long long* meter, int bytes)",
                       R"(asm volatile("mbarrier.arrive.expect_tx.release.cta.shared::cta.b64 _, [%0], %1;"
               :: "r"(rnnc::in_shared(meter)), "r"(bytes) : "memory");)")},
      {"await_meter", since(90, "void await_meter(long long* meter, int parity)", R"(unsigned ended;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; "
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended) : "r"(rnnc::in_shared(meter)), "r"(parity) : "memory");
  } while (!ended);)")},
      {"pack", kPackets},
      {"post", kPost},
      {"poll", kPoll},
      {"copy_4", copyWord()},
      {"end_copies", since(80, "void end_copies()", R"(asm volatile("cp.async.commit_group;" ::: "memory");)", "")},
      {"await_copies", since(80, "void await_copies()", R"(asm volatile("cp.async.wait_all;" ::: "memory");)", "")},
      {"await_older_copies", "template <int pending>\n" +
                                 since(80, "void await_older_copies()",
                                       R"(asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");)", "")},
      {"mma_bf16", mma("bf16", "m16n8k16")},
      {"mma_f16", mma("f16", "m16n8k16")},
      {"mma_tf32", mma("tf32", "m16n8k8")},
  };
  for (const rnn::FunctionDefinition& function : rnn::functions()) {
    if (!function.cuda.empty()) all.push_back(define(function));
  }
  return all;
}

const std::vector<Definition>& definitions() {
  static const std::vector<Definition> all = listDefinitions();
  return all;
}

}  // namespace

std::string Prelude::use(std::string_view name) {
  const auto found = llvm::find_if(definitions(), [&](const Definition& known) { return known.name == name; });
  assert(found != definitions().end() && "no such device function");
  if (used_.insert(found->name).second) {
    for (auto earlier = definitions().begin(); earlier != found; ++earlier) {
      if (found->text.find(fmt::format("rnnc::{}(", earlier->name)) != std::string::npos) use(earlier->name);
    }
  }
  return fmt::format("rnnc::{}", name);
}

std::string Prelude::text() const {
  std::string text = R"(#define RNNC_INLINE static __device__ __forceinline__
// For what may go unused.
#define RNNC_SPARE __device__ __forceinline__

namespace rnnc {

)";
  for (const Definition& definition : definitions()) {
    if (used_.contains(definition.name)) text += definition.text + "\n\n";
  }
  return text + "}  // namespace rnnc\n";
}

}  // namespace rnnc::cuda

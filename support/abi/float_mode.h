// The floating-point mode that generated code runs in.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rnnc {

/// For its lifetime the thread rounds to nearest, traps nothing, and flushes denormals to zero: a state that decays
/// in silence would otherwise slow every step.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(get()) { set(kFlushing); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { set(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushing = 0x9fc0;  // MXCSR: FTZ, DAZ and all six exception masks
  static uint64_t get() { return _mm_getcsr(); }
  static void set(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushing = uint64_t{1} << 24;  // FPCR: FZ
  static uint64_t get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "rnnc runs on x86-64 and 64-bit Arm"
#endif

  uint64_t saved_;
};

}  // namespace rnnc

// What a thread does in each turn of a spinning wait.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rnnc {

inline void relax() {
#if defined(__x86_64__)
  _mm_pause();
#else
  asm volatile("isb");
#endif
}

}  // namespace rnnc

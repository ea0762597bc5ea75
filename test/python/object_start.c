// All that a test program needs of Linux, on each processor that objects are made for. With no C library behind it, a
// link fails if an object needs one.
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) || defined(__i386__)
#ifdef __x86_64__
enum { kRead = 0, kWrite = 1, kExit = 60 };
static long systemCall(long number, long a, long b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
}
#else
enum { kRead = 3, kWrite = 4, kExit = 1 };
static long systemCall(long number, long a, long b, long c) {
  __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
  return number;
}
#endif
enum { kTowardZero = 0x7f80 };
static uintptr_t floatMode(void) { return __builtin_ia32_stmxcsr(); }
static void setFloatMode(uintptr_t mode) { __builtin_ia32_ldmxcsr(mode); }

#elif defined(__aarch64__)
enum { kRead = 63, kWrite = 64, kExit = 93, kTowardZero = 3 << 22 };
static long systemCall(long number, long a, long b, long c) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}
static uintptr_t floatMode(void) { return __builtin_arm_rsr64("fpcr"); }
static void setFloatMode(uintptr_t mode) { __builtin_arm_wsr64("fpcr", mode); }

#elif defined(__wasm__)
// object_host.js answers these. WebAssembly has one floating-point mode.
enum { kRead, kWrite, kExit, kTowardZero };
__attribute__((import_module("host"), import_name("call"))) long systemCall(long number, long a, long b, long c);
static uintptr_t floatMode(void) { return 0; }
static void setFloatMode(uintptr_t mode) {}

#else
enum { kRead = 3, kWrite = 4, kExit = 1, kTowardZero = 3 << 22 };
static long systemCall(long number, long a, long b, long c) {
  register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
  __asm__ volatile("push {r7}; mov r7, %1; svc 0; pop {r7}" : "+r"(r0) : "r"(number), "r"(r1), "r"(r2) : "memory");
  return r0;
}
static uintptr_t floatMode(void) { return __builtin_arm_get_fpscr() & 0x07c00000; }
static void setFloatMode(uintptr_t mode) { __builtin_arm_set_fpscr(mode); }
#endif

#ifdef SOFT_FLOAT
// The compiler's helpers, done by the emulator's floating-point unit.
#define ARITHMETIC(T, p)                                        \
  T __aeabi_##p##add(T a, T b) { return a + b; }                \
  T __aeabi_##p##sub(T a, T b) { return a - b; }                \
  T __aeabi_##p##mul(T a, T b) { return a * b; }                \
  T __aeabi_##p##div(T a, T b) { return a / b; }                \
  int __aeabi_##p##cmpeq(T a, T b) { return a == b; }           \
  int __aeabi_##p##cmplt(T a, T b) { return a < b; }            \
  int __aeabi_##p##cmple(T a, T b) { return a <= b; }           \
  int __aeabi_##p##cmpgt(T a, T b) { return a > b; }            \
  int __aeabi_##p##cmpge(T a, T b) { return a >= b; }           \
  int __aeabi_##p##cmpun(T a, T b) { return a != a || b != b; } \
  T __aeabi_i2##p(int a) { return (T)a; }
ARITHMETIC(float, f)
ARITHMETIC(double, d)
double __aeabi_f2d(float a) { return a; }
float __aeabi_d2f(double a) { return (float)a; }
int __aeabi_idiv(int a, int b) { return a / b; }
unsigned __aeabi_uidiv(unsigned a, unsigned b) { return a / b; }
uint64_t __aeabi_uidivmod(unsigned a, unsigned b) { return a / b | (uint64_t)(a % b) << 32; }
#endif

static void require(int holds, int status) {
  if (!holds) systemCall(kExit, status, 0, 0);
}

static void transfer(long call, void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const long count = systemCall(call, call == kWrite, (long)data + done, bytes - done);
    require(count > 0, 10);
    done += count;
  }
}

static void fill(void* data, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) ((volatile unsigned char*)data)[i] = 0xff;
}

/// The bytes that still hold what `fill` wrote.
static size_t untouched(const void* data, size_t bytes) {
  size_t count = 0;
  while (count < bytes && ((const volatile unsigned char*)data)[count] == 0xff) ++count;
  return count;
}

enum { kStackBytes = 1 << 16 };
static void* volatile freeStack;

__attribute__((noinline)) static void fillStack(void) {
  char bytes[kStackBytes];
  fill(freeStack = bytes, sizeof bytes);
}

static void test(void);

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void _start(void) {
  test();
  require(0, 0);
}

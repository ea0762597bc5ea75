// Prints the f32 GFLOP/s that THREADS threads reach on independent fused multiply-adds. Usage: peak THREADS
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Enough chains to fill every FMA pipe, and few enough to stay in registers.
#if defined(__AVX512F__)
enum { kLanes = 16, kChains = 24 };
#elif defined(__AVX__)
enum { kLanes = 8, kChains = 12 };
#elif defined(__aarch64__)
enum { kLanes = 4, kChains = 24 };
#else
enum { kLanes = 4, kChains = 12 };
#endif
enum { kIterations = 20000000, kTrials = 7 };

typedef float Vector __attribute__((vector_size(sizeof(float) * kLanes)));

// The compiler cannot know that this is 0.
static volatile float opaque = 0;

static void* work(void* result) {
  const Vector zero = {0};
  const Vector factor = zero + opaque;
  Vector chains[kChains];
  for (int chain = 0; chain < kChains; ++chain) chains[chain] = zero + (opaque + 1 + (float)chain);
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    // A chain is both the addend, which Arm's FMA overwrites, and a factor, so that no product leaves the loop.
#pragma GCC unroll 24
    for (int chain = 0; chain < kChains; ++chain) chains[chain] += chains[chain] * factor;
  }
  Vector sum = zero;
  for (int chain = 0; chain < kChains; ++chain) sum += chains[chain];
  *(Vector*)result = sum;
  return NULL;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int argc, char** argv) {
  const int threads = argc == 2 ? atoi(argv[1]) : 0;
  if (threads < 1) {
    fputs("usage: peak THREADS\n", stderr);
    return 2;
  }
  pthread_t workers[threads];
  Vector results[threads];
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const double start = seconds();
    for (int i = 0; i < threads; ++i) {
      if (pthread_create(&workers[i], NULL, work, &results[i]) != 0) return 1;
    }
    for (int i = 0; i < threads; ++i) pthread_join(workers[i], NULL);
    const double gflops = 2e-9 * kLanes * kChains * kIterations * threads / (seconds() - start);
    if (gflops > best) best = gflops;
  }
  printf("%.1f\n", best);
  return 0;
}

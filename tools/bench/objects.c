// Prints the median nanoseconds of a step of the LSTM in m.h: in a call of its own, and in a block.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "m.h"

enum { kSteps = 128, kRounds = 201 };

static m_state state;
static float x[kSteps][M_X_WIDTH], y[kSteps][M_Y_WIDTH];

static void inSteps(void) {
  for (int step = 0; step < kSteps; ++step) m_step(&state, x[step], y[step]);
}

static void inOneBlock(void) { m_run(&state, kSteps, x[0], y[0]); }

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double timeOfStep(void (*work)(void)) {
  double times[kRounds];
  for (int round = 0; round < kRounds; ++round) {
    const double start = nanoseconds();
    work();
    times[round] = (nanoseconds() - start) / kSteps;
  }
  qsort(times, kRounds, sizeof *times, compare);
  return times[kRounds / 2];
}

int main(void) {
  for (int step = 0; step < kSteps; ++step) {
    for (int i = 0; i < M_X_WIDTH; ++i) x[step][i] = rand() / (float)RAND_MAX - 0.5F;
  }
  m_reset(&state);
  printf("%f ", timeOfStep(inSteps));
  printf("%f\n", timeOfStep(inOneBlock));
}

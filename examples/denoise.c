// Cleans the speech in a WAV file with GTCRN, a frame at a time, as a live stream would. It links with nothing of rnnc
// but the model's object file:
//
//   rnnc gtcrn.onnx -o gtcrn.o --feed conv_cache_out=conv_cache --feed tra_cache_out=tra_cache
//                              --feed inter_cache_out=inter_cache
//   cc -O2 -I. denoise.c gtcrn.o -lm -o denoise
//   ./denoise noisy.wav clean.wav
#include <complex.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gtcrn.h"

enum { kRate = 16000, kHop = 256, kFrame = 2 * kHop };
_Static_assert(GTCRN_ENH_WIDTH == 2 * (kHop + 1), "the model gives the real and imaginary parts of one spectrum");

// The parts of a WAV file. Its numbers are little-endian, as on every target of rnnc.
typedef struct {
  char name[4];
  uint32_t bytes;
} Chunk;
typedef struct {
  uint16_t encoding, channels;
  uint32_t rate, bytesASecond;
  uint16_t bytesASample, bits;
} Format;
static const Format kFormat = {1, 1, kRate, 2 * kRate, 2, 16};

static gtcrn_state state;
static float window[kFrame];
static float complex roots[kHop];

static void start(void) {
  const float pi = acosf(-1);
  // The square root of a Hann window. Used twice, on frames that overlap by half, it adds up to 1.
  for (int i = 0; i < kFrame; ++i) window[i] = sinf(pi * i / kFrame);
  for (int i = 0; i < kHop; ++i) roots[i] = cexpf(-I * pi * i / kHop);
  gtcrn_reset(&state);
}

// Of every `stride`th number of a frame.
static void fft(float complex* to, const float complex* from, int stride) {
  const int half = kHop / stride;
  if (half == 0) {
    *to = *from;
    return;
  }
  fft(to, from, 2 * stride);
  fft(to + half, from + stride, 2 * stride);
  for (int i = 0; i < half; ++i) {
    const float complex odd = roots[i * stride] * to[half + i];
    to[half + i] = to[i] - odd;
    to[i] += odd;
  }
}

// Takes the next samples, and puts the cleaned ones of the call before in their place.
static void cleanHop(int16_t samples[kHop]) {
  static float earlier[kHop], overlap[kHop];
  float complex frame[kFrame], spectrum[kFrame];
  for (int i = 0; i < kHop; ++i) {
    frame[i] = earlier[i] * window[i];
    earlier[i] = samples[i] / 32768.0F;
    frame[kHop + i] = earlier[i] * window[kHop + i];
  }
  fft(spectrum, frame, 1);
  gtcrn_step(&state, (float*)spectrum, (float*)spectrum);

  // A real signal's spectrum mirrors itself, and the transform of its conjugate gives the signal back.
  for (int i = 1; i < kHop; ++i) {
    spectrum[kFrame - i] = spectrum[i];
    spectrum[i] = conjf(spectrum[i]);
  }
  fft(frame, spectrum, 1);
  for (int i = 0; i < kHop; ++i) {
    const float sample = overlap[i] + crealf(frame[i]) * window[i] / kFrame;
    overlap[i] = crealf(frame[kHop + i]) * window[kHop + i] / kFrame;
    samples[i] = (int16_t)lrintf(fminf(fmaxf(sample * 32768, -32768), 32767));
  }
}

static void quit(const char* path, const char* problem) {
  fprintf(stderr, "error: %s %s\n", path, problem);
  exit(1);
}

// Moves to the samples, and returns their bytes; or -1 if they are not of kFormat.
static int64_t findSamples(FILE* file) {
  char start[12];
  if (!fread(start, sizeof start, 1, file) || memcmp(start, "RIFF", 4) || memcmp(start + 8, "WAVE", 4)) return -1;
  Format format = {0};
  for (Chunk chunk; fread(&chunk, sizeof chunk, 1, file);) {
    if (!memcmp(chunk.name, "data", 4)) return memcmp(&format, &kFormat, sizeof format) ? -1 : (int64_t)chunk.bytes;
    if (!memcmp(chunk.name, "fmt ", 4) && chunk.bytes >= sizeof format) {
      chunk.bytes -= fread(&format, 1, sizeof format, file);
    }
    if (fseek(file, (long)chunk.bytes + chunk.bytes % 2, SEEK_CUR)) break;
  }
  return -1;
}

static void writeHeader(FILE* file, uint32_t count) {
  const struct {
    Chunk whole;
    char kind[4];
    Chunk beforeFormat;
    Format format;
    Chunk beforeSamples;
  } header = {{"RIFF", 36 + 2 * count}, "WAVE", {"fmt ", sizeof kFormat}, kFormat, {"data", 2 * count}};
  fwrite(&header, sizeof header, 1, file);
}

int main(int count, char** words) {
  if (count != 3) quit(words[0], "takes a noisy WAV file, and a new one to write");
  FILE* noisy = fopen(words[1], "rb");
  if (!noisy) quit(words[1], "cannot be read");
  int64_t bytes = findSamples(noisy);
  if (bytes < 0) quit(words[1], "is not a WAV file of 16 kHz, one channel and 16 bits");
  FILE* clean = fopen(words[2], "wbx");
  if (!clean) quit(words[2], "exists already, or cannot be written");
  writeHeader(clean, 0);

  start();
  size_t waiting = 0, written = 0;
  do {
    int16_t samples[kHop] = {0};
    const size_t taken = fread(samples, 2, bytes / 2 < kHop ? bytes / 2 : kHop, noisy);
    bytes -= 2 * taken;
    cleanHop(samples);
    written += fwrite(samples, 2, waiting, clean);
    waiting = taken;
  } while (waiting > 0);

  if (ferror(noisy)) quit(words[1], "cannot be read");
  if (fseek(clean, 0, SEEK_SET)) quit(words[2], "cannot be written");
  writeHeader(clean, written);
  if (ferror(clean) || fclose(clean)) quit(words[2], "cannot be written");
  printf("Cleaned %.1f s of sound\n", (double)written / kRate);
}

// Streams a tune through a model in blocks, as an audio callback would, and names the notes that it hears.
// The build compiles tones.rnn into an object file and tones.h. This links with nothing else of rnnc.
#include "tones.h"

#include <stdio.h>

enum { kRate = 8000, kBlock = 64, kBlocksPerNote = 16, kNotes = TONES_LEVEL_WIDTH };

static const char kNames[kNotes] = {'C', 'E', 'G', 'B'};
static const float kPitches[kNotes] = {523.25F / kRate, 659.26F / kRate, 783.99F / kRate, 987.77F / kRate};

static tones_weights weights;
static tones_state state;

// This neither allocates nor waits. Returns the loudest note at the end of the block.
static int onAudio(const float samples[kBlock]) {
  float levels[kBlock][kNotes];
  tones_run(&weights, &state, kBlock, samples, levels[0]);
  const float* latest = levels[kBlock - 1];
  int loudest = 0;
  for (int note = 1; note < kNotes; ++note) {
    if (latest[note] > latest[loudest]) loudest = note;
  }
  return loudest;
}

// A sawtooth wave stands in for the microphone.
static void record(float samples[kBlock], float pitch) {
  static float phase;
  for (int i = 0; i < kBlock; ++i) {
    phase += pitch;
    if (phase >= 1) phase -= 1;
    samples[i] = 2 * phase - 1;
  }
}

int main(void) {
  // With WEIGHTS in CMakeLists.txt the object would hold these, and need no packing.
  const float fade = 0.01F;
  tones_pack(&weights, &(tones_params){.pitch = kPitches, .fade = &fade});
  tones_reset(&state);

  const int tune[] = {0, 1, 2, 3, 2, 0};
  int mistakes = 0;
  for (size_t i = 0; i < sizeof tune / sizeof *tune; ++i) {
    int heard = 0;
    for (int block = 0; block < kBlocksPerNote; ++block) {
      float samples[kBlock];
      record(samples, kPitches[tune[i]]);
      heard = onAudio(samples);
    }
    printf("Played %c, heard %c\n", kNames[tune[i]], kNames[heard]);
    mistakes += heard != tune[i];
  }
  return mistakes > 0;
}

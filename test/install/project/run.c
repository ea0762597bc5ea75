/* Reads steps of the input as text, and prints each step's output. */
#include <stdio.h>

#include "cell.h"

int main(void) {
  static cell_state state;
  float x[CELL_X_WIDTH], y[CELL_Y_WIDTH];
  cell_reset(&state);
  for (;;) {
    for (int i = 0; i < CELL_X_WIDTH; ++i) {
      if (scanf("%f", &x[i]) != 1) return 0;
    }
    cell_step(&state, x, y);
    for (int i = 0; i < CELL_Y_WIDTH; ++i) printf("%.9g\n", y[i]);
  }
}

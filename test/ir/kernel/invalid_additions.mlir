// RUN: rnnc-opt %s -split-input-file -verify-diagnostics

kernel.program "no_gradient" tensors 2 {
  %g = kernel.array "g" const width 4 slot 0
  %x = kernel.array "x" step width 4 slot 1
  kernel.job "g" step {
    // expected-error @+1 {{must add to a gradient, in a map}}
    kernel.add_rows %x to %g at 0
  }
}

// -----

kernel.program "in_a_scan" tensors 2 {
  %g = kernel.array "g" const width 4 slot 0 {entries = 4, gradient}
  %x = kernel.array "x" step width 4 slot 1
  kernel.job "g" step forward {
    // expected-error @+1 {{must add to a gradient, in a map}}
    kernel.add_rows %x to %g at 0
  }
}

// -----

kernel.program "rows_past_the_end" tensors 2 {
  %g = kernel.array "g" const width 4 slot 0 {entries = 4, gradient}
  %x = kernel.array "x" step width 4 slot 1
  kernel.job "g" step {
    // expected-error @+1 {{is out of range}}
    kernel.add_rows %x to %g at 13
  }
}

// -----

kernel.program "outer_product_past_the_end" tensors 2 {
  %g = kernel.array "g" const width 4 slot 0 {entries = 4, gradient}
  %x = kernel.array "x" step width 4 slot 1
  kernel.job "g" step {
    %b = kernel.buffer "b" width 4 {depth = 4}
    // expected-error @+1 {{is out of range}}
    kernel.add_outer %b, %b to %g at 1
  }
}

// -----

kernel.program "outer_product_of_plain_buffers" tensors 2 {
  %g = kernel.array "g" const width 4 slot 0 {entries = 4, gradient}
  %x = kernel.array "x" step width 4 slot 1
  kernel.job "g" step {
    %b = kernel.buffer "b" width 4
    // expected-error @+1 {{needs two operands' buffers}}
    kernel.add_outer %b, %b to %g at 0
  }
}

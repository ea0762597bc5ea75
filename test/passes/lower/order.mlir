// RUN: not rnnc-opt %s -form-phases -place-values 2>&1 | FileCheck %s --check-prefix LAYOUT
// RUN: not rnnc-opt %s -form-layouts -place-values 2>&1 | FileCheck %s --check-prefix PHASES
// RUN: not rnnc-opt %s -form-layouts -form-phases -place-values -lower-cpu 2>&1 | FileCheck %s --check-prefix EXCHANGES
// RUN: not rnnc-opt %s -form-phases -form-phases 2>&1 | FileCheck %s --check-prefix TWICE

// LAYOUT: has no layout, so place-values must follow form-layouts
// PHASES: error: place-values must follow form-phases
// EXCHANGES: error: lower-cpu must follow make-exchanges
// TWICE: error: form-phases has already run
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "Product" tensors 1 {
  %w = kernel.pack "y" pieces [0, 0, 0, 8, 8] gates 1 width 8 segment 8 depth 8
  kernel.job "y" step {
    %in = kernel.buffer "in" width 8 {depth = 8}
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 8, rows = 6, slices = 1> {
        %one = arith.constant 1.0 : f32
        kernel.write %one, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 8, rows = 6, slices = 1> {
        %p = kernel.product %w, %in : f32
      }
    }
  }
}
}

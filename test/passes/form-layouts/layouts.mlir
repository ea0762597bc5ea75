// RUN: rnnc-opt %s -split-input-file -form-layouts | FileCheck %s

// CHECK-LABEL: "cublas_takes_rows_of_16_bytes"
// CHECK: <form = library, element = bf16, lanes = 1, panel = 1, interleave = 1, depth = 24>
module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 90, sharedBytes = 232448, tensorCores = true>
} {
kernel.program "cublas_takes_rows_of_16_bytes" tensors 3 {
  %x = kernel.array "x" step width 20 slot 1
  %y = kernel.array "y" step width 12 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 12, 20] gates 1 width 12 segment 12 depth 20
  kernel.job "y" step {
    %in = kernel.buffer "in" width 20 {depth = 20}
    kernel.stage {
      kernel.tasks 20 segment 20 <units = 32, rows = 6, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 12 segment 12 <units = 32, rows = 6, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// CHECK-LABEL: "cpu_has_one_panel"
// CHECK: <form = plain, element = f32, lanes = 8, panel = 6, interleave = 1, depth = 20>
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "cpu_has_one_panel" tensors 3 {
  %x = kernel.array "x" step width 20 slot 1
  %y = kernel.array "y" step width 44 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 44, 20] gates 1 width 44 segment 44 depth 20
  kernel.job "y" step {
    %in = kernel.buffer "in" width 20 {depth = 20}
    kernel.stage {
      kernel.tasks 20 segment 20 <units = 32, rows = 6, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 44 segment 44 <units = 32, rows = 6, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// CHECK-LABEL: "persistent_scan_has_rows"
// CHECK: <form = plain, element = f32, lanes = 1, panel = 1, interleave = 4, depth = 32>
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "persistent_scan_has_rows" tensors 3 {
  %h = kernel.array "h" seq width 32 slot 1
  %y = kernel.array "y" step width 32 slot 2
  %w = kernel.pack "h" pieces [0, 0, 0, 32, 32] gates 1 width 32 segment 32 depth 32
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 32 state %h {depth = 32}
    %own = kernel.buffer "own" width 32 state %h {owned}
    kernel.stage {
      kernel.tasks 32 segment 32 <units = 32, rows = 1, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
        kernel.write %p, %own at 0 : !kernel.buffer
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}
}

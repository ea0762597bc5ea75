// RUN: rnnc-opt %s -split-input-file -elide-copies | FileCheck %s

// CHECK-LABEL: "cublas_uses_both_arrays"
// CHECK-COUNT-2: kernel.write {{.*}} {elided}
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "cublas_uses_both_arrays" tensors 3 {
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

// CHECK-LABEL: "operand_is_rounded"
// CHECK: at 0 : !kernel.buffer
// CHECK: at 0 {elided} : !kernel.array
module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 90, sharedBytes = 232448, tensorCores = true>
} {
kernel.program "operand_is_rounded" tensors 3 {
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

// CHECK-LABEL: "array_has_fewer_rows"
// CHECK: at 0 : !kernel.buffer
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "array_has_fewer_rows" tensors 3 {
  %x = kernel.array "x" seq width 20 slot 1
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

// CHECK-LABEL: "cpu_reads_a_long_operand"
// CHECK: at 0 {elided} : !kernel.buffer
// CHECK: kernel.write {{.*}} at 0 : !kernel.array
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "cpu_reads_a_long_operand" tensors 3 {
  %x = kernel.array "x" step width 64 slot 1
  %y = kernel.array "y" step width 12 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 12, 64] gates 1 width 12 segment 12 depth 64
  kernel.job "y" step {
    %in = kernel.buffer "in" width 64 {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 6, slices = 1> {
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

// CHECK-LABEL: "cpu_copies_for_many_sums"
// CHECK-NOT: elided
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "cpu_copies_for_many_sums" tensors 3 {
  %x = kernel.array "x" step width 64 slot 1
  %y = kernel.array "y" step width 512 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 512, 64] gates 1 width 512 segment 512 depth 64
  kernel.job "y" step {
    %in = kernel.buffer "in" width 64 {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 6, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 512 segment 512 <units = 32, rows = 6, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}
}

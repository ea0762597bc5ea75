// RUN: rnnc-opt %s -split-input-file -form-layouts -form-phases -place-values | FileCheck %s

// Only the array that crosses phases is held for all of T.
// CHECK-LABEL: "arrays"
// CHECK: kernel.array "a" {{.*}}<space = chunk, offset = 0, bytes = 64>
// CHECK: kernel.array "b" {{.*}}<space = whole, offset = 0, bytes = 64>
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "arrays" tensors 3 {
  %x = kernel.array "x" step width 8 slot 0
  %y = kernel.array "y" step width 8 slot 1
  %a = kernel.array "a" step width 8
  %b = kernel.array "b" step width 8
  kernel.job "map" step {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %a at 0 : !kernel.array
      }
    }
  }
  kernel.job "low" step forward {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %a at 0 : !kernel.array
        kernel.write %v, %b at 0 : !kernel.array
      }
    }
  }
  kernel.job "high" step reverse {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %b at 0 : !kernel.array
        kernel.write %v, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// A state that others read has two copies.
// CHECK-LABEL: "cpu_scan"
// CHECK: kernel.pack {{.*}}<space = packed, offset = 0, bytes = 4096>
// CHECK: kernel.job {{.*}} rows = 96
// CHECK: kernel.buffer "in" {{.*}}<space = team, offset = 0, bytes = 24576, element = f32, pitch = 32, copies = 2>
// CHECK: kernel.buffer "own" {{.*}}<space = team, offset = 24576, bytes = 12288, element = f32, pitch = 32>
// CHECK: kernel.product {{.*}}<space = own,
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "cpu_scan" tensors 3 {
  %h = kernel.array "h" seq width 32 slot 1
  %y = kernel.array "y" step width 32 slot 2
  %w = kernel.pack "h" pieces [0, 0, 0, 32, 32] gates 1 width 32 segment 32 depth 32
  kernel.job "h" step forward {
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

// -----

// Two of the eight K steps of weights are not resident.
// CHECK-LABEL: "block"
// CHECK: kernel.buffer "in" {{.*}}<space = shared, offset = 0, bytes = 256, {{.*}} depth = 32, copies = 2>]
// CHECK: kernel.buffer "own" {{.*}}<space = registers, offset = 0, bytes = 4>]
// CHECK: kernel.product {{.*}}<space = shared, offset = 256, bytes = 1024>
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "block" tensors 3 {
  %h = kernel.array "h" seq width 32 slot 1
  %y = kernel.array "y" step width 32 slot 2
  %w = kernel.pack "h" pieces [0, 0, 0, 32, 32] gates 1 width 32 segment 32 depth 32
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 32 state %h {depth = 32}
    %own = kernel.buffer "own" width 32 state %h {owned}
    kernel.stage {
      kernel.tasks 32 segment 32 <units = 32, rows = 1, slices = 1> {
        %p = kernel.product %w, %in {residentSteps = 6} : f32
        kernel.write %p, %in at 0 : !kernel.buffer
        kernel.write %p, %own at 0 : !kernel.buffer
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// CHECK-LABEL: "grid"
// CHECK: kernel.job {{.*}}<space = grid, offset = 1024, bytes = 1024>
// CHECK: kernel.buffer "in" {{.*}}<space = shared,
// CHECK: kernel.stage {{.*}}<space = grid, offset = 0, bytes = 1024>
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "grid" tensors 3 {
  %h = kernel.array "h" seq width 64 slot 1
  %y = kernel.array "y" step width 64 slot 2
  %w = kernel.pack "h" pieces [0, 0, 0, 64, 64] gates 1 width 64 segment 64 depth 64
  kernel.job "h" step forward as grid attributes {blocks = 2} {
    %in = kernel.buffer "in" width 64 state %h {depth = 64}
    %own = kernel.buffer "own" width 64 state %h {owned}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 1, slices = 1> {
        %p = kernel.product %w, %in {residentSteps = 6} : f32
        kernel.write %p, %in at 0 : !kernel.buffer
        kernel.write %p, %own at 0 : !kernel.buffer
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// CHECK-LABEL: "stepwise"
// CHECK: kernel.buffer "in" {{.*}}<space = rows, offset = 0, bytes = 48, element = bf16, pitch = 24, depth = 24>
// CHECK: kernel.product {{.*}}<space = rows, offset = 48, bytes = 64, element = f32, pitch = 16>
module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 90, sharedBytes = 232448, tensorCores = true>
} {
kernel.program "stepwise" tensors 3 {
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

// RUN: rnnc-opt %s -split-input-file -form-layouts -elide-copies -form-phases -place-values -make-exchanges | FileCheck %s

// An owned buffer is never exchanged.
// CHECK-LABEL: "block"
// CHECK: %[[IN:.+]] = kernel.buffer "in"
// CHECK: kernel.exchange block(%[[IN]])
// CHECK-NEXT: kernel.stage
// CHECK-NOT: late
// CHECK: kernel.exchange block(%[[IN]])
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

// The other block does not wait for the write to y.
// CHECK-LABEL: "cluster"
// CHECK: %[[IN:.+]] = kernel.buffer "in"
// CHECK: kernel.exchange cluster(%[[IN]])
// CHECK: kernel.tasks {{.*}} {late}
// CHECK: kernel.exchange cluster(%[[IN]])
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "cluster" tensors 3 {
  %h = kernel.array "h" seq width 64 slot 1
  %y = kernel.array "y" step width 64 slot 2
  %w = kernel.pack "h" pieces [0, 0, 0, 64, 64] gates 1 width 64 segment 64 depth 64
  kernel.job "h" step forward as cluster attributes {blocks = 2} {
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

// CHECK-LABEL: "lanes_share_nothing"
// CHECK-NOT: kernel.exchange
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "lanes_share_nothing" tensors 3 {
  %x = kernel.array "x" step width 8 slot 0
  %y = kernel.array "y" step width 8 slot 1
  kernel.job "y" step forward as lane {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// Stages with no product between them share a kernel.
// CHECK-LABEL: "stepwise_fold"
// CHECK: kernel.exchange block(%{{.+}})
// CHECK-NEXT: kernel.stage
// CHECK: kernel.exchange launch()
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "stepwise_fold" tensors 2 {
  %x = kernel.array "x" step width 8 slot 0
  %y = kernel.array "y" step width 8 slot 1
  kernel.job "y" step {
    %sum = kernel.buffer "sum" width 1 fold sum
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.accumulate %v, %sum
      }
    }
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %total = kernel.total %sum
        kernel.write %total, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// cuBLAS waits for the operand, and leaves the second stage nothing to do.
// CHECK-LABEL: "stepwise_product"
// CHECK: %[[IN:.+]] = kernel.buffer "in"
// CHECK: kernel.exchange launch(%[[IN]])
// CHECK-NOT: kernel.exchange
module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 90, sharedBytes = 232448, tensorCores = true>
} {
kernel.program "stepwise_product" tensors 3 {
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

// CHECK-LABEL: "team"
// CHECK: %[[IN:.+]] = kernel.buffer "in"
// CHECK: kernel.exchange team(%[[IN]])
// CHECK: kernel.exchange team()
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "team" tensors 3 {
  %x = kernel.array "x" step width 20 slot 1
  %y = kernel.array "y" step width 12 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 12, 20] gates 1 width 12 segment 12 depth 20
  kernel.job "y" step attributes {team = 2} {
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

// CHECK-LABEL: "lone_thread"
// CHECK-COUNT-2: kernel.exchange thread(
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "lone_thread" tensors 3 {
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

// RUN: rnnc-opt %s -split-input-file -form-phases -assign-streams=wavefront | FileCheck %s --check-prefix WAVE
// RUN: rnnc-opt %s -split-input-file -form-phases -assign-streams | FileCheck %s

// CHECK-LABEL: "independent"
// CHECK-SAME: leastSteps
// CHECK: kernel.job "first" step forward as lane {
// CHECK: kernel.job "second" {{.*}} {stream = 1 : i64}
// CHECK: kernel.job "after" {{.*}} {stream = 1 : i64}
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "independent" tensors 3 {
  %x = kernel.array "x" step width 8 slot 0
  %y = kernel.array "y" step width 8 slot 1
  %a = kernel.array "a" step width 8
  %b = kernel.array "b" step width 8
  kernel.job "first" step forward as lane {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %a at 0 : !kernel.array
      }
    }
  }
  kernel.job "second" step forward as lane {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %b at 0 : !kernel.array
      }
    }
  }
  kernel.job "after" step {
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

// CHECK-LABEL: "stacked"
// CHECK-NOT: {{stream =|pieces}}
// WAVE-LABEL: "stacked"
// WAVE: kernel.phase {{.*}} {pieces
// WAVE: kernel.job "first" {{.*}} {event = 0 : i64, readers = array<i64: 1>}
// WAVE: kernel.job "second" {{.*}} {after = array<i64: 0>, event = 1 : i64, stream = 1 : i64}
module attributes {
  kernel.target = #kernel.target<precision = f32, arch = 90, sharedBytes = 232448, multiprocessors = 132>
} {
kernel.program "stacked" tensors 3 {
  %x = kernel.array "x" step width 8 slot 0
  %y = kernel.array "y" step width 8 slot 1
  %a = kernel.array "a" step width 8
  %b = kernel.array "b" step width 8
  kernel.job "first" step forward as lane {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %a at 0 : !kernel.array
      }
    }
  }
  kernel.job "second" step forward as lane {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %a at 0 : !kernel.array
        kernel.write %v, %b at 0 : !kernel.array
      }
    }
  }
  kernel.job "after" step {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %b at 0 : !kernel.array
        kernel.write %v, %y at 0 : !kernel.array
      }
    }
  }
}
}

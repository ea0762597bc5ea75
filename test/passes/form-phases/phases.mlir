// RUN: rnnc-opt %s -split-input-file -form-phases | FileCheck %s

// CHECK-LABEL: "one_direction"
// CHECK: kernel.phase step forward {
// CHECK-NOT: kernel.phase
// CHECK: kernel.job "high"
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "one_direction" tensors 3 {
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
  kernel.job "high" step forward {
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

// CHECK-LABEL: "turning_around"
// CHECK: kernel.phase step forward {
// CHECK-NEXT: kernel.job "map"
// CHECK-NOT: kernel.phase
// CHECK: kernel.job "low"
// CHECK: kernel.phase step reverse {
// CHECK-NEXT: kernel.job "high"
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "turning_around" tensors 3 {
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

// CHECK-LABEL: "last_step_feeds_all"
// CHECK: kernel.phase step {
// CHECK-NEXT: kernel.job "pick"
// CHECK: kernel.phase step {
// CHECK-NEXT: kernel.job "spread"
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "last_step_feeds_all" tensors 3 {
  %x = kernel.array "x" step width 8 slot 0
  %y = kernel.array "y" step width 8 slot 1
  %end = kernel.array "end" seq width 8
  kernel.job "pick" step {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %end at 0 only last : !kernel.array
      }
    }
  }
  kernel.job "spread" step {
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %end at 0 : !kernel.array
        kernel.write %v, %y at 0 : !kernel.array
      }
    }
  }
}
}

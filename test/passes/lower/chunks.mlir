// RUN: rnnc-opt %s -split-input-file -form-layouts -elide-copies -form-phases -place-values -make-exchanges -lower-cpu | FileCheck %s

// Scans of one direction take turns on each chunk of time.
// CHECK-LABEL: func.func @rnnc_run(
// CHECK:         scf.for %{{.+}} = %c0 to %arg4 step
// CHECK:           call @{{.*}}low
// CHECK-NOT:       scf.for
// CHECK:           call @{{.*}}high
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

kernel.program "TwoScans" tensors 4 {
  %x = kernel.array "x" step width 8 slot 0
  %low = kernel.array "low" seq width 8 slot 1
  %high = kernel.array "high" seq width 8 slot 2
  %y = kernel.array "y" step width 8 slot 3
  %between = kernel.array "between" step width 8
  kernel.job "low" step forward {
    %state = kernel.buffer "low" width 8 state %low {owned}
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 8, rows = 6, slices = 1> {
        %input = kernel.read %x at 0 : !kernel.array
        %old = kernel.read %state at 0 : !kernel.buffer
        %new = kernel.apply add(%input, %old)
        kernel.write %new, %state at 0 : !kernel.buffer
        kernel.write %new, %between at 0 : !kernel.array
      }
    }
  }
  kernel.job "high" step forward {
    %state = kernel.buffer "high" width 8 state %high {owned}
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 8, rows = 6, slices = 1> {
        %input = kernel.read %between at 0 : !kernel.array
        %old = kernel.read %state at 0 : !kernel.buffer
        %new = kernel.apply add(%input, %old)
        kernel.write %new, %state at 0 : !kernel.buffer
        kernel.write %new, %y at 0 : !kernel.array
      }
    }
  }
}

}

// -----

// A scan that runs the other way waits for all of time.
// CHECK-LABEL: func.func @rnnc_run(
// CHECK:         scf.for %{{.+}} = %c0 to %arg4 step
// CHECK:           call @{{.*}}low
// CHECK:         scf.for %{{.+}} = %c0 to %arg4 step
// CHECK:           call @{{.*}}high
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

kernel.program "TwoScans" tensors 4 {
  %x = kernel.array "x" step width 8 slot 0
  %low = kernel.array "low" seq width 8 slot 1
  %high = kernel.array "high" seq width 8 slot 2
  %y = kernel.array "y" step width 8 slot 3
  %between = kernel.array "between" step width 8
  kernel.job "low" step forward {
    %state = kernel.buffer "low" width 8 state %low {owned}
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 8, rows = 6, slices = 1> {
        %input = kernel.read %x at 0 : !kernel.array
        %old = kernel.read %state at 0 : !kernel.buffer
        %new = kernel.apply add(%input, %old)
        kernel.write %new, %state at 0 : !kernel.buffer
        kernel.write %new, %between at 0 : !kernel.array
      }
    }
  }
  kernel.job "high" step reverse {
    %state = kernel.buffer "high" width 8 state %high {owned}
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 8, rows = 6, slices = 1> {
        %input = kernel.read %between at 0 : !kernel.array
        %old = kernel.read %state at 0 : !kernel.buffer
        %new = kernel.apply add(%input, %old)
        kernel.write %new, %state at 0 : !kernel.buffer
        kernel.write %new, %y at 0 : !kernel.array
      }
    }
  }
}

}

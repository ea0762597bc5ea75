// RUN: rnnc-opt %s -split-input-file -choose-schedule | FileCheck %s

// A target has one SM unless it says otherwise, so the only persistent schedule for these products is block.
module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 80, sharedBytes = 166912, tensorCores = true>
} {

// All 4 steps of K are resident.
// CHECK-LABEL: "weights_fit_in_registers"
// CHECK:       kernel.job "h" step forward as block
// CHECK:       residentSteps = 4 :
kernel.program "weights_fit_in_registers" tensors 2 {
  %s = kernel.array "h" seq width 64 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 256, 64] gates 4 width 64 segment 64 depth 64
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 64 state %s {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 1, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

// Only some of the 16 steps are.
// CHECK-LABEL: "weights_spill_over_into_shared_memory"
// CHECK:       kernel.job "h" step forward as block
// CHECK:       residentSteps = {{[1-9]|1[0-5]}} :
kernel.program "weights_spill_over_into_shared_memory" tensors 2 {
  %s = kernel.array "h" seq width 256 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 512, 256] gates 4 width 128 segment 128 depth 256
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 256 state %s {depth = 256}
    kernel.stage {
      kernel.tasks 128 segment 128 <units = 32, rows = 1, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "weights_do_not_fit"
// CHECK-SAME:  {variant = "stepwise"}
// CHECK-NOT:   residentSteps
kernel.program "weights_do_not_fit" tensors 2 {
  %s = kernel.array "h" seq width 256 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 1024, 256] gates 4 width 256 segment 256 depth 256
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 256 state %s {depth = 256}
    kernel.stage {
      kernel.tasks 256 segment 256 <units = 32, rows = 1, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "unfused_scan_stays_stepwise"
// CHECK-SAME:  {variant = "stepwise"}
// CHECK-NOT:   residentSteps
kernel.program "unfused_scan_stays_stepwise" tensors 2 {
  %s = kernel.array "h" seq width 128 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 128, 128] gates 1 width 128 segment 128 depth 128
  kernel.job "h" step forward attributes {unfused} {
    %in = kernel.buffer "in" width 128 state %s {depth = 128}
    kernel.stage {
      kernel.tasks 128 segment 128 <units = 32, rows = 1, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "map_is_left_alone"
// CHECK:       kernel.job "y" step {
// CHECK-NOT:   residentSteps
kernel.program "map_is_left_alone" tensors 3 {
  %x = kernel.array "x" step width 64 slot 1
  %y = kernel.array "y" step width 64 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 64, 64] gates 1 width 64 segment 64 depth 64
  kernel.job "y" step {
    %in = kernel.buffer "in" width 64 {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 1, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}

}

// -----

module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 80, sharedBytes = 49152, tensorCores = true>
} {

// CHECK-LABEL: "the_same_weights_do_not_fit_less_shared_memory"
// CHECK-SAME:  {variant = "stepwise"}
// CHECK-NOT:   residentSteps
kernel.program "the_same_weights_do_not_fit_less_shared_memory" tensors 2 {
  %s = kernel.array "h" seq width 256 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 512, 256] gates 4 width 128 segment 128 depth 256
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 256 state %s {depth = 256}
    kernel.stage {
      kernel.tasks 128 segment 128 <units = 32, rows = 1, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = f32, arch = 80, sharedBytes = 166912>} {

// CHECK-LABEL: "wide_element_wise_scan_has_a_thread_for_each_unit"
// CHECK-SAME:  {variant = "lane"}
// CHECK:       kernel.job "h" step forward as lane attributes {blocks = 512 : i64, {{.*}} warps = 4 : i64}
kernel.program "wide_element_wise_scan_has_a_thread_for_each_unit" tensors 1 {
  %s = kernel.array "h" seq width 65536 slot 0
  kernel.job "h" step forward {
    %h = kernel.buffer "h" width 65536 state %s {owned}
    kernel.stage {
      kernel.tasks 65536 segment 65536 <units = 32, rows = 1, slices = 1> {
        %old = kernel.read %h at 0 : !kernel.buffer
        kernel.write %old, %h at 0 : !kernel.buffer
      }
    }
  }
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

// CHECK-LABEL: "cpu_has_no_schedule_to_choose"
// CHECK:       kernel.job "h" step forward {
// CHECK-NOT:   residentSteps
kernel.program "cpu_has_no_schedule_to_choose" tensors 2 {
  %s = kernel.array "h" seq width 64 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 64, 64] gates 1 width 64 segment 64 depth 64
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 64 state %s {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 6, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

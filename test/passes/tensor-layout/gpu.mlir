// RUN: rnnc-opt %s -split-input-file -tensor-layout | FileCheck %s

module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 80, sharedBytes = 166912, tensorCores = true>
} {

// CHECK-LABEL: "bf16_is_in_fragments"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = fragments, element = bf16, lanes = 16, panel = 1, interleave = 16, depth = 64>
kernel.program "bf16_is_in_fragments" tensors 2 {
  %s = kernel.array "h" seq width 64 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 256, 64] gates 4 width 64 segment 64 depth 64
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 64 state %s {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 16, rows = 8, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "depth_is_padded_to_a_fragment"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = fragments, element = bf16, lanes = 16, panel = 1, interleave = 16, depth = 48>
kernel.program "depth_is_padded_to_a_fragment" tensors 2 {
  %s = kernel.array "h" seq width 37 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 37, 37] gates 1 width 37 segment 37 depth 37
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 37 state %s {depth = 37}
    kernel.stage {
      kernel.tasks 37 segment 37 <units = 16, rows = 8, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "depth_is_padded_to_a_fragment_for_each_slice"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = fragments, element = bf16, lanes = 16, panel = 1, interleave = 16, depth = 64>
kernel.program "depth_is_padded_to_a_fragment_for_each_slice" tensors 2 {
  %s = kernel.array "h" seq width 37 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 37, 37] gates 1 width 37 segment 37 depth 37
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 37 state %s {depth = 37}
    kernel.stage {
      kernel.tasks 37 segment 37 <units = 16, rows = 8, slices = 2> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "map_is_left_to_cublas"
// CHECK-NOT:   kernel.layout
// CHECK:       kernel.job
kernel.program "map_is_left_to_cublas" tensors 3 {
  %x = kernel.array "x" step width 64 slot 1
  %y = kernel.array "y" step width 64 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 64, 64] gates 1 width 64 segment 64 depth 64
  kernel.job "y" step {
    %in = kernel.buffer "in" width 64 {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 16, rows = 8, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 16, rows = 8, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}

}

// -----

module attributes {
  kernel.target = #kernel.target<precision = f16, arch = 80, sharedBytes = 166912, tensorCores = true>
} {

// CHECK-LABEL: "f16_is_in_fragments"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = fragments, element = f16, lanes = 16, panel = 1, interleave = 16, depth = 64>
kernel.program "f16_is_in_fragments" tensors 2 {
  %s = kernel.array "h" seq width 64 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 256, 64] gates 4 width 64 segment 64 depth 64
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 64 state %s {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 16, rows = 8, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

// -----

module attributes {
  kernel.target = #kernel.target<precision = tf32, arch = 80, sharedBytes = 166912, tensorCores = true>
} {

// CHECK-LABEL: "tf32_is_in_fragments_half_as_deep"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = fragments, element = f32, lanes = 16, panel = 1, interleave = 8, depth = 40>
kernel.program "tf32_is_in_fragments_half_as_deep" tensors 2 {
  %s = kernel.array "h" seq width 37 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 148, 37] gates 4 width 37 segment 37 depth 37
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 37 state %s {depth = 37}
    kernel.stage {
      kernel.tasks 37 segment 37 <units = 16, rows = 8, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = f32, arch = 80, sharedBytes = 166912>} {

// CHECK-LABEL: "f32_is_laid_out_for_fma"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = f32, lanes = 32, panel = 1, interleave = 4, depth = 40>
kernel.program "f32_is_laid_out_for_fma" tensors 2 {
  %s = kernel.array "h" seq width 37 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 148, 37] gates 4 width 37 segment 37 depth 37
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 37 state %s {depth = 37}
    kernel.stage {
      kernel.tasks 37 segment 37 <units = 32, rows = 1, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = bf16, arch = 75, sharedBytes = 65536>} {

// CHECK-LABEL: "bf16_without_tensor_cores_is_laid_out_for_fma"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = f32, lanes = 32, panel = 1, interleave = 4, depth = 64>
kernel.program "bf16_without_tensor_cores_is_laid_out_for_fma" tensors 2 {
  %s = kernel.array "h" seq width 64 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 256, 64] gates 4 width 64 segment 64 depth 64
  kernel.job "h" step forward as block {
    %in = kernel.buffer "in" width 64 state %s {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 1, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

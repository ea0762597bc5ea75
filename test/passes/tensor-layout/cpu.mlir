// RUN: rnnc-opt %s -split-input-file -tensor-layout | FileCheck %s
// A panel is as wide as the registers allow, with six rows of sums and one of weights.

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 16, registers = 32>} {

// CHECK-LABEL: "avx512_has_four_vectors_a_panel"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = f32, lanes = 16, panel = 4, interleave = 1, depth = 128>
kernel.program "avx512_has_four_vectors_a_panel" tensors 2 {
  %s = kernel.array "h" seq width 128 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 512, 128] gates 4 width 128 segment 128 depth 128
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 128 state %s {depth = 128}
    kernel.stage {
      kernel.tasks 128 segment 128 <units = 64, rows = 6, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "panel_is_no_wider_than_its_matrix"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = f32, lanes = 16, panel = 3, interleave = 1, depth = 16>
kernel.program "panel_is_no_wider_than_its_matrix" tensors 2 {
  %s = kernel.array "h" seq width 16 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 48, 16] gates 3 width 16 segment 16 depth 16
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 16 state %s {depth = 16}
    kernel.stage {
      kernel.tasks 16 segment 16 <units = 16, rows = 6, slices = 1> {
        %p:3 = kernel.product %w, %in : f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "depth_is_not_padded"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = f32, lanes = 16, panel = 3, interleave = 1, depth = 37>
kernel.program "depth_is_not_padded" tensors 2 {
  %s = kernel.array "h" seq width 37 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 37, 37] gates 1 width 37 segment 37 depth 37
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 37 state %s {depth = 37}
    kernel.stage {
      kernel.tasks 37 segment 37 <units = 48, rows = 6, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

// CHECK-LABEL: "avx2_has_two_vectors_a_panel"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = f32, lanes = 8, panel = 2, interleave = 1, depth = 128>
kernel.program "avx2_has_two_vectors_a_panel" tensors 2 {
  %s = kernel.array "h" seq width 128 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 512, 128] gates 4 width 128 segment 128 depth 128
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 128 state %s {depth = 128}
    kernel.stage {
      kernel.tasks 128 segment 128 <units = 32, rows = 6, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

// CHECK-LABEL: "map_has_panels_too"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = f32, lanes = 8, panel = 2, interleave = 1, depth = 64>
kernel.program "map_has_panels_too" tensors 3 {
  %x = kernel.array "x" step width 64 slot 1
  %y = kernel.array "y" step width 64 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 64, 64] gates 1 width 64 segment 64 depth 64
  kernel.job "y" step {
    %in = kernel.buffer "in" width 64 {depth = 64}
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 6, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 64 segment 64 <units = 32, rows = 6, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 4, registers = 32>} {

// CHECK-LABEL: "neon_has_four_vectors_a_panel"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = f32, lanes = 4, panel = 4, interleave = 1, depth = 128>
kernel.program "neon_has_four_vectors_a_panel" tensors 2 {
  %s = kernel.array "h" seq width 128 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 512, 128] gates 4 width 128 segment 128 depth 128
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 128 state %s {depth = 128}
    kernel.stage {
      kernel.tasks 128 segment 128 <units = 16, rows = 6, slices = 1> {
        %p:4 = kernel.product %w, %in : f32, f32, f32, f32
        kernel.write %p#0, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = bf16, lanes = 8, registers = 16, compact = true>} {

// CHECK-LABEL: "compact_bf16_is_stored_in_16_bits"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = pairs, element = bf16, lanes = 8, panel = 2, interleave = 1, depth = 64>
kernel.program "compact_bf16_is_stored_in_16_bits" tensors 2 {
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

// -----

module attributes {kernel.target = #kernel.target<precision = int8, lanes = 8, registers = 16>} {

// CHECK-LABEL: "int8_has_four_of_k_in_a_lane"
// CHECK:       kernel.pack
// CHECK-SAME:  <form = panels, element = i8, lanes = 8, panel = 2, interleave = 4, depth = 64, quantised = true>
kernel.program "int8_has_four_of_k_in_a_lane" tensors 2 {
  %s = kernel.array "h" seq width 62 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 62, 62] gates 1 width 62 segment 62 depth 62
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 62 state %s {depth = 62}
    kernel.stage {
      kernel.tasks 62 segment 62 <units = 32, rows = 4, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = bf16, lanes = 16, registers = 32, products = amx>} {

// CHECK-LABEL: "amx_has_two_columns_of_whole_tiles_and_leaves_a_small_matrix_to_fma"
// CHECK:       <form = panels, element = bf16, lanes = 16, panel = 2, interleave = 2, depth = 224>
// CHECK:       <form = panels, element = f32, lanes = 16, panel = 4, interleave = 1, depth = 200>
kernel.program "amx_has_two_columns_of_whole_tiles_and_leaves_a_small_matrix_to_fma" tensors 3 {
  %s = kernel.array "h" seq width 200 slot 1
  %large = kernel.pack "h" pieces [0, 0, 0, 200, 200] gates 1 width 200 segment 200 depth 200
  %small = kernel.pack "g" pieces [2, 0, 0, 64, 200] gates 1 width 64 segment 64 depth 200
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 200 state %s {depth = 200}
    kernel.stage {
      kernel.tasks 200 segment 200 <units = 64, rows = 6, slices = 1> {
        %p = kernel.product %large, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
      kernel.tasks 64 segment 64 <units = 64, rows = 6, slices = 1> {
        %p = kernel.product %small, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

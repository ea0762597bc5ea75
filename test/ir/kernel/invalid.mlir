// RUN: rnnc-opt %s -split-input-file -verify-diagnostics

// expected-error @+1 {{a target has either lanes and registers, or an arch and shared memory}}
module @no_machine attributes {kernel.attribute = #kernel.target<precision = f32>} {}

// -----

module @two_machines attributes {
  // expected-error @+1 {{a target has either lanes and registers, or an arch and shared memory}}
  kernel.attribute = #kernel.target<precision = f32, lanes = 8, registers = 16, arch = 80, sharedBytes = 1024>
} {}

// -----

module @old_tensor_cores attributes {
  // expected-error @+1 {{tensor cores need sm_80 or later and a precision below f32}}
  kernel.attribute = #kernel.target<precision = f16, arch = 75, sharedBytes = 1024, tensorCores = true>
} {}

// -----

module @f32_tensor_cores attributes {
  // expected-error @+1 {{tensor cores need sm_80 or later and a precision below f32}}
  kernel.attribute = #kernel.target<precision = f32, arch = 80, sharedBytes = 1024, tensorCores = true>
} {}

// -----

// expected-error @+1 {{a tile cannot be empty}}
module @empty_tile attributes {kernel.attribute = #kernel.tile<units = 4, rows = 1, slices = 0>} {}

// -----

module @f64_layout attributes {
  // expected-error @+1 {{an element is f32, bf16, f16 or i8}}
  kernel.attribute = #kernel.layout<form = panels, element = f64, lanes = 8, panel = 1, interleave = 1, depth = 8>
} {}

// -----

module @no_interleave attributes {
  // expected-error @+1 {{the sizes must be positive, and the depth a multiple of the interleave}}
  kernel.attribute = #kernel.layout<form = panels, element = f32, lanes = 8, panel = 1, interleave = 0, depth = 8>
} {}

// -----

module @ragged_depth attributes {
  // expected-error @+1 {{the sizes must be positive, and the depth a multiple of the interleave}}
  kernel.attribute = #kernel.layout<form = panels, element = f32, lanes = 8, panel = 1, interleave = 4, depth = 6>
} {}

// -----

module @short_fragment attributes {
  // expected-error @+1 {{a fragment is 16 units by 32 bytes}}
  kernel.attribute = #kernel.layout<form = fragments, element = bf16, lanes = 16, panel = 1, interleave = 8, depth = 8>
} {}

// -----

kernel.program "scan_of_sequences" tensors 1 {
  // expected-error @+1 {{is a scan, so its rate must be step}}
  kernel.job "j" seq forward {}
}

// -----

kernel.program "persistent_map" tensors 1 {
  // expected-error @+1 {{is persistent, so must be a scan}}
  kernel.job "j" step as block {}
}

// -----

kernel.program "beside_another_schedule" tensors 1 {
  kernel.job "i" step forward as block {}
  // expected-error @+1 {{runs beside the job before it, so both must be persistent in the same way}}
  kernel.job "j" step reverse as grid attributes {beside} {}
}

// -----

kernel.program "read_in_the_stage_that_writes" tensors 1 {
  kernel.job "j" step {
    %b = kernel.buffer "b" width 4
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        %v = arith.constant 1.0 : f32
        kernel.write %v, %b at 0 : !kernel.buffer
        // expected-error @+1 {{reads a buffer that no earlier stage wrote}}
        %r = kernel.read %b at 0 : !kernel.buffer
      }
    }
  }
}

// -----

kernel.program "state_in_a_map" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  kernel.job "j" step {
    // expected-error @+1 {{holds a state outside a scan}}
    %b = kernel.buffer "b" width 8 state %s
  }
}

// -----

kernel.program "owned_operand" tensors 1 {
  kernel.job "j" step {
    // expected-error @+1 {{is an operand, so cannot be owned, and its depth must divide its width}}
    %b = kernel.buffer "b" width 8 {depth = 8, owned}
  }
}

// -----

kernel.program "ragged_operand" tensors 1 {
  kernel.job "j" step {
    // expected-error @+1 {{is an operand, so cannot be owned, and its depth must divide its width}}
    %b = kernel.buffer "b" width 8 {depth = 3}
  }
}

// -----

kernel.program "operand_without_depth" tensors 1 {
  kernel.job "j" step {
    // expected-error @+1 {{is an operand, so cannot be owned, and its depth must divide its width}}
    %b = kernel.buffer "b" width 8 {depth = 0}
  }
}

// -----

kernel.program "ragged_segments" tensors 1 {
  kernel.job "j" step {
    kernel.stage {
      // expected-error @+1 {{needs whole segments}}
      kernel.tasks 8 segment 3 <units = 4, rows = 1, slices = 1> {}
    }
  }
}

// -----

kernel.program "read_past_the_end" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  kernel.job "j" step forward {
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        // expected-error @+1 {{is out of range}}
        %r = kernel.read %s at 5 : !kernel.array
      }
    }
  }
}

// -----

kernel.program "uniform_read_past_the_end" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  kernel.job "j" step forward {
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        // expected-error @+1 {{is out of range}}
        %r = kernel.read %s at 8 uniform : !kernel.array
      }
    }
  }
}

// -----

kernel.program "write_before_the_start" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  kernel.job "j" step forward {
    %b = kernel.buffer "b" width 8 state %s
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        %v = arith.constant 1.0 : f32
        // expected-error @+1 {{is out of range}}
        kernel.write %v, %b at -1 : !kernel.buffer
      }
    }
  }
}

// -----

kernel.program "part_of_an_owned_buffer" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  kernel.job "j" step forward {
    %b = kernel.buffer "b" width 8 state %s {owned}
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        // expected-error @+1 {{reaches another task's part of an owned buffer}}
        %r = kernel.read %b at 4 : !kernel.buffer
      }
    }
  }
}

// -----

kernel.program "uniform_read_of_an_owned_buffer" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  kernel.job "j" step forward {
    %b = kernel.buffer "b" width 8 state %s {owned}
    kernel.stage {
      kernel.tasks 8 segment 8 <units = 4, rows = 1, slices = 1> {
        // expected-error @+1 {{reaches another task's part of an owned buffer}}
        %r = kernel.read %b at 0 uniform : !kernel.buffer
      }
    }
  }
}

// -----

kernel.program "total_of_a_plain_buffer" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  kernel.job "j" step forward {
    %b = kernel.buffer "b" width 8 state %s
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        // expected-error @+1 {{needs a reduction's buffer}}
        %r = kernel.total %b
      }
    }
  }
}

// -----

kernel.program "accumulate_into_a_plain_buffer" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  kernel.job "j" step forward {
    %b = kernel.buffer "b" width 8 state %s
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        %v = arith.constant 1.0 : f32
        // expected-error @+1 {{needs a reduction's buffer}}
        kernel.accumulate %v, %b
      }
    }
  }
}

// -----

kernel.program "product_of_a_plain_buffer" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  %w = kernel.pack "j" pieces [0, 0, 0, 4, 8] gates 1 width 4 segment 4 depth 8
  kernel.job "j" step forward {
    %b = kernel.buffer "b" width 8 state %s
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        // expected-error @+1 {{needs an operand's buffer}}
        %p = kernel.product %w, %b : f32
      }
    }
  }
}

// -----

kernel.program "too_few_rows" tensors 1 {
  // expected-error @+1 {{needs one row of weights for each unit of each gate}}
  %w = kernel.pack "j" pieces [0, 0, 0, 4, 8] gates 2 width 4 segment 4 depth 8
}

// -----

kernel.program "broken_piece" tensors 1 {
  // expected-error @+1 {{needs one row of weights for each unit of each gate}}
  %w = kernel.pack "j" pieces [0, 0, 0, 4, 8, 0] gates 1 width 4 segment 4 depth 8
}

// -----

kernel.program "shallow_layout" tensors 1 {
  // expected-error @+1 {{has a layout that is too shallow}}
  %w = kernel.pack "j" pieces [0, 0, 0, 4, 8] gates 1 width 4 segment 4 depth 8 {
    layout = #kernel.layout<form = panels, element = f32, lanes = 8, panel = 1, interleave = 1, depth = 4>
  }
}

// -----

func.func @sum_of_one(%x: f32) {
  // expected-error @+1 {{has the wrong number of operands}}
  %r = kernel.apply add(%x)
  return
}

// -----

func.func @mma_in_f32(%sums: memref<?xf32>, %i: index, %a: vector<4xi32>, %b: vector<2xi32>) {
  // expected-error @+1 {{has no f32 form}}
  kernel.mma f32 %sums[%i], %a, %b : memref<?xf32>, vector<4xi32>, vector<2xi32>
  return
}

// -----

func.func private @routine()
// expected-error @+1 {{names no routine: @missing}}
kernel.variant "block" prepare @routine measure @routine run @missing {packedBytes = 0, minArch = 75, sharedBytes = 0}

// -----

func.func @launch_of_nothing(%n: index) {
  // expected-error @+1 {{names no kernel}}
  kernel.launch @missing[%n] ()
  return
}

// -----

func.func @launch_of_a_routine(%n: index) {
  // expected-error @+1 {{names no kernel}}
  kernel.launch @launch_of_a_routine[%n] (%n)
  return
}

// -----

func.func @kernel(%x: index) attributes {kernel.threads = 32} {
  return
}
func.func @too_many_arguments(%n: index) {
  // expected-error @+1 {{has the wrong number of arguments}}
  kernel.launch @kernel[%n] (%n, %n)
  return
}

// -----

kernel.program "weights_of_another_product" tensors 1 {
  %s = kernel.array "s" seq width 8 slot 0
  %w = kernel.pack "j" pieces [0, 0, 0, 8, 8] gates 1 width 8 segment 8 depth 8
  kernel.job "j" step forward {
    %b = kernel.buffer "b" width 8 state %s {depth = 8}
    kernel.stage {
      kernel.tasks 4 segment 4 <units = 4, rows = 1, slices = 1> {
        // expected-error @+1 {{needs weights with its own gates, width, segment and depth}}
        %p = kernel.product %w, %b : f32
      }
    }
  }
}

// -----

kernel.program "ragged_pack" tensors 1 {
  // expected-error @+1 {{needs whole segments}}
  %w = kernel.pack "j" pieces [0, 0, 0, 8, 8] gates 1 width 8 segment 3 depth 8
}

// -----

module @bytes_without_scales attributes {
  // expected-error @+1 {{an element of i8 is quantised}}
  kernel.attribute = #kernel.layout<form = panels, element = i8, lanes = 8, panel = 1, interleave = 4, depth = 8>
} {}

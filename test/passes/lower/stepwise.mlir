// RUN: rnnc-opt %s -form-layouts -elide-copies -form-phases -place-values -make-exchanges -lower-gpu | FileCheck %s

// A scan that is not persistent has one variant, which uses no tensor-core instruction of its own.
// Its loop over a chunk of steps has a library product and one kernel, and is replayed.
// CHECK-LABEL: func.func @stepwise_run(
// CHECK:         kernel.launch @step_h_arguments
// CHECK-NEXT:    scf.for
// CHECK-NOT:       kernel.launch
// CHECK:           kernel.gemm f32
// CHECK-NOT:       kernel.gemm
// CHECK:           kernel.launch @step_h[
// CHECK-NEXT:    } {kernel.replay = 16 : i64}
// CHECK-NOT: {{kernel.variant|kernel.mma}}
// CHECK:     kernel.variant "stepwise"
// CHECK-NOT: kernel.variant

module attributes {kernel.target = #kernel.target<precision = f32, arch = 80, sharedBytes = 166912>} {

kernel.program "Rnn" tensors 2 {
  %s = kernel.array "h" seq width 32 slot 1
  %w = kernel.pack "h" pieces [0, 0, 0, 32, 32] gates 1 width 32 segment 32 depth 32
  kernel.job "h" step forward {
    %in = kernel.buffer "in" width 32 state %s {depth = 32}
    kernel.stage {
      kernel.tasks 32 segment 32 <units = 32, rows = 1, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %in at 0 : !kernel.buffer
      }
    }
  }
}

}

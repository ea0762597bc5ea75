// RUN: rnnc-opt %s -form-layouts -elide-copies -form-phases -place-values -make-exchanges -lower-gpu -o %t
// RUN: FileCheck %s --input-file %t --check-prefix LAUNCH
// RUN: FileCheck %s --input-file %t --check-prefix STEP
// RUN: FileCheck %s --input-file %t --check-prefix VARIANTS


// A call is one launch, and its only loop is over chunks of time.
// LAUNCH-LABEL: func.func @block_run(
// LAUNCH-NOT:     kernel.launch
// LAUNCH:         scf.for
// LAUNCH-NOT:       {{scf.for|kernel.gemm}}
// LAUNCH:           kernel.launch
// LAUNCH-NOT:     {{kernel.launch|kernel.gemm}}
// LAUNCH:         return

// One barrier comes before the time loop, and one in each step. The weights are loaded before it.
// STEP-LABEL: func.func @block_run(
// STEP-NOT:     kernel.barrier
// STEP:         memref.load {{.*}} : memref<?xvector<4xi32>>
// STEP:         {{^    }}kernel.barrier
// STEP-NOT:     {{kernel.barrier|memref<\?xvector<4xi32>>}}
// STEP:         {{^    }}scf.for
// STEP-NOT:       {{kernel.barrier|memref<\?xvector<4xi32>>}}
// STEP:           kernel.mma bf16
// STEP-NOT:       memref<?xvector<4xi32>>
// STEP:           {{^      }}kernel.barrier
// STEP-NOT:     kernel.barrier
// STEP:       kernel.variant "block"

// VARIANTS:     kernel.variant "block" {{.*}} {maxBatch = 64 : i64, minArch = 80 :
// VARIANTS-NOT: kernel.variant

#depth32 = #kernel.layout<form = fragments, element = bf16, lanes = 16, panel = 1, interleave = 16, depth = 32>

module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 80, sharedBytes = 166912, tensorCores = true>
} {

kernel.program "Lstm" tensors 5 attributes {variant = "block", maxBatch = 64} {
  %x = kernel.array "x" step width 32 slot 0
  %h = kernel.array "h" seq width 32 slot 2
  %c = kernel.array "c" seq width 32 slot 3
  %y = kernel.array "y" step width 32 slot 4
  %w = kernel.pack "h" pieces [1, 0, 0, 128, 32] gates 4 width 32 segment 32 depth 32 {layout = #depth32}
  kernel.job "h" step forward as block attributes {warps = 2} {
    %in = kernel.buffer "in" width 32 state %h {depth = 32}
    %hidden = kernel.buffer "h" width 32 state %h {owned}
    %cell = kernel.buffer "c" width 32 state %c {owned}
    kernel.stage {
      kernel.tasks 32 segment 32 <units = 16, rows = 8, slices = 1> {
        %i, %f, %g, %o = kernel.product %w, %in {residentSteps = 2} : f32, f32, f32, f32
        %input = kernel.read %x at 0 : !kernel.array
        %old = kernel.read %cell at 0 : !kernel.buffer
        %kept = kernel.apply mul(%f, %old)
        %candidate = kernel.apply add(%g, %input)
        %added = kernel.apply mul(%i, %candidate)
        %c1 = kernel.apply add(%kept, %added)
        %h1 = kernel.apply mul(%o, %c1)
        kernel.write %c1, %cell at 0 : !kernel.buffer
        kernel.write %h1, %hidden at 0 : !kernel.buffer
        kernel.write %h1, %in at 0 : !kernel.buffer
        kernel.write %h1, %y at 0 : !kernel.array
      }
    }
  }
}

}

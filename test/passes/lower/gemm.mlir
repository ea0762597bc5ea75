// RUN: rnnc-opt %s -split-input-file -form-layouts -elide-copies -form-phases -place-values -make-exchanges -lower-gpu | FileCheck %s
// A routine's arguments are T, B, the lengths, the packed weights, the scratch memory, and then the tensors.

// In f32, cuBLAS reads x and writes y where they lie: their rows are 20 and 12 floats apart, and no kernel copies them.
// CHECK-LABEL: func.func @stepwise_run(
// CHECK-NOT:     kernel.launch
// CHECK-DAG:     %[[X:.+]] = arith.addi {{.*}}%arg6
// CHECK-DAG:     %[[Y:.+]] = arith.addi {{.*}}%arg7
// CHECK:         kernel.gemm f32[%{{.+}}] %[[X]], %{{.+}} -> %[[Y]] {{.*}} pitches = array<i64: 20, 24, 12>
// CHECK-NOT:     kernel.launch
// CHECK:       kernel.variant
module attributes {kernel.target = #kernel.target<precision = f32, arch = 80, sharedBytes = 166912>} {

kernel.program "Linear" tensors 3 {
  %x = kernel.array "x" step width 20 slot 1
  %y = kernel.array "y" step width 12 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 12, 20] gates 1 width 12 segment 12 depth 20
  kernel.job "y" step {
    %in = kernel.buffer "in" width 20 {depth = 20}
    kernel.stage {
      kernel.tasks 20 segment 20 <units = 32, rows = 1, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 12 segment 12 <units = 32, rows = 1, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}

}

// -----

// In bf16, a kernel first rounds x into padded rows.
// CHECK-LABEL: func.func @stepwise_run(
// CHECK:         kernel.launch
// CHECK:         kernel.gemm bf16{{.*}} pitches = array<i64: 24, 24, 12>
// CHECK-NOT:     kernel.launch
// CHECK:         kernel.round bf16
module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 80, sharedBytes = 166912, tensorCores = true>
} {

kernel.program "Linear" tensors 3 {
  %x = kernel.array "x" step width 20 slot 1
  %y = kernel.array "y" step width 12 slot 2
  %w = kernel.pack "y" pieces [0, 0, 0, 12, 20] gates 1 width 12 segment 12 depth 20
  kernel.job "y" step {
    %in = kernel.buffer "in" width 20 {depth = 20}
    kernel.stage {
      kernel.tasks 20 segment 20 <units = 16, rows = 8, slices = 1> {
        %v = kernel.read %x at 0 : !kernel.array
        kernel.write %v, %in at 0 : !kernel.buffer
      }
    }
    kernel.stage {
      kernel.tasks 12 segment 12 <units = 16, rows = 8, slices = 1> {
        %p = kernel.product %w, %in : f32
        kernel.write %p, %y at 0 : !kernel.array
      }
    }
  }
}

}

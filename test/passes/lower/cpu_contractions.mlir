// RUN: rnnc-opt %s -split-input-file -form-layouts -elide-copies -form-phases -place-values -make-exchanges -lower-cpu | FileCheck %s

// A product of two matrices keeps six rows by two vectors of sums in registers.
// CHECK-LABEL: func.func private @map_y(
// CHECK:         %{{.+}}:12 = scf.for
// CHECK:           vector.fma
// CHECK-LABEL: func.func @rnnc_run(
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "Matrices" tensors 3 {
  %a = kernel.array "a" step width 768 slot 0
  %b = kernel.array "b" step width 2048 slot 1
  %y = kernel.array "y" step width 384 slot 2
  kernel.job "y" step {
    kernel.stage {
      kernel.tasks 384 segment 384 <units = 32, rows = 6, slices = 1> {
        %sum = kernel.contract(%a, %b) <sum [12, 32] over [64] of
            <[12, 64] at affine_map<(m, n, k) -> (m, k)>>, <[64, 32] at affine_map<(m, n, k) -> (k, n)>>> at 0 : !kernel.array, !kernel.array
        kernel.write %sum, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// A matrix times a vector folds eight rows at a time, and joins their lanes together.
// CHECK-LABEL: func.func private @map_y(
// CHECK:         %{{.+}}:8 = scf.for
// CHECK-NOT:     vector.reduction
// CHECK:         vector.shuffle {{.*}} [0, 2, 4, 6, 8, 10, 12, 14]
// CHECK-LABEL: func.func @rnnc_run(
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "Rows" tensors 3 {
  %a = kernel.array "a" step width 2048 slot 0
  %b = kernel.array "b" step width 64 slot 1
  %y = kernel.array "y" step width 32 slot 2
  kernel.job "y" step {
    kernel.stage {
      kernel.tasks 32 segment 32 <units = 32, rows = 6, slices = 1> {
        %sum = kernel.contract(%a, %b) <sum [32] over [64] of
            <[32, 64] at affine_map<(m, k) -> (m, k)>>, <[64] at affine_map<(m, k) -> (k)>>> at 0 : !kernel.array, !kernel.array
        kernel.write %sum, %y at 0 : !kernel.array
      }
    }
  }
}
}

// -----

// An interleave loads a vector from each of its sources.
// CHECK-LABEL: func.func private @map_y(
// CHECK-COUNT-3: vector.load {{.*}} vector<8xf32>
// CHECK-NOT:     vector.{{load|insert}}
// CHECK:         vector.store {{.*}} vector<24xf32>
// CHECK-LABEL: func.func @rnnc_run(
module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {
kernel.program "Interleave" tensors 2 {
  %a = kernel.array "a" step width 240 slot 0
  %y = kernel.array "y" step width 240 slot 1
  kernel.job "y" step {
    kernel.stage {
      kernel.tasks 240 segment 240 <units = 24, rows = 6, slices = 1> {
        %sum = kernel.contract(%a) <sum [80, 3] over [] of <[3, 80] at affine_map<(i, j) -> (j, i)>>> at 0 : !kernel.array
        kernel.write %sum, %y at 0 : !kernel.array
      }
    }
  }
}
}

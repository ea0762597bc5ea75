// RUN: rnnc-opt %s -autodiff | FileCheck %s

// CHECK-LABEL: "parts_of_a_reshaped_param" attributes {backward}
// CHECK:       %[[DW:.+]] = rnn.gradient "grad:W" [5, 2, 2] {matrix = !rnn.matrix<1, 5, 4>}
// CHECK:       rnn.add_outer {{.+}} to %[[DW]] at 0 : <15, step>, <12, step>
// CHECK-NEXT:  rnn.transpose
// CHECK-NEXT:  rnn.matmul {{.+}} : <1, 4, 5>, <15, step>
rnn.model "parts_of_a_reshaped_param" {
  %x = rnn.input "x" : !rnn.vec<6, step>
  %w = rnn.param "W" [5, 2, 2] : !rnn.matrix<1, 5, 4>
  %both = rnn.concat %x, %x : !rnn.vec<6, step>, !rnn.vec<6, step>
  %y = rnn.matmul %w, %both : <1, 5, 4>, <12, step>
  rnn.output "y" %y : <15, step>
}

// CHECK-LABEL: "a_transposed_param" attributes {backward}
// CHECK:       %[[W:.+]] = rnn.param "W"
// CHECK:       rnn.add_outer {{.+}} at 0 : <5, step>, <2, step>
// CHECK-NEXT:  rnn.matmul %[[W]], {{.+}} : <1, 5, 2>, <2, step>
rnn.model "a_transposed_param" {
  %x = rnn.input "x" : !rnn.vec<5, step>
  %w = rnn.param "W" [5, 2] : !rnn.matrix<1, 5, 2>
  %t = rnn.transpose %w : <1, 5, 2>
  %y = rnn.matmul %t, %x : <1, 2, 5>, <5, step>
  rnn.output "y" %y : <2, step>
}

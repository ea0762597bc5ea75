// RUN: rnnc-opt %s -canonicalize | FileCheck %s

// CHECK-LABEL: "ops_that_change_nothing_fold"
// CHECK-NEXT:  %[[X:.+]] = rnn.input
// CHECK-NEXT:  %[[W:.+]] = rnn.param
// CHECK-NEXT:  %[[Y:.+]] = rnn.matmul %[[W]], %[[X]]
// CHECK-NEXT:  rnn.output "y" %[[Y]]
rnn.model "ops_that_change_nothing_fold" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [1, 3] : !rnn.matrix<1, 1, 3>
  %all = rnn.slice %x at 0 width 3 : <3, step>
  %alone = rnn.concat %all : !rnn.vec<3, step>
  %whole = rnn.columns %W at 0 count 3 : <1, 1, 3>
  %p = rnn.matmul %whole, %alone : <1, 1, 3>, <3, step>
  %once = rnn.repeat %p width 1 : <1, step>
  rnn.output "y" %once : <1, step>
}

// A square matrix has the type of its transpose.
// CHECK-LABEL: "the_others_stay"
// CHECK:       rnn.slice
// CHECK-NEXT:  rnn.repeat
// CHECK-NEXT:  rnn.concat
// CHECK-NEXT:  rnn.columns
// CHECK-NEXT:  rnn.transpose
rnn.model "the_others_stay" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [3, 4] : !rnn.matrix<1, 3, 4>
  %head = rnn.slice %x at 0 width 1 : <3, step>
  %twice = rnn.repeat %head width 2 : <1, step>
  %thrice = rnn.concat %head, %twice : !rnn.vec<1, step>, !rnn.vec<2, step>
  %square = rnn.columns %W at 0 count 3 : <1, 3, 4>
  %turned = rnn.transpose %square : <1, 3, 3>
  %y = rnn.matmul %turned, %thrice : <1, 3, 3>, <3, step>
  rnn.output "y" %y : <3, step>
}

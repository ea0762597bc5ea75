// RUN: rnnc-opt %s -batch-time=keep-shallow-in-scan | FileCheck %s

// CHECK-LABEL: "a_shallow_product_stays"
// CHECK-NOT:   rnn.matmul
// CHECK:       rnn.scan
// CHECK-COUNT-2: rnn.matmul
rnn.model "a_shallow_product_stays" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %W = rnn.param "W" [8, 4] : !rnn.matrix<1, 8, 4>
  %R = rnn.param "R" [8, 8] : !rnn.matrix<1, 8, 8>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %h = rnn.state forward %h0 : <8, seq>
  %wx = rnn.matmul %W, %x : <1, 8, 4>, <4, step>
  %rh = rnn.matmul %R, %h : <1, 8, 8>, <8, step>
  %h1 = rnn.apply add(%wx, %rh) : !rnn.vec<8, step>, !rnn.vec<8, step>
  %hT = rnn.next %h, %h1 : <8, step>, <8, step>
  rnn.final "h" %hT : <8, seq>
  rnn.output "h1" %h1 : <8, step>
}

// CHECK-LABEL: "a_deeper_one_leaves"
// CHECK:       rnn.matmul {{.*}} <1, 8, 5>
// CHECK-NEXT:  rnn.scan
rnn.model "a_deeper_one_leaves" {
  %x = rnn.input "x" : !rnn.vec<5, step>
  %W = rnn.param "W" [8, 5] : !rnn.matrix<1, 8, 5>
  %R = rnn.param "R" [8, 8] : !rnn.matrix<1, 8, 8>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %h = rnn.state forward %h0 : <8, seq>
  %wx = rnn.matmul %W, %x : <1, 8, 5>, <5, step>
  %rh = rnn.matmul %R, %h : <1, 8, 8>, <8, step>
  %h1 = rnn.apply add(%wx, %rh) : !rnn.vec<8, step>, !rnn.vec<8, step>
  %hT = rnn.next %h, %h1 : <8, step>, <8, step>
  rnn.final "h" %hT : <8, seq>
  rnn.output "h1" %h1 : <8, step>
}

// CHECK-LABEL: "so_does_that_of_a_large_scan"
// CHECK:       rnn.matmul {{.*}} <1, 256, 1>
// CHECK-NEXT:  rnn.scan
rnn.model "so_does_that_of_a_large_scan" {
  %x = rnn.input "x" : !rnn.vec<1, step>
  %W = rnn.param "W" [256, 1] : !rnn.matrix<1, 256, 1>
  %R = rnn.param "R" [256, 256] : !rnn.matrix<1, 256, 256>
  %h0 = rnn.initial "h" = 0.0 : <256, seq>
  %h = rnn.state forward %h0 : <256, seq>
  %wx = rnn.matmul %W, %x : <1, 256, 1>, <1, step>
  %rh = rnn.matmul %R, %h : <1, 256, 256>, <256, step>
  %h1 = rnn.apply add(%wx, %rh) : !rnn.vec<256, step>, !rnn.vec<256, step>
  %hT = rnn.next %h, %h1 : <256, step>, <256, step>
  rnn.final "h" %hT : <256, seq>
  rnn.output "h1" %h1 : <256, step>
}

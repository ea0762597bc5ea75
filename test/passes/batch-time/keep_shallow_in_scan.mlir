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
// CHECK:       rnn.matmul {{.*}} <1, 155, 1>
// CHECK-NEXT:  rnn.scan
rnn.model "so_does_that_of_a_large_scan" {
  %x = rnn.input "x" : !rnn.vec<1, step>
  %W = rnn.param "W" [155, 1] : !rnn.matrix<1, 155, 1>
  %R = rnn.param "R" [155, 155] : !rnn.matrix<1, 155, 155>
  %h0 = rnn.initial "h" = 0.0 : <155, seq>
  %h = rnn.state forward %h0 : <155, seq>
  %wx = rnn.matmul %W, %x : <1, 155, 1>, <1, step>
  %rh = rnn.matmul %R, %h : <1, 155, 155>, <155, step>
  %h1 = rnn.apply add(%wx, %rh) : !rnn.vec<155, step>, !rnn.vec<155, step>
  %hT = rnn.next %h, %h1 : <155, step>, <155, step>
  rnn.final "h" %hT : <155, seq>
  rnn.output "h1" %h1 : <155, step>
}

// CHECK-LABEL: "but_not_that_of_one_a_unit_smaller"
// CHECK-NOT:   rnn.matmul
// CHECK:       rnn.scan
rnn.model "but_not_that_of_one_a_unit_smaller" {
  %x = rnn.input "x" : !rnn.vec<1, step>
  %W = rnn.param "W" [154, 1] : !rnn.matrix<1, 154, 1>
  %R = rnn.param "R" [154, 154] : !rnn.matrix<1, 154, 154>
  %h0 = rnn.initial "h" = 0.0 : <154, seq>
  %h = rnn.state forward %h0 : <154, seq>
  %wx = rnn.matmul %W, %x : <1, 154, 1>, <1, step>
  %rh = rnn.matmul %R, %h : <1, 154, 154>, <154, step>
  %h1 = rnn.apply add(%wx, %rh) : !rnn.vec<154, step>, !rnn.vec<154, step>
  %hT = rnn.next %h, %h1 : <154, step>, <154, step>
  rnn.final "h" %hT : <154, seq>
  rnn.output "h1" %h1 : <154, step>
}

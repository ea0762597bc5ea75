// RUN: rnnc-opt %s -batch-time=keep-bias-in-scan | FileCheck %s

// CHECK-LABEL: "biases_are_summed_outside_and_added_inside"
// CHECK:       %[[BIAS:.+]] = rnn.apply add({{.*}}) : !rnn.vec<8, const>, !rnn.vec<8, const>
// CHECK-NEXT:  %[[WX:.+]] = rnn.matmul
// CHECK-NEXT:  rnn.scan
// CHECK:       rnn.apply add(%[[BIAS]], %[[WX]])
rnn.model "biases_are_summed_outside_and_added_inside" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [8, 3] : !rnn.matrix<1, 8, 3>
  %R = rnn.param "R" [8, 2] : !rnn.matrix<1, 8, 2>
  %a = rnn.param "a" [8] : !rnn.vec<8, const>
  %b = rnn.param "b" [8] : !rnn.vec<8, const>
  %h0 = rnn.initial "h" = 0.0 : <2, seq>
  %c0 = rnn.initial "c" = 0.0 : <2, seq>
  %h = rnn.state forward %h0 : <2, seq>
  %c = rnn.state forward %c0 : <2, seq>
  %wx = rnn.matmul %W, %x : <1, 8, 3>, <3, step>
  %s1 = rnn.apply add(%wx, %a) : !rnn.vec<8, step>, !rnn.vec<8, const>
  %rh = rnn.matmul %R, %h : <1, 8, 2>, <2, step>
  %s2 = rnn.apply add(%s1, %rh) : !rnn.vec<8, step>, !rnn.vec<8, step>
  %gates = rnn.apply add(%s2, %b) : !rnn.vec<8, step>, !rnn.vec<8, const>
  %i = rnn.slice %gates at 0 width 2 : <8, step>
  %f = rnn.slice %gates at 2 width 2 : <8, step>
  %g = rnn.slice %gates at 4 width 2 : <8, step>
  %o = rnn.slice %gates at 6 width 2 : <8, step>
  %kept = rnn.apply mul(%f, %c) : !rnn.vec<2, step>, !rnn.vec<2, step>
  %fresh = rnn.apply mul(%i, %g) : !rnn.vec<2, step>, !rnn.vec<2, step>
  %c1 = rnn.apply add(%kept, %fresh) : !rnn.vec<2, step>, !rnn.vec<2, step>
  %h1 = rnn.apply mul(%o, %c1) : !rnn.vec<2, step>, !rnn.vec<2, step>
  %cT = rnn.next %c, %c1 : <2, step>, <2, step>
  %hT = rnn.next %h, %h1 : <2, step>, <2, step>
  rnn.final "c" %cT : <2, seq>
  rnn.final "h" %hT : <2, seq>
  rnn.output "h1" %h1 : <2, step>
}

// CHECK-LABEL: "slices_follow_their_sum"
// CHECK:       rnn.matmul
// CHECK-NEXT:  rnn.scan
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  %[[P:.+]] = rnn.apply add
// CHECK-NEXT:  rnn.slice %[[P]] at 0
// CHECK-NEXT:  rnn.slice %[[P]] at 2
rnn.model "slices_follow_their_sum" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [4, 3] : !rnn.matrix<1, 4, 3>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %h0 = rnn.initial "h" = 0.0 : <2, seq>
  %h = rnn.state forward %h0 : <2, seq>
  %wx = rnn.matmul %W, %x : <1, 4, 3>, <3, step>
  %p = rnn.apply add(%wx, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %f = rnn.slice %p at 0 width 2 : <4, step>
  %g = rnn.slice %p at 2 width 2 : <4, step>
  %h1 = rnn.apply where(%f, %g, %h) : !rnn.vec<2, step>, !rnn.vec<2, step>, !rnn.vec<2, step>
  %hT = rnn.next %h, %h1 : <2, step>, <2, step>
  rnn.final "h" %hT : <2, seq>
  rnn.output "h1" %h1 : <2, step>
}

// CHECK-LABEL: "slice_of_a_product_counts_as_a_product"
// CHECK:       %[[F:.+]] = rnn.slice
// CHECK-NEXT:  rnn.scan
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  rnn.apply add(%[[F]],
rnn.model "slice_of_a_product_counts_as_a_product" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [4, 3] : !rnn.matrix<1, 4, 3>
  %b = rnn.param "b" [2] : !rnn.vec<2, const>
  %h0 = rnn.initial "h" = 0.0 : <2, seq>
  %h = rnn.state forward %h0 : <2, seq>
  %wx = rnn.matmul %W, %x : <1, 4, 3>, <3, step>
  %f = rnn.slice %wx at 0 width 2 : <4, step>
  %p = rnn.apply add(%f, %b) : !rnn.vec<2, step>, !rnn.vec<2, const>
  %h1 = rnn.apply mul(%p, %h) : !rnn.vec<2, step>, !rnn.vec<2, step>
  %hT = rnn.next %h, %h1 : <2, step>, <2, step>
  rnn.final "h" %hT : <2, seq>
  rnn.output "h1" %h1 : <2, step>
}

// CHECK-LABEL: "sum_also_read_outside_stays_outside"
// CHECK:       rnn.apply add
// CHECK-NEXT:  rnn.slice
// CHECK-NEXT:  rnn.slice
// CHECK-NEXT:  rnn.scan
rnn.model "sum_also_read_outside_stays_outside" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [4, 3] : !rnn.matrix<1, 4, 3>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %h0 = rnn.initial "h" = 0.0 : <2, seq>
  %h = rnn.state forward %h0 : <2, seq>
  %wx = rnn.matmul %W, %x : <1, 4, 3>, <3, step>
  %p = rnn.apply add(%wx, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %f = rnn.slice %p at 0 width 2 : <4, step>
  %g = rnn.slice %p at 2 width 2 : <4, step>
  %h1 = rnn.apply mul(%f, %h) : !rnn.vec<2, step>, !rnn.vec<2, step>
  %hT = rnn.next %h, %h1 : <2, step>, <2, step>
  rnn.final "h" %hT : <2, seq>
  rnn.output "g" %g : <2, step>
}

// CHECK-LABEL: "sum_read_by_two_scans_stays_outside"
// CHECK:       rnn.apply add
// CHECK-NEXT:  rnn.scan
rnn.model "sum_read_by_two_scans_stays_outside" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [4, 3] : !rnn.matrix<1, 4, 3>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %c0 = rnn.initial "c" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %c = rnn.state forward %c0 : <4, seq>
  %wx = rnn.matmul %W, %x : <1, 4, 3>, <3, step>
  %p = rnn.apply add(%wx, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %h1 = rnn.apply mul(%p, %h) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %c1 = rnn.apply mul(%p, %c) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  %cT = rnn.next %c, %c1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.final "c" %cT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "sum_with_other_batched_work_stays_outside"
// CHECK:       rnn.apply add
// CHECK-NEXT:  rnn.scan
rnn.model "sum_with_other_batched_work_stays_outside" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %wx = rnn.matmul %W, %x : <1, 4, 4>, <4, step>
  %t = rnn.apply tanh(%x) : !rnn.vec<4, step>
  %p = rnn.apply add(%wx, %t) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %h1 = rnn.apply mul(%p, %h) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// RUN: rnnc-opt %s -batch-time | FileCheck %s

// CHECK-LABEL: "lstm_has_one_product_and_one_add_before_its_gates"
// CHECK:       %[[BIAS:.+]] = rnn.apply add({{.*}}) : !rnn.vec<8, const>, !rnn.vec<8, const>
// CHECK-NEXT:  %[[WX:.+]] = rnn.matmul
// CHECK-NEXT:  %[[AHEAD:.+]] = rnn.apply add(%[[BIAS]], %[[WX]])
// CHECK-NEXT:  rnn.scan
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  %[[RH:.+]] = rnn.matmul
// CHECK-NEXT:  %[[GATES:.+]] = rnn.apply add(%[[AHEAD]], %[[RH]])
// CHECK-NEXT:  rnn.slice %[[GATES]]
rnn.model "lstm_has_one_product_and_one_add_before_its_gates" {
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

// CHECK-LABEL: "slower_terms_come_first"
// CHECK:       rnn.apply add({{.*}}) : !rnn.vec<4, const>, !rnn.vec<4, seq>
// CHECK:       rnn.apply add({{.*}}) : !rnn.vec<4, seq>, !rnn.vec<4, step>
// CHECK-NEXT:  rnn.output
rnn.model "slower_terms_come_first" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %s = rnn.input "s" : !rnn.vec<4, seq>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %wx = rnn.matmul %W, %x : <1, 4, 4>, <4, step>
  %ws = rnn.matmul %W, %s : <1, 4, 4>, <4, seq>
  %p = rnn.apply add(%wx, %ws) : !rnn.vec<4, step>, !rnn.vec<4, seq>
  %y = rnn.apply add(%p, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "shared_partial_sum_stays_whole"
// CHECK:       %[[P:.+]] = rnn.apply add({{.*}}) : !rnn.vec<4, step>, !rnn.vec<4, const>
// CHECK-NEXT:  rnn.apply add(%[[P]],
rnn.model "shared_partial_sum_stays_whole" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %s = rnn.input "s" : !rnn.vec<4, seq>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %wx = rnn.matmul %W, %x : <1, 4, 4>, <4, step>
  %p = rnn.apply add(%wx, %a) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %y = rnn.apply add(%p, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
  rnn.output "p" %p : <4, step>
}

// CHECK-LABEL: "difference_keeps_its_order"
// CHECK:       %[[P:.+]] = rnn.apply sub({{.*}}) : !rnn.vec<4, step>, !rnn.vec<4, const>
// CHECK-NEXT:  rnn.apply add(%[[P]],
rnn.model "difference_keeps_its_order" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %s = rnn.input "s" : !rnn.vec<4, seq>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %wx = rnn.matmul %W, %x : <1, 4, 4>, <4, step>
  %p = rnn.apply sub(%wx, %a) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %y = rnn.apply add(%p, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "sum_without_a_product_keeps_its_order"
// CHECK:       %[[P:.+]] = rnn.apply add({{.*}}) : !rnn.vec<4, step>, !rnn.vec<4, const>
// CHECK-NEXT:  rnn.apply add(%[[P]],
rnn.model "sum_without_a_product_keeps_its_order" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %s = rnn.input "s" : !rnn.vec<4, seq>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %p = rnn.apply add(%x, %a) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %y = rnn.apply add(%p, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "number_stays_where_it_was_written"
// CHECK:       %[[P:.+]] = rnn.apply add({{.*}}) : !rnn.vec<4, step>, !rnn.vec<4, const>
// CHECK-NEXT:  rnn.apply add(%[[P]],
rnn.model "number_stays_where_it_was_written" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %s = rnn.input "s" : !rnn.vec<4, seq>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %wx = rnn.matmul %W, %x : <1, 4, 4>, <4, step>
  %eps = rnn.constant 1.0e-8
  %p = rnn.apply add(%wx, %a) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %y = rnn.apply add(%p, %eps) : !rnn.vec<4, step>, !rnn.vec<1, const>
  rnn.output "y" %y : <4, step>
}

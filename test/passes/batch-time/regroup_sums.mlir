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
// CHECK-NEXT:  rnn.apply add({{.*}}) : !rnn.vec<4, seq>, !rnn.vec<4, step>
// CHECK-NEXT:  rnn.output
rnn.model "slower_terms_come_first" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %s = rnn.input "s" : !rnn.vec<4, seq>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %p = rnn.apply add(%x, %s) : !rnn.vec<4, step>, !rnn.vec<4, seq>
  %y = rnn.apply add(%p, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "subtracted_terms_are_added_together"
// CHECK:       %[[X:.+]] = rnn.input
// CHECK:       %[[AB:.+]] = rnn.apply add
// CHECK-NEXT:  rnn.apply sub(%[[X]], %[[AB]])
rnn.model "subtracted_terms_are_added_together" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %p = rnn.apply sub(%x, %a) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %y = rnn.apply sub(%p, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "term_subtracted_twice_is_added"
// CHECK:       %[[X:.+]] = rnn.input
// CHECK-NEXT:  %[[A:.+]] = rnn.param
// CHECK-NEXT:  %[[B:.+]] = rnn.param
// CHECK-NEXT:  %[[BA:.+]] = rnn.apply add(%[[B]], %[[A]])
// CHECK-NEXT:  rnn.apply sub(%[[BA]], %[[X]])
rnn.model "term_subtracted_twice_is_added" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %p = rnn.apply sub(%x, %a) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %y = rnn.apply sub(%b, %p) : !rnn.vec<4, const>, !rnn.vec<4, step>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "shared_partial_sum_stays_whole"
// CHECK:       %[[P:.+]] = rnn.apply add({{.*}}) : !rnn.vec<4, step>, !rnn.vec<4, const>
// CHECK-NEXT:  rnn.apply add(%[[P]],
rnn.model "shared_partial_sum_stays_whole" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %p = rnn.apply add(%x, %a) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %y = rnn.apply add(%p, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
  rnn.output "p" %p : <4, step>
}

// CHECK-LABEL: "narrow_partial_sum_stays_narrow"
// CHECK:       rnn.apply add({{.*}}) : !rnn.vec<1, step>, !rnn.vec<1, step>
rnn.model "narrow_partial_sum_stays_narrow" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %u = rnn.input "u" : !rnn.vec<1, step>
  %v = rnn.input "v" : !rnn.vec<1, step>
  %a = rnn.param "a" [4] : !rnn.vec<4, const>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %p = rnn.apply add(%u, %v) : !rnn.vec<1, step>, !rnn.vec<1, step>
  %q = rnn.apply add(%x, %p) : !rnn.vec<4, step>, !rnn.vec<1, step>
  %r = rnn.apply add(%q, %a) : !rnn.vec<4, step>, !rnn.vec<4, const>
  %y = rnn.apply add(%r, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "sum_that_gains_nothing_keeps_its_order"
// CHECK:       %[[P:.+]] = rnn.apply sub
// CHECK-NEXT:  rnn.apply add(%[[P]],
rnn.model "sum_that_gains_nothing_keeps_its_order" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %z = rnn.input "z" : !rnn.vec<4, step>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %p = rnn.apply sub(%x, %z) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %y = rnn.apply add(%p, %b) : !rnn.vec<4, step>, !rnn.vec<4, const>
  rnn.output "y" %y : <4, step>
}

// RUN: rnnc-opt %s -batch-time | FileCheck %s
// RUN: rnnc-opt %s -batch-time -batch-time | FileCheck %s

// CHECK-LABEL: "only_the_cycle_stays_in_the_scan"
// CHECK:       %[[WX:.+]] = rnn.matmul
// CHECK-NEXT:  %[[SCAN:.+]]:2 = rnn.scan forward
// CHECK-NEXT:  ^bb0(%[[H:[a-z0-9]+]]:
// CHECK-NEXT:  %[[RH:.+]] = rnn.matmul {{.*}}, %[[H]]
// CHECK-NEXT:  %[[NEW:.+]] = rnn.apply add(%[[WX]], %[[RH]])
// CHECK-NEXT:  rnn.yield states(%[[NEW]] : {{.*}}) outputs(%[[NEW]] : !rnn.vec<4, step>)
// CHECK-NEXT:  }
// CHECK-NEXT:  rnn.matmul {{.*}}, %[[SCAN]]#1
// CHECK-NEXT:  rnn.final "h" %[[SCAN]]#0
rnn.model "only_the_cycle_stays_in_the_scan" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %R = rnn.param "R" [4, 4] : !rnn.matrix<1, 4, 4>
  %V = rnn.param "V" [2, 4] : !rnn.matrix<1, 2, 4>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %wx = rnn.matmul %W, %x : <1, 4, 4>, <4, step>
  %rh = rnn.matmul %R, %h : <1, 4, 4>, <4, step>
  %h1 = rnn.apply add(%wx, %rh) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  %y = rnn.matmul %V, %h1 : <1, 2, 4>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "y" %y : <2, step>
}

// CHECK-LABEL: "states_that_feed_each_other_share_a_scan"
// CHECK:       %[[SCAN:.+]]:3 = rnn.scan
// CHECK-NEXT:  ^bb0(%[[A:[a-z0-9]+]]: {{.*}}, %[[B:[a-z0-9]+]]:
// CHECK-NEXT:  rnn.yield states(%[[B]], %[[A]] : {{.*}}) outputs(%[[A]] :
// CHECK-NEXT:  }
// CHECK-NEXT:  rnn.final "a" %[[SCAN]]#0
// CHECK-NEXT:  rnn.final "b" %[[SCAN]]#1
rnn.model "states_that_feed_each_other_share_a_scan" {
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state forward %b0 : <4, seq>
  %aT = rnn.next %a, %b : <4, step>, <4, step>
  %bT = rnn.next %b, %a : <4, step>, <4, step>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
  rnn.output "a" %a : <4, step>
}

// CHECK-LABEL: "stacked_layers_get_a_scan_each"
// CHECK:       %[[LOWER:.+]]:2 = rnn.scan
// CHECK:       }
// CHECK-NEXT:  rnn.matmul {{.*}}, %[[LOWER]]#1
// CHECK-NEXT:  rnn.scan
rnn.model "stacked_layers_get_a_scan_each" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state forward %b0 : <4, seq>
  %a1 = rnn.apply mul(%a, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %wa = rnn.matmul %W, %a1 : <1, 4, 4>, <4, step>
  %b1 = rnn.apply mul(%b, %wa) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %bT = rnn.next %b, %b1 : <4, step>, <4, step>
  %aT = rnn.next %a, %a1 : <4, step>, <4, step>
  rnn.final "b" %bT : <4, seq>
  rnn.final "a" %aT : <4, seq>
  rnn.output "b1" %b1 : <4, step>
}

// CHECK-LABEL: "independent_scans_are_neighbours"
// CHECK:       rnn.apply tanh
// CHECK-NEXT:  rnn.apply exp
// CHECK-NEXT:  rnn.scan forward
// CHECK:       }
// CHECK-NEXT:  rnn.scan reverse
rnn.model "independent_scans_are_neighbours" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state reverse %b0 : <4, seq>
  %p = rnn.apply tanh(%x) : !rnn.vec<4, step>
  %a1 = rnn.apply mul(%a, %p) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %aT = rnn.next %a, %a1 : <4, step>, <4, step>
  %q = rnn.apply exp(%x) : !rnn.vec<4, step>
  %b1 = rnn.apply mul(%b, %q) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %bT = rnn.next %b, %b1 : <4, step>, <4, step>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
  rnn.output "a1" %a1 : <4, step>
  rnn.output "b1" %b1 : <4, step>
}

// CHECK-LABEL: "state_on_no_cycle_has_an_empty_body"
// CHECK:       %[[T:.+]] = rnn.apply tanh
// CHECK-NEXT:  %[[SCAN:.+]]:2 = rnn.scan
// CHECK-NEXT:  ^bb0(%[[H:[a-z0-9]+]]:
// CHECK-NEXT:  rnn.yield states(%[[T]] : {{.*}}) outputs(%[[H]] :
// CHECK-NEXT:  }
// CHECK-NEXT:  rnn.apply sub({{.*}}, %[[SCAN]]#1)
rnn.model "state_on_no_cycle_has_an_empty_body" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %t = rnn.apply tanh(%x) : !rnn.vec<4, step>
  %hT = rnn.next %h, %t : <4, step>, <4, step>
  %y = rnn.apply sub(%x, %h) : !rnn.vec<4, step>, !rnn.vec<4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "unread_steps_are_not_stored"
// CHECK:       rnn.scan {{.*}} -> !rnn.vec<4, seq> {
// CHECK-NOT:   outputs
rnn.model "unread_steps_are_not_stored" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %h1 = rnn.apply mul(%h, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "x" %x : <4, step>
}

// CHECK-LABEL: "value_with_two_readers_leaves_once"
// CHECK:       rnn.yield {{.*}} outputs(%{{[0-9]+}} : !rnn.vec<4, step>)
rnn.model "value_with_two_readers_leaves_once" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %h1 = rnn.apply mul(%h, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  %y = rnn.apply tanh(%h1) : !rnn.vec<4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "only_the_slice_that_is_read_leaves"
// CHECK:       rnn.yield {{.*}} outputs(%{{[0-9]+}} : !rnn.vec<3, step>)
rnn.model "only_the_slice_that_is_read_leaves" {
  %R = rnn.param "R" [8, 2] : !rnn.matrix<1, 8, 2>
  %h0 = rnn.initial "h" = 0.0 : <2, seq>
  %h = rnn.state forward %h0 : <2, seq>
  %rh = rnn.matmul %R, %h : <1, 8, 2>, <2, step>
  %h1 = rnn.slice %rh at 0 width 2 : <8, step>
  %y = rnn.slice %rh at 5 width 3 : <8, step>
  %hT = rnn.next %h, %h1 : <2, step>, <2, step>
  rnn.final "h" %hT : <2, seq>
  rnn.output "y" %y : <3, step>
}

// CHECK-LABEL: "value_read_whole_leaves_without_its_slices"
// CHECK:       rnn.yield {{.*}} outputs(%{{[0-9]+}} : !rnn.vec<8, step>)
rnn.model "value_read_whole_leaves_without_its_slices" {
  %R = rnn.param "R" [8, 2] : !rnn.matrix<1, 8, 2>
  %h0 = rnn.initial "h" = 0.0 : <2, seq>
  %h = rnn.state forward %h0 : <2, seq>
  %rh = rnn.matmul %R, %h : <1, 8, 2>, <2, step>
  %h1 = rnn.slice %rh at 0 width 2 : <8, step>
  %y = rnn.slice %rh at 5 width 3 : <8, step>
  %hT = rnn.next %h, %h1 : <2, step>, <2, step>
  rnn.final "h" %hT : <2, seq>
  rnn.output "y" %y : <3, step>
  rnn.output "rh" %rh : <8, step>
}

// CHECK-LABEL: "pick_stands_between_scans"
// CHECK:       rnn.scan
// CHECK:       }
// CHECK-NEXT:  rnn.pick last
// CHECK-NEXT:  rnn.scan
rnn.model "pick_stands_between_scans" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state forward %b0 : <4, seq>
  %a1 = rnn.apply mul(%a, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %end = rnn.pick last %a1 : <4, step>
  %b1 = rnn.apply mul(%b, %end) : !rnn.vec<4, step>, !rnn.vec<4, seq>
  %bT = rnn.next %b, %b1 : <4, step>, <4, step>
  %aT = rnn.next %a, %a1 : <4, step>, <4, step>
  rnn.final "b" %bT : <4, seq>
  rnn.final "a" %aT : <4, seq>
  rnn.output "b1" %b1 : <4, step>
}

// CHECK-LABEL: "dead_ops_go"
// CHECK-NOT:   tanh
// CHECK:       rnn.output
rnn.model "dead_ops_go" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %h1 = rnn.apply mul(%h, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  %t = rnn.apply tanh(%h1) : !rnn.vec<4, step>
  %e = rnn.apply exp(%t) : !rnn.vec<4, step>
  %l = rnn.apply log(%e) : !rnn.vec<4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "tensors_keep_their_order"
// CHECK-NEXT:  rnn.initial "h"
// CHECK-NEXT:  rnn.param "unused"
// CHECK-NEXT:  rnn.input "x"
// CHECK:       rnn.output "late"
// CHECK-NEXT:  rnn.output "early"
rnn.model "tensors_keep_their_order" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %unused = rnn.param "unused" [4] : !rnn.vec<4, const>
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h1 = rnn.apply mul(%h, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  rnn.output "late" %h1 : <4, step>
  rnn.output "early" %x : <4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
}

// CHECK-LABEL: "work_leaves_an_existing_scan"
// CHECK:       rnn.apply tanh
// CHECK-NEXT:  rnn.scan reverse
// CHECK:       }
// CHECK-NEXT:  rnn.apply exp
rnn.model "work_leaves_an_existing_scan" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %hT, %y = rnn.scan reverse (%h0 : !rnn.vec<4, seq>) -> !rnn.vec<4, seq>, !rnn.vec<4, step> {
  ^step(%h: !rnn.vec<4, step>):
    %t = rnn.apply tanh(%x) : !rnn.vec<4, step>
    %h1 = rnn.apply mul(%h, %t) : !rnn.vec<4, step>, !rnn.vec<4, step>
    %e = rnn.apply exp(%h1) : !rnn.vec<4, step>
    rnn.yield states(%h1 : !rnn.vec<4, step>) outputs(%e : !rnn.vec<4, step>)
  }
  rnn.final "h" %hT : <4, seq>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "slow_value_yielded_each_step_keeps_that_rate"
// CHECK:       rnn.apply tanh
// CHECK-NEXT:  %[[Y:.+]] = rnn.scan
// CHECK:       rnn.output "y" %[[Y]] : <4, step>
rnn.model "slow_value_yielded_each_step_keeps_that_rate" {
  %s = rnn.input "s" : !rnn.vec<4, seq>
  %y = rnn.scan forward -> !rnn.vec<4, step> {
    %t = rnn.apply tanh(%s) : !rnn.vec<4, seq>
    rnn.yield outputs(%t : !rnn.vec<4, seq>)
  }
  rnn.output "y" %y : <4, step>
}

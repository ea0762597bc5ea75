// RUN: rnnc-opt %s -form-scans | FileCheck %s

// CHECK-LABEL: "all_per_step_work_goes_in_unchanged"
// CHECK:       rnn.initial
// CHECK-NEXT:  %[[SCAN:.+]]:2 = rnn.scan
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  rnn.lookup
// CHECK-NEXT:  rnn.concat
// CHECK-NEXT:  rnn.matmul
// CHECK-NEXT:  %[[Y:.+]] = rnn.matmul
// CHECK-NEXT:  rnn.yield {{.*}} outputs(%[[Y]] : !rnn.vec<2, step>)
// CHECK-NEXT:  }
// CHECK-NEXT:  rnn.final "h" %[[SCAN]]#0
// CHECK-NEXT:  rnn.output "y" %[[SCAN]]#1
rnn.model "all_per_step_work_goes_in_unchanged" {
  %t = rnn.input "t" below 9 : !rnn.token<step>
  %E = rnn.param "E" [9, 3] : !rnn.matrix<1, 9, 3>
  %W = rnn.param "W" [4, 7] : !rnn.matrix<1, 4, 7>
  %V = rnn.param "V" [2, 4] : !rnn.matrix<1, 2, 4>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %x = rnn.lookup %E, %t : <1, 9, 3>, !rnn.token<step>
  %v = rnn.concat %x, %h : !rnn.vec<3, step>, !rnn.vec<4, step>
  %h1 = rnn.matmul %W, %v : <1, 4, 7>, <7, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  %y = rnn.matmul %V, %h1 : <1, 2, 4>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "y" %y : <2, step>
}

// CHECK-LABEL: "slower_work_stays_outside"
// CHECK:       rnn.apply tanh
// CHECK-NEXT:  rnn.apply add
// CHECK-NEXT:  rnn.scan
rnn.model "slower_work_stays_outside" {
  %s = rnn.input "s" : !rnn.vec<4, seq>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %t = rnn.apply tanh(%b) : !rnn.vec<4, const>
  %p = rnn.apply add(%s, %t) : !rnn.vec<4, seq>, !rnn.vec<4, const>
  %h1 = rnn.apply mul(%h, %p) : !rnn.vec<4, step>, !rnn.vec<4, seq>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "stacked_layers_share_a_scan"
// CHECK:       rnn.scan
// CHECK-NOT:   rnn.scan
rnn.model "stacked_layers_share_a_scan" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state forward %b0 : <4, seq>
  %a1 = rnn.apply mul(%a, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %b1 = rnn.apply mul(%b, %a1) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %aT = rnn.next %a, %a1 : <4, step>, <4, step>
  %bT = rnn.next %b, %b1 : <4, step>, <4, step>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
  rnn.output "b1" %b1 : <4, step>
}

// CHECK-LABEL: "two_bidirectional_layers_take_three_scans"
// CHECK:       rnn.scan forward
// CHECK:       rnn.scan reverse
// CHECK:       rnn.scan forward
// CHECK-NOT:   rnn.scan
rnn.model "two_bidirectional_layers_take_three_scans" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %c0 = rnn.initial "c" = 0.0 : <4, seq>
  %d0 = rnn.initial "d" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state reverse %b0 : <4, seq>
  %c = rnn.state forward %c0 : <4, seq>
  %d = rnn.state reverse %d0 : <4, seq>
  %a1 = rnn.apply mul(%a, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %b1 = rnn.apply mul(%b, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %both = rnn.apply add(%a1, %b1) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %c1 = rnn.apply mul(%c, %both) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %d1 = rnn.apply mul(%d, %both) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %aT = rnn.next %a, %a1 : <4, step>, <4, step>
  %bT = rnn.next %b, %b1 : <4, step>, <4, step>
  %cT = rnn.next %c, %c1 : <4, step>, <4, step>
  %dT = rnn.next %d, %d1 : <4, step>, <4, step>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
  rnn.final "c" %cT : <4, seq>
  rnn.final "d" %dT : <4, seq>
  rnn.output "c1" %c1 : <4, step>
  rnn.output "d1" %d1 : <4, step>
}

// CHECK-LABEL: "reverse_goes_first_when_that_saves_a_scan"
// CHECK-NOT:   rnn.scan
// CHECK:       rnn.scan reverse
// CHECK:       rnn.scan forward
// CHECK-NOT:   rnn.scan
rnn.model "reverse_goes_first_when_that_saves_a_scan" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %c0 = rnn.initial "c" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state reverse %b0 : <4, seq>
  %c = rnn.state forward %c0 : <4, seq>
  %a1 = rnn.apply mul(%a, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %b1 = rnn.apply mul(%b, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %c1 = rnn.apply mul(%c, %b1) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %aT = rnn.next %a, %a1 : <4, step>, <4, step>
  %bT = rnn.next %b, %b1 : <4, step>, <4, step>
  %cT = rnn.next %c, %c1 : <4, step>, <4, step>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
  rnn.final "c" %cT : <4, seq>
  rnn.output "c1" %c1 : <4, step>
}

// CHECK-LABEL: "stateless_work_joins_the_scan_that_reads_it"
// CHECK:       rnn.scan reverse
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  rnn.apply tanh
rnn.model "stateless_work_joins_the_scan_that_reads_it" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state reverse %b0 : <4, seq>
  %t = rnn.apply tanh(%x) : !rnn.vec<4, step>
  %a1 = rnn.apply mul(%a, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %b1 = rnn.apply mul(%b, %t) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %aT = rnn.next %a, %a1 : <4, step>, <4, step>
  %bT = rnn.next %b, %b1 : <4, step>, <4, step>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
  rnn.output "b1" %b1 : <4, step>
}

// CHECK-LABEL: "pick_ends_a_scan"
// CHECK:       rnn.scan
// CHECK:       }
// CHECK-NEXT:  rnn.pick last
// CHECK-NEXT:  rnn.scan forward -> !rnn.vec<4, step>
// CHECK-NEXT:  rnn.apply sub
rnn.model "pick_ends_a_scan" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %h1 = rnn.apply mul(%h, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  %end = rnn.pick last %h1 : <4, step>
  %y = rnn.apply sub(%h1, %end) : !rnn.vec<4, step>, !rnn.vec<4, seq>
  rnn.final "h" %hT : <4, seq>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "final_state_ends_a_scan"
// CHECK:       %[[END:.+]] = rnn.scan
// CHECK:       rnn.scan
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  rnn.apply mul({{.*}}, %[[END]])
rnn.model "final_state_ends_a_scan" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state forward %b0 : <4, seq>
  %a1 = rnn.apply mul(%a, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %aT = rnn.next %a, %a1 : <4, step>, <4, step>
  %b1 = rnn.apply mul(%b, %aT) : !rnn.vec<4, step>, !rnn.vec<4, seq>
  %bT = rnn.next %b, %b1 : <4, step>, <4, step>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
  rnn.output "b1" %b1 : <4, step>
}

// CHECK-LABEL: "pick_of_an_input_needs_no_scan"
// CHECK-NOT:   rnn.scan
// CHECK:       rnn.pick first
// CHECK-NEXT:  rnn.scan
// CHECK-NOT:   rnn.scan
rnn.model "pick_of_an_input_needs_no_scan" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %start = rnn.pick first %x : <4, step>
  %h1 = rnn.apply mul(%h, %start) : !rnn.vec<4, step>, !rnn.vec<4, seq>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "stateless_model_only_loses_dead_ops"
// CHECK-NEXT:  rnn.input
// CHECK-NEXT:  rnn.apply tanh
// CHECK-NEXT:  rnn.output
rnn.model "stateless_model_only_loses_dead_ops" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %e = rnn.apply exp(%x) : !rnn.vec<4, step>
  %l = rnn.apply log(%e) : !rnn.vec<4, step>
  %y = rnn.apply tanh(%x) : !rnn.vec<4, step>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "existing_scans_are_left_alone"
// CHECK:       rnn.apply tanh
// CHECK-NEXT:  rnn.scan
rnn.model "existing_scans_are_left_alone" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %t = rnn.apply tanh(%x) : !rnn.vec<4, step>
  %hT = rnn.scan forward (%h0 : !rnn.vec<4, seq>) -> !rnn.vec<4, seq> {
  ^step(%h: !rnn.vec<4, step>):
    rnn.yield states(%t : !rnn.vec<4, step>)
  }
  rnn.final "h" %hT : <4, seq>
}

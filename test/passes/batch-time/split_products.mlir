// RUN: rnnc-opt %s -batch-time | FileCheck %s

// CHECK-LABEL: "input_half_leaves_the_scan"
// CHECK:       %[[X:.+]] = rnn.input
// CHECK:       %[[WX:.+]] = rnn.columns {{.*}} at 0 count 3
// CHECK-NEXT:  %[[WH:.+]] = rnn.columns {{.*}} at 3 count 4
// CHECK-NEXT:  %[[P:.+]] = rnn.matmul %[[WX]], %[[X]]
// CHECK-NEXT:  rnn.scan
// CHECK-NEXT:  ^bb0(%[[H:[a-z0-9]+]]:
// CHECK-NEXT:  %[[Q:.+]] = rnn.matmul %[[WH]], %[[H]]
// CHECK-NEXT:  rnn.apply add(%[[P]], %[[Q]])
// CHECK-NEXT:  rnn.yield
rnn.model "input_half_leaves_the_scan" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [4, 7] : !rnn.matrix<1, 4, 7>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %v = rnn.concat %x, %h : !rnn.vec<3, step>, !rnn.vec<4, step>
  %h1 = rnn.matmul %W, %v : <1, 4, 7>, <7, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "neighbours_stay_together_across_nested_concats"
// CHECK:       rnn.columns {{.*}} at 0 count 5
// CHECK-NEXT:  rnn.columns {{.*}} at 5 count 4
// CHECK-NEXT:  rnn.concat {{.*}} : !rnn.vec<3, step>, !rnn.vec<2, step>
// CHECK-NEXT:  rnn.matmul
// CHECK-NEXT:  rnn.scan
rnn.model "neighbours_stay_together_across_nested_concats" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %z = rnn.input "z" : !rnn.vec<2, step>
  %W = rnn.param "W" [4, 9] : !rnn.matrix<1, 4, 9>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %inner = rnn.concat %z, %h : !rnn.vec<2, step>, !rnn.vec<4, step>
  %v = rnn.concat %x, %inner : !rnn.vec<3, step>, !rnn.vec<6, step>
  %h1 = rnn.matmul %W, %v : <1, 4, 9>, <9, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "parts_on_both_sides_leave"
// CHECK:       %[[WZ:.+]] = rnn.columns {{.*}} at 7 count 2
// CHECK:       rnn.matmul %[[WZ]]
// CHECK-NEXT:  rnn.apply add
// CHECK-NEXT:  rnn.scan
rnn.model "parts_on_both_sides_leave" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %z = rnn.input "z" : !rnn.vec<2, step>
  %W = rnn.param "W" [4, 9] : !rnn.matrix<1, 4, 9>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %v = rnn.concat %x, %h, %z : !rnn.vec<3, step>, !rnn.vec<4, step>, !rnn.vec<2, step>
  %h1 = rnn.matmul %W, %v : <1, 4, 9>, <9, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "static_part_is_multiplied_once_a_sequence"
// CHECK:       rnn.matmul {{.*}} : <1, 4, 2>, <2, seq>
// CHECK-NEXT:  rnn.matmul {{.*}} : <1, 4, 3>, <3, step>
rnn.model "static_part_is_multiplied_once_a_sequence" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %s = rnn.input "s" : !rnn.vec<2, seq>
  %W = rnn.param "W" [4, 5] : !rnn.matrix<1, 4, 5>
  %v = rnn.concat %x, %s : !rnn.vec<3, step>, !rnn.vec<2, seq>
  %y = rnn.matmul %W, %v : <1, 4, 5>, <5, step>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "state_of_an_earlier_recurrence_leaves"
// CHECK:       rnn.yield
// CHECK-NEXT:  }
// CHECK-NEXT:  rnn.matmul {{.*}} : <1, 4, 3>, <3, step>
// CHECK-NEXT:  rnn.scan
rnn.model "state_of_an_earlier_recurrence_leaves" {
  %W = rnn.param "W" [4, 7] : !rnn.matrix<1, 4, 7>
  %a0 = rnn.initial "a" = 0.0 : <3, seq>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <3, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %a1 = rnn.apply tanh(%a) : !rnn.vec<3, step>
  %aT = rnn.next %a, %a1 : <3, step>, <3, step>
  %v = rnn.concat %a, %h : !rnn.vec<3, step>, !rnn.vec<4, step>
  %h1 = rnn.matmul %W, %v : <1, 4, 7>, <7, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "a" %aT : <3, seq>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "batched_parts_stay_whole"
// CHECK-NOT:   rnn.columns
// CHECK:       rnn.matmul {{.*}} : <1, 4, 5>, <5, step>
rnn.model "batched_parts_stay_whole" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %z = rnn.input "z" : !rnn.vec<2, step>
  %W = rnn.param "W" [4, 5] : !rnn.matrix<1, 4, 5>
  %v = rnn.concat %x, %z : !rnn.vec<3, step>, !rnn.vec<2, step>
  %y = rnn.matmul %W, %v : <1, 4, 5>, <5, step>
  rnn.output "y" %y : <4, step>
}

// CHECK-LABEL: "recurrent_parts_stay_whole"
// CHECK-NOT:   rnn.columns
// CHECK:       rnn.matmul {{.*}} : <1, 4, 8>, <8, step>
rnn.model "recurrent_parts_stay_whole" {
  %W = rnn.param "W" [4, 8] : !rnn.matrix<1, 4, 8>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %t = rnn.apply tanh(%h) : !rnn.vec<4, step>
  %v = rnn.concat %h, %t : !rnn.vec<4, step>, !rnn.vec<4, step>
  %h1 = rnn.matmul %W, %v : <1, 4, 8>, <8, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "block_matrix_stays_whole"
// CHECK-NOT:   rnn.columns
// CHECK:       rnn.scan
// CHECK:       rnn.matmul {{.*}} : <2, 2, 4>, <8, step>
rnn.model "block_matrix_stays_whole" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %W = rnn.param "W" [2, 2, 4] : !rnn.matrix<2, 2, 4>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %v = rnn.concat %x, %h : !rnn.vec<4, step>, !rnn.vec<4, step>
  %h1 = rnn.matmul %W, %v : <2, 2, 4>, <8, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// The sum that replaces the inner product is as recurrent as that was.
// CHECK-LABEL: "split_product_is_a_part_of_the_next"
// CHECK:       rnn.scan
// CHECK-NEXT:  ^bb0(%[[H:[a-z0-9]+]]:
// CHECK-NEXT:  %[[P:.+]] = rnn.matmul %{{.+}}, %[[H]] : <1, 2, 4>
// CHECK-NEXT:  %[[INNER:.+]] = rnn.apply add(%{{.+}}, %[[P]])
// CHECK-NEXT:  rnn.matmul %{{.+}}, %[[INNER]] : <1, 4, 2>
// CHECK-NEXT:  rnn.apply add
// CHECK-NEXT:  rnn.yield
rnn.model "split_product_is_a_part_of_the_next" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %V = rnn.param "V" [2, 7] : !rnn.matrix<1, 2, 7>
  %W = rnn.param "W" [4, 5] : !rnn.matrix<1, 4, 5>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %u = rnn.concat %x, %h : !rnn.vec<3, step>, !rnn.vec<4, step>
  %inner = rnn.matmul %V, %u : <1, 2, 7>, <7, step>
  %v = rnn.concat %x, %inner : !rnn.vec<3, step>, !rnn.vec<2, step>
  %h1 = rnn.matmul %W, %v : <1, 4, 5>, <5, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
}

// RUN: rnnc-opt %s -batch-time -batch-time -mlir-print-debuginfo -mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: "state_keeps_its_name"
// CHECK:       ^bb0({{.*}} loc("h"))
rnn.model "state_keeps_its_name" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq> loc("h")
  %h1 = rnn.apply mul(%h, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "h1" %h1 : <4, step>
}

// CHECK-LABEL: "unnamed_state_is_named_after_its_tensor"
// CHECK:       ^bb0({{.*}} loc("c"(
rnn.model "unnamed_state_is_named_after_its_tensor" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %c0 = rnn.initial "c" = 0.0 : <4, seq>
  %c = rnn.state forward %c0 : <4, seq>
  %c1 = rnn.apply mul(%c, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %cT = rnn.next %c, %c1 : <4, step>, <4, step>
  rnn.final "c" %cT : <4, seq>
  rnn.output "c1" %c1 : <4, step>
}

// CHECK-LABEL: "split_product_keeps_its_name"
// CHECK:       rnn.matmul {{.*}} loc("gates_part")
// CHECK:       rnn.apply add{{.*}} loc("gates")
rnn.model "split_product_keeps_its_name" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %W = rnn.param "W" [4, 7] : !rnn.matrix<1, 4, 7>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %v = rnn.concat %x, %h : !rnn.vec<3, step>, !rnn.vec<4, step>
  %gates = rnn.matmul %W, %v : <1, 4, 7>, <7, step> loc("gates")
  %hT = rnn.next %h, %gates : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "gates" %gates : <4, step>
}

// CHECK-LABEL: "merged_products_keep_their_names"
// CHECK:       rnn.slice {{.*}} loc("a")
// CHECK-NEXT:  rnn.slice {{.*}} loc("b")
rnn.model "merged_products_keep_their_names" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %A = rnn.param "A" [2, 3] : !rnn.matrix<1, 2, 3>
  %B = rnn.param "B" [5, 3] : !rnn.matrix<1, 5, 3>
  %a = rnn.matmul %A, %x : <1, 2, 3>, <3, step> loc("a")
  %b = rnn.matmul %B, %x : <1, 5, 3>, <3, step> loc("b")
  rnn.output "a" %a : <2, step>
  rnn.output "b" %b : <5, step>
}

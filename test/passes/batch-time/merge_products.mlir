// RUN: rnnc-opt %s -batch-time | FileCheck %s

// CHECK-LABEL: "products_with_one_vector_merge"
// CHECK:       %[[A:.+]] = rnn.param
// CHECK-NEXT:  %[[B:.+]] = rnn.param
// CHECK-NEXT:  %[[AB:.+]] = rnn.stack %[[A]], %[[B]]
// CHECK-NEXT:  %[[P:.+]] = rnn.matmul %[[AB]]
// CHECK-NEXT:  %[[TOP:.+]] = rnn.slice %[[P]] at 0 width 2
// CHECK-NEXT:  %[[BOTTOM:.+]] = rnn.slice %[[P]] at 2 width 5
// CHECK-NEXT:  rnn.output "a" %[[TOP]]
// CHECK-NEXT:  rnn.output "b" %[[BOTTOM]]
rnn.model "products_with_one_vector_merge" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %A = rnn.param "A" [2, 3] : !rnn.matrix<1, 2, 3>
  %B = rnn.param "B" [5, 3] : !rnn.matrix<1, 5, 3>
  %a = rnn.matmul %A, %x : <1, 2, 3>, <3, step>
  %b = rnn.matmul %B, %x : <1, 5, 3>, <3, step>
  rnn.output "a" %a : <2, step>
  rnn.output "b" %b : <5, step>
}

// CHECK-LABEL: "per_sequence_products_merge"
// CHECK:       rnn.matmul {{.*}} : <1, 7, 3>, <3, seq>
rnn.model "per_sequence_products_merge" {
  %s = rnn.input "s" : !rnn.vec<3, seq>
  %A = rnn.param "A" [2, 3] : !rnn.matrix<1, 2, 3>
  %B = rnn.param "B" [5, 3] : !rnn.matrix<1, 5, 3>
  %a = rnn.matmul %A, %s : <1, 2, 3>, <3, seq>
  %b = rnn.matmul %B, %s : <1, 5, 3>, <3, seq>
  rnn.output "a" %a : <2, seq>
  rnn.output "b" %b : <5, seq>
}

// CHECK-LABEL: "halves_of_split_products_merge"
// CHECK:       rnn.matmul {{.*}} : <1, 4, 4>, <4, step>
// CHECK-NOT:   rnn.matmul
// CHECK:       rnn.scan
rnn.model "halves_of_split_products_merge" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %z = rnn.input "z" : !rnn.vec<1, step>
  %A = rnn.param "A" [2, 6] : !rnn.matrix<1, 2, 6>
  %B = rnn.param "B" [2, 6] : !rnn.matrix<1, 2, 6>
  %h0 = rnn.initial "h" = 0.0 : <2, seq>
  %h = rnn.state forward %h0 : <2, seq>
  %u = rnn.concat %x, %z, %h : !rnn.vec<3, step>, !rnn.vec<1, step>, !rnn.vec<2, step>
  %a = rnn.matmul %A, %u : <1, 2, 6>, <6, step>
  %v = rnn.concat %x, %z, %a : !rnn.vec<3, step>, !rnn.vec<1, step>, !rnn.vec<2, step>
  %b = rnn.matmul %B, %v : <1, 2, 6>, <6, step>
  %hT = rnn.next %h, %b : <2, step>, <2, step>
  rnn.final "h" %hT : <2, seq>
  rnn.output "b" %b : <2, step>
}

// CHECK-LABEL: "different_vectors_do_not_merge"
// CHECK-NOT:   rnn.stack
rnn.model "different_vectors_do_not_merge" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %z = rnn.input "z" : !rnn.vec<3, step>
  %A = rnn.param "A" [2, 3] : !rnn.matrix<1, 2, 3>
  %a = rnn.matmul %A, %x : <1, 2, 3>, <3, step>
  %b = rnn.matmul %A, %z : <1, 2, 3>, <3, step>
  rnn.output "a" %a : <2, step>
  rnn.output "b" %b : <2, step>
}

// CHECK-LABEL: "block_matrices_do_not_merge"
// CHECK-NOT:   rnn.stack
rnn.model "block_matrices_do_not_merge" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %A = rnn.param "A" [2, 3, 2] : !rnn.matrix<2, 3, 2>
  %B = rnn.param "B" [2, 3, 2] : !rnn.matrix<2, 3, 2>
  %a = rnn.matmul %A, %x : <2, 3, 2>, <4, step>
  %b = rnn.matmul %B, %x : <2, 3, 2>, <4, step>
  rnn.output "a" %a : <6, step>
  rnn.output "b" %b : <6, step>
}

// CHECK-LABEL: "constant_products_do_not_merge"
// CHECK-NOT:   rnn.stack
rnn.model "constant_products_do_not_merge" {
  %v = rnn.param "v" [3] : !rnn.vec<3, const>
  %A = rnn.param "A" [2, 3] : !rnn.matrix<1, 2, 3>
  %B = rnn.param "B" [5, 3] : !rnn.matrix<1, 5, 3>
  %a = rnn.matmul %A, %v : <1, 2, 3>, <3, const>
  %b = rnn.matmul %B, %v : <1, 5, 3>, <3, const>
  rnn.output "a" %a : <2, const>
  rnn.output "b" %b : <5, const>
}

// CHECK-LABEL: "recurrent_product_does_not_merge"
// CHECK-NOT:   rnn.stack
rnn.model "recurrent_product_does_not_merge" {
  %R = rnn.param "R" [4, 4] : !rnn.matrix<1, 4, 4>
  %V = rnn.param "V" [2, 4] : !rnn.matrix<1, 2, 4>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  %h1 = rnn.matmul %R, %h : <1, 4, 4>, <4, step>
  %y = rnn.matmul %V, %h : <1, 2, 4>, <4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "y" %y : <2, step>
}

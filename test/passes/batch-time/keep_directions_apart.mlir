// RUN: rnnc-opt %s -batch-time=keep-directions-apart | FileCheck %s
// RUN: rnnc-opt %s -batch-time | FileCheck %s --check-prefix=MERGED

// CHECK:      rnn.stack
// CHECK-DAG:  rnn.matmul {{.*}} : <1, 8, 3>
// CHECK-DAG:  rnn.matmul {{.*}} : <1, 4, 3>
// MERGED:     rnn.matmul {{.*}} : <1, 12, 3>
// MERGED-NOT: rnn.matmul
rnn.model "only_products_for_one_direction_merge" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %A = rnn.param "A" [4, 3] : !rnn.matrix<1, 4, 3>
  %B = rnn.param "B" [4, 3] : !rnn.matrix<1, 4, 3>
  %C = rnn.param "C" [4, 3] : !rnn.matrix<1, 4, 3>
  %f0 = rnn.initial "f" = 0.0 : <4, seq>
  %r0 = rnn.initial "r" = 0.0 : <4, seq>
  %a = rnn.matmul %A, %x : <1, 4, 3>, <3, step>
  %b = rnn.matmul %B, %x : <1, 4, 3>, <3, step>
  %c = rnn.matmul %C, %x : <1, 4, 3>, <3, step>
  %f = rnn.state forward %f0 : <4, seq>
  %f1 = rnn.apply where(%a, %c, %f) : !rnn.vec<4, step>, !rnn.vec<4, step>, !rnn.vec<4, step>
  %fT = rnn.next %f, %f1 : <4, step>, <4, step>
  %r = rnn.state reverse %r0 : <4, seq>
  %r1 = rnn.apply mul(%b, %r) : !rnn.vec<4, step>, !rnn.vec<4, step>
  %rT = rnn.next %r, %r1 : <4, step>, <4, step>
  rnn.final "f" %fT : <4, seq>
  rnn.final "r" %rT : <4, seq>
}

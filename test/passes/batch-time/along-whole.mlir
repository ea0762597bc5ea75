// RUN: rnnc-opt %s -batch-time | FileCheck %s

// The ranges cut across the parts, so the loop keeps all of them. The output is made again behind it.
// CHECK:      %[[loop:.+]]:4 = rnn.scan forward {{.+}} {along, groups = 3
// CHECK-NEXT: ^bb0(%[[h:.+]]: !rnn.vec<6, step>, %[[turn:.+]]: !rnn.vec<1, step>)
// CHECK:      rnn.gather %[[h]][%[[turn]]] width 2
// CHECK:      rnn.yield
// CHECK:      rnn.apply add(%[[loop]]#3,
// CHECK:      rnn.output "y"
rnn.model "C" {
  %x = rnn.input "x" : !rnn.vec<6, step>
  %one = rnn.constant 1.0
  %start = rnn.repeat %one width 2 : <1, const>
  %h = rnn.state forward %start {along = 3} : <2, const>
  %sum = rnn.apply add(%h, %x) : !rnn.vec<6, step>, !rnn.vec<6, step>
  %a = rnn.slice %sum at 0 width 3 : <6, step>
  %b = rnn.slice %sum at 3 width 3 : <6, step>
  %c = rnn.apply tanh(%b) : !rnn.vec<3, step>
  %new = rnn.concat %a, %c : !rnn.vec<3, step>, !rnn.vec<3, step>
  %end = rnn.next %h, %new : <6, step>, <6, step>
  rnn.output "y" %new : <6, step>
}

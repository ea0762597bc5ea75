// RUN: rnnc-opt %s -autodiff | FileCheck %s

// The delayed input is not saved, but read again from the start of the line.
// CHECK-LABEL: "one_pair_the_other_way"
// CHECK:       %[[START:.+]] = rnn.initial "past"
// CHECK:       rnn.output "saved:{{.+}}" %[[START]]
// CHECK-NEXT:  }
// CHECK:       %[[END:.+]] = rnn.initial "grad:past"
// CHECK:       %[[SEED:.+]] = rnn.input "seed:y"
// CHECK:       rnn.delay forward
// CHECK:       %[[G:.+]] = rnn.apply mul(%[[SEED]], %{{.+}})
// CHECK:       rnn.delay reverse %[[END]], %[[D:.+]] :
// CHECK-NEXT:  %[[BEGIN:.+]] = rnn.backlog reverse %[[END]], %[[D]] :
// CHECK-NEXT:  rnn.final "grad:past" %[[BEGIN]]
// CHECK-NOT:   {{rnn.delay|rnn.backlog}}
rnn.model "one_pair_the_other_way" {
  %x = rnn.input "x" : !rnn.vec<2, step>
  %start = rnn.initial "past" = 0.0 : <6, seq>
  %old = rnn.delay forward %start, %x : <6, seq>, <2, step>
  %y = rnn.apply mul(%old, %x) : !rnn.vec<2, step>, !rnn.vec<2, step>
  %end = rnn.backlog forward %start, %x : <6, seq>, <2, step>
  rnn.output "y" %y : <2, step>
  rnn.final "past" %end : <6, seq>
}

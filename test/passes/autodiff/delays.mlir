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

// CHECK-LABEL: "parts_of_a_reshaped_param" attributes {backward}
// CHECK:       %[[DW:.+]] = rnn.gradient "grad:W" [5, 2, 2] {matrix = !rnn.matrix<1, 5, 4>}
// CHECK:       rnn.add_outer {{.+}} to %[[DW]] at 0 : <15, step>, <12, step>
// CHECK-NEXT:  rnn.transpose
// CHECK-NEXT:  rnn.matmul {{.+}} : <1, 4, 5>, <15, step>
rnn.model "parts_of_a_reshaped_param" {
  %x = rnn.input "x" : !rnn.vec<6, step>
  %w = rnn.param "W" [5, 2, 2] : !rnn.matrix<1, 5, 4>
  %both = rnn.concat %x, %x : !rnn.vec<6, step>, !rnn.vec<6, step>
  %y = rnn.matmul %w, %both : <1, 5, 4>, <12, step>
  rnn.output "y" %y : <15, step>
}

// RUN: rnnc-opt %s -split-tasks | FileCheck %s
// What happens at and beyond the ends of a sequence.

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

// CHECK-LABEL: "state_holds_its_value_in_the_padding"
// CHECK:       %[[H:.+]] = kernel.buffer "h"
// CHECK-DAG:   %[[ACTIVE:.+]] = kernel.active
// CHECK-DAG:   %[[OLD:.+]] = kernel.read %[[H]] at 0
// CHECK-DAG:   %[[NEW:.+]] = kernel.apply tanh(%[[OLD]])
// CHECK:       %[[HELD:.+]] = arith.select %[[ACTIVE]], %[[NEW]], %[[OLD]] : f32
// CHECK-NEXT:  kernel.write %[[HELD]], %[[H]] at 0
rnn.model "state_holds_its_value_in_the_padding" {
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %new = rnn.apply tanh(%h) : !rnn.vec<8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "output_is_zero_in_the_padding"
// CHECK:       %[[Y:.+]] = kernel.array "y" step
// CHECK-DAG:   %[[ACTIVE:.+]] = kernel.active
// CHECK-DAG:   %[[VALUE:.+]] = kernel.apply exp
// CHECK-DAG:   %[[ZERO:.+]] = arith.constant 0.0
// CHECK:       %[[MASKED:.+]] = arith.select %[[ACTIVE]], %[[VALUE]], %[[ZERO]] : f32
// CHECK-NEXT:  kernel.write %[[MASKED]], %[[Y]] at 0
rnn.model "output_is_zero_in_the_padding" {
  %x = rnn.input "x" : !rnn.vec<8, step>
  %y = rnn.apply exp(%x) : !rnn.vec<8, step>
  rnn.output "y" %y : <8, step>
}

// CHECK-LABEL: "array_between_jobs_is_not_masked"
// CHECK-NOT:   kernel.active
// CHECK:       %[[A:.+]] = kernel.apply exp
// CHECK-NEXT:  kernel.write %[[A]], %{{.+}} at 0 : !kernel.array
// CHECK:       kernel.job "h"
rnn.model "array_between_jobs_is_not_masked" {
  %x = rnn.input "x" : !rnn.vec<8, step>
  %a = rnn.apply exp(%x) : !rnn.vec<8, step>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %new = rnn.apply mul(%a, %h) : !rnn.vec<8, step>, !rnn.vec<8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "output_for_each_sequence_is_not_masked"
// CHECK:       kernel.job "y" seq
// CHECK-NOT:   kernel.active
rnn.model "output_for_each_sequence_is_not_masked" {
  %s = rnn.input "s" : !rnn.vec<8, seq>
  %y = rnn.apply exp(%s) : !rnn.vec<8, seq>
  rnn.output "y" %y : <8, seq>
}

// CHECK-LABEL: "pick_writes_at_one_end_over_zeros"
// CHECK:       %[[Y:.+]] = kernel.array "y" seq
// CHECK:       kernel.job "y" seq
// CHECK:         %[[ZERO:.+]] = arith.constant 0.0
// CHECK-NEXT:    kernel.write %[[ZERO]], %[[Y]] at 0 : !kernel.array
// CHECK:       kernel.job "y" step
// CHECK:         kernel.write %{{.+}}, %[[Y]] at 0 only last
rnn.model "pick_writes_at_one_end_over_zeros" {
  %x = rnn.input "x" : !rnn.vec<8, step>
  %y = rnn.pick last %x : <8, step>
  rnn.output "y" %y : <8, seq>
}

// CHECK-LABEL: "reader_of_a_pick_is_a_later_job"
// CHECK:       kernel.write %{{.+}}, %[[START:[0-9]+]] at 0 only first
// CHECK:       kernel.job "y" step
// CHECK:         kernel.read %[[START]] at 0
rnn.model "reader_of_a_pick_is_a_later_job" {
  %x = rnn.input "x" : !rnn.vec<8, step>
  %start = rnn.pick first %x : <8, step>
  %y = rnn.apply sub(%x, %start) : !rnn.vec<8, step>, !rnn.vec<8, seq>
  rnn.output "y" %y : <8, step>
}

}

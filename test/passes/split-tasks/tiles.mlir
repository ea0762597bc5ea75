// RUN: rnnc-opt %s -split-input-file -split-tasks | FileCheck %s

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

// CHECK-LABEL: "long_chain_stays_whole_on_a_cpu"
// CHECK:       kernel.tasks 64 segment 64 <units = 32, rows = 6, slices = 1> {
// CHECK-NOT:   slices = {{[^1]}}
rnn.model "long_chain_stays_whole_on_a_cpu" {
  %R = rnn.param "R" [64, 256] : !rnn.matrix<1, 64, 256>
  %h0 = rnn.initial "h" = 0.0 : <64, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<64, seq>) -> !rnn.vec<64, seq> {
  ^bb0(%h: !rnn.vec<64, step>):
    %all = rnn.concat %h, %h, %h, %h : !rnn.vec<64, step>, !rnn.vec<64, step>, !rnn.vec<64, step>, !rnn.vec<64, step>
    %new = rnn.matmul %R, %all : <1, 64, 256>, <256, step>
    rnn.yield states(%new : !rnn.vec<64, step>)
  }
  rnn.final "h" %hT : <64, seq>
}

// CHECK-LABEL: "large_step_has_a_team"
// CHECK:       kernel.job "h" step forward attributes {team = 16 : i64} {
rnn.model "large_step_has_a_team" {
  %R = rnn.param "R" [512, 512] : !rnn.matrix<1, 512, 512>
  %h0 = rnn.initial "h" = 0.0 : <512, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<512, seq>) -> !rnn.vec<512, seq> {
  ^bb0(%h: !rnn.vec<512, step>):
    %new = rnn.matmul %R, %h : <1, 512, 512>, <512, step>
    rnn.yield states(%new : !rnn.vec<512, step>)
  }
  rnn.final "h" %hT : <512, seq>
}

// CHECK-LABEL: "wide_product_of_one_gate_has_wide_tiles"
// CHECK:       kernel.job "y" step attributes {team = 8 : i64} {
// CHECK:       kernel.tasks 512 segment 512 <units = 64, rows = 6, slices = 1> {
rnn.model "wide_product_of_one_gate_has_wide_tiles" {
  %W = rnn.param "W" [512, 1024] : !rnn.matrix<1, 512, 1024>
  %x = rnn.input "x" : !rnn.vec<1024, step>
  %y = rnn.matmul %W, %x : <1, 512, 1024>, <1024, step>
  rnn.output "y" %y : <512, step>
}

// CHECK-LABEL: "small_step_has_no_team"
// CHECK:       kernel.job "h" step forward {
rnn.model "small_step_has_no_team" {
  %R = rnn.param "R" [64, 64] : !rnn.matrix<1, 64, 64>
  %h0 = rnn.initial "h" = 0.0 : <64, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<64, seq>) -> !rnn.vec<64, seq> {
  ^bb0(%h: !rnn.vec<64, step>):
    %new = rnn.matmul %R, %h : <1, 64, 64>, <64, step>
    rnn.yield states(%new : !rnn.vec<64, step>)
  }
  rnn.final "h" %hT : <64, seq>
}

// CHECK-LABEL: "narrow_layer_is_one_tile"
// CHECK:       kernel.tasks 50 segment 50 <units = 56, rows = 6, slices = 1>
rnn.model "narrow_layer_is_one_tile" {
  %R = rnn.param "R" [50, 50] : !rnn.matrix<1, 50, 50>
  %h0 = rnn.initial "h" = 0.0 : <50, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<50, seq>) -> !rnn.vec<50, seq> {
  ^bb0(%h: !rnn.vec<50, step>):
    %new = rnn.matmul %R, %h : <1, 50, 50>, <50, step>
    rnn.yield states(%new : !rnn.vec<50, step>)
  }
  rnn.final "h" %hT : <50, seq>
}

}

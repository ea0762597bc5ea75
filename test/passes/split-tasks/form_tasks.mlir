// RUN: rnnc-opt %s -split-input-file -form-tasks | FileCheck %s

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

// CHECK-LABEL: "each_op_has_a_stage"
// CHECK:       %[[W1:.+]] = kernel.pack {{.+}} pieces [0, 0, 0, 16, 8]
// CHECK:       kernel.job "h" step forward attributes {unfused}
// CHECK:       kernel.stage
// CHECK-NEXT:    kernel.tasks 16
// CHECK-NEXT:      kernel.product %[[W1]], %{{.+}} : f32{{$}}
// CHECK:       kernel.stage
// CHECK:           kernel.apply mul
// CHECK:       kernel.stage
// CHECK:           kernel.apply tanh
rnn.model "each_op_has_a_stage" {
  %R = rnn.param "R" [16, 8] : !rnn.matrix<1, 16, 8>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %p = rnn.matmul %R, %h : <1, 16, 8>, <8, step>
    %a = rnn.slice %p at 0 width 8 : <16, step>
    %b = rnn.slice %p at 8 width 8 : <16, step>
    %m = rnn.apply mul(%a, %b) : !rnn.vec<8, step>, !rnn.vec<8, step>
    %new = rnn.apply tanh(%m) : !rnn.vec<8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "large_step_has_no_team"
// CHECK:       kernel.job "h" step forward attributes {unfused} {
rnn.model "large_step_has_no_team" {
  %R = rnn.param "R" [512, 512] : !rnn.matrix<1, 512, 512>
  %h0 = rnn.initial "h" = 0.0 : <512, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<512, seq>) -> !rnn.vec<512, seq> {
  ^bb0(%h: !rnn.vec<512, step>):
    %new = rnn.matmul %R, %h : <1, 512, 512>, <512, step>
    rnn.yield states(%new : !rnn.vec<512, step>)
  }
  rnn.final "h" %hT : <512, seq>
}

}

// -----

module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 80, sharedBytes = 166912, tensorCores = true>
} {

// CHECK-LABEL: "long_chain_stays_whole"
// CHECK-NOT:   slices = {{[^1]}}
// CHECK:       kernel.product
rnn.model "long_chain_stays_whole" {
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

}

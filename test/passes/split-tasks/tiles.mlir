// RUN: rnnc-opt %s -split-input-file -split-tasks | FileCheck %s

module attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 80, sharedBytes = 166912, tensorCores = true>
} {

// CHECK-LABEL: "long_chain_is_split_on_a_gpu"
// CHECK:       kernel.job "h" step forward attributes {warps = 8 : i64}
// CHECK:       kernel.tasks 64 segment 64 <units = 16, rows = 8, slices = 2> {
// CHECK-NEXT:    kernel.product
rnn.model "long_chain_is_split_on_a_gpu" {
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

// CHECK-LABEL: "short_chain_stays_whole"
// CHECK:       kernel.job "h" step forward attributes {warps = 4 : i64}
// CHECK:       kernel.tasks 64 segment 64 <units = 16, rows = 8, slices = 1>
rnn.model "short_chain_stays_whole" {
  %R = rnn.param "R" [64, 64] : !rnn.matrix<1, 64, 64>
  %h0 = rnn.initial "h" = 0.0 : <64, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<64, seq>) -> !rnn.vec<64, seq> {
  ^bb0(%h: !rnn.vec<64, step>):
    %new = rnn.matmul %R, %h : <1, 64, 64>, <64, step>
    rnn.yield states(%new : !rnn.vec<64, step>)
  }
  rnn.final "h" %hT : <64, seq>
}

// CHECK-LABEL: "long_chain_stays_whole_with_no_warp_to_spare"
// CHECK:       kernel.tasks 256 segment 256 <units = 16, rows = 8, slices = 1>
rnn.model "long_chain_stays_whole_with_no_warp_to_spare" {
  %R = rnn.param "R" [256, 256] : !rnn.matrix<1, 256, 256>
  %h0 = rnn.initial "h" = 0.0 : <256, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<256, seq>) -> !rnn.vec<256, seq> {
  ^bb0(%h: !rnn.vec<256, step>):
    %new = rnn.matmul %R, %h : <1, 256, 256>, <256, step>
    rnn.yield states(%new : !rnn.vec<256, step>)
  }
  rnn.final "h" %hT : <256, seq>
}

// CHECK-LABEL: "cell_without_a_product_has_a_thread_for_each_unit"
// CHECK:       kernel.tasks 64 segment 64 <units = 32, rows = 1, slices = 1>
rnn.model "cell_without_a_product_has_a_thread_for_each_unit" {
  %h0 = rnn.initial "h" = 0.0 : <64, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<64, seq>) -> !rnn.vec<64, seq> {
  ^bb0(%h: !rnn.vec<64, step>):
    %new = rnn.apply tanh(%h) : !rnn.vec<64, step>
    rnn.yield states(%new : !rnn.vec<64, step>)
  }
  rnn.final "h" %hT : <64, seq>
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = f32, arch = 80, sharedBytes = 166912>} {

// CHECK-LABEL: "fma_takes_one_sequence"
// CHECK:       kernel.tasks 32 segment 32 <units = 32, rows = 1, slices = 1>
rnn.model "fma_takes_one_sequence" {
  %R = rnn.param "R" [32, 32] : !rnn.matrix<1, 32, 32>
  %h0 = rnn.initial "h" = 0.0 : <32, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<32, seq>) -> !rnn.vec<32, seq> {
  ^bb0(%h: !rnn.vec<32, step>):
    %new = rnn.matmul %R, %h : <1, 32, 32>, <32, step>
    rnn.yield states(%new : !rnn.vec<32, step>)
  }
  rnn.final "h" %hT : <32, seq>
}

}

// -----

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

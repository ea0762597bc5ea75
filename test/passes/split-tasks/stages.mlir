// RUN: rnnc-opt %s -split-tasks | FileCheck %s
// Where a step is cut into stages, and where it is not.

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

// CHECK-LABEL: "gates_of_a_unit_are_one_product_in_one_stage"
// CHECK:       %[[W1:.+]] = kernel.pack {{.+}} pieces [0, 0, 0, 16, 8]
// CHECK:       kernel.stage
// CHECK-NEXT:    kernel.tasks 8 segment 8
// CHECK-NEXT:      %[[P:.+]]:2 = kernel.product %[[W1]], %{{.+}} : f32, f32
// CHECK:           kernel.apply mul(%[[P]]#0, %[[P]]#1)
// CHECK-NOT:   {{kernel.(stage|tasks|product)}}
rnn.model "gates_of_a_unit_are_one_product_in_one_stage" {
  %R = rnn.param "R" [16, 8] : !rnn.matrix<1, 16, 8>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %p = rnn.matmul %R, %h : <1, 16, 8>, <8, step>
    %a = rnn.slice %p at 0 width 8 : <16, step>
    %b = rnn.slice %p at 8 width 8 : <16, step>
    %new = rnn.apply mul(%a, %b) : !rnn.vec<8, step>, !rnn.vec<8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "products_of_one_operand_share_an_op"
// CHECK:       %[[W1:.+]] = kernel.pack {{.+}} pieces [0, 0, 0, 8, 8, 1, 0, 0, 8, 8]
// CHECK:       kernel.product %[[W1]], %{{.+}} : f32, f32
// CHECK-NOT:   kernel.product
rnn.model "products_of_one_operand_share_an_op" {
  %R = rnn.param "R" [8, 8] : !rnn.matrix<1, 8, 8>
  %U = rnn.param "U" [8, 8] : !rnn.matrix<1, 8, 8>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %a = rnn.matmul %R, %h : <1, 8, 8>, <8, step>
    %b = rnn.matmul %U, %h : <1, 8, 8>, <8, step>
    %new = rnn.apply mul(%a, %b) : !rnn.vec<8, step>, !rnn.vec<8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "dependent_product_starts_a_stage"
// CHECK:       %[[W1:.+]] = kernel.pack {{.+}} pieces [0,
// CHECK:       %[[W2:.+]] = kernel.pack {{.+}} pieces [1,
// CHECK:       kernel.stage
// CHECK:         %[[A:.+]] = kernel.product %[[W1]], %{{.+}}
// CHECK-NEXT:    kernel.write %[[A]], %[[OPERAND:.+]] at 0 : !kernel.buffer
// CHECK:       kernel.stage
// CHECK:         kernel.product %[[W2]], %[[OPERAND]]
// CHECK-NOT:   kernel.stage
rnn.model "dependent_product_starts_a_stage" {
  %R = rnn.param "R" [8, 8] : !rnn.matrix<1, 8, 8>
  %U = rnn.param "U" [8, 8] : !rnn.matrix<1, 8, 8>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %a = rnn.matmul %R, %h : <1, 8, 8>, <8, step>
    %new = rnn.matmul %U, %a : <1, 8, 8>, <8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "reduction_starts_a_stage"
// CHECK:       %[[SUM:.+]] = kernel.buffer "{{.+}}" width 1 fold sum
// CHECK-NEXT:  kernel.stage
// CHECK:         kernel.accumulate %{{.+}}, %[[SUM]]
// CHECK:       kernel.stage
// CHECK:         kernel.total %[[SUM]]
// CHECK-NOT:   kernel.stage
rnn.model "reduction_starts_a_stage" {
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %sum = rnn.reduce sum %h : <8, step>
    %new = rnn.apply div(%h, %sum) : !rnn.vec<8, step>, !rnn.vec<1, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "slice_across_units_starts_a_stage"
// CHECK:       kernel.stage
// CHECK:         kernel.write %{{.+}}, %[[TURNED:.+]] at 0 : !kernel.buffer
// CHECK:         kernel.write %{{.+}}, %[[TURNED]] at 5 : !kernel.buffer
// CHECK:       kernel.stage
// CHECK-NEXT:    kernel.tasks 8
// CHECK:         kernel.read %[[TURNED]] at 0
// CHECK-NOT:   kernel.stage
rnn.model "slice_across_units_starts_a_stage" {
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %a = rnn.apply tanh(%h) : !rnn.vec<8, step>
    %head = rnn.slice %a at 0 width 3 : <8, step>
    %tail = rnn.slice %a at 3 width 5 : <8, step>
    %new = rnn.concat %tail, %head : !rnn.vec<5, step>, !rnn.vec<3, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "element_wise_cell_has_no_exchange"
// CHECK:       kernel.job "h" step forward
// CHECK-NEXT:    kernel.buffer "h" width 8 state %{{.+}} {owned}
// CHECK-NEXT:    kernel.stage
// CHECK-NOT:   {{kernel.stage|= kernel.buffer}}
rnn.model "element_wise_cell_has_no_exchange" {
  %x = rnn.input "x" : !rnn.vec<8, step>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %a = rnn.apply mul(%h, %x) : !rnn.vec<8, step>, !rnn.vec<8, step>
    %new = rnn.apply tanh(%a) : !rnn.vec<8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "state_that_other_units_read_is_not_owned"
// CHECK:       %[[H:.+]] = kernel.buffer "h" width 8 state %{{[0-9]+$}}
// CHECK:       kernel.read %[[H]] at 2 uniform
// CHECK-NOT:   kernel.stage
rnn.model "state_that_other_units_read_is_not_owned" {
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %one = rnn.slice %h at 2 width 1 : <8, step>
    %new = rnn.apply mul(%h, %one) : !rnn.vec<8, step>, !rnn.vec<1, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "overlapping_slices_do_not_repeat_a_product"
// CHECK:       %[[W1:.+]] = kernel.pack {{.+}} pieces [0, 0, 0, 10, 8]
// CHECK:       kernel.tasks 10
// CHECK-NEXT:    %[[P:.+]] = kernel.product %[[W1]], %{{.+}} : f32
// CHECK-NEXT:    kernel.write %[[P]], %[[WHOLE:.+]] at 0
// CHECK:       kernel.stage
// CHECK-NOT:     kernel.product
// CHECK:         kernel.read %[[WHOLE]] at 0
// CHECK-NEXT:    kernel.read %[[WHOLE]] at 2
rnn.model "overlapping_slices_do_not_repeat_a_product" {
  %R = rnn.param "R" [10, 8] : !rnn.matrix<1, 10, 8>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %p = rnn.matmul %R, %h : <1, 10, 8>, <8, step>
    %a = rnn.slice %p at 0 width 8 : <10, step>
    %b = rnn.slice %p at 2 width 8 : <10, step>
    %new = rnn.apply mul(%a, %b) : !rnn.vec<8, step>, !rnn.vec<8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "value_is_kept_for_a_later_stage"
// CHECK:       %[[KEPT:.+]] = kernel.buffer "{{.+}}" width 8 {owned}
// CHECK:       kernel.stage
// CHECK:         %[[P:.+]] = kernel.product
// CHECK:         kernel.write %[[P]], %[[KEPT]] at 0
// CHECK:       kernel.stage
// CHECK-NOT:     kernel.product
// CHECK:         kernel.read %[[KEPT]] at 0
rnn.model "value_is_kept_for_a_later_stage" {
  %R = rnn.param "R" [8, 8] : !rnn.matrix<1, 8, 8>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %p = rnn.matmul %R, %h : <1, 8, 8>, <8, step>
    %sum = rnn.reduce sum %p : <8, step>
    %new = rnn.apply div(%p, %sum) : !rnn.vec<8, step>, !rnn.vec<1, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "input_is_read_again_in_a_later_stage"
// CHECK:       %[[X:.+]] = kernel.array "x"
// CHECK-NOT:   width 8 {owned}
// CHECK:       kernel.stage
// CHECK:         kernel.read %[[X]] at 0
// CHECK:       kernel.stage
// CHECK:         kernel.read %[[X]] at 0
rnn.model "input_is_read_again_in_a_later_stage" {
  %x = rnn.input "x" : !rnn.vec<8, step>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %sum = rnn.reduce sum %x : <8, step>
    %new = rnn.apply div(%x, %sum) : !rnn.vec<8, step>, !rnn.vec<1, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

// CHECK-LABEL: "blocks_of_a_matrix_are_segments"
// CHECK:       %[[W1:.+]] = kernel.pack {{.+}} pieces [0, 0, 0, 12, 4]
// CHECK:       kernel.buffer "{{.+}}" width 12 state %{{.+}} {depth = 4 : i64}
// CHECK:       kernel.tasks 12 segment 4
// CHECK-NEXT:    kernel.product %[[W1]], %{{.+}} {blockRows = 4 : i64}
rnn.model "blocks_of_a_matrix_are_segments" {
  %R = rnn.param "R" [3, 4, 4] : !rnn.matrix<3, 4, 4>
  %h0 = rnn.initial "h" = 0.0 : <12, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<12, seq>) -> !rnn.vec<12, seq> {
  ^bb0(%h: !rnn.vec<12, step>):
    %new = rnn.matmul %R, %h : <3, 4, 4>, <12, step>
    rnn.yield states(%new : !rnn.vec<12, step>)
  }
  rnn.final "h" %hT : <12, seq>
}

// CHECK-LABEL: "gates_within_one_block_each_need_no_segments"
// CHECK:       %[[W1:.+]] = kernel.pack {{.+}} pieces [0, 0, 0, 8, 4]
// CHECK:       %[[W2:.+]] = kernel.pack {{.+}} pieces [0, 8, 0, 8, 4]
// CHECK:       kernel.tasks 8 segment 8
// CHECK-NEXT:    kernel.product %[[W1]], %{{.+}} {blockRows = 8 : i64}
// CHECK-NEXT:    kernel.product %[[W2]], %{{.+}} {blockRows = 8 : i64, firstRow = 8 : i64}
rnn.model "gates_within_one_block_each_need_no_segments" {
  %R = rnn.param "R" [2, 8, 4] : !rnn.matrix<2, 8, 4>
  %h0 = rnn.initial "h" = 0.0 : <8, seq>
  %hT = rnn.scan forward (%h0 : !rnn.vec<8, seq>) -> !rnn.vec<8, seq> {
  ^bb0(%h: !rnn.vec<8, step>):
    %p = rnn.matmul %R, %h : <2, 8, 4>, <8, step>
    %a = rnn.slice %p at 0 width 8 : <16, step>
    %b = rnn.slice %p at 8 width 8 : <16, step>
    %new = rnn.apply mul(%a, %b) : !rnn.vec<8, step>, !rnn.vec<8, step>
    rnn.yield states(%new : !rnn.vec<8, step>)
  }
  rnn.final "h" %hT : <8, seq>
}

}

// RUN: rnnc-opt %s -split-input-file -verify-diagnostics -allow-unregistered-dialect

rnn.model "empty_vector" {
  // expected-error @+1 {{a vector needs at least one element}}
  %x = rnn.input "x" : !rnn.vec<0, step>
}

// -----

rnn.model "empty_matrix" {
  // expected-error @+1 {{a matrix cannot be empty}}
  %w = rnn.param "w" [0, 3] : !rnn.matrix<1, 0, 3>
}

// -----

rnn.model "constant_input" {
  // expected-error @+1 {{cannot be constant}}
  %x = rnn.input "x" : !rnn.vec<4, const>
}

// -----

rnn.model "vector_with_a_limit" {
  // expected-error @+1 {{has a limit but is no token}}
  %x = rnn.input "x" below 9 : !rnn.vec<4, step>
}

// -----

rnn.model "per_step_param" {
  // expected-error @+1 {{must be constant}}
  %b = rnn.param "b" [4] : !rnn.vec<4, step>
}

// -----

rnn.model "vector_param_of_another_shape" {
  // expected-error @+1 {{has a shape that differs from its type}}
  %b = rnn.param "b" [5] : !rnn.vec<4, const>
}

// -----

rnn.model "matrix_param_of_another_shape" {
  // expected-error @+1 {{has a shape that differs from its type}}
  %w = rnn.param "w" [2, 3] : !rnn.matrix<2, 2, 3>
}

// -----

rnn.model "per_step_initial" {
  // expected-error @+1 {{must have rate seq}}
  %h0 = rnn.initial "h" = 0.0 : <4, step>
}

// -----

rnn.model "per_step_final" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  // expected-error @+1 {{must have rate seq}}
  rnn.final "h" %x : <4, step>
}

// -----

rnn.model "state_with_a_per_step_start" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  // expected-error @+1 {{needs an initial value of rate seq or const}}
  %h = rnn.state forward %x : <4, step>
}

// -----

rnn.model "state_with_no_next" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-error @+1 {{needs exactly one rnn.next, but has 0}}
  %h = rnn.state forward %h0 : <4, seq>
}

// -----

rnn.model "state_with_two_nexts" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-error @+1 {{needs exactly one rnn.next, but has 2}}
  %h = rnn.state forward %h0 : <4, seq>
  %a = rnn.next %h, %h : <4, step>, <4, step>
  %b = rnn.next %h, %h : <4, step>, <4, step>
}

// -----

rnn.model "next_of_no_state" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  // expected-error @+1 {{must name an rnn.state}}
  %hT = rnn.next %x, %x : <4, step>, <4, step>
}

// -----

rnn.model "next_of_another_width" {
  %x = rnn.input "x" : !rnn.vec<3, step>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  // expected-error @+1 {{changes the state's width}}
  %hT = rnn.next %h, %x : <4, step>, <3, step>
}

// -----

rnn.model "scan_with_no_yield" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-error @+1 {{must end in rnn.yield}}
  %hT = rnn.scan forward (%h0 : !rnn.vec<4, seq>) -> !rnn.vec<4, seq> {
  ^step(%h: !rnn.vec<4, step>):
    "other.end"() : () -> ()
  }
}

// -----

rnn.model "scan_that_drops_a_state" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-error @+1 {{needs an argument, a yielded value and a result for each state}}
  %hT = rnn.scan forward (%h0 : !rnn.vec<4, seq>) -> !rnn.vec<4, seq> {
  ^step(%h: !rnn.vec<4, step>):
    rnn.yield
  }
}

// -----

rnn.model "scan_with_a_per_sequence_argument" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-error @+1 {{has a state whose types disagree}}
  %hT = rnn.scan forward (%h0 : !rnn.vec<4, seq>) -> !rnn.vec<4, seq> {
  ^step(%h: !rnn.vec<4, seq>):
    rnn.yield states(%h : !rnn.vec<4, seq>)
  }
}

// -----

rnn.model "scan_with_a_per_sequence_output" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-error @+1 {{has an output whose types disagree}}
  %hT, %y = rnn.scan forward (%h0 : !rnn.vec<4, seq>) -> !rnn.vec<4, seq>, !rnn.vec<4, seq> {
  ^step(%h: !rnn.vec<4, step>):
    rnn.yield states(%h : !rnn.vec<4, step>) outputs(%h : !rnn.vec<4, step>)
  }
}

// -----

rnn.model "apply_to_a_matrix" {
  %w = rnn.param "w" [2, 3] : !rnn.matrix<1, 2, 3>
  // expected-error @+1 {{needs operands of type !rnn.vec}}
  %y = rnn.apply tanh(%w) : !rnn.matrix<1, 2, 3>
}

// -----

rnn.model "apply_with_too_few_operands" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  // expected-error @+1 {{add has the wrong number of operands}}
  %y = rnn.apply add(%x) : !rnn.vec<4, step>
}

// -----

rnn.model "apply_to_two_widths" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %z = rnn.input "z" : !rnn.vec<3, step>
  // expected-error @+1 {{the operands' widths differ}}
  %y = rnn.apply add(%x, %z) : !rnn.vec<4, step>, !rnn.vec<3, step>
}

// -----

rnn.model "matmul_of_another_width" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %w = rnn.param "w" [2, 3] : !rnn.matrix<1, 2, 3>
  // expected-error @+1 {{the matrix's columns differ from the vector's width}}
  %y = rnn.matmul %w, %x : <1, 2, 3>, <4, step>
}

// -----

rnn.model "lookup_in_blocks" {
  %t = rnn.input "t" below 2 : !rnn.token<step>
  %g = rnn.param "g" [2, 2, 3] : !rnn.matrix<2, 2, 3>
  // expected-error @+1 {{a table cannot have blocks}}
  %y = rnn.lookup %g, %t : <2, 2, 3>, !rnn.token<step>
}

// -----

rnn.model "slice_past_the_end" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  // expected-error @+1 {{the slice is out of range}}
  %y = rnn.slice %x at 2 width 3 : <4, step>
}

// -----

rnn.model "slice_whose_end_overflows" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  // expected-error @+1 {{the slice is out of range}}
  %y = rnn.slice %x at 9223372036854775807 width 3 : <4, step>
}

// -----

rnn.model "concat_of_a_matrix" {
  %w = rnn.param "w" [2, 3] : !rnn.matrix<1, 2, 3>
  // expected-error @+1 {{needs operands of type !rnn.vec}}
  %y = rnn.concat %w : !rnn.matrix<1, 2, 3>
}

// -----

rnn.model "columns_of_blocks" {
  %g = rnn.param "g" [2, 2, 3] : !rnn.matrix<2, 2, 3>
  // expected-error @+1 {{cannot cut a matrix that has blocks}}
  %y = rnn.columns %g at 0 count 1 : <2, 2, 3>
}

// -----

rnn.model "columns_past_the_end" {
  %w = rnn.param "w" [2, 3] : !rnn.matrix<1, 2, 3>
  // expected-error @+1 {{the columns are out of range}}
  %y = rnn.columns %w at 2 count 2 : <1, 2, 3>
}

// -----

rnn.model "columns_whose_end_overflows" {
  %w = rnn.param "w" [2, 3] : !rnn.matrix<1, 2, 3>
  // expected-error @+1 {{the columns are out of range}}
  %y = rnn.columns %w at 9223372036854775807 count 2 : <1, 2, 3>
}

// -----

rnn.model "stack_of_a_vector" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  // expected-error @+1 {{needs operands of type !rnn.matrix}}
  %y = rnn.stack %x : !rnn.vec<4, step>
}

// -----

rnn.model "stack_of_blocks" {
  %w = rnn.param "w" [2, 3] : !rnn.matrix<1, 2, 3>
  %g = rnn.param "g" [2, 2, 3] : !rnn.matrix<2, 2, 3>
  // expected-error @+1 {{only plain matrices with equal columns stack}}
  %y = rnn.stack %w, %g : !rnn.matrix<1, 2, 3>, !rnn.matrix<2, 2, 3>
}

// -----

rnn.model "stack_of_both_orientations" {
  %w = rnn.param "w" [3, 3] : !rnn.matrix<1, 3, 3>
  %t = rnn.transpose %w : <1, 3, 3>
  // expected-error @+1 {{a transposed matrix stacks only with others}}
  %y = rnn.stack %w, %t : !rnn.matrix<1, 3, 3>, !rnn.matrix<1, 3, 3>
}

// -----

rnn.model "transpose_of_a_transpose" {
  %w = rnn.param "w" [3, 3] : !rnn.matrix<1, 3, 3>
  %t = rnn.transpose %w : <1, 3, 3>
  // expected-error @+1 {{only a param or its columns can be transposed}}
  %y = rnn.transpose %t : <1, 3, 3>
}

// -----

rnn.model "repeat_of_a_vector" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  // expected-error @+1 {{only one element repeats}}
  %y = rnn.repeat %x width 8 : <4, step>
}

// -----

rnn.model "repeat_no_times" {
  %x = rnn.constant 1.0
  // expected-error @+1 {{only one element repeats}}
  %y = rnn.repeat %x width 0 : <1, const>
}

// -----

rnn.model "gradient_of_no_axes" {
  // expected-error @+1 {{needs the shape of a param}}
  %g = rnn.gradient "g" []
}

// -----

rnn.model "empty_gradient" {
  // expected-error @+1 {{needs the shape of a param}}
  %g = rnn.gradient "g" [2, 0]
}

// -----

rnn.model "vector_added_past_the_end_of_a_matrix" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %g = rnn.gradient "g" [2, 4]
  // expected-error @+1 {{is out of range}}
  rnn.add_vector %x to %g at 5 : <4, step>
}

// -----

rnn.model "contraction_of_too_few_elements" {
  %x = rnn.input "x" : !rnn.vec<5, step>
  // expected-error @+1 {{needs an operand with the elements of each access}}
  %y = rnn.contract(%x) <sum [2] over [3] of <[2, 3] at affine_map<(i, k) -> (i, k)>>> : !rnn.vec<5, step>
}

// -----

rnn.model "access_that_lacks_an_axis" {
  %x = rnn.input "x" : !rnn.vec<6, step>
  // expected-error @+1 {{an access maps all the axes to a coordinate for each of its own}}
  %y = rnn.contract(%x) <sum [2] over [3] of <[6] at affine_map<(i) -> (i)>>> : !rnn.vec<6, step>
}

// -----

rnn.model "vector_added_past_the_end" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %g = rnn.gradient "g" [6]
  // expected-error @+1 {{is out of range}}
  rnn.add_vector %x to %g at 3 : <4, step>
}

// -----

rnn.model "constant_term" {
  %x = rnn.constant 1.0
  %g = rnn.gradient "g" [6]
  // expected-error @+1 {{cannot add a constant}}
  rnn.add_vector %x to %g at 0 : <1, const>
}

// -----

rnn.model "entry_of_another_width" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %k = rnn.input "k" below 9 : !rnn.token<step>
  %g = rnn.gradient "g" [9, 5]
  // expected-error @+1 {{needs one whole row for each token}}
  rnn.add_entry %x to %g[%k] : <4, step>, !rnn.token<step>
}

// -----

rnn.model "entry_faster_than_its_token" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %k = rnn.input "k" below 9 : !rnn.token<seq>
  %g = rnn.gradient "g" [9, 4]
  // expected-error @+1 {{needs one whole row for each token}}
  rnn.add_entry %x to %g[%k] : <4, step>, !rnn.token<seq>
}

// -----

rnn.model "outer_product_of_another_height" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %g = rnn.gradient "g" [3, 4]
  // expected-error @+1 {{has vectors that do not fit the matrix}}
  rnn.add_outer %x, %x to %g at 0 : <4, step>, <4, step>
}

// -----

rnn.model "outer_product_past_the_last_column" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %g = rnn.gradient "g" [4, 6]
  // expected-error @+1 {{is out of range}}
  rnn.add_outer %x, %x to %g at 3 : <4, step>, <4, step>
}

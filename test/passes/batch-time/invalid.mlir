// RUN: rnnc-opt %s -batch-time -split-input-file -verify-diagnostics
// RUN: rnnc-opt %s -form-scans -split-input-file -verify-diagnostics

rnn.model "cycle_through_a_pick" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  // expected-error @+1 {{state 'h' depends on itself through 'last', which needs the whole sequence}}
  %end = rnn.pick last %h : <4, step>
  %hT = rnn.next %h, %end : <4, step>, <4, seq>
  rnn.final "h" %hT : <4, seq>
}

// -----

rnn.model "cycle_through_both_directions" {
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  // expected-error @+1 {{state 'a' depends on itself through state 'b', which runs the other way}}
  %b = rnn.state reverse %b0 : <4, seq>
  %aT = rnn.next %a, %b : <4, step>, <4, step>
  %bT = rnn.next %b, %a : <4, step>, <4, step>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
}

// -----

rnn.model "cycle_through_a_final_state" {
  %a0 = rnn.initial "a" = 0.0 : <4, seq>
  %b0 = rnn.initial "b" = 0.0 : <4, seq>
  %a = rnn.state forward %a0 : <4, seq>
  %b = rnn.state forward %b0 : <4, seq>
  // expected-error @+1 {{state 'a' depends on itself through a final state}}
  %aT = rnn.next %a, %b : <4, step>, <4, step>
  %bT = rnn.next %b, %aT : <4, step>, <4, seq>
  rnn.final "a" %aT : <4, seq>
  rnn.final "b" %bT : <4, seq>
}

// -----

rnn.model "param_below_an_output" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %h = rnn.state forward %h0 : <4, seq>
  rnn.output "y" %h : <4, step>
  // expected-error @+1 {{must come before every rnn.output}}
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %hT = rnn.next %h, %b : <4, step>, <4, const>
}

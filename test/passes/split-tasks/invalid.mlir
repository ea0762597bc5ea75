// RUN: rnnc-opt %s -split-input-file -split-tasks -verify-diagnostics

// expected-error @+1 {{the module needs a kernel.target attribute}}
module {}

// -----

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

rnn.model "state_outside_a_scan" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-error @+1 {{is in no scan: run batch-time or form-scans first}}
  %h = rnn.state forward %h0 : <4, seq>
  %hT = rnn.next %h, %h : <4, step>, <4, step>
  rnn.final "h" %hT : <4, seq>
}

}

// -----

module attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {

rnn.model "initial_state_is_read_again" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-error @+1 {{a state is updated in place, so must run from an rnn.initial to its rnn.final}}
  %hT = rnn.scan forward (%h0 : !rnn.vec<4, seq>) -> !rnn.vec<4, seq> {
  ^bb0(%h: !rnn.vec<4, step>):
    rnn.yield states(%h : !rnn.vec<4, step>)
  }
  rnn.output "y" %h0 : <4, seq>
  rnn.final "h" %hT : <4, seq>
}

}

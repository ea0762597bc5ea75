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

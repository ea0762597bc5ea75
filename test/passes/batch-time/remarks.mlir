// RUN: rnnc-opt %s -batch-time=remarks -verify-diagnostics -o /dev/null
// Each pattern says why it does not fire, and says nothing where it does.

rnn.model "products_that_stay_as_they_are" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %B = rnn.param "B" [2, 2, 2] : !rnn.matrix<2, 2, 2>
  %W = rnn.param "W" [4, 4] : !rnn.matrix<1, 4, 4>
  %b = rnn.param "b" [4] : !rnn.vec<4, const>
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // expected-remark @+2 {{not split: the matrix has blocks}}
  // expected-remark @+1 {{not merged: the matrix has blocks}}
  %blocks = rnn.matmul %B, %x : <2, 2, 2>, <4, step>
  // expected-remark @+2 {{not split: all parts change equally often}}
  // expected-remark @+1 {{not merged: no like product has its vector}}
  %lone = rnn.matmul %W, %x : <1, 4, 4>, <4, step>
  // expected-remark @+2 {{not split}}
  // expected-remark @+1 {{not merged: it runs only once}}
  %once = rnn.matmul %W, %b : <1, 4, 4>, <4, const>
  %h = rnn.state forward %h0 : <4, seq>
  // expected-remark @+2 {{not split}}
  // expected-remark @+1 {{not merged: it is in a recurrence}}
  %h1 = rnn.matmul %W, %h : <1, 4, 4>, <4, step>
  %hT = rnn.next %h, %h1 : <4, step>, <4, step>
  // expected-remark @+1 {{not regrouped: no order is cheaper}}
  %biased = rnn.apply add(%lone, %once) : !rnn.vec<4, step>, !rnn.vec<4, const>
  // expected-remark @+1 {{not regrouped: not just products and biases}}
  %residual = rnn.apply add(%blocks, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
  rnn.final "h" %hT : <4, seq>
  rnn.output "biased" %biased : <4, step>
  rnn.output "residual" %residual : <4, step>
}

rnn.model "merged_products_have_no_remark_on_merging" {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %A = rnn.param "A" [2, 4] : !rnn.matrix<1, 2, 4>
  %B = rnn.param "B" [3, 4] : !rnn.matrix<1, 3, 4>
  // expected-remark @+1 {{not split}}
  %a = rnn.matmul %A, %x : <1, 2, 4>, <4, step>
  // expected-remark @+1 {{not split}}
  %b = rnn.matmul %B, %x : <1, 3, 4>, <4, step>
  rnn.output "a" %a : <2, step>
  rnn.output "b" %b : <3, step>
}

// RUN: rnnc-opt %s | rnnc-opt | FileCheck %s
// RUN: rnnc-opt %s -mlir-print-op-generic | rnnc-opt | FileCheck %s

// CHECK-LABEL: rnn.model "Tensors" sizes {{\[}}["H", 4]] {
rnn.model "Tensors" sizes [["H", 4]] {
  // CHECK-NEXT: rnn.input "x" : !rnn.vec<4, step>
  %x = rnn.input "x" : !rnn.vec<4, step>
  // CHECK-NEXT: rnn.input "k" below 9 : !rnn.token<seq>
  %k = rnn.input "k" below 9 : !rnn.token<seq>
  // CHECK-NEXT: rnn.param "b" [4] {initializer = 3 : i32, scale = 5.000000e-01 : f64} : !rnn.vec<4, const>
  %b = rnn.param "b" [4] {initializer = 3 : i32, scale = 0.5} : !rnn.vec<4, const>
  // CHECK-NEXT: rnn.param "R" [2, 3, 4] : !rnn.matrix<2, 3, 4>
  %r = rnn.param "R" [2, 3, 4] : !rnn.matrix<2, 3, 4>
  // CHECK-NEXT: rnn.initial "h" = 1.000000e+00 : <4, seq>
  %h0 = rnn.initial "h" = 1.0 : <4, seq>
  // CHECK-NEXT: rnn.final "h" %{{.+}} : <4, seq>
  rnn.final "h" %h0 : <4, seq>
  // CHECK-NEXT: rnn.output "y" %{{.+}} : <4, step>
  rnn.output "y" %x : <4, step>
}

// CHECK-LABEL: rnn.model "Values"
rnn.model "Values" {
  %t = rnn.input "t" below 9 : !rnn.token<step>
  %w = rnn.param "W" [9, 4] : !rnn.matrix<1, 9, 4>
  // CHECK: rnn.constant 2.500000e+00
  %number = rnn.constant 2.5
  // CHECK-NEXT: rnn.lookup %{{.+}}, %{{.+}} : <1, 9, 4>, !rnn.token<step>
  %row = rnn.lookup %w, %t : <1, 9, 4>, !rnn.token<step>
  // CHECK-NEXT: rnn.apply mul(%{{.+}}, %{{.+}}) : !rnn.vec<1, const>, !rnn.vec<4, step>
  %scaled = rnn.apply mul(%number, %row) : !rnn.vec<1, const>, !rnn.vec<4, step>
  // CHECK-NEXT: rnn.slice %{{.+}} at 1 width 2 : <4, step>
  %part = rnn.slice %scaled at 1 width 2 : <4, step>
  // CHECK-NEXT: rnn.concat %{{.+}}, %{{.+}} : !rnn.vec<2, step>, !rnn.vec<1, const>
  %joined = rnn.concat %part, %number : !rnn.vec<2, step>, !rnn.vec<1, const>
  // CHECK-NEXT: rnn.columns %{{.+}} at 1 count 3 : <1, 9, 4>
  %narrow = rnn.columns %w at 1 count 3 : <1, 9, 4>
  // CHECK-NEXT: rnn.stack %{{.+}}, %{{.+}} : !rnn.matrix<1, 9, 3>, !rnn.matrix<1, 9, 3>
  %tall = rnn.stack %narrow, %narrow : !rnn.matrix<1, 9, 3>, !rnn.matrix<1, 9, 3>
  // CHECK-NEXT: rnn.matmul %{{.+}}, %{{.+}} : <1, 18, 3>, <3, step>
  %product = rnn.matmul %tall, %joined : <1, 18, 3>, <3, step>
  // CHECK-NEXT: rnn.reduce max %{{.+}} : <18, step>
  %largest = rnn.reduce max %product : <18, step>
  // CHECK-NEXT: rnn.pick last %{{.+}} : <1, step>
  %end = rnn.pick last %largest : <1, step>
  rnn.output "y" %end : <1, seq>
}

// CHECK-LABEL: rnn.model "Equations"
rnn.model "Equations" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  %one = rnn.constant 1.0
  // CHECK: %[[H:.+]] = rnn.state reverse %{{.+}} : <4, seq>
  %h = rnn.state reverse %h0 : <4, seq>
  // CHECK-NEXT: rnn.next %[[H]], %{{.+}} : <4, step>, <1, const>
  %hT = rnn.next %h, %one : <4, step>, <1, const>
  rnn.final "h" %hT : <4, seq>
}

// CHECK-LABEL: rnn.model "Scans"
rnn.model "Scans" {
  %h0 = rnn.initial "h" = 0.0 : <4, seq>
  // CHECK: rnn.scan reverse (%{{.+}} : !rnn.vec<4, seq>) -> !rnn.vec<4, seq>, !rnn.vec<4, step> {
  %hT, %y = rnn.scan reverse (%h0 : !rnn.vec<4, seq>) -> !rnn.vec<4, seq>, !rnn.vec<4, step> {
  ^step(%h: !rnn.vec<4, step>):
    // CHECK: rnn.yield states(%{{.+}} : !rnn.vec<4, step>) outputs(%{{.+}} : !rnn.vec<4, step>)
    rnn.yield states(%h : !rnn.vec<4, step>) outputs(%h : !rnn.vec<4, step>)
  }
  // CHECK: rnn.scan forward -> !rnn.vec<4, step> {
  %z = rnn.scan forward -> !rnn.vec<4, step> {
    // CHECK-NEXT: rnn.yield outputs(%{{.+}} : !rnn.vec<4, seq>)
    rnn.yield outputs(%hT : !rnn.vec<4, seq>)
  }
}

// CHECK-LABEL: rnn.model "Gradients" attributes {backward} {
rnn.model "Gradients" attributes {backward} {
  %x = rnn.input "x" : !rnn.vec<4, step>
  %k = rnn.input "k" below 9 : !rnn.token<step>
  %w = rnn.param "W" [2, 2, 3] : !rnn.matrix<2, 2, 3>
  // CHECK: rnn.gradient "grad:W" [2, 2, 3]
  %dw = rnn.gradient "grad:W" [2, 2, 3]
  %db = rnn.gradient "grad:b" [7]
  %de = rnn.gradient "grad:E" [9, 4]
  // CHECK: rnn.transpose %{{.+}} : <2, 2, 3>
  %t = rnn.transpose %w : <2, 2, 3>
  // CHECK-NEXT: rnn.matmul %{{.+}}, %{{.+}} : <2, 3, 2>, <4, step>
  %back = rnn.matmul %t, %x : <2, 3, 2>, <4, step>
  // CHECK-NEXT: rnn.at last
  %end = rnn.at last
  // CHECK-NEXT: rnn.repeat %{{.+}} width 5 : <1, step>
  %wide = rnn.repeat %end width 5 : <1, step>
  // CHECK-NEXT: rnn.add_vector %{{.+}} to %{{.+}} at 2 : <5, step>
  rnn.add_vector %wide to %db at 2 : <5, step>
  // CHECK-NEXT: rnn.add_entry %{{.+}} to %{{.+}}[%{{.+}}] : <4, step>, !rnn.token<step>
  rnn.add_entry %x to %de[%k] : <4, step>, !rnn.token<step>
  // CHECK-NEXT: rnn.add_outer %{{.+}}, %{{.+}} to %{{.+}} at 0 : <4, step>, <6, step>
  rnn.add_outer %x, %back to %dw at 0 : <4, step>, <6, step>
}

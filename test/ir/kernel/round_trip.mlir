// RUN: rnnc-opt %s | rnnc-opt | FileCheck %s
// RUN: rnnc-opt %s -mlir-print-op-generic | rnnc-opt | FileCheck %s

// CHECK: #kernel.target<precision = f32, lanes = 8, registers = 16>
module @cpu attributes {kernel.target = #kernel.target<precision = f32, lanes = 8, registers = 16>} {}

// CHECK: #kernel.target<precision = bf16, arch = 90, sharedBytes = 1024, tensorCores = true>
module @gpu attributes {
  kernel.target = #kernel.target<precision = bf16, arch = 90, sharedBytes = 1024, tensorCores = true>
} {}

// CHECK-LABEL: kernel.program "Tasks" tensors 5 {
kernel.program "Tasks" tensors 5 {
  // CHECK-NEXT: %[[TOKEN:.+]] = kernel.array "t" step width 1 slot 0 {token}
  %t = kernel.array "t" step width 1 slot 0 {token}
  // CHECK-NEXT: %[[TABLE:.+]] = kernel.array "E" const width 40 slot 1 {entries = 9 : i64}
  %table = kernel.array "E" const width 40 slot 1 {entries = 9}
  // CHECK-NEXT: %[[STATE:.+]] = kernel.array "h" seq width 32 slot 3
  %state = kernel.array "h" seq width 32 slot 3
  // CHECK-NEXT: %[[END:.+]] = kernel.array "end" seq width 32{{$}}
  %end = kernel.array "end" seq width 32
  // CHECK-NEXT: %[[W:.+]] = kernel.pack "h" pieces [2, 0, 0, 64, 16] gates 2 width 32 segment 16 depth 16 {layout =
  // CHECK-SAME: <form = fragments, element = f16, lanes = 16, panel = 1, interleave = 16, depth = 32>}
  %w = kernel.pack "h" pieces [2, 0, 0, 64, 16] gates 2 width 32 segment 16 depth 16 {layout = #kernel.layout<form = fragments, element = f16, lanes = 16, panel = 1, interleave = 16, depth = 32>}
  // CHECK-NEXT: kernel.job "map" const attributes {team = 3 : i64, unfused} {
  kernel.job "map" const attributes {team = 3, unfused} {}
  // CHECK: kernel.job "h" step reverse as cluster attributes {remarks = ["it fits"], warps = 4 : i64} {
  kernel.job "h" step reverse as cluster attributes {remarks = ["it fits"], warps = 4} {
    // CHECK-NEXT: %[[H:.+]] = kernel.buffer "h" width 32 state %[[STATE]] {owned}
    %h = kernel.buffer "h" width 32 state %state {owned}
    // CHECK-NEXT: %[[IN:.+]] = kernel.buffer "in" width 32 state %[[STATE]] {depth = 16 : i64}
    %in = kernel.buffer "in" width 32 state %state {depth = 16}
    // CHECK-NEXT: %[[PEAK:.+]] = kernel.buffer "peak" width 1 fold max
    %peak = kernel.buffer "peak" width 1 fold max
    // CHECK-NEXT: kernel.stage {
    kernel.stage {
      // CHECK-NEXT: kernel.tasks 32 segment 16 <units = 16, rows = 8, slices = 2> {
      kernel.tasks 32 segment 16 <units = 16, rows = 8, slices = 2> {
        // CHECK-NEXT: %[[P:.+]]:2 = kernel.product %[[W]], %[[IN]] {blockRows = 16 : i64, residentSteps = 1 : i64}
        %p:2 = kernel.product %w, %in {blockRows = 16, residentSteps = 1} : f32, f32
        // CHECK-NEXT: %[[ROW:.+]] = kernel.lookup %[[TABLE]][%[[TOKEN]]] width 40 at 39 uniform
        %row = kernel.lookup %table[%t] width 40 at 39 uniform : !kernel.array, !kernel.array
        // CHECK-NEXT: %[[OLD:.+]] = kernel.read %[[H]] at 0 : !kernel.buffer
        %old = kernel.read %h at 0 : !kernel.buffer
        // CHECK-NEXT: %[[ACTIVE:.+]] = kernel.active
        %active = kernel.active
        // CHECK-NEXT: %[[NEW:.+]] = arith.select %[[ACTIVE]], %[[P]]#1, %[[OLD]]
        %new = arith.select %active, %p#1, %old : f32
        // CHECK-NEXT: kernel.write %[[NEW]], %[[H]] at 0 : !kernel.buffer
        kernel.write %new, %h at 0 : !kernel.buffer
        // CHECK-NEXT: kernel.accumulate %[[ROW]], %[[PEAK]]
        kernel.accumulate %row, %peak
      }
    }
    // CHECK: kernel.exchange cluster(%[[IN]], %[[PEAK]])
    kernel.exchange cluster(%in, %peak)
    kernel.stage {
      kernel.tasks 30 segment 30 <units = 16, rows = 8, slices = 1> {
        // CHECK: %[[TOTAL:.+]] = kernel.total %[[PEAK]]
        %total = kernel.total %peak
        // CHECK-NEXT: kernel.write %[[TOTAL]], %[[END]] at 2 only last : !kernel.array
        kernel.write %total, %end at 2 only last : !kernel.array
      }
    }
  }
}

// CHECK-LABEL: func.func @instructions
func.func @instructions(%sums: memref<?xf32>, %weights: vector<4xi32>, %x: f32)
    attributes {kernel.threads = 32, kernel.shared_bytes = 256} {
  // CHECK-NEXT: %[[THREAD:.+]] = kernel.thread
  %thread = kernel.thread
  // CHECK-NEXT: %[[BLOCK:.+]] = kernel.block
  %block = kernel.block
  // CHECK-NEXT: kernel.view %[[BLOCK]] : memref<?xf32>
  %view = kernel.view %block : memref<?xf32>
  // CHECK-NEXT: %[[SHARED:.+]] = kernel.shared at 16 : memref<?xbf16>
  %shared = kernel.shared at 16 : memref<?xbf16>
  // CHECK-NEXT: kernel.present %arg0 : memref<?xf32>
  %present = kernel.present %sums : memref<?xf32>
  // CHECK-NEXT: kernel.barrier "The operand is complete."
  kernel.barrier "The operand is complete."
  // CHECK-NEXT: kernel.barrier by cluster_wait "All have written."
  kernel.barrier by cluster_wait "All have written."
  // CHECK-NEXT: kernel.post %arg2, %arg0[%[[BLOCK]]] tag %[[THREAD]] : f32, memref<?xf32>
  kernel.post %x, %sums[%block] tag %thread : f32, memref<?xf32>
  // CHECK-NEXT: kernel.poll %[[THREAD]] of %arg0 from %arg0[%[[BLOCK]]] by 32 tag %[[THREAD]] {tight} :
  kernel.poll %thread of %sums from %sums[%block] by 32 tag %thread {tight} : memref<?xf32>, memref<?xf32>
  // CHECK-NEXT: kernel.open_meter %[[SHARED]][%[[THREAD]]] for 4 : memref<?xbf16>
  kernel.open_meter %shared[%thread] for 4 : memref<?xbf16>
  // CHECK-NEXT: kernel.send %arg2, %[[SHARED]][%[[THREAD]]], %[[SHARED]][%[[BLOCK]]] of %[[BLOCK]] : f32,
  kernel.send %x, %shared[%thread], %shared[%block] of %block : f32, memref<?xbf16>, memref<?xbf16>
  // CHECK-NEXT: kernel.expect %[[BLOCK]] at %[[SHARED]][%[[THREAD]]] : memref<?xbf16>
  kernel.expect %block at %shared[%thread] : memref<?xbf16>
  // CHECK-NEXT: kernel.await_meter %[[SHARED]][%[[THREAD]]] phase %[[BLOCK]] "All has come." : memref<?xbf16>
  kernel.await_meter %shared[%thread] phase %block "All has come." : memref<?xbf16>
  // CHECK-NEXT: kernel.copy %arg0[%[[BLOCK]]] to %[[SHARED]][%[[THREAD]]] : memref<?xf32>, memref<?xbf16>
  kernel.copy %sums[%block] to %shared[%thread] : memref<?xf32>, memref<?xbf16>
  // CHECK-NEXT: kernel.end_copies
  kernel.end_copies
  // CHECK-NEXT: kernel.await_copies "The oldest has arrived." but 3
  kernel.await_copies "The oldest has arrived." but 3
  // CHECK-NEXT: kernel.shuffle %arg2 xor 4
  %other = kernel.shuffle %x xor 4
  // CHECK-NEXT: kernel.round bf16 %arg2 : bf16
  %short = kernel.round bf16 %x : bf16
  // CHECK-NEXT: %[[INPUT:.+]] = kernel.ldmatrix %[[SHARED]][%[[THREAD]]] : memref<?xbf16> -> vector<2xi32>
  %input = kernel.ldmatrix %shared[%thread] : memref<?xbf16> -> vector<2xi32>
  // CHECK-NEXT: kernel.mma bf16 %arg0[%[[BLOCK]]], %arg1, %[[INPUT]] : memref<?xf32>, vector<4xi32>, vector<2xi32>
  kernel.mma bf16 %sums[%block], %weights, %input : memref<?xf32>, vector<4xi32>, vector<2xi32>
  return
}

// CHECK-LABEL: func.func @plan
func.func @plan(%rows: index, %a: index, %b: index, %c: index) {
  // CHECK-NEXT: %[[SMS:.+]] = kernel.multiprocessors
  %sms = kernel.multiprocessors
  // CHECK-NEXT: kernel.clear %arg1[%[[SMS]]]
  kernel.clear %a[%sms]
  // CHECK-NEXT: kernel.launch @instructions[%arg0] (%arg1, %arg2, %arg3)
  kernel.launch @instructions[%rows] (%a, %b, %c)
  // CHECK-NEXT: kernel.gemm tf32[%arg0] %arg1, %arg2 -> %arg3 {count = 2 : i64, depth = 8 : i64,
  // CHECK-SAME: pitches = array<i64: 16, 8, 8>, strides = array<i64: 8, 32, 4>, units = 4 : i64}
  kernel.gemm tf32[%rows] %a, %b -> %c {
    units = 4, depth = 8, count = 2, pitches = array<i64: 16, 8, 8>, strides = array<i64: 8, 32, 4>
  }
  return
}

// CHECK:      kernel.variant "block" prepare @plan measure @plan run @plan
// CHECK-SAME: {maxBatch = 64 : i64, minArch = 80 : i64, packedBytes = 512 : i64, sharedBytes = 256 : i64}
kernel.variant "block" prepare @plan measure @plan run @plan {
  packedBytes = 512, minArch = 80, sharedBytes = 256, maxBatch = 64
}

// The GPU's launch plan. Its routines are functions of `arith` and `scf.for` on index values, which hold sizes and
// device addresses alike. Each takes T, B, the addresses of the lengths, the packed weights and the scratch memory,
// and then that of each tensor. Calls take effect in the order they stand.

def Kernel_VariantOp : Kernel_Op<"variant", [HasParent<"::mlir::ModuleOp">, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "One way to run the model, and the devices and batches that it suits";
  let description = [{
    `prepare` fills `packedBytes` of packed weights, `measure` returns the bytes of scratch memory, and `run` makes
    a call. The first variant whose guards hold is taken.
  }];
  let arguments = (ins StrAttr:$schedule, FlatSymbolRefAttr:$prepare, FlatSymbolRefAttr:$measure,
                       FlatSymbolRefAttr:$run, Rnn_Int:$packedBytes, Rnn_Int:$minArch, Rnn_Int:$sharedBytes,
                       OptionalAttr<Rnn_Int>:$maxBatch, UnitAttr:$backward,
                       DefaultValuedAttr<Rnn_Int, "0">:$minMultiprocessors,
                       OptionalAttr<DenseI64ArrayAttr>:$exceptBatches);
  let assemblyFormat = "$schedule `prepare` $prepare `measure` $measure `run` $run attr-dict";
}

def Kernel_LaunchOp : Kernel_Op<"launch", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Launches a kernel; an address becomes its memref parameter";
  let description = [{
    A kernel is a function with the attributes `kernel.threads` and `kernel.shared_bytes`, and perhaps
    `kernel.cluster` or `kernel.cooperative`.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Index:$blocks, Variadic<Index>:$arguments);
  let assemblyFormat = "$kernel `[` $blocks `]` `(` $arguments `)` attr-dict";
}

def Kernel_MultiprocessorsOp : Kernel_Op<"multiprocessors", [Pure]> {
  let summary = "The SMs of the GPU that runs the plan";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Kernel_ClearOp : Kernel_Op<"clear"> {
  let summary = "Zeroes device memory";
  let arguments = (ins Index:$address, Index:$bytes);
  let assemblyFormat = "$address `[` $bytes `]` attr-dict";
}

def Kernel_GemmOp : Kernel_Op<"gemm"> {
  let summary = "`count` row-major library products: result[r][u] = sum over k of input[r][k] * weights[u][k]";
  let description = [{
    `pitches` are the distances between rows and `strides` those between products, in elements, for the input, the
    weights and the result. With `outer`, result[u][k] += sum over r of input[r][u] * weights[r][k].
  }];
  let arguments = (ins Kernel_Precision:$precision, Index:$rows, Index:$input, Index:$weights, Index:$output,
                       Rnn_Int:$units, Rnn_Int:$depth, Rnn_Int:$count,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>]>:$pitches,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>]>:$strides, UnitAttr:$outer);
  let assemblyFormat = "$precision `[` $rows `]` $input `,` $weights `->` $output attr-dict";
}

// Streams only let calls overlap: the same calls in order on one stream give the same results.

def Kernel_UseStreamOp : Kernel_Op<"use_stream"> {
  let summary = "Puts the calls that follow on this stream; 0 is the caller's";
  let arguments = (ins Rnn_Int:$number);
  let assemblyFormat = "$number attr-dict";
}

def Kernel_RecordOp : Kernel_Op<"record"> {
  let summary = "Makes an event stand for the calls that the current stream has had so far";
  let arguments = (ins Rnn_Int:$event);
  let assemblyFormat = "$event attr-dict";
}

def Kernel_WaitOp : Kernel_Op<"wait"> {
  let summary = "Makes the current stream wait for the calls that an event stands for, if any";
  let arguments = (ins Rnn_Int:$event);
  let assemblyFormat = "$event attr-dict";
}

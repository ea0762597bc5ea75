// Single instructions that the standard dialects lack.

def Kernel_Flat : MemRefRankOf<[AnyType], [1]>;

def Kernel_ViewOp : Kernel_Op<"view", [Pure]> {
  let summary = "The CPU memory, or the GPU's global memory, at an address";
  let arguments = (ins Index:$address);
  let results = (outs Kernel_Flat:$result);
  let assemblyFormat = "$address attr-dict `:` type($result)";
}

def Kernel_SharedOp : Kernel_Op<"shared", [Pure]> {
  let summary = "A block's shared memory from byte `offset` on";
  let arguments = (ins Rnn_Int:$offset);
  let results = (outs Kernel_Flat:$result);
  let assemblyFormat = "`at` $offset attr-dict `:` type($result)";
}

def Kernel_PresentOp : Kernel_Op<"present", [Pure]> {
  let summary = "Whether a kernel's pointer parameter is not null";
  let arguments = (ins Kernel_Flat:$memory);
  let results = (outs I1:$result);
  let assemblyFormat = "$memory attr-dict `:` type($memory)";
}

def Kernel_ThreadOp : Kernel_Op<"thread", [Pure]> {
  let summary = "The thread's number in its block";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Kernel_BlockOp : Kernel_Op<"block", [Pure]> {
  let summary = "The block's number in its grid";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Kernel_BarrierOp : Kernel_Op<"barrier"> {
  let summary = "Waits for other threads; `reason` says what that protects";
  let description = [{ A cluster's barrier has two halves, and work that needs no other block can go between. }];
  let arguments = (ins StrAttr:$reason, DefaultValuedAttr<Kernel_Sync, "Sync::Block">:$kind);
  let assemblyFormat = "(`by` $kind^)? $reason attr-dict";
}

def Kernel_SignalOp : Kernel_Op<"signal"> {
  let summary = "Adds 1 to a counter in global memory, and releases what was written before";
  let arguments = (ins Arg<Kernel_Flat, "", [MemRead, MemWrite]>:$counters, Index:$index);
  let assemblyFormat = "$counters `[` $index `]` attr-dict `:` type($counters)";
}

def Kernel_AwaitOp : Kernel_Op<"await"> {
  let summary = "Waits until a counter reaches `count`, and acquires what its signals released";
  let arguments = (ins Kernel_Flat:$counters, Index:$index, Index:$count);
  let assemblyFormat = "$counters `[` $index `]` `reaches` $count attr-dict `:` type($counters)";
}

def Kernel_StoreRemoteOp : Kernel_Op<"store_remote"> {
  let summary = "Stores to the shared memory of the block with that `rank` in this cluster";
  let arguments = (ins AnyType:$value, Kernel_Flat:$memory, Index:$index, Index:$rank);
  let assemblyFormat = "$value `,` $memory `[` $index `]` `of` $rank attr-dict `:` type($value) `,` type($memory)";
}

def Kernel_CopyOp : Kernel_Op<"copy"> {
  let summary = "Starts to copy 4 or 16 bytes from global to shared memory";
  let arguments = (ins Kernel_Flat:$source, Index:$sourceIndex, Kernel_Flat:$target, Index:$targetIndex,
                       Rnn_Int:$bytes);
  let assemblyFormat = [{
    $bytes `from` $source `[` $sourceIndex `]` `to` $target `[` $targetIndex `]` attr-dict `:` type($source) `,`
    type($target)
  }];
}

def Kernel_EndCopiesOp : Kernel_Op<"end_copies"> {
  let summary = "Makes a group of the copies that this thread started since the last";
  let assemblyFormat = "attr-dict";
}

def Kernel_AwaitCopiesOp : Kernel_Op<"await_copies"> {
  let summary = "Waits for all this thread's copies, or for all its groups but the last `pending`";
  let arguments = (ins StrAttr:$reason, OptionalAttr<Rnn_Int>:$pending);
  let assemblyFormat = "$reason (`but` $pending^)? attr-dict";
}

def Kernel_ShuffleOp : Kernel_Op<"shuffle"> {
  let summary = "The value of the lane whose number differs by the bits of `mask`";
  let arguments = (ins F32:$value, Rnn_Int:$mask);
  let results = (outs F32:$result);
  let assemblyFormat = "$value `xor` $mask attr-dict";
}

def Kernel_RoundOp : Kernel_Op<"round", [Pure]> {
  let summary = "Rounds to a precision, giving an f32 or the precision's own 16-bit type";
  let arguments = (ins Kernel_Precision:$precision, F32:$value);
  let results = (outs AnyTypeOf<[F32, BF16, F16]>:$result);
  let assemblyFormat = "$precision $value attr-dict `:` type($result)";
}

def Kernel_DotOp : Kernel_Op<"dot", [Pure, AllTypesMatch<["sums", "result"]>, AllTypesMatch<["weights", "input"]>]> {
  let summary = "Adds to each of a CPU vector's sums the products of four pairs of signed bytes, none of them -128";
  let arguments = (ins FixedVectorOfNonZeroRankOf<[I32]>:$sums, FixedVectorOfNonZeroRankOf<[I8]>:$weights,
                       FixedVectorOfNonZeroRankOf<[I8]>:$input);
  let results = (outs FixedVectorOfNonZeroRankOf<[I32]>:$result);
  let assemblyFormat = "$sums `,` $weights `,` $input attr-dict `:` type($sums) `,` type($weights)";
}

def Kernel_LdmatrixOp : Kernel_Op<"ldmatrix"> {
  let summary = "Loads an `mma` B operand from shared memory; each of lanes 0 to 15 points at one 16-byte row";
  let arguments = (ins Arg<Kernel_Flat, "", [MemRead]>:$memory, Index:$index);
  let results = (outs VectorOfLengthAndType<[2], [I32]>:$result);
  let assemblyFormat = "$memory `[` $index `]` attr-dict `:` type($memory) `->` type($result)";
}

def Kernel_MmaOp : Kernel_Op<"mma"> {
  let summary = "Adds 16 units by 8 rows of products to the four sums that each thread keeps from `index` on";
  let arguments = (ins Kernel_Precision:$precision, Arg<Kernel_Flat, "", [MemRead, MemWrite]>:$sums, Index:$index,
                       VectorOfLengthAndType<[4], [I32]>:$weights, VectorOfLengthAndType<[2], [I32]>:$input);
  let assemblyFormat = [{
    $precision $sums `[` $index `]` `,` $weights `,` $input attr-dict `:` type($sums) `,` type($weights) `,`
    type($input)
  }];
  let hasVerifier = 1;
}

def Kernel_WidenOp : Kernel_Op<"widen", [Pure]> {
  let summary = "Quantised weights times their scales, rounded to bf16";
  let description = [{
    Four bytes of one unit become floats. Eight become an `mma` A operand, whose words take two scales in turn.
  }];
  let arguments = (ins VectorOfLengthAndType<[4, 8], [I8]>:$bytes, Variadic<F32>:$scales);
  let results = (outs VectorOfLengthAndType<[4], [F32, I32]>:$result);
  let assemblyFormat = "$bytes `by` $scales attr-dict `:` type($bytes) `->` type($result)";
}

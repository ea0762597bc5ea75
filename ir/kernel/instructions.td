// Single instructions that the standard dialects lack.

def Kernel_Flat : MemRefRankOf<[AnyType], [1]>;

def Kernel_ViewOp : Kernel_Op<"view", [Pure]> {
  let summary = "The CPU memory at an address";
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
  let summary = "Waits for the whole block; `reason` says what that protects";
  let arguments = (ins StrAttr:$reason);
  let assemblyFormat = "$reason attr-dict";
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

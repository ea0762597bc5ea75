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

def Kernel_FreshOp : Kernel_Op<"fresh"> {
  let summary = "The same index, but what is computed from it cannot move out of a loop";
  let arguments = (ins Index:$index);
  let results = (outs Index:$result);
  let assemblyFormat = "$index attr-dict";
}

def Kernel_BarrierOp : Kernel_Op<"barrier"> {
  let summary = "Waits for other threads; `reason` says what that protects";
  let description = [{ A cluster's barrier has two halves, and work that needs no other block can go between. }];
  let arguments = (ins StrAttr:$reason, DefaultValuedAttr<Kernel_Sync, "Sync::Block">:$kind);
  let assemblyFormat = "(`by` $kind^)? $reason attr-dict";
}

def Kernel_Words : AnyTypeOf<[F32, VectorOfLengthAndType<[2, 4], [F32]>]>;

def Kernel_PostOp : Kernel_Op<"post"> {
  let summary = "Stores a value in global memory, with `tag` in each of its 64-bit packets";
  let description = [{
    A packet is one word and the tag. A `tight` packet is two floats, of which one gives its last bit to the tag's.
    A value takes one packet or two, and `index` counts such values. The store is relaxed, and orders nothing.
  }];
  let arguments = (ins Kernel_Words:$value, Kernel_Flat:$mailbox, Index:$index, Index:$tag, UnitAttr:$tight);
  let assemblyFormat = "$value `,` $mailbox `[` $index `]` `tag` $tag attr-dict `:` type($value) `,` type($mailbox)";
}

def Kernel_PollOp : Kernel_Op<"poll"> {
  let summary = "Waits for posts with `tag`, which lie `stride` apart, and fills the first `count` of a thread's `values`";
  let arguments = (ins Kernel_Flat:$values, Kernel_Flat:$mailbox, Index:$index, Index:$count, Index:$tag,
                       Rnn_Int:$stride, UnitAttr:$tight);
  let assemblyFormat = [{
    $count `of` $values `from` $mailbox `[` $index `]` `by` $stride `tag` $tag attr-dict `:` type($values) `,`
    type($mailbox)
  }];
}

def Kernel_OpenMeterOp : Kernel_Op<"open_meter"> {
  let summary = "Makes 8 bytes of shared memory an `mbarrier`, each of whose phases has so many `kernel.expect`s";
  let arguments = (ins Kernel_Flat:$meters, Index:$index, Rnn_Int:$arrivals);
  let assemblyFormat = "$meters `[` $index `]` `for` $arrivals attr-dict `:` type($meters)";
}

def Kernel_SendOp : Kernel_Op<"send"> {
  let summary = "Starts a store to the shared memory of the cluster's block of that `rank`, whose meter counts its bytes";
  let arguments = (ins Kernel_Words:$value, Kernel_Flat:$memory, Index:$index, Kernel_Flat:$meters, Index:$meter,
                       Index:$rank);
  let assemblyFormat = [{
    $value `,` $memory `[` $index `]` `,` $meters `[` $meter `]` `of` $rank attr-dict `:` type($value) `,`
    type($memory) `,` type($meters)
  }];
}

def Kernel_ExpectOp : Kernel_Op<"expect"> {
  let summary = "Arrives at a meter, whose phase must count `bytes` more before it ends";
  let arguments = (ins Kernel_Flat:$meters, Index:$index, Index:$bytes);
  let assemblyFormat = "$bytes `at` $meters `[` $index `]` attr-dict `:` type($meters)";
}

def Kernel_AwaitMeterOp : Kernel_Op<"await_meter"> {
  let summary = "Waits for the end of a meter's phase of that parity, and acquires what it counted";
  let arguments = (ins Kernel_Flat:$meters, Index:$index, Index:$parity, StrAttr:$reason);
  let assemblyFormat = "$meters `[` $index `]` `phase` $parity $reason attr-dict `:` type($meters)";
}

def Kernel_CopyOp : Kernel_Op<"copy"> {
  let summary = "Starts to copy a word from global to shared memory";
  let arguments = (ins Kernel_Flat:$source, Index:$sourceIndex, Kernel_Flat:$target, Index:$targetIndex);
  let assemblyFormat = [{
    $source `[` $sourceIndex `]` `to` $target `[` $targetIndex `]` attr-dict `:` type($source) `,` type($target)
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

def Kernel_NarrowOp : Kernel_Op<"narrow", [Pure]> {
  let summary = "Floats that are rounded to a precision and put side by side, the first lowest";
  let description = [{ They fill one word or four. A word holds two in 16 bits, and else one. }];
  let arguments = (ins Kernel_Precision:$precision, Variadic<F32>:$values);
  let results = (outs AnyTypeOf<[I32, VectorOfLengthAndType<[4], [F32, I32]>]>:$result);
  let assemblyFormat = "$precision $values attr-dict `:` type($result)";
}

def Kernel_NearestHalfOp : Kernel_Op<"nearest_half", [Pure, SameOperandsAndResultType]> {
  let summary = "Rounds a CPU's floats to numbers that f16 holds";
  let arguments = (ins AnyTypeOf<[F32, FixedVectorOfNonZeroRankOf<[F32]>]>:$value);
  let results = (outs AnyTypeOf<[F32, FixedVectorOfNonZeroRankOf<[F32]>]>:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def Kernel_DotOp : Kernel_Op<"dot", [Pure, AllTypesMatch<["sums", "result"]>, AllTypesMatch<["left", "right"]>]> {
  let summary = "Adds to each of a CPU vector's sums the dot product of the two factors' words in its lane";
  let description = [{
    | `factors` | A word of `left` | A word of `right` | Sums |
    |---|---|---|---|
    | `signed` | Four signed bytes, none of them -128 | The same | i32, which wrap |
    | `unsigned` | Four unsigned bytes | Four signed bytes | The same |
    | `magnitudes` | Four bytes from 0 to 127 | Four signed bytes | The same |
    | `bf16` | Two bf16 | The same | f32, rounded to even |
    | `arm_bf16` | Two bf16 | The same | f32, rounded to odd |

    A `square` one has four lanes. Each factor is two runs of two words, and lane 2i + j takes the dot product of run i
    of `left` and run j of `right`.
  }];
  let arguments = (ins FixedVectorOfNonZeroRankOf<[I32, F32]>:$sums, FixedVectorOfNonZeroRankOf<[I8]>:$left,
                       FixedVectorOfNonZeroRankOf<[I8]>:$right,
                       DefaultValuedAttr<Kernel_Factors, "::rnnc::kernel::Factors::Signed">:$factors, UnitAttr:$square);
  let results = (outs FixedVectorOfNonZeroRankOf<[I32, F32]>:$result);
  let assemblyFormat = [{
    (`square` $square^)? $factors $sums `,` $left `,` $right attr-dict `:` type($sums) `,` type($left)
  }];
}

def Kernel_AmxConfigureOp : Kernel_Op<"amx_configure"> {
  let summary = "Gives this thread eight tiles of 16 by 16 words, until a `kernel.amx_release` in the same function";
  let assemblyFormat = "attr-dict";
}

def Kernel_AmxReleaseOp : Kernel_Op<"amx_release"> {
  let summary = "Ends the use of the tiles";
  let assemblyFormat = "attr-dict";
}

def Kernel_AmxZeroOp : Kernel_Op<"amx_zero"> {
  let summary = "Clears a tile";
  let arguments = (ins Rnn_Int:$tile);
  let assemblyFormat = "$tile attr-dict";
}

def Kernel_AmxLoadOp : Kernel_Op<"amx_load"> {
  let summary = "Fills a tile from rows that are `pitch` bytes apart";
  let arguments = (ins Rnn_Int:$tile, Index:$address, Index:$pitch);
  let assemblyFormat = "$tile `,` $address `,` $pitch attr-dict";
}

def Kernel_AmxStoreOp : Kernel_Op<"amx_store"> {
  let summary = "Writes a tile to rows that are `pitch` bytes apart";
  let arguments = (ins Rnn_Int:$tile, Index:$address, Index:$pitch);
  let assemblyFormat = "$tile `,` $address `,` $pitch attr-dict";
}

def Kernel_AmxDotOp : Kernel_Op<"amx_dot"> {
  let summary = "Adds to word n of row m of `sums`, for each k, the dot product of `left`[m][k] and `right`[k][n]";
  let description = [{
    The `factors` are `bf16`, or `unsigned`: then `left` has signed bytes and `right` unsigned ones.
  }];
  let arguments = (ins Kernel_Factors:$factors, Rnn_Int:$sums, Rnn_Int:$left, Rnn_Int:$right);
  let assemblyFormat = "$factors $sums `,` $left `,` $right attr-dict";
}

def Kernel_LdmatrixOp : Kernel_Op<"ldmatrix"> {
  let summary = "Loads an `mma` B operand from shared memory; each of lanes 0 to 15 points at one 16-byte row";
  let arguments = (ins Arg<Kernel_Flat, "", [MemRead]>:$memory, Index:$index);
  let results = (outs VectorOfLengthAndType<[2], [I32]>:$result);
  let assemblyFormat = "$memory `[` $index `]` attr-dict `:` type($memory) `->` type($result)";
}

def Kernel_FragmentOp : Kernel_Op<"fragment", [Pure]> {
  let summary = "An operand of `mma` from floats that are rounded to tf32";
  let arguments = (ins Variadic<F32>:$values);
  let results = (outs VectorOfLengthAndType<[2, 4], [I32]>:$result);
  let assemblyFormat = "$values attr-dict `:` type($result)";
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

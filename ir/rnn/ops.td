// The ops of the rnn dialect.
include "ir/rnn/types.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Rnn_Op<string mnemonic, list<Trait> traits = []> : Op<Rnn_Dialect, mnemonic, traits>;

// An op of the model's interface. It is never dead: the caller passes its tensor whether or not it is read.
// `shape` gives its axes after T and B, unless it is a plain vector. A `token` state or output holds integers, which
// inside the model are floats.
class Rnn_TensorOp<string mnemonic> : Rnn_Op<mnemonic, [HasParent<"ModelOp">]>;

// An op whose result's type follows from its operands. Inference is also its verifier.
class Rnn_ValueOp<string mnemonic> : Rnn_Op<mnemonic, [Pure, InferTypeOpAdaptor]>;

// One that folds to its operand where it changes nothing.
class Rnn_ReshapeOp<string mnemonic> : Rnn_ValueOp<mnemonic> {
  let hasFolder = 1;
  let extraClassDefinition = [{ ::mlir::OpFoldResult $cppClass::fold(FoldAdaptor) { return foldIdentity(*this); } }];
}

// A token, or one float that is a whole number.
def Rnn_Index : AnyTypeOf<[Rnn_Token, Rnn_Vec]>;

def Rnn_ModelOp : Rnn_Op<"model", [IsolatedFromAbove, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "An entry cell with its layers inlined";
  let description = [{
    `sizes` lists the entry cell's sizes as `[name, value]` pairs, in the order declared. The model's tensors are
    those of its `rnn.input`, `rnn.param`, `rnn.initial`, `rnn.gradient` and `rnn.output` ops, in the order they
    stand. No pass changes that order. A `backward` model computes the gradients of the one before it.

    ```mlir
    rnn.model "Sum" {
      %x = rnn.input "x" : !rnn.vec<4, step>
      %start = rnn.initial "h" = 0.0 : <4, seq>
      %h = rnn.state forward %start : <4, seq>
      %new = rnn.apply add(%h, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
      %end = rnn.next %h, %new : <4, step>, <4, step>
      rnn.final "h" %end : <4, seq>
      rnn.output "y" %new : <4, step>
    }
    ```
  }];
  let arguments = (ins StrAttr:$cell, OptionalAttr<ArrayAttr>:$sizes, UnitAttr:$backward);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$cell (`sizes` $sizes^)? attr-dict-with-keyword $region";
}

def Rnn_InputOp : Rnn_TensorOp<"input"> {
  let summary = "An input (rate step) or a static (rate seq)";
  let description = [{
    A token must be below `limit`, the fewest rows of any table that it indexes. With a `period` it has a row for each
    run of that many steps, and is read only as the initial value of a state: a checkpoint.
  }];
  let arguments = (ins StrAttr:$tensor, OptionalAttr<Rnn_Int>:$limit, OptionalAttr<DenseI64ArrayAttr>:$shape,
                       DefaultValuedAttr<Rnn_Int, "0">:$period);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::llvm::StringRef":$tensor), [{
    build($_builder, $_state, type, tensor, nullptr, nullptr);
  }]>];
  let results = (outs AnyTypeOf<[Rnn_Vec, Rnn_Token]>:$result);
  let assemblyFormat = "$tensor (`below` $limit^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Rnn_ParamOp : Rnn_TensorOp<"param"> {
  let summary = "A trained vector or matrix";
  let description = [{
    `shape` is the tensor's, as declared. A matrix has the same elements in the same order; usually its blocks are all
    but the last two axes. `scale` is the number of `fill`, the bound of `uniform` or the deviation of `normal`.
  }];
  let arguments = (ins StrAttr:$tensor, DenseI64ArrayAttr:$shape,
                       DefaultValuedAttr<Rnn_Initializer, "::rnnc::rnn::Initializer::Fill">:$initializer,
                       DefaultValuedAttr<F64Attr, "0.0">:$scale);
  let results = (outs AnyTypeOf<[Rnn_Vec, Rnn_Matrix]>:$result);
  let assemblyFormat = "$tensor $shape attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Rnn_InitialOp : Rnn_TensorOp<"initial"> {
  let summary = "The caller's initial state, or `fill` where the caller gives none";
  let arguments = (ins StrAttr:$tensor, F64Attr:$fill, OptionalAttr<DenseI64ArrayAttr>:$shape, UnitAttr:$token,
                       OptionalAttr<Rnn_Int>:$limit);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$tensor `=` $fill attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Rnn_GradientOp : Rnn_TensorOp<"gradient"> {
  let summary = "A tensor of a param's shape, to which the model adds";
  let description = [{ `matrix` is the param's type, where that is not the usual one for its shape. }];
  let arguments = (ins StrAttr:$tensor, DenseI64ArrayAttr:$shape, OptionalAttr<TypeAttrOf<Rnn_Matrix>>:$matrix);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$tensor, "::llvm::ArrayRef<int64_t>":$shape), [{
    build($_builder, $_state, tensor, shape, ::mlir::TypeAttr());
  }]>];
  let results = (outs Rnn_Gradient:$result);
  let assemblyFormat = "$tensor $shape attr-dict";
  let hasVerifier = 1;
}

def Rnn_FinalOp : Rnn_TensorOp<"final"> {
  let summary = "Returns a final state under the name of its `rnn.initial`";
  let arguments = (ins StrAttr:$tensor, Rnn_Vec:$value);
  let assemblyFormat = "$tensor $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Rnn_OutputOp : Rnn_TensorOp<"output"> {
  let summary = "Returns a value: [T, B, N] with zeros in the padding at rate step, else [B, N]";
  let description = [{
    With a `period` it has a row for each run of that many steps, counted from step 0. The row is the value at the run's
    `end`, of those steps that are inside the sequence. A run that has none leaves its row undefined.
  }];
  let arguments = (ins StrAttr:$tensor, Rnn_Vec:$value, OptionalAttr<DenseI64ArrayAttr>:$shape, UnitAttr:$token,
                       DefaultValuedAttr<Rnn_Int, "0">:$period,
                       DefaultValuedAttr<Rnn_End, "::rnnc::rnn::End::First">:$end);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$tensor, "::mlir::Value":$value), [{
    build($_builder, $_state, tensor, value, nullptr, false);
  }]>];
  let assemblyFormat = "$tensor $value attr-dict `:` type($value)";
}

def Rnn_InModelOrScan : ParentOneOf<["ModelOp", "ScanOp"]>;

def Rnn_StateOp : Rnn_Op<"state", [Rnn_InModelOrScan, InferTypeOpAdaptor]> {
  let summary = "A state's old value: what its `rnn.next` gave one step before, in `direction`, or else `initial`";
  let description = [{
    `initial` may be constant. With zeros there and an addition for `rnn.next`, it sums over time. If it is a
    checkpoint, the state may start again from it at each run of steps.

    With a `period`, its steps are chunks of time.

    With `along`, its steps are not those of time, but that many equal parts of one row. Each part is the part before,
    in `direction`, of what its `rnn.next` gives, and the first is `initial`, which has the width of one and is
    filled with a number. Such a state may have a slower `rate` than step. `depth` counts the `along` layers around it.
    It alone may stand in a scan, until `nest-scans`.
  }];
  let arguments = (ins Rnn_Direction:$direction, Rnn_Vec:$initial, DefaultValuedAttr<Rnn_Int, "0">:$along,
                       DefaultValuedAttr<Rnn_Int, "1">:$depth,
                       DefaultValuedAttr<Rnn_Rate, "::rnnc::rnn::Rate::Step">:$rate,
                       DefaultValuedAttr<Rnn_Int, "1">:$period);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$direction $initial attr-dict `:` type($initial)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{ ::rnnc::rnn::NextOp getNext(); }];
}

def Rnn_NextOp : Rnn_Op<"next", [Rnn_InModelOrScan, InferTypeOpAdaptor]> {
  let summary = "Gives a state its next value, and returns the state after each sequence's last step";
  let description = [{
    `state` only names the state: the op does not read it. `value` may have any rate, and broadcasts if its width
    is 1.
  }];
  let arguments = (ins Rnn_Vec:$state, Rnn_Vec:$value);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$state `,` $value attr-dict `:` type($state) `,` type($value)";
  let hasVerifier = 1;
}

def Rnn_ScanOp : Rnn_Op<"scan", [Rnn_InModelOrScan, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "A loop over the steps of every sequence";
  let description = [{
    The body's arguments are the old states. Its inputs are the values that it uses from outside, each read at the
    current step. The results are the final states, then every step's value of each yielded output.

    With `groups`, the body is that of one of so many groups, which know nothing of each other. Each has an equal,
    consecutive part of every initial state and result, and reads its own parts of other values with `rnn.part`.

    With `along` too, the loop is over the groups of one row, and not over time. The initial states are those of the
    first group, each hands its states to the next, and the final states have no meaning.

    Such a scan may stand in another. It then reads every vector from outside whole, as a part of 1, and its last output
    is the number of the group.

    ```mlir
    %end, %y = rnn.scan forward (%start : !rnn.vec<4, seq>) -> !rnn.vec<4, seq>, !rnn.vec<4, step> {
    ^step(%h: !rnn.vec<4, step>):
      %new = rnn.apply add(%h, %x) : !rnn.vec<4, step>, !rnn.vec<4, step>
      rnn.yield states(%new : !rnn.vec<4, step>) outputs(%new : !rnn.vec<4, step>)
    }
    ```
  }];
  let arguments = (ins Rnn_Direction:$direction, Variadic<Rnn_Vec>:$initials,
                       DefaultValuedAttr<Rnn_Int, "0">:$groups, UnitAttr:$along);
  let results = (outs Variadic<Rnn_Vec>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $direction (` ` `(` $initials^ `:` type($initials) `)`)? `->` type($results) attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::rnnc::rnn::YieldOp getYield();
    ::mlir::ResultRange getFinals() { return getResults().take_front(getInitials().size()); }
    ::mlir::ResultRange getOutputs() { return getResults().drop_front(getInitials().size()); }
  }];
}

def Rnn_YieldOp : Rnn_Op<"yield", [HasParent<"ScanOp">, Pure, Terminator, AttrSizedOperandSegments]> {
  let summary = "Ends a step with the next states, which broadcast as in `rnn.next`, and the step's outputs";
  let arguments = (ins Variadic<Rnn_Vec>:$states, Variadic<Rnn_Vec>:$outputs);
  let assemblyFormat = [{
    (`states` `(` $states^ `:` type($states) `)`)? (`outputs` `(` $outputs^ `:` type($outputs) `)`)? attr-dict
  }];
}

def Rnn_PartOp : Rnn_Op<"part", [HasParent<"ScanOp">, Pure, InferTypeOpAdaptor]> {
  let summary = "The group's own of `parts` equal parts of a vector from outside the scan, or of a matrix's blocks";
  let description = [{ `parts` divides the scan's groups. If it is fewer, consecutive groups share a part. }];
  let arguments = (ins AnyTypeOf<[Rnn_Vec, Rnn_Matrix]>:$input, Rnn_Int:$parts);
  let results = (outs AnyTypeOf<[Rnn_Vec, Rnn_Matrix]>:$result);
  let assemblyFormat = "$input `of` $parts attr-dict `:` type($input)";
}

// Take `start`, which holds whole vectors like `input` in order of time, and every step of `input` inside the sequence.
// Put `start` before those steps, or in reverse after them. These two ops cut that stream in another place. The
// adjoints of the pair are the same pair in the other direction.
class Rnn_StreamOp<string mnemonic> : Rnn_Op<mnemonic, [HasParent<"ModelOp">, Pure, InferTypeOpAdaptor]> {
  let arguments = (ins Rnn_Direction:$direction, Rnn_Vec:$start, Rnn_Vec:$input);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$direction $start `,` $input attr-dict `:` type($start) `,` type($input)";
  let extraClassDeclaration = [{ int64_t steps() { return getStart().getType().getWidth() / getInput().getType().getWidth(); } }];
}

def Rnn_DelayOp : Rnn_StreamOp<"delay"> {
  let summary = "`input` as it was as many steps before, in `direction`, as `start` holds; until then, `start`";
}

def Rnn_BacklogOp : Rnn_StreamOp<"backlog"> {
  let summary = "What the same `rnn.delay` has still to give when its sequence ends, in the form of `start`";
}

// A step's vector is seen as [any, `inner`], and a chunk's as [any, `slots`, `inner`]. Step i of the chunk has slot i.
// Chunks are counted from step 0. Each of these ops is the other's adjoint.
class Rnn_RegroupOp<string mnemonic> : Rnn_Op<mnemonic, [HasParent<"ModelOp">, Pure, InferTypeOpAdaptor]> {
  let results = (outs Rnn_Vec:$result);
}

def Rnn_ChunkOp : Rnn_RegroupOp<"chunk"> {
  let summary = "Each run of `period` steps as one vector, with `fill` in the slots that have no step of the sequence";
  let arguments = (ins Rnn_Vec:$input, Rnn_Int:$period, Rnn_Int:$slots, Rnn_Int:$inner, F64Attr:$fill);
  let assemblyFormat = "$input `by` $period `slots` $slots `inner` $inner `fill` $fill attr-dict `:` type($input)";
}

def Rnn_UnchunkOp : Rnn_RegroupOp<"unchunk"> {
  let summary = "Each step's own slot of its chunk";
  let arguments = (ins Rnn_Vec:$input, Rnn_Int:$slots, Rnn_Int:$inner);
  let assemblyFormat = "$input `slots` $slots `inner` $inner attr-dict `:` type($input)";
}

def Rnn_ConstantOp : Rnn_ValueOp<"constant"> {
  let summary = "A number, as a vector of width 1";
  let arguments = (ins F64Attr:$value);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$value attr-dict";
}

def Rnn_ApplyOp : Rnn_ValueOp<"apply"> {
  let summary = "Applies a function to each element; an operand of width 1 broadcasts";
  let arguments = (ins Rnn_Function:$function, Variadic<Rnn_Vec>:$inputs);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$function `(` $inputs `)` attr-dict `:` type($inputs)";
}

def Rnn_MatmulOp : Rnn_ValueOp<"matmul"> {
  let summary = "Matrix times vector; block g of the matrix acts on the g-th part of the vector";
  let description = [{ A plain matrix may be narrower than the vector. It then acts on each of its `parts()` in turn. }];
  let arguments = (ins Rnn_Matrix:$matrix, Rnn_Vec:$vector);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$matrix `,` $vector attr-dict `:` type($matrix) `,` type($vector)";
  let extraClassDeclaration = [{ int64_t parts(); }];
}

def Rnn_ContractOp : Rnn_ValueOp<"contract"> {
  let summary = "Any product, fold or rearrangement of values with several axes";
  let description = [{
    A matrix state times a vector, for each of two heads:

    ```mlir
    %y = rnn.contract(%S, %q) <sum [2, 8] over [4] of <[2, 8, 4] at affine_map<(h, v, k) -> (h, v, k)>>,
                                                      <[2, 4] at affine_map<(h, v, k) -> (h, k)>>> : ...
    ```
  }];
  let arguments = (ins Variadic<Rnn_Vec>:$inputs, Rnn_Contraction:$contraction);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "`(` $inputs `)` $contraction attr-dict `:` type($inputs)";
  let extraClassDeclaration = [{ bool folds() { return !getContraction().getOver().empty(); } }];
}

def Rnn_ElementsOp : Rnn_ValueOp<"elements"> {
  let summary = "A param of several axes as a vector";
  let arguments = (ins Rnn_Matrix:$matrix);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$matrix attr-dict `:` type($matrix)";
}

def Rnn_NumberOp : Rnn_ValueOp<"number"> {
  let summary = "A token as a float";
  let arguments = (ins Rnn_Token:$token);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$token attr-dict `:` type($token)";
}

def Rnn_IotaOp : Rnn_ValueOp<"iota"> {
  let summary = "0, 1, and so on, up to below `width`";
  let arguments = (ins Rnn_Int:$width);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$width attr-dict";
}

def Rnn_LookupOp : Rnn_ValueOp<"lookup"> {
  let summary = "The row of a param that a token names";
  let arguments = (ins Rnn_Matrix:$table, Rnn_Index:$token);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$table `,` $token attr-dict `:` type($table) `,` type($token)";
}

def Rnn_GatherOp : Rnn_ValueOp<"gather"> {
  let summary = "The parts of a vector, each `width` long, that whole numbers name";
  let arguments = (ins Rnn_Vec:$table, Rnn_Vec:$index, Rnn_Int:$width);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$table `[` $index `]` `width` $width attr-dict `:` type($table) `,` type($index)";
}

def Rnn_SliceOp : Rnn_ReshapeOp<"slice"> {
  let summary = "`width` elements from `offset` on";
  let arguments = (ins Rnn_Vec:$input, Rnn_Int:$offset, Rnn_Int:$width);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$input `at` $offset `width` $width attr-dict `:` type($input)";
}

def Rnn_ConcatOp : Rnn_ReshapeOp<"concat"> {
  let summary = "Vectors joined end to end";
  let arguments = (ins Variadic<Rnn_Vec>:$inputs);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$inputs attr-dict `:` type($inputs)";
}

def Rnn_RepeatOp : Rnn_ReshapeOp<"repeat"> {
  let summary = "A vector of width 1, `width` times over";
  let arguments = (ins Rnn_Vec:$input, Rnn_Int:$width);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$input `width` $width attr-dict `:` type($input)";
}

def Rnn_AtOp : Rnn_ValueOp<"at"> {
  let summary = "1 at that `end` of each sequence, else 0; without an end, 1 at every step";
  let arguments = (ins OptionalAttr<Rnn_End>:$end);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "($end^)? attr-dict";
}

def Rnn_ReduceOp : Rnn_ValueOp<"reduce"> {
  let summary = "Folds a vector to width 1; a NaN spreads through both kinds";
  let arguments = (ins Rnn_Reduction:$kind, Rnn_Vec:$input);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($input)";
}

def Rnn_PickOp : Rnn_Op<"pick", [HasParent<"ModelOp">, Pure, InferTypeOpAdaptor]> {
  let summary = "A value of any rate at one end of each sequence, or zeros for an empty sequence";
  let arguments = (ins Rnn_End:$end, Rnn_Vec:$input);
  let results = (outs Rnn_Vec:$result);
  let assemblyFormat = "$end $input attr-dict `:` type($input)";
}

def Rnn_ColumnsOp : Rnn_ReshapeOp<"columns"> {
  let summary = "`count` columns of a plain matrix, from `offset` on";
  let arguments = (ins Rnn_Matrix:$matrix, Rnn_Int:$offset, Rnn_Int:$count);
  let results = (outs Rnn_Matrix:$result);
  let assemblyFormat = "$matrix `at` $offset `count` $count attr-dict `:` type($matrix)";
}

def Rnn_StackOp : Rnn_ValueOp<"stack"> {
  let summary = "Plain matrices, one below another";
  let arguments = (ins Variadic<Rnn_Matrix>:$matrices);
  let results = (outs Rnn_Matrix:$result);
  let assemblyFormat = "$matrices attr-dict `:` type($matrices)";
}

def Rnn_TransposeOp : Rnn_ValueOp<"transpose"> {
  let summary = "A param, or columns of one, with each block transposed";
  let arguments = (ins Rnn_Matrix:$matrix);
  let results = (outs Rnn_Matrix:$result);
  let assemblyFormat = "$matrix attr-dict `:` type($matrix)";
}

// These add a term for each row of their operands: each step inside each sequence, or else each sequence.
class Rnn_AddOp<string mnemonic> : Rnn_Op<mnemonic, [HasParent<"ModelOp">]> { let hasVerifier = 1; }

def Rnn_AddVectorOp : Rnn_AddOp<"add_vector"> {
  let summary = "Adds a value to the elements of a gradient, from `offset` on";
  let arguments = (ins Rnn_Gradient:$gradient, Rnn_Vec:$value, Rnn_Int:$offset);
  let assemblyFormat = "$value `to` $gradient `at` $offset attr-dict `:` type($value)";
}

def Rnn_AddEntryOp : Rnn_AddOp<"add_entry"> {
  let summary = "Adds a value to the row of a table's gradient that a token names";
  let arguments = (ins Rnn_Gradient:$gradient, Rnn_Vec:$value, Rnn_Index:$token);
  let assemblyFormat = "$value `to` $gradient `[` $token `]` attr-dict `:` type($value) `,` type($token)";
}

def Rnn_AddOuterOp : Rnn_AddOp<"add_outer"> {
  let summary = "Adds left[i] * right[j] to row i and column `offset` + j of a matrix's gradient";
  let description = [{
    Block g takes the g-th part of each vector. A plain matrix takes the sum over all their `parts()`. They are rounded
    as the operands of products are.
  }];
  let extraClassDeclaration = [{ int64_t parts(); }];
  let arguments = (ins Rnn_Gradient:$gradient, Rnn_Vec:$left, Rnn_Vec:$right, Rnn_Int:$offset);
  let assemblyFormat = "$left `,` $right `to` $gradient `at` $offset attr-dict `:` type($left) `,` type($right)";
}

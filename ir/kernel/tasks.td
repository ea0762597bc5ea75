// A model as jobs, stages and tasks.

class Kernel_ScopeOp<string mnemonic, list<Trait> traits>
    : Kernel_Op<mnemonic, traits # [NoTerminator, SingleBlock, NoRegionArguments]> {
  let regions = (region SizedRegion<1>:$region);
}

class Kernel_UnitOp<string mnemonic, list<Trait> traits = []> : Kernel_Op<mnemonic, traits # [HasParent<"TasksOp">]>;

def Kernel_Memory : AnyTypeOf<[Kernel_Array, Kernel_Buffer]>;

def Kernel_ProgramOp : Kernel_ScopeOp<"program", [IsolatedFromAbove]> {
  let summary = "Arrays, and the jobs that fill them, each after those it depends on";
  let description = [{
    `tensors` is the number of the model's tensors. A GPU may have several copies of a program, each a `variant`
    with its own schedules. Past its `maxBatch` a later one is faster, and so it is from the first to the last batch of
    each pair in `exceptBatches`. The loop of a plain recurrent net:

    ```mlir
    kernel.job "h" step forward {
      %h = kernel.buffer "h" width 64 state %state {owned}
      %in = kernel.buffer "h_operand" width 64 state %state {depth = 64}
      kernel.stage {
        kernel.tasks 64 segment 64 <units = 16, rows = 8, slices = 1> {
          %x = kernel.read %projected at 0 : !kernel.array
          %p = kernel.product %in pieces [2, 0, 0, 64, 64] : f32
          %sum = kernel.apply add(%x, %p)
          %new = kernel.apply tanh(%sum)
          kernel.write %new, %h at 0 : !kernel.buffer
          kernel.write %new, %in at 0 : !kernel.buffer
        }
      }
    }
    ```
  }];
  let arguments = (ins StrAttr:$cell, Rnn_Int:$tensors, UnitAttr:$backward,
                       OptionalAttr<StrAttr>:$variant, OptionalAttr<Rnn_Int>:$maxBatch,
                       OptionalAttr<DenseI64ArrayAttr>:$exceptBatches);
  let assemblyFormat = "$cell `tensors` $tensors attr-dict-with-keyword $region";
}

def Kernel_ArrayOp : Kernel_Op<"array", [HasParent<"ProgramOp">]> {
  let summary = "`width` floats, or one token, for each row of `rate`";
  let description = [{
    With a `slot` it is that tensor of the model; otherwise the plan places it. A table has `entries` rows, and so
    has a `gradient`, which is only added to.
  }];
  let arguments = (ins StrAttr:$label, Rnn_Int:$width, Rnn_Rate:$rate, OptionalAttr<Rnn_Int>:$slot, UnitAttr:$token,
                       OptionalAttr<Rnn_Int>:$entries, UnitAttr:$gradient);
  let results = (outs Kernel_Array:$result);
  let assemblyFormat = "$label $rate `width` $width (`slot` $slot^)? attr-dict";
}

def Kernel_JobOp : Kernel_ScopeOp<"job", [HasParent<"ProgramOp">]> {
  let summary = "Buffers, and stages that run for each row of `rate`";
  let description = [{
    A job with a `direction` is a scan: it takes a sequence's steps in that order. Any other is a map, whose rows
    are independent, and whose stages may be followed by additions to gradients. `unfused` marks one stage for each
    op of the source. A map that `serves` a direction feeds or follows such scans, and takes chunks of time with them.

    On a CPU, up to `team` threads share a row's tasks. On a GPU, a scan whose `schedule` is not stepwise is
    persistent: it is one launch, in which `blocks` blocks of `warps` warps share the tasks of a tile of the batch.
    It reads arrays `lookahead` steps early. With `beside`, it shares the launch of the scan before it. `remarks` say
    why it has that schedule.
  }];
  let arguments = (ins StrAttr:$label, Rnn_Rate:$rate, OptionalAttr<Rnn_Direction>:$direction, UnitAttr:$unfused,
                       DefaultValuedAttr<Rnn_Int, "1">:$team,
                       DefaultValuedAttr<Kernel_Schedule, "Schedule::Stepwise">:$schedule,
                       DefaultValuedAttr<Rnn_Int, "1">:$blocks, DefaultValuedAttr<Rnn_Int, "1">:$warps,
                       DefaultValuedAttr<Rnn_Int, "0">:$lookahead, UnitAttr:$beside,
                       OptionalAttr<StrArrayAttr>:$remarks, OptionalAttr<Rnn_Direction>:$serves);
  let assemblyFormat = "$label $rate ($direction^)? (`as` $schedule^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    bool isScan() { return getDirection().has_value(); }
    /// The order in which it must take chunks of time, if any.
    std::optional<::rnnc::rnn::Direction> order() { return isScan() ? getDirection() : getServes(); }
    /// The other scan of its launch, if any.
    JobOp twin();
    bool isPersistent() { return getSchedule() != Schedule::Stepwise; }
  }];
}

def Kernel_BufferOp : Kernel_Op<"buffer", [HasParent<"JobOp">]> {
  let summary = "`width` floats for each row that a job has in hand";
  let description = [{
    A stage reads what earlier stages wrote, except in a buffer with a `state`. That starts from the state's array,
    and a read gives what the step before wrote.

    * `owned`: each element is read only by the task that writes it, so it needs no exchange and no second copy.
    * `depth`: an operand of products with that K. It is rounded when written.
    * `reduction`: the partial results of `kernel.accumulate`.
  }];
  let arguments = (ins StrAttr:$label, Rnn_Int:$width, Optional<Kernel_Array>:$state, UnitAttr:$owned,
                       OptionalAttr<Rnn_Int>:$depth, OptionalAttr<Rnn_Reduction>:$reduction,
                       OptionalAttr<Kernel_Layout>:$layout);
  let results = (outs Kernel_Buffer:$result);
  let assemblyFormat = "$label `width` $width (`state` $state^)? (`fold` $reduction^)? attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{ int64_t copies() { return getState() && !getOwned() ? 2 : 1; } }];
}

def Kernel_StageOp : Kernel_ScopeOp<"stage", [HasParent<"JobOp">]> {
  let summary = "Tasks that can all run at once; an exchange follows";
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Kernel_TasksOp : Kernel_ScopeOp<"tasks", [HasParent<"StageOp">]> {
  let summary = "The same scalar work for each of `width` units";
  let description = [{
    Tiles do not cross the bounds of a `segment`, so a task sees one block of each block-diagonal matrix.
  }];
  let arguments = (ins Rnn_Int:$width, Rnn_Int:$segment, Kernel_Tile:$tile);
  let assemblyFormat = "$width `segment` $segment $tile attr-dict-with-keyword $region";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t segments() { return getWidth() / getSegment(); }
    int64_t tilesPerSegment() { return (getSegment() + getTile().getUnits() - 1) / getTile().getUnits(); }
    int64_t tiles() { return segments() * tilesPerSegment(); }
  }];
}

def Kernel_ReadOp : Kernel_UnitOp<"read"> {
  let summary = "Element `offset` + unit of this row; or, if `uniform`, element `offset` for every unit";
  let arguments = (ins Kernel_Memory:$memory, Rnn_Int:$offset, UnitAttr:$uniform);
  let results = (outs F32:$result);
  let assemblyFormat = "$memory `at` $offset (`uniform` $uniform^)? attr-dict `:` type($memory)";
  let hasVerifier = 1;
}

def Kernel_LookupOp : Kernel_UnitOp<"lookup"> {
  let summary = "As `kernel.read`, from the table's entry for this row's token; NaN if there is no such entry";
  let arguments = (ins Kernel_Array:$table, Kernel_Array:$token, Rnn_Int:$offset, UnitAttr:$uniform);
  let results = (outs F32:$result);
  let assemblyFormat = "$table `[` $token `]` `at` $offset (`uniform` $uniform^)? attr-dict";
}

def Kernel_ProductOp : Kernel_UnitOp<"product"> {
  let summary = "For each gate, this unit's row of the weights times the operand";
  let description = [{
    The weights have `width` rows for each result, gate after gate. `pieces` says where they come from, in groups of
    five: a param's slot, the first row, the first column, the number of rows, and the param's row length. If it
    is `transposed`, rows and columns are those of the param with each block transposed.

    With `blockRows`, unit u uses part (`firstRow` + u) / `blockRows` of the operand. A persistent kernel keeps the
    first `residentSteps` K steps of each slice in registers, and the rest in shared memory.
  }];
  let arguments = (ins Kernel_Buffer:$input, DenseI64ArrayAttr:$pieces, OptionalAttr<Rnn_Int>:$blockRows,
                       DefaultValuedAttr<Rnn_Int, "0">:$firstRow, OptionalAttr<Kernel_Layout>:$layout,
                       OptionalAttr<Rnn_Int>:$residentSteps, UnitAttr:$transposed);
  let results = (outs Variadic<F32>:$gates);
  let assemblyFormat = "$input `pieces` $pieces attr-dict `:` type($gates)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::rnnc::kernel::BufferOp buffer();
    ::rnnc::kernel::TasksOp tasks();
    int64_t depth();
    int64_t gateCount() { return getNumResults(); }
    ::llvm::SmallVector<::rnnc::kernel::Piece> sources();
  }];
}

def Kernel_TotalOp : Kernel_UnitOp<"total"> {
  let summary = "The result of an earlier stage's `kernel.accumulate`";
  let arguments = (ins Kernel_Buffer:$buffer);
  let results = (outs F32:$result);
  let assemblyFormat = "$buffer attr-dict";
  let hasVerifier = 1;
}

def Kernel_ActiveOp : Kernel_UnitOp<"active"> {
  let summary = "1 inside the sequence and 0 in its padding; with `only`, 1 at that end of the sequence alone";
  let arguments = (ins OptionalAttr<Rnn_End>:$only);
  let results = (outs F32:$result);
  let assemblyFormat = "(`only` $only^)? attr-dict";
}

def Kernel_WriteOp : Kernel_UnitOp<"write"> {
  let summary = "Sets element `offset` + unit of this row; with `only`, at that end of the sequence alone";
  let arguments = (ins F32:$value, Kernel_Memory:$memory, Rnn_Int:$offset, OptionalAttr<Rnn_End>:$only);
  let assemblyFormat = "$value `,` $memory `at` $offset (`only` $only^)? attr-dict `:` type($memory)";
  let hasVerifier = 1;
}

def Kernel_AccumulateOp : Kernel_UnitOp<"accumulate"> {
  let summary = "Folds every unit's value into a buffer, in an order that the schedule fixes";
  let arguments = (ins F32:$value, Kernel_Buffer:$buffer);
  let assemblyFormat = "$value `,` $buffer attr-dict";
  let hasVerifier = 1;
}

def Kernel_ApplyOp : Kernel_Op<"apply", [Pure]> {
  let summary = "One of the language's element-wise functions";
  let arguments = (ins Rnn_Function:$function, Variadic<F32>:$inputs);
  let results = (outs F32:$result);
  let assemblyFormat = "$function `(` $inputs `)` attr-dict";
  let extraClassDeclaration = [{
    /// Whether it is a `where` on `kernel.active`.
    bool masksPadding();
  }];
  let hasVerifier = 1;
}

// These follow a map's stages, and add the terms of all its rows in a fixed order. The terms of padding are zero.
class Kernel_AddOp<string mnemonic> : Kernel_Op<mnemonic, [HasParent<"JobOp">]>;

def Kernel_AddRowsOp : Kernel_AddOp<"add_rows"> {
  let summary = "Adds each row of an array to a gradient from `offset` on, in the entry that its `token` names if any";
  let arguments = (ins Kernel_Array:$gradient, Kernel_Array:$rows, Optional<Kernel_Array>:$token, Rnn_Int:$offset);
  let assemblyFormat = "$rows `to` $gradient (`[` $token^ `]`)? `at` $offset attr-dict";
  let hasVerifier = 1;
}

def Kernel_AddOuterOp : Kernel_AddOp<"add_outer"> {
  let summary = "Adds the outer product of two operands to a gradient from column `offset` on, block by block";
  let arguments = (ins Kernel_Array:$gradient, Kernel_Buffer:$left, Kernel_Buffer:$right, Rnn_Int:$offset);
  let assemblyFormat = "$left `,` $right `to` $gradient `at` $offset attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t blocks();
    /// Of one block.
    int64_t units();
    int64_t columns();
  }];
}

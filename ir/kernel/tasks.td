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
    %weights = kernel.pack "h" pieces [2, 0, 0, 64, 64] gates 1 width 64 segment 64 depth 64
    kernel.job "h" step forward {
      %h = kernel.buffer "h" width 64 state %state {owned}
      %in = kernel.buffer "h_operand" width 64 state %state {depth = 64}
      kernel.stage {
        kernel.tasks 64 segment 64 <units = 16, rows = 8, slices = 1> {
          %x = kernel.read %projected at 0 : !kernel.array
          %p = kernel.product %weights, %in : f32
          %sum = kernel.apply add(%x, %p)
          %new = kernel.apply tanh(%sum)
          kernel.write %new, %h at 0 : !kernel.buffer
          kernel.write %new, %in at 0 : !kernel.buffer
        }
      }
    }
    ```

    `done` lists the passes of the lowering that it has been through. `loneChunk` promises a CPU that every call has
    one sequence, no lengths and one thread, and gives the steps of a chunk. Otherwise a CPU's chunk has about
    `chunkRows` rows. A GPU's streams overlap in calls of `leastSteps` or more and `mostBatch` or fewer.
  }];
  let arguments = (ins StrAttr:$cell, Rnn_Int:$tensors, UnitAttr:$backward,
                       OptionalAttr<StrAttr>:$variant, OptionalAttr<Rnn_Int>:$maxBatch,
                       OptionalAttr<DenseI64ArrayAttr>:$exceptBatches, OptionalAttr<StrArrayAttr>:$done,
                       OptionalAttr<Rnn_Int>:$loneChunk, OptionalAttr<Rnn_Int>:$chunkRows,
                       OptionalAttr<Rnn_Int>:$leastSteps, OptionalAttr<Rnn_Int>:$mostBatch);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$cell, "int64_t":$tensors), [{
    $_state.getOrAddProperties<Properties>().cell = $_builder.getStringAttr(cell);
    $_state.getOrAddProperties<Properties>().tensors = $_builder.getI64IntegerAttr(tensors);
    $_state.addRegion()->emplaceBlock();
  }]>];
  let assemblyFormat = "$cell `tensors` $tensors attr-dict-with-keyword $region";
}

def Kernel_ArrayOp : Kernel_Op<"array", [HasParent<"ProgramOp">]> {
  let summary = "`width` floats, or with `token` integers, for each row of `rate`";
  let description = [{
    With a `slot` it is that tensor of the model; otherwise the plan places it. A table has `entries` rows, and so
    has a `gradient`, which is only added to. Tasks and states read and write integers as floats. With a `period`,
    step t has row t / `period`, and a write that is `only` for an end is made at that end of each such run of steps.

    One that is `rounded` holds the operands of a GPU's library products, in the target's storage type. Only elided
    writes read it. One that is `unchunked` is written as chunks and lies in memory as steps; the two numbers are the
    `slots` and `inner` of `rnn.unchunk`.
  }];
  let arguments = (ins StrAttr:$label, Rnn_Int:$width, Rnn_Rate:$rate, OptionalAttr<Rnn_Int>:$slot, UnitAttr:$token,
                       OptionalAttr<Rnn_Int>:$entries, UnitAttr:$gradient, DefaultValuedAttr<Rnn_Int, "0">:$period,
                       UnitAttr:$rounded, OptionalAttr<DenseI64ArrayAttr>:$unchunked);
  let results = (outs Kernel_Array:$result);
  let assemblyFormat = "$label $rate `width` $width (`slot` $slot^)? attr-dict";
}

def Kernel_PackOp : Kernel_Op<"pack", [HasParent<"ProgramOp">]> {
  let summary = "A product's weights: `width` rows of `depth` for each of `gates` gates, in the order of `layout`";
  let description = [{
    `pieces` says where the rows come from, in groups of five: a param's slot, the first row, the first column, the
    number of rows, and the param's row length. If it is `transposed`, rows and columns are those of the transposed
    param, or with `blocked` those of the param with each block transposed. No panel crosses a `segment` of units.

    For a job with groups it may hold `sets` such weights, `setBytes()` apart. From one set to the next, each piece's
    param moves on by its entry of `strides`. Consecutive groups share a set, if there are fewer.

    One that is `unpacked` takes no memory: its products read the params themselves.
  }];
  let arguments = (ins StrAttr:$label, DenseI64ArrayAttr:$pieces, Rnn_Int:$gates, Rnn_Int:$width, Rnn_Int:$segment,
                       Rnn_Int:$depth, UnitAttr:$transposed, UnitAttr:$blocked, OptionalAttr<Kernel_Layout>:$layout,
                       DefaultValuedAttr<Rnn_Int, "1">:$sets, DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$strides,
                       UnitAttr:$unpacked);
  let results = (outs Kernel_Weights:$result);
  let assemblyFormat = "$label `pieces` $pieces `gates` $gates `width` $width `segment` $segment `depth` $depth attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::rnnc::kernel::Piece> sources();
    int64_t segments() { return getWidth() / getSegment(); }
    int64_t columnsPerSegment(int64_t lanes);
    /// These are of one set. They need a layout, and count its padding. `rows` is also the number of scales.
    int64_t panelsPerSegment();
    int64_t rows();
    int64_t elements() { return rows() * getLayoutAttr().getDepth(); }
    int64_t scalesOffset();
    int64_t setBytes();
    int64_t bytes() { return getSets() * setBytes(); }
  }];
}

def Kernel_PhaseOp : Kernel_ScopeOp<"phase", [HasParent<"ProgramOp">]> {
  let summary = "Jobs that take each chunk of time in turn, or at the rate `seq` one job";
  let description = [{
    Chunks go in `direction`, or forward. With `sideBySide` it has scans in opposite directions that share a launch, and
    the reverse jobs take the mirror image of each chunk. A wavefront cuts a chunk into `pieces`: the steps of the
    shortest, and the most that there may be.
  }];
  let arguments = (ins Rnn_Rate:$rate, OptionalAttr<Rnn_Direction>:$direction, UnitAttr:$sideBySide,
                       OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>>:$pieces);
  let assemblyFormat = "$rate ($direction^)? attr-dict-with-keyword $region";
}

def Kernel_JobOp : Kernel_ScopeOp<"job", [ParentOneOf<["ProgramOp", "PhaseOp"]>]> {
  let summary = "Buffers, and stages that run for each row of `rate`";
  let description = [{
    A job with a `direction` is a scan: it takes a sequence's steps in that order. Any other is a map, whose rows
    are independent, and whose stages may be followed by additions to gradients. `unfused` marks one stage for each
    op of the source. A map that `serves` a direction feeds or follows such scans, and takes chunks of time with them.

    A scan with `groups` is that many scans, which never wait for each other. Each has buffers of its own, and an
    equal, consecutive part of each state's array. A map with groups takes them in turn, in the direction `along`, and
    hands its states from each to the next. Those start from their arrays at each row, and are not written back.

    A job with a `period` takes only the steps that are multiples of it, each for the run of steps that it begins.

    A map that `delays` keeps its chunks in the order that it serves. A scan that `replays` starts each chunk from its
    states' arrays, which have a period, and does not write them back, so it takes chunks in any order. They must begin
    at multiples of that period. On a CPU, a scan that is `paired` is one work item with the scan before it.

    On a CPU it has `rows` rows in hand at a time, and up to `team` threads share their tasks. On a GPU a block has
    `warps` warps. A scan, or a map with `along`, whose `schedule` is not stepwise is persistent: it is one launch, in
    which `blocks` blocks share the tasks of a tile of the batch. In a stepwise job they share a row. A persistent
    job reads arrays `lookahead` steps early. With `beside`, it shares the launch of the scan before it.
    If it is `interleaved`, its blocks have two tiles of the batch, and compute one while the other is exchanged. If it
    `scatters`, a block multiplies its own part of each wide operand, and the blocks exchange partial sums.
    `remarks` say why it has that schedule.

    It is launched on `stream`, and then records any `event`. It first waits for the events in `after`; and before each
    chunk for those of its `readers`, which may still read the last chunk's arrays.
  }];
  let arguments = (ins StrAttr:$label, Rnn_Rate:$rate, OptionalAttr<Rnn_Direction>:$direction, UnitAttr:$unfused,
                       DefaultValuedAttr<Rnn_Int, "1">:$team,
                       DefaultValuedAttr<Kernel_Schedule, "Schedule::Stepwise">:$schedule,
                       DefaultValuedAttr<Rnn_Int, "1">:$blocks, DefaultValuedAttr<Rnn_Int, "1">:$warps,
                       DefaultValuedAttr<Rnn_Int, "0">:$lookahead, UnitAttr:$beside,
                       OptionalAttr<StrArrayAttr>:$remarks, OptionalAttr<Rnn_Direction>:$serves,
                       DefaultValuedAttr<Rnn_Int, "1">:$rows, DefaultValuedAttr<Rnn_Int, "0">:$stream,
                       OptionalAttr<Rnn_Int>:$event, OptionalAttr<DenseI64ArrayAttr>:$after,
                       OptionalAttr<DenseI64ArrayAttr>:$readers, DefaultValuedAttr<Rnn_Int, "0">:$groups,
                       OptionalAttr<Rnn_Direction>:$along, UnitAttr:$paired,
                       DefaultValuedAttr<Rnn_Int, "1">:$period, UnitAttr:$interleaved, UnitAttr:$scatters);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$label, "::rnnc::rnn::Rate":$rate), [{
    $_state.getOrAddProperties<Properties>().label = $_builder.getStringAttr(label);
    $_state.getOrAddProperties<Properties>().rate = ::rnnc::rnn::RateAttr::get($_builder.getContext(), rate);
    $_state.addRegion()->emplaceBlock();
  }]>];
  let assemblyFormat = "$label $rate ($direction^)? (`as` $schedule^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    bool isScan() { return getDirection().has_value(); }
    /// The order in which it must take chunks of time, if any.
    std::optional<::rnnc::rnn::Direction> order() { return isScan() && !replays() ? getDirection() : getServes(); }
    int64_t groupCount() { return std::max<int64_t>(getGroups(), 1); }
    bool delays();
    bool replays();
    ::llvm::SmallVector<BufferOp> states();
    /// The other scan of its launch, if any.
    JobOp twin();
    /// Itself, and then any scan beside it.
    ::llvm::SmallVector<JobOp, 2> launch();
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
                       OptionalAttr<Rnn_Int>:$depth, OptionalAttr<Rnn_Reduction>:$reduction);
  let results = (outs Kernel_Buffer:$result);
  let assemblyFormat = "$label `width` $width (`state` $state^)? (`fold` $reduction^)? attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The read of an array where its rows are to be found, if the write that would copy them is elided.
    ::rnnc::kernel::ReadOp source();
  }];
}

def Kernel_InJobOrLoop : ParentOneOf<["JobOp", "LoopOp"]>;

def Kernel_LoopOp : Kernel_ScopeOp<"loop", [Kernel_InJobOrLoop]> {
  let summary = "Runs its stages `turns` times";
  let description = [{
    What passes from one turn to the next is in buffers that a stage before it fills, and its last stage fills again.
    Its stages write no array, and read none that changes from step to step.
  }];
  let arguments = (ins Rnn_Int:$turns);
  let assemblyFormat = "$turns attr-dict-with-keyword $region";
}

def Kernel_StageOp : Kernel_ScopeOp<"stage", [Kernel_InJobOrLoop]> {
  let summary = "Tasks that can all run at once";
  let assemblyFormat = "attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    /// How often the loops around it run it.
    int64_t turns();
  }];
}

def Kernel_ExchangeOp : Kernel_Op<"exchange", [Kernel_InJobOrLoop]> {
  let summary = "All in `scope` wait for each other, after which each can read the whole of these buffers";
  let description = [{
    It follows a stage or an addition. Before a scan's first stage, it is made once, for the initial states. With no
    buffers it only keeps later writes behind earlier reads. On a CPU the scope is a `team`, or a `thread` that waits
    for nobody. On a GPU it is a `warp`, `block`, `cluster` or `grid`, or the end of a `launch`.
  }];
  let arguments = (ins Kernel_Scope:$scope, Variadic<Kernel_Buffer>:$buffers);
  let assemblyFormat = "$scope `(` $buffers `)` attr-dict";
  let extraClassDeclaration = [{
    /// The one that follows `op`, or null.
    static ExchangeOp after(::mlir::Operation* op) { return ::llvm::dyn_cast_or_null<ExchangeOp>(op->getNextNode()); }
    /// That of a scan's initial states, or null.
    static ExchangeOp ofStates(::rnnc::kernel::JobOp scan);
    ::llvm::SmallVector<::rnnc::kernel::BufferOp> completes();
  }];
}

def Kernel_TasksOp : Kernel_ScopeOp<"tasks", [HasParent<"StageOp">]> {
  let summary = "The same scalar work for each of `width` units";
  let description = [{
    Tiles do not cross the bounds of a `segment`, so a task sees one block of each block-diagonal matrix.
    `late` tasks write their arrays only once they have arrived at the exchange, so that no other block waits for that.
  }];
  let arguments = (ins Rnn_Int:$width, Rnn_Int:$segment, Kernel_Tile:$tile, UnitAttr:$late);
  let assemblyFormat = "$width `segment` $segment $tile attr-dict-with-keyword $region";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t segments() { return getWidth() / getSegment(); }
    int64_t tilesPerSegment() { return (getSegment() + getTile().getUnits() - 1) / getTile().getUnits(); }
    int64_t tiles() { return segments() * tilesPerSegment(); }
    /// Whether anything is left to do once elided writes are left out.
    bool isNeeded();
  }];
}

def Kernel_ReadOp : Kernel_UnitOp<"read"> {
  let summary = "Element `offset` + unit of this row; or, if `uniform`, element `offset` for every unit";
  let description = [{ In an array, group g of a job reads g / `share` * `stride` elements further on. }];
  let arguments = (ins Kernel_Memory:$memory, Rnn_Int:$offset, UnitAttr:$uniform,
                       DefaultValuedAttr<Rnn_Int, "0">:$stride, DefaultValuedAttr<Rnn_Int, "1">:$share);
  let results = (outs F32:$result);
  let assemblyFormat = "$memory `at` $offset (`uniform` $uniform^)? attr-dict `:` type($memory)";
  let hasVerifier = 1;
}

def Kernel_LookupOp : Kernel_UnitOp<"lookup"> {
  let summary = "As `kernel.read`, from the table's entry for this row's token; NaN if there is no such entry";
  let description = [{
    A table that has no entries is cut into ones of `width`, and has its own row for each of ours.
    A row with several tokens gives their entries side by side.
  }];
  let arguments = (ins Kernel_Memory:$table, Kernel_Memory:$token, Rnn_Int:$offset, UnitAttr:$uniform, Rnn_Int:$width);
  let results = (outs F32:$result);
  let assemblyFormat = [{
    $table `[` $token `]` `width` $width `at` $offset (`uniform` $uniform^)? attr-dict `:` type($table) `,` type($token)
  }];
  let extraClassDeclaration = [{ int64_t entries(); }];
}

def Kernel_ContractOp : Kernel_UnitOp<"contract"> {
  let summary = "As `kernel.read`, from the contraction of this row's arrays and buffers";
  let description = [{ Any `starts` say where each operand begins: an offset, a stride and a share, as in a read. }];
  let arguments = (ins Variadic<Kernel_Memory>:$inputs, Rnn_Contraction:$contraction, Rnn_Int:$offset, UnitAttr:$uniform,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$starts);
  let results = (outs F32:$result);
  let assemblyFormat = "`(` $inputs `)` $contraction `at` $offset (`uniform` $uniform^)? attr-dict `:` type($inputs)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t terms() { return ::llvm::product_of(getContraction().getOver().asArrayRef()); }
    ::rnnc::kernel::Start startOf(size_t input);
  }];
}

def Kernel_DelayedOp : Kernel_UnitOp<"delayed"> {
  let summary = "As `kernel.read`, from an array as it was as many steps before as `line` holds";
  let description = [{
    Before is against the direction that the job serves. Steps that lie outside the chunk or the sequence come from
    `line`, which holds them in order of time. What it gives in the padding is any number. A line that stays in its
    state's tensor has the attribute of passes/schedule/line_homes.h, here and on its `kernel.shift`.
  }];
  let arguments = (ins Kernel_Array:$input, Kernel_Array:$line, Rnn_Int:$offset, UnitAttr:$uniform);
  let results = (outs F32:$result);
  let assemblyFormat = "$input `through` $line `at` $offset (`uniform` $uniform^)? attr-dict";
}

def Kernel_RegroupedOp : Kernel_UnitOp<"regrouped"> {
  let summary = "As `kernel.read`, from the `rnn.chunk` of an array in a job with a period, or else its `rnn.unchunk`";
  let description = [{ On a CPU, no segment of the tasks crosses a run of `inner` elements. }];
  let arguments = (ins Kernel_Array:$input, Rnn_Int:$slots, Rnn_Int:$inner, F64Attr:$fill, Rnn_Int:$offset,
                       UnitAttr:$uniform, DefaultValuedAttr<Rnn_Int, "0">:$stride, DefaultValuedAttr<Rnn_Int, "1">:$share);
  let results = (outs F32:$result);
  let assemblyFormat = [{
    $input `slots` $slots `inner` $inner `fill` $fill `at` $offset (`uniform` $uniform^)? attr-dict
  }];
}

def Kernel_ShiftOp : Kernel_Op<"shift", [HasParent<"JobOp">]> {
  let summary = "Once a map has done all the rows of a chunk, pushes those inside their sequences into a delay's line";
  let arguments = (ins Kernel_Array:$input, Kernel_Array:$line);
  let assemblyFormat = "$input `into` $line attr-dict";
}

def Kernel_IotaOp : Kernel_UnitOp<"iota"> {
  let summary = "`offset` + unit";
  let arguments = (ins Rnn_Int:$offset);
  let results = (outs F32:$result);
  let assemblyFormat = "$offset attr-dict";
}

def Kernel_ProductOp : Kernel_UnitOp<"product"> {
  let summary = "For each gate, this unit's row of the weights times the operand";
  let description = [{
    With `blockRows`, unit u uses part (`firstRow` + u) / `blockRows` of the operand. If the weights are narrower than
    the tasks, they repeat `parts()` times, and are as wide as a block. A persistent kernel keeps the
    first `residentSteps` K steps of each part of K in registers, and the rest in shared memory.
  }];
  let arguments = (ins Kernel_Weights:$weights, Kernel_Buffer:$input, OptionalAttr<Rnn_Int>:$blockRows,
                       DefaultValuedAttr<Rnn_Int, "0">:$firstRow, OptionalAttr<Rnn_Int>:$residentSteps);
  let results = (outs Variadic<F32>:$gates);
  let assemblyFormat = "$weights `,` $input attr-dict `:` type($gates)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::rnnc::kernel::PackOp pack();
    ::rnnc::kernel::LayoutAttr layout();
    ::rnnc::kernel::BufferOp buffer();
    ::rnnc::kernel::TasksOp tasks();
    int64_t depth();
    int64_t gateCount() { return getNumResults(); }
    int64_t parts();
    /// The elided write to the array in which it is made, or null.
    ::rnnc::kernel::WriteOp destination();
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
  let summary = "Whether the step is inside its sequence; with `only`, whether it is at that end";
  let arguments = (ins OptionalAttr<Rnn_End>:$only);
  let results = (outs I1:$result);
  let assemblyFormat = "(`only` $only^)? attr-dict";
}

def Kernel_WriteOp : Kernel_UnitOp<"write"> {
  let summary = "Sets element `offset` + unit of this row; with `only`, at that end of the sequence alone";
  let description = [{
    An `elided` write moves nothing: its memory and its value's are the same. In an array, group g of a job writes
    g * `stride` elements further on. In a loop, g may instead be the number in the buffer `turn`.
    A write for the `padding` is made only at the steps that lie outside the sequence.
  }];
  let arguments = (ins F32:$value, Kernel_Memory:$memory, Optional<Kernel_Buffer>:$turn, Rnn_Int:$offset,
                       OptionalAttr<Rnn_End>:$only, UnitAttr:$elided, DefaultValuedAttr<Rnn_Int, "0">:$stride,
                       UnitAttr:$padding);
  let builders = [OpBuilder<(ins "::mlir::Value":$value, "::mlir::Value":$memory, "int64_t":$offset,
                                 "::rnnc::rnn::EndAttr":$only, CArg<"bool", "false">:$elided, CArg<"int64_t", "0">:$stride), [{
    build($_builder, $_state, value, memory, ::mlir::Value(), offset, only, elided, stride);
  }]>];
  let assemblyFormat = "$value `,` $memory (`[` $turn^ `]`)? `at` $offset (`only` $only^)? attr-dict `:` type($memory)";
  let hasVerifier = 1;
}

def Kernel_AccumulateOp : Kernel_UnitOp<"accumulate"> {
  let summary = "Folds every unit's value into a buffer, in an order that the schedule fixes";
  let arguments = (ins F32:$value, Kernel_Buffer:$buffer);
  let assemblyFormat = "$value `,` $buffer attr-dict";
  let hasVerifier = 1;
}

def Kernel_FoldOp : Kernel_UnitOp<"fold"> {
  let summary = "Sums the units' values along one axis into a buffer, as they are computed";
  let description = [{
    The units are seen as [any, `count`, `inner`], and the buffer as [any, `inner`]. On a CPU, one thread has them all.
  }];
  let arguments = (ins F32:$value, Kernel_Buffer:$buffer, Rnn_Int:$count, Rnn_Int:$inner);
  let assemblyFormat = "$value `,` $buffer `count` $count `inner` $inner attr-dict";
}

def Kernel_ApplyOp : Kernel_Op<"apply", [Pure]> {
  let summary = "One of the language's element-wise functions";
  let arguments = (ins Rnn_Function:$function, Variadic<F32>:$inputs);
  let results = (outs F32:$result);
  let assemblyFormat = "$function `(` $inputs `)` attr-dict";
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
  let description = [{ With `parts`, the operands have that many blocks, which all go to the gradient's one. }];
  let arguments = (ins Kernel_Array:$gradient, Kernel_Buffer:$left, Kernel_Buffer:$right, Rnn_Int:$offset,
                       DefaultValuedAttr<Rnn_Int, "1">:$parts);
  let assemblyFormat = "$left `,` $right `to` $gradient `at` $offset attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t blocks();
    /// Of one block.
    int64_t units();
    int64_t columns();
  }];
}

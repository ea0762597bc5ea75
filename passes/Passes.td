// Every pass, in the order of the pipeline. `rnnc-opt --NAME` runs one alone. The tests are in test/passes.
include "mlir/Pass/PassBase.td"

class Rnnc_Pass<string name> : Pass<name, "::mlir::ModuleOp">;

// It fails on a module without a kernel.target attribute.
class Rnnc_TargetPass<string name> : Rnnc_Pass<name> {
  let dependentDialects = ["::rnnc::kernel::KernelDialect"];
}

class Rnnc_LoweringPass<string name> : Rnnc_TargetPass<name> {
  let dependentDialects = ["::rnnc::kernel::KernelDialect", "::mlir::func::FuncDialect", "::mlir::math::MathDialect",
                           "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

class Flag<string name, string argument, string summary> : Option<name, argument, "bool", "false", summary>;

def ChunkScansPass : Rnnc_Pass<"chunk-scans"> {
  let summary = "Turn a linear recurrence of a matrix into products over chunks of time";
  let description = [{
    A state that is only scaled, given outer products, and read through products along one of its axes needs to be
    updated only once for each chunk. The module's `rnn.chunk_notes` say which form each state has, or why it has none.

        Before:  S' = d * S + outer(k, v);  y = q @ S
        After:   S' = D * S + transpose(K) V;  Y = Q S + lower(Q transpose(K)) V, where each row is a step

    In a model without such a state, vectors with an element-wise affine update get a prefix scan within each chunk.

        Before:  h' = a * h + b
        After:   h' = A * h + B once a chunk, where A and B are the last of the chunk's running slopes and offsets

    Limits: one matrix on the cycle, at most 8 outer products, and an axis that no coefficient depends on; or up to 4
    vectors.
  }];
  let options = [
    Option<"length", "length", "int64_t", "1", "The steps of a chunk; 1 only takes the notes">,
    Flag<"forSlices", "for-slices", "Give every lone affine state a prefix scan, and add the output `growth:`">];
}

def SplitStatesPass : Rnnc_Pass<"split-states"> {
  let summary = "Give each part of a stacked state a state of its own";
  let description = [{
    Where parts of a state are written and read apart, as the caches of several layers in one tensor are, they need not
    share a recurrence, and some may be delays.

        Before:  s' = concat(f(s[0]), g(s[1]))
        After:   a' = f(a);  b' = g(b);  the final s = concat(a, b)

    Limits: it is for models without gradients.
  }];
}

def ShortenMovesPass : Rnnc_Pass<"shorten-moves"> {
  let summary = "Take the elements of a chain of moves straight from their sources";
  let description = [{
    It follows each element through ranges, transpositions and concats, and writes the chain anew if that is quicker.

        Before:  transpose(concat(transpose(a), transpose(b)))[:2]
        After:   a range of a and one of b

    Limits: it is for models without gradients.
  }];
}

def FindDelaysPass : Rnnc_Pass<"find-delays"> {
  let summary = "Turn the states that only hold past values into delays";
  let description = [{
    A state whose next value only moves its own elements along, and takes in values that do not depend on it, is no
    recurrence. Each past step that is read becomes an `rnn.delay`, which is batched over time like other work.

        Before:  window = concat(past, x);  past' = window[1:];  y = window[0] + window[2]
        After:   y = delay(past, x) + x;  the final state is backlog(past, x)

    Limits: a state that feeds back into what it holds stays a recurrence.
  }];
  let options = [Flag<"shiftWindows", "shift-windows",
                      "Keep the loop of a state whose many steps are mostly read, which a CPU shifts sooner">];
}

def FormProductsPass : Rnnc_Pass<"form-products"> {
  let summary = "Give the contractions of a constant the form in which they are quickest";
  let description = [{
    A contraction of a param becomes a product with packed weights, which a GPU gives to its tensor cores and int8
    quantises. Another constant is laid out once, so that vectors run along it.

        Before:  y = conv(window, W)
        After:   y = rnn.matmul W, the patches of window

    Limits: a param is packed only if all its products see it as the same matrix.
  }];
  let options = [Flag<"keepImages", "keep-images", "Leave a convolution over an image to a CPU's tiled contraction">];
}

def AutodiffPass : Rnnc_Pass<"autodiff"> {
  let summary = "Derive the model that computes each model's gradients";
  let description = [{
    Adds the saved outputs to each model, and puts a backward model after it, which later passes treat like any other.

        Before:    h' = tanh(W @ x + R @ h);  y = h'
        Forward:   the same, and outputs saved:h = h and saved:h' = h'
        Backward:  g = (seed:y + d) * (1 - saved:h' * saved:h');  d' = transpose(R) @ g, in reverse
                   grad:x = transpose(W) @ g;  grad:W += outer(g, x);  grad:R += outer(g, saved:h)

    Only the work between a wanted gradient and a seed is written. What is saved does not depend on which seeds there
    are, since a caller may learn that only after the forward call. `replay` is for the interpreter, whose f64 values
    would be rounded on their way through a tensor. A large state is saved only now and then, and the backward model
    holds its recurrence again.

    Limits: it takes only equations as the front end writes them, so it runs first, and once.
  }];
  let options = [
    ListOption<"frozen", "frozen", "std::string", "The params, inputs and initial states that get no gradient">,
    ListOption<"unused", "unused", "std::string", "The outputs and final states that do not reach the loss">,
    Flag<"replay", "replay", "Save only the initial states, and run the forward model again">,
    Flag<"noCheckpoints", "no-checkpoints", "Save large states at every step, for programs that are cut in time">];
}

def BatchTimePass : Rnnc_Pass<"batch-time"> {
  let summary = "Leave only recurrences in scans, and batch the rest over time";
  let description = [{
    Each recurrence becomes one scan, and the rest leaves the loop: one product over T x B rows beats T small ones.

        Before:  h' = tanh(W @ concat(x, h) + b);  y = V @ h'
        After:   p = b + W[:, :I] @ x;  rnn.scan { h' = tanh(p + W[:, I:] @ h) };  y = V @ h'

    It leaves no `rnn.state`, `rnn.next` or dead op. A model's body then holds its inputs, params and initials, then
    its work, then its outputs and finals. The tensors keep their order. Work that would be costly to store stays in the
    scan: an outer product that it reads, the folds and sums over time of a matrix state, and the products of its chunks.

    Limits: other scans never merge, so that each is scheduled for its own size. A recurrence that runs both ways, or through
    `first`, `last` or a final state, is an error.
  }];
  let options = [
    Flag<"keepBiasInScan", "keep-bias-in-scan", "Add the bias of a batched product in the scan that reads it">,
    Flag<"keepShallowInScan", "keep-shallow-in-scan",
         "Multiply a vector of a few elements in the small scan that reads the product">,
    Flag<"keepDirectionsApart", "keep-directions-apart",
         "Do not merge products that feed scans in opposite directions">,
    Flag<"remarks", "remarks", "Say why a product is not split or merged, or a sum not regrouped">];
}

def FormScansPass : Rnnc_Pass<"form-scans"> {
  let summary = "Put all the per-step work of equations into scans";
  let description = [{
    Stands in for `batch-time` when that is disabled, and leaves the same form. Only a change of direction, or a value
    that needs a whole sequence, starts another scan.

        Before:  h' = tanh(W @ x + R @ h);  y = V @ h'
        After:   rnn.scan { h' = tanh(W @ x + R @ h);  y = V @ h' }

    Limits: it rewrites no arithmetic. A model with no equations only loses its dead ops.
  }];
}

def SumInScansPass : Rnnc_TargetPass<"sum-in-scans"> {
  let summary = "Let a scan sum over time what it yields for a vector's gradient";
  let description = [{
    Each sequence gets a compensated sum, so only a row for each is left to add. Equal terms share one.

        Before:  %g = rnn.scan { yield outputs(%d) };  rnn.add_vector %g
        After:   %total = rnn.scan { yield states(%sum + %d) };  rnn.add_vector %total

    Limits: only on a GPU with operands of 16 bits, where that spares storing the terms in f32, and only for terms that
    products read too.
  }];
}

def FindGroupsPass : Rnnc_TargetPass<"find-groups"> {
  let summary = "Cut a scan into groups that never exchange";
  let description = [{
    Where equal parts of a scan's states know nothing of each other, as heads and bands do, its body becomes that of one
    group. A CPU's thread or a GPU's block then takes a group through all the steps alone.

        Before:  rnn.scan { h' = tanh(x + R @ h) }, where R has 8 blocks
        After:   rnn.scan {groups = 8} { h' = tanh(part(x) + part(R) @ h) }

    A sum over the groups that only leaves the scan is finished outside it. On a CPU, narrow `along` scans that are
    alike then share one loop, and products of few weights with many parts become contractions.

    Limits: groups are consecutive parts of every state.
  }];
}

def NestScansPass : Rnnc_Pass<"nest-scans"> {
  let summary = "Make a loop of each `along` that lies in a scan";
  let description = [{
    An `along` on the cycle of another recurrence is still equations in that one's scan, and has been cut into groups with
    it. This makes it a scan within the scan, whose body is that of one part.

        Before:  rnn.scan { s' = tanh(h + R @ s) along 8;  h' = s' }
        After:   rnn.scan { %all = rnn.scan {along, groups = 8} { s' = tanh(h[turn] + R @ s) };  h' = %all }
  }];
}

def SplitTasksPass : Rnnc_TargetPass<"split-tasks"> {
  let summary = "Split each step into fused tasks";
  let description = [{
    Turns an `rnn.model` into a `kernel.program`. A task owns all the gates of its units, and a new stage starts only
    where a unit needs what others computed.

        Before:  %p = rnn.matmul %R, %h;  four slices of %p;  gate arithmetic
        After:   kernel.stage { kernel.tasks H { %i, %f, %g, %o = kernel.product %w, %h;  gate arithmetic } }

    Limits: recurrences must be scans already. No tile crosses the blocks of a block-diagonal matrix.
  }];
}

def FormTasksPass : Rnnc_TargetPass<"form-tasks"> {
  let summary = "Give each op a stage of its own";
  let description = [{
    Stands in for `split-tasks` on any model that remains.

        Before:  h' = tanh(R @ h)
        After:   kernel.stage { p = kernel.product h };  kernel.stage { h' = tanh(p) }

    Limits: recurrences must be scans already. Every value passes through memory.
  }];
}

def ChooseSchedulePass : Rnnc_TargetPass<"choose-schedule"> {
  let summary = "Give each scan a GPU schedule and tiles";
  let description = [{
    The batch is not known yet, so a program becomes variants, each with the cost model's choice for some batches.

        Before:  kernel.program { a scan }
        After:   kernel.program { the scan in one cluster };  kernel.program { the scan, a launch for each stage }

    Limits: it does nothing on a CPU, and must run before `tensor-layout`. A scan that cannot have a forced schedule is
    an error, but under `cluster` and `grid` one that exchanges nothing gets `lane`.
  }];
  let options = [
    Option<"forced", "schedule", "std::string", "", "The schedule that every scan must have">,
    ListOption<"reserves", "reserves", "int64_t", "By the number of a scan, the registers to keep free of weights">,
    Option<"remarkBatch", "remark-batch", "int64_t", "0", "Remark how each scan's schedules compare at this batch">];
}

def TensorLayoutPass : Rnnc_TargetPass<"tensor-layout"> {
  let summary = "Lay weights out for tensor cores or vectors";
  let description = [{
    Orders each pack as its product's tasks read it, so that every load is whole and contiguous: panels of a few vectors
    on a CPU, `mma` fragments on tensor cores, and otherwise four consecutive K for each thread of a warp.

        Before:  %w = kernel.pack "h" pieces [...]
        After:   the same, with the layout <form = panels, element = f32, lanes = 16, panel = 4, interleave = 1, ...>

    Limits: on a GPU it takes only persistent scans.
  }];
}

def FormLayoutsPass : Rnnc_TargetPass<"form-layouts"> {
  let summary = "Give a simple layout to each pack that has none";
  let description = [{
    Outside a persistent scan a GPU's is for cuBLAS. The others stand in for `tensor-layout` when that is disabled.
    Equal packs then become one.

        Before:  %w = kernel.pack "y" pieces [...] ... depth 20
        After:   the same, with the layout <form = library, element = bf16, lanes = 1, panel = 1, ..., depth = 24>

    Limits: it must follow `choose-schedule`.
  }];
}

def ElideCopiesPass : Rnnc_TargetPass<"elide-copies"> {
  let summary = "Let a map's products read and write arrays where they lie";
  let description = [{
        Before:  %v = kernel.read %x;  kernel.write %v, %operand;  ...  %p = kernel.product;  kernel.write %p, %y
        After:   the same, with both writes `elided`

    Limits: a copy that rounds stays. A CPU elides only that of a long operand which few sums read.
  }];
}

def FormPhasesPass : Rnnc_TargetPass<"form-phases"> {
  let summary = "Gather the jobs that can take time in the same order";
  let description = [{
    A phase runs one chunk of steps after another, so an array that stays inside it needs only a chunk's memory.

        Before:  a map;  a forward scan;  a reverse scan that reads it
        After:   kernel.phase step forward { the map;  the scan };  kernel.phase step reverse { the other scan }

    A scan that replays is held back until its reader can share its phase. On a CPU the two are then `paired`.

    Limits: a job that runs once for each sequence has a phase to itself, and constant jobs stay outside.
  }];
}

def RoundArraysPass : Rnnc_TargetPass<"round-arrays"> {
  let summary = "Let the jobs that compute an operand of cuBLAS write it in 16 bits";
  let description = [{
        Before:  a scan writes %g;  a map reads %g and writes it to %operand
        After:   the scan writes a `rounded` array, and %g only if others read it;  the map's write is `elided`

    Limits: the operand is made of whole writes of jobs with the same rows. An array that is also needed in f32 gets
    a rounded one beside it only within a phase.
  }];
}

def AssignStreamsPass : Rnnc_TargetPass<"assign-streams"> {
  let summary = "Let independent scans overlap on a GPU";
  let description = [{
    In a wavefront a chunk is also cut into pieces, and a scan takes one while the scan that reads it takes the last.

        Before:  two scans of one input;  a map of both
        After:   the second has {stream = 1, event = 1}, and the map waits for it

    Limits: it follows `form-phases`, and does nothing unless the cost model expects a clear gain. Grids never overlap.
  }];
  let options = [Flag<"wavefront", "wavefront", "Let stacked scans overlap too">];
}

def PlaceValuesPass : Rnnc_TargetPass<"place-values"> {
  let summary = "Give every value that needs memory its place";
  let description = [{
    Also sizes what the places depend on: a CPU's rows in hand and its chunks, and a stepwise job's blocks.

        Before:  %in = kernel.buffer "h" width 32 state %h {depth = 32}
        After:   the same, with the place <space = shared, offset = 0, bytes = 1280, element = bf16, pitch = 40, ...>

    Limits: it follows `form-layouts` and `form-phases`. No two arrays share memory.
  }];
}

def MakeExchangesPass : Rnnc_TargetPass<"make-exchanges"> {
  let summary = "Say who waits for whom after each stage";
  let description = [{
        Before:  kernel.job ... as cluster { kernel.stage { ... kernel.write %new, %in } }
        After:   kernel.exchange cluster(%in);  kernel.stage { ... };  kernel.exchange cluster(%in)

    Limits: it follows `place-values`. Only a persistent scan does without one after a stage that shares nothing.
  }];
}

def LowerCpuPass : Rnnc_LoweringPass<"lower-cpu"> {
  let summary = "Turn tasks into loops on vectors and threads";
  let description = [{
    Writes the functions of support/abi/cpu_entry_points.h, with addresses as index values.

        Before:  kernel.program { jobs }
        After:   a func.func for each job;  @rnnc_prepare, @rnnc_run and @rnnc_run_task

    Limits: it follows `make-exchanges`, and needs a CPU target and exactly one program.
  }];
}

def LowerGpuPass : Rnnc_LoweringPass<"lower-gpu"> {
  let summary = "Turn tasks into kernels and their launch plan";
  let description = [{
        Before:  kernel.program { jobs }, for each variant
        After:   a func.func for each distinct kernel;  the routines that launch them, for each variant

    Limits: it follows `make-exchanges`, and needs a GPU target and at least one program.
  }];
  let options = [
    Option<"budget", "budget", "int64_t", "int64_t{1} << 30", "The bytes of scratch past which a call runs in chunks">];
}

// The kernel dialect, its attributes and its types.
#ifndef KERNEL_TYPES
#define KERNEL_TYPES

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::rnnc::kernel";
  let summary = "Where and when a model's work is done";
  let description = [{
    Three groups of ops: tasks (tasks.td), which both targets share; the plan of launches (plan.td); and single
    instructions that the standard dialects lack (instructions.td).
  }];
  let dependentDialects = ["::rnnc::rnn::RnnDialect", "::mlir::arith::ArithDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

def Kernel_Precision : I32EnumAttr<"Precision", "what the operands of products are rounded to",
    [I32EnumAttrCase<"F32", 0, "f32">, I32EnumAttrCase<"Tf32", 1, "tf32">, I32EnumAttrCase<"Bf16", 2, "bf16">,
     I32EnumAttrCase<"F16", 3, "f16">, I32EnumAttrCase<"Int8", 4, "int8">]> {
  let cppNamespace = "::rnnc::kernel";
}

def Kernel_Schedule : I32EnumAttr<"Schedule", "how a GPU runs a scan",
    [I32EnumAttrCase<"Lane", 0, "lane">, I32EnumAttrCase<"Block", 1, "block">, I32EnumAttrCase<"Cluster", 2, "cluster">,
     I32EnumAttrCase<"Grid", 3, "grid">, I32EnumAttrCase<"Stepwise", 4, "stepwise">,
     I32EnumAttrCase<"Chunk", 5, "chunk">]> {
  let cppNamespace = "::rnnc::kernel";
}

def Kernel_Sync : I32EnumAttr<"Sync", "what a barrier waits for",
    [I32EnumAttrCase<"Block", 0, "block">, I32EnumAttrCase<"Warp", 1, "warp">,
     I32EnumAttrCase<"ClusterArrive", 2, "cluster_arrive">, I32EnumAttrCase<"ClusterWait", 3, "cluster_wait">]> {
  let cppNamespace = "::rnnc::kernel";
}

def Kernel_Scope : I32EnumAttr<"Scope", "who takes part in an exchange",
    [I32EnumAttrCase<"Thread", 0, "thread">, I32EnumAttrCase<"Team", 1, "team">, I32EnumAttrCase<"Warp", 2, "warp">,
     I32EnumAttrCase<"Block", 3, "block">, I32EnumAttrCase<"Cluster", 4, "cluster">, I32EnumAttrCase<"Grid", 5, "grid">,
     I32EnumAttrCase<"Launch", 6, "launch">]> {
  let cppNamespace = "::rnnc::kernel";
}

def Kernel_Form : I32EnumAttr<"Form", "what reads a layout",
    [I32EnumAttrCase<"Plain", 0, "plain">, I32EnumAttrCase<"Library", 1, "library">,
     I32EnumAttrCase<"Panels", 2, "panels">, I32EnumAttrCase<"Fragments", 3, "fragments">,
     I32EnumAttrCase<"Pairs", 4, "pairs">]> {
  let cppNamespace = "::rnnc::kernel";
}

def Kernel_Products : I32EnumAttr<"Products", "the instructions with which a CPU multiplies in its precision",
    [I32EnumAttrCase<"Plain", 0, "plain">, I32EnumAttrCase<"Magnitudes", 1, "magnitudes">,
     I32EnumAttrCase<"Dots", 2, "dots">, I32EnumAttrCase<"Squares", 3, "squares">, I32EnumAttrCase<"Amx", 4, "amx">]> {
  let cppNamespace = "::rnnc::kernel";
}

def Kernel_ProductsParameter : EnumParameter<Kernel_Products> {
  let defaultValue = "::rnnc::kernel::Products::Plain";
}

def Kernel_Factors : I32EnumAttr<"Factors", "what the words of a dot product's two factors hold",
    [I32EnumAttrCase<"Signed", 0, "signed">, I32EnumAttrCase<"Unsigned", 1, "unsigned">,
     I32EnumAttrCase<"Magnitudes", 2, "magnitudes">, I32EnumAttrCase<"Bf16", 3, "bf16">,
     I32EnumAttrCase<"ArmBf16", 4, "arm_bf16">]> {
  let cppNamespace = "::rnnc::kernel";
}

def Kernel_Space : I32EnumAttr<"Space", "a memory that is divided into places",
    [I32EnumAttrCase<"Packed", 0, "packed">, I32EnumAttrCase<"Sequence", 1, "sequence">,
     I32EnumAttrCase<"Chunk", 2, "chunk">, I32EnumAttrCase<"Whole", 3, "whole">, I32EnumAttrCase<"Team", 4, "team">,
     I32EnumAttrCase<"Own", 5, "own">, I32EnumAttrCase<"Gradients", 6, "gradients">, I32EnumAttrCase<"Job", 7, "job">,
     I32EnumAttrCase<"Rows", 8, "rows">, I32EnumAttrCase<"Registers", 9, "registers">,
     I32EnumAttrCase<"Shared", 10, "shared">, I32EnumAttrCase<"Grid", 11, "grid">]> {
  let cppNamespace = "::rnnc::kernel";
}

class Kernel_Attr<string name, string keyword> : AttrDef<Kernel_Dialect, name> {
  let mnemonic = keyword;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Kernel_Target : Kernel_Attr<"Target", "target"> {
  let summary = "The machine to schedule for, held in the module's `kernel.target` attribute";
  let description = [{
    A GPU has an `arch` (80 for sm_80), the `sharedBytes` that one block may have, and `multiprocessors`;
    `tensorCores` says whether its products use `mma`. If a driver was asked, `clusters` has how many clusters of 1 to
    16 blocks fit at once, with a block on each SM. A CPU has `registers` vector registers of `lanes` floats.
    If it is `compact`, weights keep their precision's size even where f32 would be quicker.

    | `products` | In int8 | In bf16 |
    |---|---|---|
    | `plain` | `sdot`, or widening multiplications | FMA |
    | `magnitudes` | `pmaddubsw` | |
    | `dots` | `vpdpbusd` | `vdpbf16ps` |
    | `squares` | `smmla` | `bfmmla` |
    | `amx` | `tdpbsud`, and `vpdpbusd` for few rows | `tdpbf16ps`, and FMA for few rows |
  }];
  let parameters = (ins EnumParameter<Kernel_Precision>:$precision,
                        DefaultValuedParameter<"int64_t", "0">:$lanes,
                        DefaultValuedParameter<"int64_t", "0">:$registers,
                        DefaultValuedParameter<"int64_t", "0">:$arch,
                        DefaultValuedParameter<"int64_t", "0">:$sharedBytes,
                        DefaultValuedParameter<"bool", "false">:$tensorCores,
                        DefaultValuedParameter<"int64_t", "1">:$multiprocessors,
                        OptionalParameter<"::mlir::DenseI64ArrayAttr">:$clusters,
                        Kernel_ProductsParameter:$products,
                        DefaultValuedParameter<"bool", "false">:$compact);
  let extraClassDeclaration = [{
    bool isGpu() const { return getArch() != 0; }
    /// What it multiplies in. A GPU widens int8 to bf16.
    Precision productPrecision() const;
    /// The type of that precision, where the machine can multiply or widen it; else f32.
    ::mlir::Type storageType() const;
  }];
}

def Kernel_Tile : Kernel_Attr<"Tile", "tile"> {
  let summary = "One task: `units` hidden units by `rows` sequences by one of `slices` equal parts of K";
  let parameters = (ins "int64_t":$units, "int64_t":$rows, "int64_t":$slices);
}

def Kernel_Layout : Kernel_Attr<"Layout", "layout"> {
  let summary = "The order in memory of a product's packed weights";
  let description = [{
    A column is `lanes` neighbouring units of one gate. Columns are numbered with the gate changing fastest, and
    `panel` of them form a panel. K is padded with zeros to `depth`. From the outermost axis in, the order is

        segment, panel, k / interleave, column in the panel, lane, k % interleave

    | `form` | Is read by |
    |---|---|
    | `plain` | FMA, with `tensor-layout` left out: rows on a GPU, and one panel of all columns on a CPU |
    | `library` | cuBLAS: one lane and one column a panel, which is row-major |
    | `panels` | FMA or dot products, in whole loads |
    | `pairs` | FMA, from bf16: each two columns of a panel are interleaved, so that they are the halves of words |
    | `fragments` | `mma`: the last two axes are permuted so that a thread's part of an A operand is 16 bytes in a row |

    `quantised` weights are stored as bytes, and an f32 scale for each lane of each column follows them. A GPU widens
    them to `element` as it reads. `passes/lower/layout_map.h` turns all this into a map and its inverse.
  }];
  let parameters = (ins EnumParameter<Kernel_Form>:$form, "::mlir::Type":$element, "int64_t":$lanes, "int64_t":$panel,
                        "int64_t":$interleave, "int64_t":$depth, DefaultValuedParameter<"bool", "false">:$quantised);
  let extraClassDeclaration = [{
    int64_t elementBytes() const { return getElement().getIntOrFloatBitWidth() / 8; }
    bool isFragments() const { return getForm() == Form::Fragments; }
  }];
}

def Kernel_Place : Kernel_Attr<"Place", "place"> {
  let summary = "`bytes` of a space from `offset` on. An op lists its places, one for each space, in `kernel.places`";
  let description = [{
    | `space` | There is one for each | It holds |
    |---|---|---|
    | `packed` | set of weights | a pack, a constant array, all that a constant job needs |
    | `sequence`, `chunk`, `whole` | sequence, and each step of a chunk or of the call | an array's row |
    | `team` | CPU team | a buffer |
    | `own` | member of a team | a product's sums, a fold, a narrow copy of an operand, a job's table of rows |
    | `gradients` | tile of a CPU's batch | a gradient's copy, or its totals |
    | `job` | stepwise job | its table of arguments, a product's widened weights, an addition's partial sums |
    | `rows` | row of a stepwise job, group of a sequence in `chunk` | a buffer, a product's sums |
    | `registers` | GPU thread | an owned buffer, a read that no step changes |
    | `shared` | block | a buffer, the sums of tasks that split K, a product's other weights, a read's ring |
    | `grid` | group of a grid's blocks | the mailboxes of a job's exchanges |

    A place with rows has `copies` equal parts, which steps take in turn. Rows are `pitch` elements apart, and each
    block of an operand is padded to `depth`. In the schedule `chunk`, a gap follows every `pitch` elements.
  }];
  let parameters = (ins EnumParameter<Kernel_Space>:$space, "int64_t":$offset, "int64_t":$bytes,
                        OptionalParameter<"::mlir::Type">:$element, DefaultValuedParameter<"int64_t", "0">:$pitch,
                        DefaultValuedParameter<"int64_t", "0">:$depth, DefaultValuedParameter<"int64_t", "1">:$copies);
  let genVerifyDecl = 0;
  let extraClassDeclaration = [{
    int64_t elementBytes() const { return getElement().getIntOrFloatBitWidth() / 8; }
    /// Of one copy.
    int64_t elements() const { return getBytes() / getCopies() / elementBytes(); }
  }];
}

def Kernel_Weights : TypeDef<Kernel_Dialect, "Weights"> {
  let mnemonic = "weights";
  let summary = "a matrix as a product reads it";
}

def Kernel_Array : TypeDef<Kernel_Dialect, "Array"> {
  let mnemonic = "array";
  let summary = "memory that passes values between jobs";
}

def Kernel_Buffer : TypeDef<Kernel_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "memory that passes values between the stages of one job";
}

#endif

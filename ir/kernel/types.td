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
     I32EnumAttrCase<"Grid", 3, "grid">, I32EnumAttrCase<"Stepwise", 4, "stepwise">]> {
  let cppNamespace = "::rnnc::kernel";
}

def Kernel_Sync : I32EnumAttr<"Sync", "what a barrier waits for",
    [I32EnumAttrCase<"Block", 0, "block">, I32EnumAttrCase<"Warp", 1, "warp">,
     I32EnumAttrCase<"ClusterArrive", 2, "cluster_arrive">, I32EnumAttrCase<"ClusterWait", 3, "cluster_wait">]> {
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
    8 blocks fit at once, with a block on each SM. A CPU has `registers` vector registers of `lanes` floats.
  }];
  let parameters = (ins EnumParameter<Kernel_Precision>:$precision,
                        DefaultValuedParameter<"int64_t", "0">:$lanes,
                        DefaultValuedParameter<"int64_t", "0">:$registers,
                        DefaultValuedParameter<"int64_t", "0">:$arch,
                        DefaultValuedParameter<"int64_t", "0">:$sharedBytes,
                        DefaultValuedParameter<"bool", "false">:$tensorCores,
                        DefaultValuedParameter<"int64_t", "1">:$multiprocessors,
                        OptionalParameter<"::mlir::DenseI64ArrayAttr">:$clusters);
  let extraClassDeclaration = [{ bool isGpu() const { return getArch() != 0; } }];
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

    With `fragments`, the last two axes are permuted so that each of a warp's threads finds its part of an `mma`
    A operand in 16 consecutive bytes. One lane and one column a panel is the row-major matrix that cuBLAS takes.

    On an operand's buffer the same attribute gives the element type and the padded K.
  }];
  let parameters = (ins "::mlir::Type":$element, "int64_t":$lanes, "int64_t":$panel, "int64_t":$interleave,
                        "int64_t":$depth, DefaultValuedParameter<"bool", "false">:$fragments);
  let extraClassDeclaration = [{ int64_t elementBytes() const { return getElement().getIntOrFloatBitWidth() / 8; } }];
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

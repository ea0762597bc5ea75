// The rnn dialect, its enumerations and its types.
#ifndef RNN_TYPES
#define RNN_TYPES

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Rnn_Dialect : Dialect {
  let name = "rnn";
  let cppNamespace = "::rnnc::rnn";
  let summary = "A recurrent net as equations between vectors, with time and batch left implicit";
  let description = [{
    An op says what happens to one row: one step of one sequence. The rate in its result's type says how many rows
    there are: one, one for each sequence, or one for each step of each sequence.

    A value with several axes is a vector in row-major order. Only `rnn.contract` and the tensors know its axes.

    A recurrence has two forms. The front end writes equations, with `rnn.state` and `rnn.next`, which fix no order
    of evaluation. Passes gather them into `rnn.scan` loops. An op outside every scan has no dependence between its
    rows.
  }];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

class Rnn_Enum<string name, string summary, list<list<string>> cases>
    : I32EnumAttr<name, summary,
                  !foreach(i, !range(cases), I32EnumAttrCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = "::rnnc::rnn";
}

def Rnn_Rate : Rnn_Enum<"Rate", "how often a value changes, slowest first",
    [["Constant", "const"], ["Sequence", "seq"], ["Step", "step"]]>;
def Rnn_Direction : Rnn_Enum<"Direction", "the way time runs", [["Forward", "forward"], ["Reverse", "reverse"]]>;
def Rnn_End : Rnn_Enum<"End", "an end of a sequence, in forward time", [["First", "first"], ["Last", "last"]]>;
def Rnn_Reduction : Rnn_Enum<"Reduction", "a way to fold a vector", [["Sum", "sum"], ["Max", "max"]]>;
def Rnn_Initializer : Rnn_Enum<"Initializer", "how a fresh param is drawn",
    [["Fill", "fill"], ["Xavier", "xavier"], ["Orthogonal", "orthogonal"], ["Uniform", "uniform"],
     ["Normal", "normal"]]>;

// functions.cpp defines each, in this order.
def Rnn_Function : Rnn_Enum<"Function", "an element-wise function",
    [["Neg", "neg"], ["Sigmoid", "sigmoid"], ["Tanh", "tanh"], ["Relu", "relu"], ["Exp", "exp"], ["Log", "log"],
     ["Sqrt", "sqrt"], ["Rsqrt", "rsqrt"], ["Abs", "abs"], ["Sin", "sin"], ["Cos", "cos"], ["Softplus", "softplus"],
     ["LogSigmoid", "log_sigmoid"], ["Silu", "silu"], ["Gelu", "gelu"], ["IsNan", "isnan"], ["StopGrad", "stop_grad"],
     ["Add", "add"], ["Sub", "sub"], ["Mul", "mul"], ["Div", "div"], ["Min", "min"], ["Max", "max"],
     ["Less", "lt"], ["LessEqual", "le"], ["Greater", "gt"], ["GreaterEqual", "ge"], ["Equal", "eq"],
     ["NotEqual", "ne"], ["Surrogate", "surrogate"], ["Where", "where"], ["Erf", "erf"],
     ["Floor", "floor"], ["Round", "round"], ["Log1p", "log1p"], ["Expm1", "expm1"], ["Pow", "pow"], ["Atan2", "atan2"]]>;

// Unlike I64Attr it reads back as a signed number.
def Rnn_Int : TypedSignlessIntegerAttrBase<I64, "int64_t", "64-bit integer"> {
  let convertFromStorage = "$_self.getInt()";
}

def Rnn_Access : AttrDef<Rnn_Dialect, "Access"> {
  let mnemonic = "access";
  let summary = "The element of an operand that each term of a contraction reads";
  let description = [{
    The operand is seen with this `shape`. Its coordinates are the results of `map`, a linear function of the
    contraction's axes, each divided by its entry of `divisors`. Where one leaves a remainder or falls outside the shape,
    the term is left out: that is a convolution's padding, and the holes of a transposed one.
  }];
  let parameters = (ins "::mlir::DenseI64ArrayAttr":$shape, "::mlir::AffineMapAttr":$map,
                        OptionalParameter<"::mlir::DenseI64ArrayAttr">:$divisors);
  let assemblyFormat = "`<` $shape `at` $map (`by` $divisors^)? `>`";
}

def Rnn_Contraction : AttrDef<Rnn_Dialect, "Contraction"> {
  let mnemonic = "contraction";
  let summary = "For each place on `axes`, a fold over the axes in `over` of the product of one or two operands";
  let description = [{ With `rounds`, the operands are rounded as those of `rnn.matmul` are, except in int8. }];
  let parameters = (ins EnumParameter<Rnn_Reduction>:$kind, "::mlir::DenseI64ArrayAttr":$axes,
                        "::mlir::DenseI64ArrayAttr":$over, DefaultValuedParameter<"bool", "false">:$rounds,
                        ArrayRefParameter<"AccessAttr">:$accesses);
  let assemblyFormat = "`<` $kind $axes `over` $over (`rounds` $rounds^)? `of` $accesses `>`";
  let genVerifyDecl = 1;
}

class Rnn_Type<string name, string keyword> : TypeDef<Rnn_Dialect, name> { let mnemonic = keyword; }

def Rnn_Vec : Rnn_Type<"Vec", "vec"> {
  let summary = "a vector of floats";
  let description = [{
    With a `period`, its steps are chunks of that many steps of the sequence. It meets no value of other steps, except
    through `rnn.chunk` and `rnn.unchunk`.
  }];
  let parameters = (ins "int64_t":$width, EnumParameter<Rnn_Rate>:$rate, DefaultValuedParameter<"int64_t", "1">:$period);
  let builders = [TypeBuilder<(ins "int64_t":$width, "::rnnc::rnn::Rate":$rate), [{ return $_get($_ctxt, width, rate, 1); }]>];
  let assemblyFormat = "`<` $width `,` $rate (`,` $period^)? `>`";
  let extraClassDeclaration = [{
    VecType withWidth(int64_t width) const { return get(getContext(), width, getRate(), getPeriod()); }
  }];
  let genVerifyDecl = 1;
}

def Rnn_Token : Rnn_Type<"Token", "token"> {
  let summary = "an integer that names a row of a table";
  let parameters = (ins EnumParameter<Rnn_Rate>:$rate);
  let assemblyFormat = "`<` $rate `>`";
}

def Rnn_Gradient : Rnn_Type<"Gradient", "gradient"> {
  let summary = "a param's gradient, which can only be added to";
}

def Rnn_Matrix : Rnn_Type<"Matrix", "matrix"> {
  let summary = "a constant block-diagonal matrix";
  let description = [{ `rows` and `columns` are those of one block. A plain matrix has one block. }];
  let parameters = (ins "int64_t":$blocks, "int64_t":$rows, "int64_t":$columns);
  let assemblyFormat = "`<` $blocks `,` $rows `,` $columns `>`";
  let genVerifyDecl = 1;
}

#endif

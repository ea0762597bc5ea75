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

    A recurrence has two forms. The front end writes equations, with `rnn.state` and `rnn.next`, which fix no order
    of evaluation. Passes gather them into `rnn.scan` loops. An op outside every scan has no dependence between its
    rows.
  }];
  let useDefaultTypePrinterParser = 1;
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
     ["NotEqual", "ne"], ["Surrogate", "surrogate"], ["Where", "where"], ["Erf", "erf"]]>;

// Unlike I64Attr it reads back as a signed number.
def Rnn_Int : TypedSignlessIntegerAttrBase<I64, "int64_t", "64-bit integer"> {
  let convertFromStorage = "$_self.getInt()";
}

class Rnn_Type<string name, string keyword> : TypeDef<Rnn_Dialect, name> { let mnemonic = keyword; }

def Rnn_Vec : Rnn_Type<"Vec", "vec"> {
  let summary = "a vector of floats";
  let parameters = (ins "int64_t":$width, EnumParameter<Rnn_Rate>:$rate);
  let assemblyFormat = "`<` $width `,` $rate `>`";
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

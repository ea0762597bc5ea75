// The rules of the rnn dialect: verifiers, and the inference of result types.
#include "ir/rnn/dependences.h"
#include "ir/rnn/functions.h"

using namespace mlir;

namespace rnnc::rnn {
namespace {

using Types = SmallVectorImpl<Type>;
using Where = std::optional<Location>;

bool broadcastsTo(Value value, int64_t width) { return widthOf(value) == width || widthOf(value) == 1; }

bool startsTime(Value initial) { return rateOf(initial) != Rate::Step || isCheckpoint(initial); }

LogicalResult verifyStream(Where where, Value start, Value input) {
  if (rateOf(start) != Rate::Step && widthOf(start) % widthOf(input) == 0) return success();
  return emitOptionalError(where, "must start from whole vectors, of rate seq or const");
}

LogicalResult inferVector(MLIRContext* context, int64_t width, Rate rate, Types& types) {
  types.push_back(VecType::get(context, width, rate));
  return success();
}

/// A vector that changes as often as the fastest of its operands.
LogicalResult inferFrom(Where where, ValueRange operands, int64_t width, Types& types) {
  const int64_t period = periodOf(operands);
  if (llvm::any_of(operands, [&](Value each) { return rateOf(each) == Rate::Step && periodOf(each) != period; }))
    return emitOptionalError(where, "the operands' periods differ");
  types.push_back(VecType::get(operands.front().getContext(), width, fastestRate(operands), period));
  return success();
}

// The parser infers types before the operands' constraints are checked.
template <typename T>
LogicalResult requireAll(Where where, ValueRange values) {
  if (!values.empty() && llvm::all_of(values.getTypes(), llvm::IsaPred<T>)) return success();
  return emitOptionalError(where, "needs operands of type !rnn.", T::getMnemonic());
}

LogicalResult verifyTerm(Operation* op, int64_t offset, int64_t columns, int64_t room) {
  if (fastestRate(op->getOperands()) == Rate::Constant) return op->emitOpError("cannot add a constant");
  const bool fits = offset >= 0 && offset <= room - columns;
  return fits ? success() : op->emitOpError("is out of range");
}

}  // namespace

LogicalResult VecType::verify(function_ref<InFlightDiagnostic()> error, int64_t width, Rate rate, int64_t period) {
  if (period < 1 || (period > 1 && rate != Rate::Step)) return error() << "only steps have a period";
  return width > 0 ? success() : LogicalResult(error() << "a vector needs at least one element");
}

LogicalResult MatrixType::verify(function_ref<InFlightDiagnostic()> error, int64_t blocks, int64_t rows,
                                 int64_t columns) {
  return blocks > 0 && rows > 0 && columns > 0 ? success() : LogicalResult(error() << "a matrix cannot be empty");
}

LogicalResult InputOp::verify() {
  if (rateOf(getResult()) == Rate::Constant) return emitOpError("cannot be constant");
  if (getLimit() && !isa<TokenType>(getType())) return emitOpError("has a limit but is no token");
  return success();
}

LogicalResult ParamOp::verify() {
  ArrayRef<int64_t> shape = getShape();
  if (auto vector = dyn_cast<VecType>(getType())) {
    if (vector.getRate() != Rate::Constant) return emitOpError("must be constant");
    if (shape.size() == 1 && shape[0] == vector.getWidth()) return success();
  } else if (shape.size() > 1 && *llvm::min_element(shape) > 0) {
    const auto matrix = cast<MatrixType>(getType());
    if (matrix.getBlocks() * matrix.getRows() * matrix.getColumns() == llvm::product_of(shape)) return success();
  }
  return emitOpError("has a shape that differs from its type");
}

LogicalResult InitialOp::verify() {
  return rateOf(getResult()) == Rate::Sequence ? success() : emitOpError("must have rate seq");
}

LogicalResult GradientOp::verify() {
  const bool valid = !getShape().empty() && *llvm::min_element(getShape()) > 0;
  return valid ? success() : emitOpError("needs the shape of a param");
}

LogicalResult FinalOp::verify() {
  return rateOf(getValue()) == Rate::Sequence ? success() : emitOpError("must have rate seq");
}

LogicalResult StateOp::inferReturnTypes(MLIRContext* context, Where, Adaptor op, Types& types) {
  // The parser has not yet made properties of what stands in the dictionary.
  const DictionaryAttr others = op.getAttributes() ? op.getAttributes() : DictionaryAttr::get(context);
  const IntegerAttr along = op.getAlongAttr() ? op.getAlongAttr() : others.getAs<IntegerAttr>("along");
  if (!along || along.getInt() < 1) {
    const IntegerAttr period = op.getPeriodAttr() ? op.getPeriodAttr() : others.getAs<IntegerAttr>("period");
    types.push_back(VecType::get(context, widthOf(op.getInitial()), Rate::Step, period ? period.getInt() : 1));
    return success();
  }
  const auto rate = op.getRateAttr() ? op.getRateAttr() : others.getAs<RateAttr>("rate");
  return inferVector(context, widthOf(op.getInitial()) * along.getInt(), rate ? rate.getValue() : Rate::Step, types);
}

LogicalResult StateOp::verify() {
  if (!getAlong() && !startsTime(getInitial())) return emitOpError("needs an initial value of rate seq or const");
  auto repeat = getInitial().getDefiningOp<RepeatOp>();
  if (getAlong() && !(repeat ? repeat.getInput() : getInitial()).getDefiningOp<ConstantOp>())
    return emitOpError("must start from a number");
  const auto updates = llvm::count_if(getResult().getUses(), namesState);
  return updates == 1 ? success() : emitOpError("needs exactly one rnn.next, but has ") << updates;
}

LogicalResult NextOp::inferReturnTypes(MLIRContext* context, Where, Adaptor op, Types& types) {
  return inferVector(context, widthOf(op.getState()), Rate::Sequence, types);
}

LogicalResult NextOp::verify() {
  if (!getState().getDefiningOp<StateOp>()) return emitOpError("must name an rnn.state");
  if (rateOf(getValue()) > rateOf(getState())) return emitOpError("has a value that changes more often than its state");
  return broadcastsTo(getValue(), widthOf(getState())) ? success() : emitOpError("changes the state's width");
}

LogicalResult ScanOp::verifyRegions() {
  auto yield = getBody()->empty() ? YieldOp() : dyn_cast<YieldOp>(getBody()->back());
  if (!yield) return emitOpError("must end in rnn.yield");
  const size_t states = getInitials().size();
  const int64_t groups = std::max<int64_t>(getGroups(), 1);
  if (getBody()->getNumArguments() != states || yield.getStates().size() != states ||
      getNumResults() != states + yield.getOutputs().size()) {
    return emitOpError("needs an argument, a yielded value and a result for each state, and a result for each output");
  }
  const auto first = states > 0 ? dyn_cast<VecType>(getBody()->getArgument(0).getType()) : nullptr;
  const Rate rate = getAlong() && first ? first.getRate() : Rate::Step;
  const int64_t period = first ? first.getPeriod() : 1;
  for (auto [initial, old, next, final] :
       llvm::zip(getInitials(), getBody()->getArguments(), yield.getStates(), getFinals())) {
    const int64_t width = widthOf(initial) / (getAlong() ? 1 : groups);
    if (!(getAlong() || startsTime(initial)) ||
        final.getType() != VecType::get(getContext(), width * groups, Rate::Sequence) ||
        old.getType() != VecType::get(getContext(), width, rate, period) || !broadcastsTo(next, width)) {
      return emitOpError("has a state whose types disagree");
    }
  }
  for (auto [value, result] : llvm::zip(yield.getOutputs(), getOutputs())) {
    if (result.getType() != VecType::get(getContext(), widthOf(value) * groups, rate, period)) {
      return emitOpError("has an output whose types disagree");
    }
  }
  return success();
}

LogicalResult PartOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  const auto matrix = dyn_cast<MatrixType>(op.getInput().getType());
  const int64_t whole = matrix ? matrix.getBlocks() : widthOf(op.getInput());
  if (op.getParts() < 1 || whole % op.getParts() != 0) return emitOptionalError(where, "the parts must be equal");
  if (!matrix) return inferFrom(where, op.getOperands(), whole / op.getParts(), types);
  types.push_back(MatrixType::get(context, whole / op.getParts(), matrix.getRows(), matrix.getColumns()));
  return success();
}

LogicalResult DelayOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  if (failed(verifyStream(where, op.getStart(), op.getInput()))) return failure();
  return inferVector(context, widthOf(op.getInput()), Rate::Step, types);
}

LogicalResult BacklogOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  if (failed(verifyStream(where, op.getStart(), op.getInput()))) return failure();
  return inferVector(context, widthOf(op.getStart()), Rate::Sequence, types);
}

LogicalResult ChunkOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  if (periodOf(op.getInput()) > 1 || op.getPeriod() < 2 || op.getSlots() < op.getPeriod() || op.getInner() < 1 ||
      widthOf(op.getInput()) % op.getInner() != 0) {
    return emitOptionalError(where, "needs a slot for each of two or more steps, in whole runs");
  }
  types.push_back(VecType::get(context, widthOf(op.getInput()) * op.getSlots(), Rate::Step, op.getPeriod()));
  return success();
}

LogicalResult UnchunkOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  const int64_t period = periodOf(op.getInput());
  if (period < 2 || op.getSlots() < period || op.getInner() < 1 ||
      widthOf(op.getInput()) % (op.getSlots() * op.getInner()) != 0) {
    return emitOptionalError(where, "needs a chunk with a slot for each step, in whole runs");
  }
  return inferVector(context, widthOf(op.getInput()) / op.getSlots(), Rate::Step, types);
}

LogicalResult ConstantOp::inferReturnTypes(MLIRContext* context, Where, Adaptor, Types& types) {
  return inferVector(context, 1, Rate::Constant, types);
}

LogicalResult ApplyOp::inferReturnTypes(MLIRContext*, Where where, Adaptor op, Types& types) {
  if (failed(requireAll<VecType>(where, op.getInputs()))) return failure();
  if (std::ssize(op.getInputs()) != definitionOf(op.getFunction()).arity()) {
    return emitOptionalError(where, stringifyFunction(op.getFunction()), " has the wrong number of operands");
  }
  int64_t width = 1;
  for (Value input : op.getInputs()) width = std::max(width, widthOf(input));
  if (!llvm::all_of(op.getInputs(), [&](Value input) { return broadcastsTo(input, width); })) {
    return emitOptionalError(where, "the operands' widths differ");
  }
  return inferFrom(where, op.getOperands(), width, types);
}

LogicalResult MatmulOp::inferReturnTypes(MLIRContext*, Where where, Adaptor op, Types& types) {
  auto matrix = cast<MatrixType>(op.getMatrix().getType());
  const int64_t parts = widthOf(op.getVector()) / matrix.getColumns();
  if (widthOf(op.getVector()) % matrix.getColumns() != 0 || (matrix.getBlocks() > 1 && parts != matrix.getBlocks())) {
    return emitOptionalError(where, "the matrix's columns differ from the vector's width");
  }
  return inferFrom(where, op.getOperands(), parts * matrix.getRows(), types);
}

LogicalResult ContractionAttr::verify(function_ref<InFlightDiagnostic()> error, Reduction, DenseI64ArrayAttr axes,
                                      DenseI64ArrayAttr over, bool, ArrayRef<AccessAttr> accesses) {
  auto arePositive = [](ArrayRef<int64_t> sizes) { return llvm::all_of(sizes, [](int64_t size) { return size > 0; }); };
  if (!arePositive(axes) || !arePositive(over)) return error() << "an axis cannot be empty";
  if (accesses.empty() || accesses.size() > 2) return error() << "a contraction has one or two operands";
  for (const AccessAttr access : accesses) {
    const AffineMap map = access.getMap().getValue();
    const ArrayRef<int64_t> divisors = access.getDivisors() ? access.getDivisors() : access.getShape();
    if (map.getNumInputs() != axes.size() + over.size() || map.getNumResults() != access.getShape().size() ||
        map.getNumResults() != divisors.size() || !arePositive(access.getShape()) || !arePositive(divisors)) {
      return error() << "an access maps all the axes to a coordinate for each of its own";
    }
  }
  return success();
}

LogicalResult ContractOp::inferReturnTypes(MLIRContext*, Where where, Adaptor op, Types& types) {
  if (failed(requireAll<VecType>(where, op.getInputs()))) return failure();
  const auto fits = [](Value input, AccessAttr access) {
    return widthOf(input) == llvm::product_of(access.getShape().asArrayRef());
  };
  if (!llvm::all_of_zip(op.getInputs(), op.getContraction().getAccesses(), fits)) {
    return emitOptionalError(where, "needs an operand with the elements of each access");
  }
  return inferFrom(where, op.getOperands(), llvm::product_of(op.getContraction().getAxes().asArrayRef()), types);
}

LogicalResult ElementsOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  auto param = op.getMatrix().getDefiningOp<ParamOp>();
  if (!param) return emitOptionalError(where, "only a param has elements");
  return inferVector(context, llvm::product_of(param.getShape()), Rate::Constant, types);
}

LogicalResult NumberOp::inferReturnTypes(MLIRContext* context, Where, Adaptor op, Types& types) {
  return inferVector(context, 1, rateOf(op.getToken()), types);
}

LogicalResult IotaOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  if (op.getWidth() < 1) return emitOptionalError(where, "needs at least one element");
  return inferVector(context, op.getWidth(), Rate::Constant, types);
}

LogicalResult LookupOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  auto table = cast<MatrixType>(op.getTable().getType());
  if (table.getBlocks() != 1) return emitOptionalError(where, "a table cannot have blocks");
  if (isa<VecType>(op.getToken().getType()) && widthOf(op.getToken()) != 1) {
    return emitOptionalError(where, "an index is one number");
  }
  return inferVector(context, table.getColumns(), rateOf(op.getToken()), types);
}

LogicalResult GatherOp::inferReturnTypes(MLIRContext*, Where where, Adaptor op, Types& types) {
  if (op.getWidth() < 1 || widthOf(op.getTable()) % op.getWidth() != 0)
    return emitOptionalError(where, "needs whole parts");
  return inferFrom(where, op.getOperands(), widthOf(op.getIndex()) * op.getWidth(), types);
}

LogicalResult SliceOp::inferReturnTypes(MLIRContext*, Where where, Adaptor op, Types& types) {
  if (op.getOffset() < 0 || op.getWidth() < 1 || op.getOffset() > widthOf(op.getInput()) - op.getWidth()) {
    return emitOptionalError(where, "the slice is out of range");
  }
  return inferFrom(where, op.getOperands(), op.getWidth(), types);
}

LogicalResult ConcatOp::inferReturnTypes(MLIRContext*, Where where, Adaptor op, Types& types) {
  if (failed(requireAll<VecType>(where, op.getInputs()))) return failure();
  int64_t width = 0;
  for (Value input : op.getInputs()) width += widthOf(input);
  return inferFrom(where, op.getOperands(), width, types);
}

LogicalResult RepeatOp::inferReturnTypes(MLIRContext*, Where where, Adaptor op, Types& types) {
  if (widthOf(op.getInput()) != 1 || op.getWidth() < 1) return emitOptionalError(where, "only one element repeats");
  return inferFrom(where, op.getOperands(), op.getWidth(), types);
}

LogicalResult AtOp::inferReturnTypes(MLIRContext* context, Where, Adaptor, Types& types) {
  return inferVector(context, 1, Rate::Step, types);
}

LogicalResult ReduceOp::inferReturnTypes(MLIRContext*, Where where, Adaptor op, Types& types) {
  return inferFrom(where, op.getOperands(), 1, types);
}

LogicalResult PickOp::inferReturnTypes(MLIRContext* context, Where, Adaptor op, Types& types) {
  return inferVector(context, widthOf(op.getInput()), Rate::Sequence, types);
}

LogicalResult ColumnsOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  auto matrix = cast<MatrixType>(op.getMatrix().getType());
  if (matrix.getBlocks() != 1) return emitOptionalError(where, "cannot cut a matrix that has blocks");
  if (op.getOffset() < 0 || op.getCount() < 1 || op.getOffset() > matrix.getColumns() - op.getCount()) {
    return emitOptionalError(where, "the columns are out of range");
  }
  types.push_back(MatrixType::get(context, 1, matrix.getRows(), op.getCount()));
  return success();
}

LogicalResult StackOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  if (failed(requireAll<MatrixType>(where, op.getMatrices()))) return failure();
  const int64_t columns = cast<MatrixType>(op.getMatrices().front().getType()).getColumns();
  int64_t rows = 0;
  for (Type type : op.getMatrices().getTypes()) {
    auto matrix = cast<MatrixType>(type);
    if (matrix.getBlocks() != 1 || matrix.getColumns() != columns) {
      return emitOptionalError(where, "only plain matrices with equal columns stack");
    }
    rows += matrix.getRows();
  }
  if (!llvm::all_equal(llvm::map_range(op.getMatrices(), isTransposed))) {
    return emitOptionalError(where, "a transposed matrix stacks only with others");
  }
  types.push_back(MatrixType::get(context, 1, rows, columns));
  return success();
}

LogicalResult TransposeOp::inferReturnTypes(MLIRContext* context, Where where, Adaptor op, Types& types) {
  auto columns = op.getMatrix().getDefiningOp<ColumnsOp>();
  if (!(columns ? columns.getMatrix() : op.getMatrix()).getDefiningOp<ParamOp>()) {
    return emitOptionalError(where, "only a param or its columns can be transposed");
  }
  auto matrix = cast<MatrixType>(op.getMatrix().getType());
  types.push_back(MatrixType::get(context, matrix.getBlocks(), matrix.getColumns(), matrix.getRows()));
  return success();
}

LogicalResult AddVectorOp::verify() {
  const int64_t elements = llvm::product_of(getGradient().getDefiningOp<GradientOp>().getShape());
  return verifyTerm(*this, getOffset(), widthOf(getValue()), elements);
}

LogicalResult AddEntryOp::verify() {
  const MatrixType table = matrixOf(getGradient());
  if (table.getBlocks() != 1 || table.getColumns() != widthOf(getValue()) || rateOf(getToken()) != rateOf(getValue())) {
    return emitOpError("needs one whole row for each token");
  }
  return success();
}

LogicalResult AddOuterOp::verify() {
  const MatrixType matrix = matrixOf(getGradient());
  const int64_t parts = widthOf(getLeft()) / matrix.getRows();
  if (widthOf(getLeft()) % matrix.getRows() != 0 || (matrix.getBlocks() > 1 && parts != matrix.getBlocks()) ||
      widthOf(getRight()) % parts != 0) {
    return emitOpError("has vectors that do not fit the matrix");
  }
  return verifyTerm(*this, getOffset(), widthOf(getRight()) / parts, matrix.getColumns());
}

}  // namespace rnnc::rnn

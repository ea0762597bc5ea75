// Registers the rnn dialect, and holds its generated code and its queries.
#include "ir/rnn/rnn.h"

using namespace mlir;

static OpFoldResult foldIdentity(Operation* op) {
  return op->getOperand(0).getType() == op->getResult(0).getType() ? op->getOperand(0) : Value();
}

#include "ir/rnn/dialect.cpp.inc"
#include "ir/rnn/enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/rnn/attrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/rnn/types.cpp.inc"
#define GET_OP_CLASSES
#include "ir/rnn/ops.cpp.inc"

namespace rnnc::rnn {

void RnnDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "ir/rnn/attrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "ir/rnn/types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "ir/rnn/ops.cpp.inc"
      >();
}

int64_t widthOf(Value vector) { return cast<VecType>(vector.getType()).getWidth(); }

Rate rateOf(Value value) {
  if (auto vector = dyn_cast<VecType>(value.getType())) return vector.getRate();
  if (auto token = dyn_cast<TokenType>(value.getType())) return token.getRate();
  return Rate::Constant;
}

int64_t periodOf(ValueRange values) {
  int64_t period = 1;
  for (const Type type : values.getTypes()) {
    if (auto vector = dyn_cast<VecType>(type)) period = std::max(period, vector.getPeriod());
  }
  return period;
}

Rate fastestRate(ValueRange values) {
  Rate rate = Rate::Constant;
  for (Value value : values) rate = std::max(rate, rateOf(value));
  return rate;
}

MatrixType matrixOf(MLIRContext* context, ArrayRef<int64_t> shape) {
  if (shape.size() == 1) return MatrixType::get(context, 1, 1, shape[0]);
  return MatrixType::get(context, llvm::product_of(shape.drop_back(2)), shape.take_back(2)[0], shape.back());
}

MatrixType matrixOf(Value gradient) {
  auto op = gradient.getDefiningOp<GradientOp>();
  return op.getMatrix() ? cast<MatrixType>(*op.getMatrix()) : matrixOf(gradient.getContext(), op.getShape());
}

bool holdsTokens(Operation* tensor) {
  return tensor->hasAttr("token") || llvm::any_of(tensor->getResultTypes(), llvm::IsaPred<TokenType>);
}

bool isTransposed(Value matrix) {
  Operation* op = matrix.getDefiningOp();
  return isa<TransposeOp>(op) || (isa<ColumnsOp, StackOp, PartOp>(op) && isTransposed(op->getOperand(0)));
}

StringRef nameOf(Location location) {
  auto named = dyn_cast<NameLoc>(location);
  return named ? named.getName().getValue() : "";
}

Location withName(Location location, const Twine& name) {
  if (auto named = dyn_cast<NameLoc>(location)) location = named.getChildLoc();
  const auto text = StringAttr::get(location.getContext(), name);
  return text.empty() ? location : NameLoc::get(text, location);
}

void visitNeeded(Operation* root, function_ref<bool(Operation*)> enter) {
  for (SmallVector<Operation*> pending = {root}; !pending.empty();) {
    Operation* op = pending.pop_back_val();
    if (!enter(op)) continue;
    for (const Value operand : op->getOperands()) pending.push_back(operand.getDefiningOp());
    if (auto state = dyn_cast<StateOp>(op)) pending.push_back(state.getNext());
  }
}

SmallVector<Operation*> tensorsOf(ModelOp model) {
  SmallVector<Operation*> tensors;
  for (Operation& op : *model.getBody()) {
    if (isa<InputOp, ParamOp, InitialOp, GradientOp, OutputOp>(op)) tensors.push_back(&op);
  }
  return tensors;
}

NextOp StateOp::getNext() { return cast<NextOp>(llvm::find_if(getResult().getUses(), namesState)->getOwner()); }

int64_t MatmulOp::parts() {
  return widthOf(getVector()) / (getMatrix().getType().getBlocks() * getMatrix().getType().getColumns());
}

int64_t AddOuterOp::parts() {
  const MatrixType matrix = matrixOf(getGradient());
  return widthOf(getLeft()) / (matrix.getBlocks() * matrix.getRows());
}

YieldOp ScanOp::getYield() { return cast<YieldOp>(getBody()->back()); }

}  // namespace rnnc::rnn

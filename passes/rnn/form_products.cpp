// The form-products pass.
#include "ir/rnn/contraction.h"
#include "passes/passes.h"
#include "passes/rnn/scans.h"

namespace rnnc {
#define GEN_PASS_DEF_FORMPRODUCTSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// With fewer, most of a panel of packed weights would be padding.
constexpr int64_t kFewestRows = 4;
/// An image with fewer places fills no vectors.
constexpr int64_t kSmallestImage = 16;
constexpr int64_t kMostPatchElements = 1 << 24;

using Axes = SmallVector<size_t>;

bool hasAxis(const Access& access, size_t axis) {
  return llvm::any_of(access, [&](const Coordinate& each) { return each.steps.contains(axis); });
}

/// The axis of each coordinate, if the access reads every element once.
std::optional<Axes> axesOf(const Contraction& contraction, const Access& access) {
  SetVector<size_t> axes;
  for (const Coordinate& coordinate : access) {
    if (!contraction.isPlain(coordinate) || !axes.insert(coordinate.steps.begin()->first)) return std::nullopt;
  }
  return Axes(axes.getArrayRef());
}

/// What an access reads, as a value with these axes.
Contraction viewOf(const Contraction& contraction, Access access, ArrayRef<size_t> axes) {
  for (Coordinate& coordinate : access) {
    for (const auto& [axis, step] : std::exchange(coordinate.steps, {})) {
      coordinate.steps[llvm::find(axes, axis) - axes.begin()] = step;
    }
  }
  return {llvm::map_to_vector<4>(axes, [&](size_t axis) { return contraction.axes[axis]; }), axes.size(), {access}};
}

Access accessTo(const Contraction& contraction, ArrayRef<size_t> axes) {
  return llvm::map_to_vector<4>(axes, [&](size_t axis) { return Coordinate{contraction.axes[axis], {{axis, 1}}}; });
}

/// A contraction's axes, as those of a product with one operand as its matrix.
struct Product {
  Axes parts, blocks, rows, columns;
  bool isTransposed = false;
};

std::optional<Product> productOf(const Contraction& contraction, size_t matrix) {
  const std::optional<Axes> axes = axesOf(contraction, contraction.accesses[matrix]);
  if (!axes) return std::nullopt;
  Product product;
  for (const size_t axis : *axes) {
    const bool isShared = hasAxis(contraction.accesses[1 - matrix], axis);
    (axis >= contraction.kept ? product.columns : isShared ? product.blocks : product.rows).push_back(axis);
  }
  for (size_t axis = 0; axis < contraction.kept; ++axis) {
    if (!llvm::is_contained(*axes, axis)) product.parts.push_back(axis);
  }
  const auto standAs = [&](Axes& slower, Axes& faster) {
    return llvm::equal(*axes, llvm::concat<size_t>(product.blocks, slower, faster));
  };
  product.isTransposed = !standAs(product.rows, product.columns);
  const bool isInOrder = !product.isTransposed || standAs(product.columns, product.rows);
  const bool foldsAll = product.columns.size() == contraction.axes.size() - contraction.kept;
  return isInOrder && foldsAll && (product.parts.empty() || product.blocks.empty()) ? std::optional(product)
                                                                                    : std::nullopt;
}

/// Null unless that operand is a param that can be packed.
Value multiply(Algebra& algebra, ContractOp op, size_t matrix, bool keepImages) {
  const Contraction contraction = Contraction::of(op.getContraction());
  auto elements = op.getInputs()[matrix].getDefiningOp<ElementsOp>();
  std::optional<Product> product = productOf(contraction, matrix);
  if (!elements || !product || !op.folds() || !contraction.rounds) return nullptr;
  auto& [parts, blocks, rows, columns, isTransposed] = *product;
  const auto sizeOf = [&](auto&& axes) {
    return llvm::product_of(llvm::map_range(axes, [&](size_t axis) { return contraction.axes[axis]; }));
  };
  const Axes inputs = llvm::to_vector(llvm::concat<size_t>(parts, blocks, columns));
  const Axes outputs = llvm::to_vector(llvm::concat<size_t>(parts, blocks, rows));
  if (sizeOf(rows) < kFewestRows || sizeOf(inputs) > kMostPatchElements) return nullptr;
  if (keepImages && sizeOf(llvm::seq(*llvm::max_element(rows) + 1, contraction.kept)) >= kSmallestImage) return nullptr;
  Value param = elements.getMatrix();
  const auto type = MatrixType::get(op.getContext(), sizeOf(blocks), sizeOf(isTransposed ? columns : rows),
                                    sizeOf(isTransposed ? rows : columns));
  if (param.getType() != type && !llvm::all_of(param.getUsers(), llvm::IsaPred<ElementsOp>)) return nullptr;

  param.setType(type);
  const Value patches =
      contract(algebra, viewOf(contraction, contraction.accesses[1 - matrix], inputs), op.getInputs()[1 - matrix]);
  if (isTransposed) param = TransposeOp::create(algebra, param);
  algebra.setLoc(op.getLoc());
  const Value result = MatmulOp::create(algebra, param, patches);
  return contract(algebra,
                  viewOf(contraction, accessTo(contraction, outputs), llvm::to_vector(llvm::seq(contraction.kept))),
                  result);
}

/// Makes the result's last axis the last of a constant operand too, if nothing else keeps vectors from running along
/// it.
void layOut(Algebra& algebra, Contraction& contraction, size_t constant, Value& operand) {
  std::optional<Axes> axes = axesOf(contraction, contraction.accesses[constant]);
  const size_t last = contraction.kept - 1;
  if (!axes || contraction.kept == 0 || !llvm::is_contained(*axes, last) || axes->back() == last) return;
  // A short axis fills vectors worse than a long sum does.
  if (axes->back() >= contraction.kept && contraction.runsAlong(axes->back()) &&
      contraction.axes[last] < std::min(contraction.axes[axes->back()], kSmallestImage)) {
    return;
  }
  llvm::erase(*axes, last);
  axes->push_back(last);
  Contraction changed = contraction;
  changed.accesses[constant] = accessTo(contraction, *axes);
  if (!changed.runsAlong(last)) return;
  operand = contract(algebra, viewOf(contraction, contraction.accesses[constant], *axes), operand);
  contraction = changed;
}

Value rewrite(ContractOp op, bool keepImages) {
  Algebra algebra(withName(op.getLoc(), ""), op);
  const size_t constant = rateOf(op.getInputs()[0]) == Rate::Constant ? 0 : 1;
  if (Value product = multiply(algebra, op, constant, keepImages)) return product;
  // An operand that was a delay's window is now a view of its taps.
  Contraction contraction = Contraction::of(op.getContraction());
  SmallVector<Value, 2> operands(op.getInputs());
  for (auto [access, operand] : llvm::zip(contraction.accesses, operands))
    readThroughView(contraction, access, operand);
  if (rateOf(operands[constant]) == Rate::Constant) layOut(algebra, contraction, constant, operands[constant]);
  return ContractOp::create(algebra, op.getLoc(), operands, contraction.attribute(op.getContext()));
}

struct FormProductsPass : impl::FormProductsPassBase<FormProductsPass> {
  using Base::Base;

  void runOnOperation() override {
    for (ModelOp model : getOperation().getOps<ModelOp>()) {
      const auto products = llvm::filter_to_vector(model.getOps<ContractOp>(), [](ContractOp op) {
        return op.getInputs().size() == 2 && rateOf(op) != Rate::Constant &&
               op.getContraction().getKind() == Reduction::Sum;
      });
      for (ContractOp op : products) {
        op.replaceAllUsesWith(rewrite(op, keepImages));
        op.erase();
      }
      if (!products.empty()) eraseDeadOps(model);
    }
  }
};

}  // namespace
}  // namespace rnnc::rnn

#include "passes/schedule/layouts.h"

#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::schedule {

using namespace kernel;

LayoutAttr layoutOf(ProductOp product, TargetAttr target) {
  if (LayoutAttr layout = product.getLayoutAttr()) return layout;
  MLIRContext* context = product.getContext();
  const Type f32 = Float32Type::get(context);
  if (target.isGpu()) return LayoutAttr::get(context, f32, 1, 1, 4, paddedDepth(product, target), false);
  const int64_t columns = roundUp(columnsPerSegment(product, target.getLanes()), plainStrip(product, target));
  return cpuLayout(product, target, columns);
}

LayoutAttr cpuLayout(ProductOp product, TargetAttr target, int64_t panel) {
  const Type element = storageType(target);
  // A dot product instruction takes four bytes for each lane.
  const int64_t interleave = element.isInteger() ? 4 : 1;
  return LayoutAttr::get(product.getContext(), element, target.getLanes(), panel, interleave,
                         roundUp(product.depth(), interleave), false);
}

LayoutAttr layoutOf(BufferOp operand, TargetAttr target) {
  if (LayoutAttr layout = operand.getLayoutAttr()) return layout;
  LayoutAttr deepest;
  for (Operation* user : operand->getUsers()) {
    auto product = dyn_cast<ProductOp>(user);
    const LayoutAttr layout = product ? layoutOf(product, target) : nullptr;
    if (layout && (!deepest || layout.getDepth() > deepest.getDepth())) deepest = layout;
  }
  return deepest;
}

int64_t plainStrip(ProductOp product, TargetAttr target) {
  TasksOp tasks = product.tasks();
  const int64_t tileColumns = tasks.getTile().getUnits() / target.getLanes() * product.gateCount();
  return tasks.tilesPerSegment() == 1 || tileColumns % 2 == 0 ? 2 : 1;
}

LayoutAttr libraryLayout(int64_t depth, TargetAttr target) {
  // cuBLAS uses tensor cores best on rows that start at multiples of 16 bytes.
  return LayoutAttr::get(target.getContext(), storageType(target), 1, 1, 1, roundUp(depth, 8), false);
}

Type storageType(TargetAttr target) {
  Builder builder(target.getContext());
  const Precision precision = target.getPrecision();
  if (precision == Precision::F16) return builder.getF16Type();
  if (precision == Precision::Int8 && !target.isGpu()) return builder.getI8Type();
  // A GPU widens its int8 weights as it loads them.
  const bool asBf16 = precision == Precision::Bf16 || precision == Precision::Int8;
  if (asBf16 && (!target.isGpu() || target.getArch() >= 80)) return builder.getBF16Type();
  return builder.getF32Type();
}

int64_t columnsPerSegment(ProductOp product, int64_t lanes) {
  return ceilDiv(product.tasks().getSegment(), lanes) * product.gateCount();
}

int64_t panelsPerSegment(ProductOp product, LayoutAttr layout) {
  return ceilDiv(columnsPerSegment(product, layout.getLanes()), layout.getPanel());
}

int64_t packedElements(ProductOp product, LayoutAttr layout) {
  return product.tasks().segments() * panelsPerSegment(product, layout) * layout.getPanel() * layout.getLanes() *
         layout.getDepth();
}

int64_t scalesOffset(ProductOp product, LayoutAttr layout) {
  return packedElements(product, layout) * layout.elementBytes();
}

int64_t packedBytes(ProductOp product, LayoutAttr layout) {
  const int64_t scales = layout.getElement().isInteger() ? packedElements(product, layout) / layout.getDepth() : 0;
  return scalesOffset(product, layout) + 4 * scales;
}

}  // namespace rnnc::schedule

#include "passes/lower/gpu/library_products.h"

#include "passes/lower/packing.h"
#include "passes/schedule/gpu/shares.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

/// For the input, the weights and the sums.
using Strides = std::array<int64_t, 3>;
using Addresses = std::array<Int, 3>;

/// So many products of the same shape, each so many elements on from the last.
struct Repeat {
  int64_t count;
  Strides strides;
};

}  // namespace

Precision libraryPrecision(TargetAttr target) {
  const Precision wanted = target.productPrecision();
  return target.storageType().isF32() && wanted != Precision::Tf32 ? Precision::F32 : wanted;
}

int64_t librarySetBytes(PackOp pack) {
  return pack.getLayout()->getQuantised() ? pack.elements() * pack.getLayout()->elementBytes() : pack.setBytes();
}

// Repeats with the same weights become more rows where they lie evenly. One call takes one more, and loops the rest.
void emitLibraryProduct(Emitter& plan, ProductOp product, TargetAttr target, Int rows, OperandRows input, Int weights,
                        OperandRows sums) {
  PackOp pack = product.pack();
  const LayoutMap map(product.layout());
  const int64_t bytes = product.layout().elementBytes(), segments = pack.segments();
  const int64_t groups = schedule::groupsAtOnce(product->getParentOfType<JobOp>());
  const int64_t sets = groups > 1 ? pack.getSets() : 1, sharing = groups / sets;
  const int64_t perPart = pack.getWidth() * product.gateCount();
  const bool hasOneBlock = blockOf(product, 0).number() == blockOf(product, segments - 1).number();
  const int64_t units = hasOneBlock ? perPart : perPart / segments;
  const Strides bySegment = {input.blockPitch, map.indexOf({.panel = units}).number(), units};
  const bool areEven = !hasOneBlock && product.getBlockRows() == pack.getSegment();

  SmallVector<Repeat> repeats = {{sets, {sharing * input.pitch, librarySetBytes(pack) / bytes, sharing * sums.pitch}},
                                 {sharing, {input.pitch, 0, sums.pitch}},
                                 {product.parts(), {input.blockPitch, 0, perPart}},
                                 {areEven ? segments : 1, bySegment}};
  llvm::erase_if(repeats, [](const Repeat& repeat) { return repeat.count == 1; });
  Strides pitches = {groups * input.pitch, map.indexOf({.panel = 1}).number(), groups * sums.pitch};
  for (; !repeats.empty(); repeats.erase(repeats.begin())) {
    const auto [count, strides] = repeats.front();
    if (strides[1] != 0 || count * strides[0] != pitches[0] || count * strides[2] != pitches[2]) break;
    rows = rows * count;
    pitches = {strides[0], pitches[1], strides[2]};
  }
  Repeat batched{1, bySegment};
  if (!repeats.empty()) {
    auto* most = std::ranges::max_element(repeats, {}, &Repeat::count);
    batched = *most;
    repeats.erase(most);
  }

  const std::function<void(ArrayRef<Repeat>, Addresses)> call = [&](ArrayRef<Repeat> looped, Addresses at) {
    if (looped.empty()) {
      GemmOp::create(plan, libraryPrecision(target), plan.valueOf(rows), plan.valueOf(at[0]), plan.valueOf(at[1]),
                     plan.valueOf(at[2]), units, product.depth(), batched.count, pitches, batched.strides);
      return;
    }
    const Strides by = looped.front().strides;
    plan.loop("repeat", 0, looped.front().count, 1, [&](Int i) {
      call(looped.drop_front(), {at[0] + i * (by[0] * bytes), at[1] + i * (by[1] * bytes), at[2] + i * (by[2] * 4)});
    });
  };
  plan.loop("segment", 0, hasOneBlock || areEven ? 1 : segments, 1, [&](Int segment) {
    const Int itsWeights = weights + segment * (bySegment[1] * bytes);
    call(repeats, {input.address + blockOf(product, segment) * (input.blockPitch * bytes), itsWeights,
                   sums.address + segment * (units * 4)});
  });
}

}  // namespace rnnc::lower

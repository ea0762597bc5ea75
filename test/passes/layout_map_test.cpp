#include "passes/lower/layout_map.h"

#include <gtest/gtest.h>

namespace rnnc::lower {
namespace {

using kernel::Form;
using kernel::LayoutAttr;

class LayoutMapTest : public testing::Test {
 protected:
  LayoutMapTest() { context.loadDialect<kernel::KernelDialect>(); }

  LayoutAttr fragments(mlir::Type element) {
    return LayoutAttr::get(&context, Form::Fragments, element, 16, 1, 256 / element.getIntOrFloatBitWidth(), 48, false);
  }

  mlir::MLIRContext context;
  mlir::Builder types{&context};
};

TEST_F(LayoutMapTest, EveryElementHasOneIndex) {
  for (const LayoutAttr layout : {fragments(types.getBF16Type()), fragments(types.getF32Type()),
                                  LayoutAttr::get(&context, Form::Panels, types.getI8Type(), 8, 3, 4, 20, true),
                                  LayoutAttr::get(&context, Form::Library, types.getF16Type(), 1, 1, 1, 24, false)}) {
    const LayoutMap map(layout);
    const int64_t rows = 2 * layout.getPanel() * layout.getLanes();
    std::set<std::pair<int64_t, int64_t>> seen;
    for (int64_t index = 0; index < rows * layout.getDepth(); ++index) {
      const LayoutPlace place = map.placeOf(index);
      const int64_t row = map.rowOf(place).number(), k = map.depthOf(place).number();
      ASSERT_EQ(map.indexOf(place).number(), index);
      ASSERT_TRUE(row < rows && k < layout.getDepth() && seen.emplace(row, k).second) << index;
    }
  }
}

// As in the PTX manual's "Matrix Fragments for mma.m16n8k16 with floating point type".
TEST_F(LayoutMapTest, AThreadsBytesAreItsPartOfAnMmaOperand) {
  const LayoutMap map(fragments(types.getF16Type()));
  for (int64_t thread = 0; thread < 32; ++thread) {
    for (int64_t i = 0; i < 8; ++i) {
      const LayoutPlace place = map.placeOf(8 * thread + i);
      EXPECT_EQ(map.rowOf(place).number(), thread / 4 + (i % 4 < 2 ? 0 : 8));
      EXPECT_EQ(map.depthOf(place).number(), thread % 4 * 2 + i % 2 + (i < 4 ? 0 : 8));
    }
  }
}

}  // namespace
}  // namespace rnnc::lower

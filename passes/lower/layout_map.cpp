#include "passes/lower/layout_map.h"

namespace rnnc::lower {

LayoutMap::LayoutMap(kernel::LayoutAttr layout) : layout_(layout) {
  constexpr auto kInner = &LayoutPlace::inner, kLane = &LayoutPlace::lane;
  digits_ = {{kInner, layout.getInterleave()}, {kLane, layout.getLanes()}};
  if (layout.isFragments()) {
    // Thread 4g + t holds four words: units g and g + 8 at word t of K, then both again at word t + 4.
    const int64_t word = 4 / layout.elementBytes();
    digits_ = {{kInner, word, 1, true},
               {kLane, 2, 8, true},
               {kInner, 2, 4 * word, true},
               {kInner, 4, word, true},
               {kLane, 8, 1, true}};
  }
  if (layout.getForm() == kernel::Form::Pairs) {
    digits_.insert(digits_.begin(), {&LayoutPlace::column, 2, 1, true});
    digits_.push_back({&LayoutPlace::column, layout.getPanel() / 2, 2, true});
  } else {
    digits_.push_back({&LayoutPlace::column, layout.getPanel()});
  }
  digits_.push_back({&LayoutPlace::step, layout.getDepth() / layout.getInterleave()});
}

LayoutPlace LayoutMap::placeOf(Int index) const {
  LayoutPlace place;
  int64_t stride = 1;
  for (const Digit& digit : digits_) {
    place.*digit.axis = place.*digit.axis + index / stride % digit.size * digit.weight;
    stride *= digit.size;
  }
  place.panel = index / stride;
  return place;
}

Int LayoutMap::indexOf(const LayoutPlace& place, int64_t grain) const {
  Int index = place.panel;
  int64_t pending = 1;
  for (const Digit& digit : llvm::reverse(digits_)) {
    const Int value = digit.isPartOfAxis ? place.*digit.axis / digit.weight % digit.size : place.*digit.axis;
    pending *= digit.size;
    if (!value.is(0)) index = index * std::exchange(pending, 1) + value;
  }
  assert(pending % grain == 0);
  return index * (pending / grain);
}

Int LayoutMap::rowOf(const LayoutPlace& place) const {
  return (place.panel * layout_.getPanel() + place.column) * layout_.getLanes() + place.lane;
}

Int LayoutMap::depthOf(const LayoutPlace& place) const { return place.step * layout_.getInterleave() + place.inner; }

}  // namespace rnnc::lower

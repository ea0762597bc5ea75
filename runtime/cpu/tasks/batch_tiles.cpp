#include "runtime/cpu/tasks/batch_tiles.h"

#include <algorithm>
#include <numeric>

namespace rnnc::tasks {

void BatchTiles::reset(int64_t tiles, int64_t batch, const int64_t* lengths) {
  tiles_ = tiles;
  batch_ = batch;
  lengths_ = lengths;
  if (!lengths) return;
  sorted_.resize(batch);
  order_.resize(batch);
  std::iota(sorted_.begin(), sorted_.end(), 0);
  std::ranges::sort(sorted_, {}, [&](int64_t sequence) { return std::pair(-lengths[sequence], sequence); });

  // Each sequence goes to the tile with the fewest steps, of those that have room.
  hands_.clear();
  for (int64_t tile = 0; tile < tiles; ++tile) hands_.push_back({0, tile, 0});
  for (const int64_t sequence : sorted_) {
    std::ranges::pop_heap(hands_, std::greater());
    Hand& hand = hands_.back();
    order_[firstRow(hand.tile) + hand.rows++] = sequence;
    hand.steps += lengths[sequence];
    if (hand.rows == rows(hand.tile)) {
      hands_.pop_back();
    } else {
      std::ranges::push_heap(hands_, std::greater());
    }
  }
}

int64_t BatchTiles::liveRows(int64_t tile, int64_t step) const {
  if (!lengths_) return rows(tile);
  const auto first = order_.begin() + firstRow(tile);
  return std::partition_point(first, first + rows(tile), [&](int64_t sequence) { return lengths_[sequence] > step; }) -
         first;
}

}  // namespace rnnc::tasks

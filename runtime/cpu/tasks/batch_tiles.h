// Which sequences each tile of the batch has.
#pragma once

#include <cstdint>
#include <vector>

namespace rnnc::tasks {

/// Tiles have equally many sequences, give or take one. With lengths they also have about equally many steps, and list
/// their sequences from the longest down, so that a chunk can leave out those that have ended.
class BatchTiles {
 public:
  /// `lengths` may be null, and must otherwise last.
  void reset(int64_t tiles, int64_t batch, const int64_t* lengths);

  int64_t firstRow(int64_t tile) const { return tile * batch_ / tiles_; }
  int64_t rows(int64_t tile) const { return firstRow(tile + 1) - firstRow(tile); }
  /// How many of a tile's sequences have this step.
  int64_t liveRows(int64_t tile, int64_t step) const;
  /// The sequence of each row; null if that is the row's own number.
  const int64_t* order() const { return lengths_ ? order_.data() : nullptr; }

 private:
  struct Hand {
    int64_t steps, tile, rows;
    auto operator<=>(const Hand&) const = default;
  };

  int64_t tiles_ = 1, batch_ = 0;
  const int64_t* lengths_ = nullptr;
  std::vector<int64_t> sorted_, order_;
  std::vector<Hand> hands_;
};

}  // namespace rnnc::tasks

// Random forms of the layers that passes look for, and near misses of them. As with expressions.h, results stay near 1.
#pragma once

#include "test/random/axes.h"

namespace rnnc::random {

/// Writes the lines of one such layer. Its operands are drawn from the cell, and its states are closed at once.
class Motif {
 public:
  explicit Motif(CellDraft& cell) : cell_(cell), file_(cell.file), random_(cell.file.random) {}

  /// Any of those below; while the profile asks for a wide state, one that has it.
  void addAny();

 private:
  void addDelayChain();
  void addShiftRegister();
  void addHeadedGates();
  void addMatrixMemory();
  void addSweep();
  void addRowsProduct();
  void addAttention();
  void addImageRecurrence();
  void addLargeChain();

  /// These give names.
  std::string operand(const Axes& axes, Rate limit = Rate::Step);
  std::string weight(const Axes& axes);
  std::string state(const Axes& axes);
  template <typename... Args>
  std::string let(fmt::format_string<Args...> format, Args&&... args) {
    return cell_.name(fmt::format(format, std::forward<Args>(args)...));
  }

  /// Counts these multiply-adds if a step can afford them.
  bool affords(int64_t work);
  /// The same for a state, which must be as wide as the profile asks.
  bool affordsState(int64_t elements, int64_t work);
  void offer(const std::string& name, const Axes& axes);
  void offerHeads(const std::string& name, Axes axes);

  CellDraft& cell_;
  FileDraft& file_;
  Random& random_;
  Term reads_;
};

}  // namespace rnnc::random

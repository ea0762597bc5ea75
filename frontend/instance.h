// The entry cell and its layers, with every size and shape worked out.
#pragma once

#include "frontend/size_solver.h"
#include "frontend/stages.h"
#include "ir/rnn/contraction.h"

namespace rnnc::frontend {

struct Instance {
  struct Size {
    int64_t value = 0;
    /// Bit i is set if it is made from the entry cell's i-th size.
    uint64_t roots = 0;
  };
  struct Tensor {
    /// As declared, without T and B.
    rnn::Shape shape;
    double scale = 0;
  };

  struct Layer {
    /// For each modifier.
    rnn::Shape counts;
    /// One, unless it is a stack.
    std::vector<Instance> copies;
    /// Of one copy.
    int64_t terms = 0;
  };

  const Cell* cell = nullptr;
  /// Null for the entry cell.
  const LayerDecl* layer = nullptr;
  /// "upper.forward.", or "" for the entry cell.
  std::string prefix;
  /// After all reversals.
  rnn::Direction direction = rnn::Direction::Forward;
  /// The first axes of its states: the counts of the `along` modifiers around it, innermost first, and then of `each`.
  rnn::Shape lead;
  /// How many of those are of `along`. With any, its states are no tensors of the model.
  int64_t alongs = 0;
  std::map<std::string_view, Size> sizes;
  std::map<std::string_view, double> constants;
  std::map<std::string_view, Tensor> tensors;
  std::map<std::string_view, Layer> layers;

  std::string qualify(std::string_view name) const { return prefix + std::string(name); }
  /// A note for an error inside a layer: "in the layer 'lower', where I = 3 and H = 8".
  std::string describe() const;
};

/// Also checks the given shapes against the declared ones. Throws SourceError.
Instance instantiate(const Cell& entry, llvm::ArrayRef<EntrySize> sizes, const CellTerms& terms,
                     const Options& options);

}  // namespace rnnc::frontend

// An export with a fixed T writes y.sum(1) / x.size(1) with a constant divisor, but the cell takes any T. So where a
// sum over the steps is scaled by that very number, the cell counts the steps. At the graph's own T nothing changes.
#pragma once

#include "frontend/onnx/translation.h"

namespace rnnc::onnx {

class FixedSteps {
 public:
  explicit FixedSteps(Translation& translation) : translation_(translation) {}

  /// The node's result, as it is for any T.
  Value generalized(const Call& call, const Value& result);

 private:
  struct Growth {
    enum class Kind {
      Sum,         ///< It grows with T.
      Mean,        ///< It does not.
      MeanTimesT,  ///< By a constant, as in an unbiased variance.
      StepOverT,   ///< One step's share of a mean, by a constant.
    };

    Kind kind;
    /// The terms of a sum in each step.
    double terms = 1;
    /// Its terms read a mean, as those of a variance do.
    bool isAboutMean = false;
  };

  std::optional<Growth> growthOf(const Value& value) const;
  Value marked(const Value& value, Growth growth);
  Value scaled(const Call& call, const Value& result, const Value& operand, double divisor);
  Value reduced(const Call& call, const Value& result);
  Value recounted(const Call& call, const Value& result, const std::function<Value(const Value&)>& divisorOf);

  Translation& translation_;
  std::map<TermId, Growth> growths_;
};

}  // namespace rnnc::onnx

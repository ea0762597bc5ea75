// Predicts a candidate's time: by the cost model at first, and then by what its tasks were measured to take.
#pragma once

#include "driver/tune/simulation.h"

namespace rnnc::tasks {

/// Candidates with the same cut have the same tasks.
struct Cut {
  size_t variant;
  int members;
  int64_t tiles, chunk;

  auto operator<=>(const Cut&) const = default;
};

struct Candidate {
  /// Which of the program's compilations it runs. They differ in the width of their tiles of units.
  size_t variant = 0;
  Placement placement = {};

  Cut cut() const {
    const Division& division = placement.division;
    return {variant, division.members, division.tiles, division.chunk};
  }

  friend bool operator==(const Candidate&, const Candidate&) = default;
};

class Forecast {
 public:
  /// The variants have the same jobs, and must last.
  Forecast(std::vector<const Graph*> variants, const CallShape& shape)
      : variants_(std::move(variants)), shape_(shape), unmeasured_(variants_.front()->size(), 1) {}

  size_t variants() const { return variants_.size(); }
  const Graph& graph(size_t variant) const { return *variants_[variant]; }
  const CallShape& shape() const { return shape_; }

  Timing predict(const Candidate& candidate) const;

  /// If such tasks were measured before, a change in a job's time is taken to hold for all teams of that size.
  void learn(const Candidate& candidate, std::span<const double> taskTimes);
  bool hasMeasured(const Candidate& candidate) const { return factors_.contains(candidate.cut()); }

 private:
  const std::vector<double>& factorsFor(const Candidate& candidate) const;

  std::vector<const Graph*> variants_;
  CallShape shape_;
  std::vector<double> unmeasured_;
  /// For each job, its measured time over the model's.
  std::map<Cut, std::vector<double>> factors_;
};

}  // namespace rnnc::tasks

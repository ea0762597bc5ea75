// A genetic search for the candidate with the least forecast time.
#pragma once

#include <random>

#include "driver/tune/forecast.h"

namespace rnnc::tasks {

/// What a call does without a tuning.
Candidate defaultCandidate(const Forecast& forecast, size_t variant = 0);

/// Candidates that lie far apart: one thread, each size of team, and each variant.
std::vector<Candidate> landmarks(const Forecast& forecast);

Homes criticalPathHomes(const Graph& graph, const Division& division, const CallShape& shape);
Homes roundRobinHomes(const Graph& graph, const Division& division);
Homes randomHomes(const Graph& graph, const Division& division, std::mt19937_64& random);

class Search {
 public:
  enum class Genes { All, Homes };

  struct Scored {
    Candidate candidate;
    double time;
  };

  /// It starts from `first`, and so never ends worse than that.
  Search(const Forecast& forecast, const Candidate& first, Genes genes, uint64_t seed);

  /// Scores a candidate, and keeps it if it is fit.
  void admit(Candidate candidate);
  /// Does that with a child of two good parents.
  void breed();
  /// For when the forecast has learnt.
  void rescore();

  /// From the best down.
  const std::vector<Scored>& population() const { return population_; }
  int64_t scored() const { return scored_; }
  /// How many were scored since the best was.
  int64_t stagnation() const { return scored_ - bestAt_; }

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  const Candidate& parent();
  Candidate cross(const Candidate& a, const Candidate& b);
  void mutateDivision(Candidate& child);
  void mutateHomes(Candidate& child);
  void repair(Candidate& child) const;
  double timeOf(const Candidate& candidate) const;

  const Forecast& forecast_;
  Genes genes_;
  std::mt19937_64 random_;
  std::vector<Scored> population_;
  int64_t scored_ = 0, bestAt_ = 0;
};

}  // namespace rnnc::tasks

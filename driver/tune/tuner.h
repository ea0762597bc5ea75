// Spends a budget of time on the search, and keeps its result only if that beats the default.
#pragma once

#include "driver/tune/search.h"

namespace rnnc::tasks {

/// The part of the budget that is spent: 1 or more at its end. It is asked often, so it can also show progress.
using Budget = std::function<double()>;

/// Runs a candidate for real. Timing its tasks may slow the call.
using Measure = std::function<Timing(const Candidate& candidate, bool timesTasks)>;

struct Outcome {
  /// None if nothing was shown to be faster than the default.
  std::optional<Candidate> winner;
  /// Its time over the default's.
  double ratio = 1;
  int64_t scored = 0;
  /// The measured pairs of calls on which `ratio` rests.
  int64_t pairs = 0;
};

/// By the cost model alone. It ends early once it has stopped improving, and a seed then always gives the same result.
Outcome tuneStatically(const Forecast& forecast, uint64_t seed, const Budget& budget);

/// Measures promising candidates as it goes, and teaches the forecast. The best then meets the default in pairs of
/// calls that played no part in choosing it.
Outcome tuneDynamically(Forecast& forecast, uint64_t seed, const Budget& budget, const Measure& measure);

/// The simulated time of a call with each way of choosing homes.
struct Placements {
  double roundRobin, criticalPath, random, genetic;
};

/// Each search scores `tries` placements by `training`. All four are then judged by `test`.
Placements comparePlacements(const Forecast& training, const Forecast& test, const Division& division, int64_t tries,
                             uint64_t seed);

}  // namespace rnnc::tasks

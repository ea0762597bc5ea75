#include "driver/tune/tuner.h"

#include <cmath>

namespace rnnc::tasks {
namespace {

constexpr int64_t kStagnant = 3000;
constexpr int kChildrenPerMeasurement = 64;
// A smaller gain is within the error of a forecast, or of a measurement.
constexpr double kForecastWin = 0.95, kMeasuredWin = 0.98;
// The parts of the budget by which the search ends, and the heat among its best.
constexpr double kSearchEnd = 0.6, kHeatEnd = 0.75;
constexpr size_t kInHeat = 4;
// The winner must be faster in more than half the pairs by this many standard deviations, which chance alone does
// about once in a hundred. That takes at least six pairs.
constexpr double kConfidence = 2.33;
constexpr int kPairsToReserve = 8;

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

class DynamicTuner {
 public:
  DynamicTuner(Forecast& forecast, const Budget& budget, const Measure& measure)
      : forecast_(forecast), budget_(budget), measure_(measure), default_(defaultCandidate(forecast)) {}

  Outcome tune(uint64_t seed) {
    const double before = budget_();
    forecast_.learn(default_, measure_(default_, true).tasks);
    pairCost_ = 2 * (budget_() - before);
    Search search(forecast_, default_, Search::Genes::All, seed);
    const std::vector<Candidate> far = landmarks(forecast_);
    const auto visit = [&](const Candidate& landmark) {
      sample(landmark);
      search.rescore();
      search.admit(landmark);
    };
    for (size_t i = 0; i < far.size() && hasTime(kSearchEnd); ++i) visit(far[i]);
    // In turn: the favourite, the best of which nothing is known, and a landmark in case the forecast is out of date.
    for (size_t round = 0; hasTime(kSearchEnd); ++round) {
      search.rescore();
      for (int i = 0; i < kChildrenPerMeasurement && hasTime(kSearchEnd); ++i) search.breed();
      const std::vector<Search::Scored>& population = search.population();
      const auto unknown =
          std::ranges::find_if(population, [&](const auto& one) { return !forecast_.hasMeasured(one.candidate); });
      if (round % 3 == 2) {
        visit(far[round / 3 % far.size()]);
      } else {
        sample((round % 3 == 1 && unknown != population.end() ? *unknown : population.front()).candidate);
      }
    }
    Outcome outcome = judge(heat(search.population().front().candidate));
    outcome.scored = search.scored();
    return outcome;
  }

 private:
  struct Entry {
    Candidate candidate;
    /// Of its time to the default's, each from two calls in a row.
    std::vector<double> ratios = {};
  };

  bool hasTime(double end) const { return budget_() < std::min(end, 1 - (kPairsToReserve + 1) * pairCost_); }

  /// The default is measured again each time, which shows when the machine has changed.
  void sample(const Candidate& candidate) {
    const Timing base = measure_(default_, true);
    forecast_.learn(default_, base.tasks);
    if (candidate == default_) return;
    const Timing timing = measure_(candidate, true);
    forecast_.learn(candidate, timing.tasks);
    auto entry = std::ranges::find(entries_, candidate, &Entry::candidate);
    if (entry == entries_.end()) entry = entries_.insert(entry, {candidate});
    entry->ratios.push_back(timing.call / base.call);
  }

  /// Each goes first in turn.
  void addPair(Entry& entry) const {
    const bool defaultFirst = entry.ratios.size() % 2 == 0;
    const double first = measure_(defaultFirst ? default_ : entry.candidate, false).call;
    const double second = measure_(defaultFirst ? entry.candidate : default_, false).call;
    entry.ratios.push_back(defaultFirst ? second / first : first / second);
  }

  /// The forecast's favourite meets those that measured best, which may have been lucky.
  Candidate heat(const Candidate& favourite) {
    const auto typical = [](const Entry& entry) { return median(entry.ratios); };
    std::erase_if(entries_, [&](const Entry& entry) { return entry.candidate == favourite; });
    std::ranges::sort(entries_, {}, typical);
    entries_.resize(std::min(entries_.size(), kInHeat - 1));
    if (favourite != default_) entries_.insert(entries_.begin(), {favourite});
    for (Entry& entry : entries_) entry.ratios.clear();
    for (size_t turn = 0; !entries_.empty() && hasTime(kHeatEnd); ++turn) addPair(entries_[turn % entries_.size()]);
    std::erase_if(entries_, [](const Entry& entry) { return entry.ratios.empty(); });
    return entries_.empty() ? favourite : std::ranges::min_element(entries_, {}, typical)->candidate;
  }

  Outcome judge(const Candidate& candidate) const {
    if (candidate == default_) return {};
    Entry entry{candidate};
    while (budget_() + pairCost_ < 1) addPair(entry);
    const int64_t pairs = std::ssize(entry.ratios);
    const int64_t wins = std::ranges::count_if(entry.ratios, [](double ratio) { return ratio < 1; });
    const bool isFaster =
        pairs > 0 && 2 * wins - pairs >= kConfidence * std::sqrt(pairs) && median(entry.ratios) <= kMeasuredWin;
    if (!isFaster) return {.winner = std::nullopt, .pairs = pairs};
    return {.winner = candidate, .ratio = median(entry.ratios), .pairs = pairs};
  }

  Forecast& forecast_;
  const Budget& budget_;
  const Measure& measure_;
  const Candidate default_;
  /// As a part of the budget.
  double pairCost_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace

Outcome tuneStatically(const Forecast& forecast, uint64_t seed, const Budget& budget) {
  const Candidate first = defaultCandidate(forecast);
  Search search(forecast, first, Search::Genes::All, seed);
  for (const Candidate& landmark : landmarks(forecast)) {
    if (budget() < 1) search.admit(landmark);
  }
  while (search.stagnation() < kStagnant && budget() < 1) search.breed();
  const Candidate& best = search.population().front().candidate;
  const double ratio = forecast.predict(best).call / forecast.predict(first).call;
  if (ratio <= kForecastWin) return {best, ratio, search.scored()};
  return {.winner = std::nullopt, .scored = search.scored()};
}

Outcome tuneDynamically(Forecast& forecast, uint64_t seed, const Budget& budget, const Measure& measure) {
  return DynamicTuner(forecast, budget, measure).tune(seed);
}

Placements comparePlacements(const Forecast& training, const Forecast& test, const Division& division, int64_t tries,
                             uint64_t seed) {
  const Graph& graph = training.graph(0);
  const auto timeOf = [&](const Forecast& forecast, const Homes& homes) {
    return forecast.predict({0, {division, homes}}).call;
  };
  const Homes listed = criticalPathHomes(graph, division, training.shape());
  Search search(training, {0, {division, listed}}, Search::Genes::Homes, seed);
  while (search.scored() < tries) search.breed();

  std::mt19937_64 random(seed);
  std::pair<double, Homes> luckiest;
  for (int64_t i = 0; i < tries; ++i) {
    Homes homes = randomHomes(graph, division, random);
    const double time = timeOf(training, homes);
    if (i == 0 || time < luckiest.first) luckiest = {time, std::move(homes)};
  }
  return {timeOf(test, roundRobinHomes(graph, division)), timeOf(test, listed), timeOf(test, luckiest.second),
          timeOf(test, search.population().front().candidate.placement.homes)};
}

}  // namespace rnnc::tasks

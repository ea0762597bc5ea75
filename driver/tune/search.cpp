#include "driver/tune/search.h"

#include <cmath>

#include "runtime/cpu/tasks/costs.h"

namespace rnnc::tasks {
namespace {

constexpr size_t kPopulation = 32;
// The forecast may be wrong about a cut that was never measured, so no one cut may crowd out the others.
constexpr int kMostOfOneCut = 4;
constexpr int64_t kMostTilesPerTeam = 4;
// These keep the scratch memory near the default's.
constexpr int64_t kLongestChunkFactor = 4;
constexpr double kPriceOfDoubleDepth = 0.002;

}  // namespace

Homes criticalPathHomes(const Graph& graph, const Division& division, const CallShape& shape) {
  Homes homes;
  placeByCriticalPath(graph, division, shape.steps, taskTimes(graph, division, shape), homes);
  return homes;
}

Homes roundRobinHomes(const Graph& graph, const Division& division) {
  Homes homes(division.tiles * graph.size());
  for (size_t i = 0; i < homes.size(); ++i) homes[i] = static_cast<int>(i % division.teams);
  return homes;
}

Homes randomHomes(const Graph& graph, const Division& division, std::mt19937_64& random) {
  Homes homes(division.tiles * graph.size());
  for (int& home : homes) home = static_cast<int>(random() % division.teams);
  return homes;
}

Candidate defaultCandidate(const Forecast& forecast, size_t variant) {
  const Graph& graph = forecast.graph(variant);
  const Division division = divide(graph, forecast.shape());
  return {variant, {division, criticalPathHomes(graph, division, forecast.shape())}};
}

std::vector<Candidate> landmarks(const Forecast& forecast) {
  const Graph& graph = forecast.graph(0);
  const CallShape& shape = forecast.shape();
  std::vector<Candidate> found;
  const auto add = [&](const Division& division) {
    found.push_back({0, {division, criticalPathHomes(graph, division, shape)}});
  };
  for (int members = 1; members <= std::min<int64_t>(shape.threads, graph.largestTeam()); members *= 2) {
    add(divideAmongTeams(graph, shape, members));
  }
  add(divide(graph, {shape.steps, shape.batch, 1}));
  for (size_t variant = 1; variant < forecast.variants(); ++variant)
    found.push_back(defaultCandidate(forecast, variant));
  return found;
}

Search::Search(const Forecast& forecast, const Candidate& first, Genes genes, uint64_t seed)
    : forecast_(forecast), genes_(genes), random_(seed) {
  admit(first);
  const Division& division = first.placement.division;
  admit({first.variant, {division, roundRobinHomes(forecast.graph(first.variant), division)}});
}

double Search::timeOf(const Candidate& candidate) const {
  return forecast_.predict(candidate).call * (1 + kPriceOfDoubleDepth * std::log2(candidate.placement.division.depth));
}

const Candidate& Search::parent() {
  const int64_t one = below(std::ssize(population_)), other = below(std::ssize(population_));
  return population_[std::min(one, other)].candidate;
}

Candidate Search::cross(const Candidate& a, const Candidate& b) {
  Candidate child = a;
  Division& division = child.placement.division;
  const auto& [itsDivision, itsHomes] = b.placement;
  if (below(2)) child.variant = b.variant;
  if (below(2)) division.chunk = itsDivision.chunk;
  if (below(2)) division.depth = itsDivision.depth;
  // Homes mean the same only among the same teams and tiles. A run of them keeps neighbouring jobs together.
  if (division.teams == itsDivision.teams && division.tiles == itsDivision.tiles) {
    const int64_t one = below(std::ssize(itsHomes) + 1), other = below(std::ssize(itsHomes) + 1);
    const auto [first, end] = std::minmax(one, other);
    std::copy(itsHomes.begin() + first, itsHomes.begin() + end, child.placement.homes.begin() + first);
  }
  return child;
}

void Search::mutateDivision(Candidate& child) {
  Division& division = child.placement.division;
  const int threads = forecast_.shape().threads;
  const auto nudge = [&](int64_t value) {
    const std::array<int64_t, 4> near = {value * 2, value / 2, value + ceilDiv(value, 2), value - ceilDiv(value, 3)};
    return std::max<int64_t>(near[below(near.size())], 1);
  };
  const Division before = division;
  switch (below(6)) {
    case 0:
      division.members = static_cast<int>(std::min<int64_t>(nudge(division.members), threads));
      division.teams = threads / division.members;
      division.depth = std::max<int64_t>(division.depth, 1 + below(4));
      break;
    case 1: division.teams = static_cast<int>(nudge(division.teams)); break;
    case 2: division.tiles = nudge(division.tiles); break;
    case 3: division.chunk = nudge(division.chunk); break;
    case 4: division.depth = below(8) ? nudge(division.depth) : division.chunks(forecast_.shape().steps); break;
    default: child.variant = below(static_cast<int64_t>(forecast_.variants()));
  }
  repair(child);
  if (division.teams == before.teams && division.tiles == before.tiles) return;
  child.placement.homes = criticalPathHomes(forecast_.graph(child.variant), division, forecast_.shape());
}

void Search::mutateHomes(Candidate& child) {
  Homes& homes = child.placement.homes;
  if (homes.empty()) return;
  const int64_t at = below(std::ssize(homes)), other = below(std::ssize(homes));
  switch (below(3)) {
    case 0: homes[at] = static_cast<int>(below(child.placement.division.teams)); break;
    case 1: std::swap(homes[at], homes[other]); break;
    default: homes[at] = homes[std::max<int64_t>(at - 1, 0)];  // It probably reads what that job wrote.
  }
}

void Search::repair(Candidate& child) const {
  const Graph& graph = forecast_.graph(child.variant);
  const CallShape& shape = forecast_.shape();
  Division& division = child.placement.division;
  division.members = static_cast<int>(std::min<int64_t>(division.members, graph.largestTeam()));
  division.teams = std::min(division.teams, shape.threads / division.members);
  division.tiles = std::min({division.tiles, mostTiles(graph, shape), kMostTilesPerTeam * division.teams});
  const int64_t natural = chunkOfTiles(graph, division.tiles, shape);
  division.chunk = std::min({graph.chunkFor(division.chunk), kLongestChunkFactor * natural,
                             std::max(shape.steps / graph.period * graph.period, natural)});
  const int64_t chunks = division.chunks(shape.steps);
  division.depth =
      std::min({division.depth, chunks, mayHoldAllChunks(graph) ? chunks : deepestRing(graph, division, shape.batch)});
}

void Search::breed() {
  const Candidate& first = parent();
  Candidate child = cross(first, parent());
  if (genes_ == Genes::All) repair(child);
  do {
    genes_ == Genes::All&& below(2) ? mutateDivision(child) : mutateHomes(child);
  } while (below(2));
  admit(std::move(child));
}

void Search::admit(Candidate candidate) {
  ++scored_;
  if (std::ranges::find(population_, candidate, &Scored::candidate) != population_.end()) return;
  const double time = timeOf(candidate);
  const auto cut = candidate.cut();
  const auto place = std::ranges::upper_bound(population_, time, {}, &Scored::time);
  if (place == population_.begin()) bestAt_ = scored_;
  population_.insert(place, {std::move(candidate), time});
  if (genes_ == Genes::All) {
    int alike = 0;
    const auto extra = std::ranges::find_if(
        population_, [&](const Scored& one) { return one.candidate.cut() == cut && ++alike > kMostOfOneCut; });
    if (extra != population_.end()) population_.erase(extra);
  }
  if (population_.size() > kPopulation) population_.pop_back();
}

void Search::rescore() {
  for (Scored& one : population_) one.time = timeOf(one.candidate);
  std::ranges::sort(population_, {}, &Scored::time);
}

}  // namespace rnnc::tasks

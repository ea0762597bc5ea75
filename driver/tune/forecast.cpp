#include "driver/tune/forecast.h"

#include <cmath>

namespace rnnc::tasks {

const std::vector<double>& Forecast::factorsFor(const Candidate& candidate) const {
  const Cut cut = candidate.cut();
  const auto octaves = [](double a, double b) { return std::abs(std::log2(a / b)); };
  const auto nearest = std::ranges::min_element(factors_, {}, [&](const auto& measured) {
    const Cut& other = measured.first;
    return std::tuple(octaves(cut.members, other.members), cut.variant != other.variant,
                      octaves(cut.tiles, other.tiles), octaves(cut.chunk, other.chunk));
  });
  return nearest == factors_.end() ? unmeasured_ : nearest->second;
}

Timing Forecast::predict(const Candidate& candidate) const {
  return simulate(graph(candidate.variant), candidate.placement, shape_, factorsFor(candidate));
}

void Forecast::learn(const Candidate& candidate, std::span<const double> taskTimes) {
  const std::vector<double> predicted = predict(candidate).tasks;
  const auto [own, isNew] = factors_.try_emplace(candidate.cut(), factorsFor(candidate));
  for (size_t job = 0; job < predicted.size(); ++job) {
    if (predicted[job] <= 0 || taskTimes[job] <= 0) continue;
    const double error = taskTimes[job] / predicted[job];
    if (isNew) {
      own->second[job] *= error;
      continue;
    }
    // Half of a change is believed, since it may be noise.
    for (auto& [cut, factors] : factors_) {
      if (cut.members == own->first.members) factors[job] *= std::sqrt(error);
    }
  }
}

}  // namespace rnnc::tasks

#include "runtime/tasks/tune/forecast.h"

#include <cmath>

namespace rnnc::tasks {

const std::vector<double>& Forecast::factorsFor(const Candidate& candidate) const {
  const auto [variant, members, tiles, chunk] = candidate.cut();
  const auto octaves = [](double a, double b) { return std::abs(std::log2(a / b)); };
  const auto nearest = std::ranges::min_element(factors_, {}, [&](const auto& measured) {
    const auto [itsVariant, itsMembers, itsTiles, itsChunk] = measured.first;
    return std::tuple(octaves(members, itsMembers), variant != itsVariant, octaves(tiles, itsTiles),
                      octaves(chunk, itsChunk));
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
    for (auto& [cut, factors] : factors_) factors[job] *= std::sqrt(error);
  }
}

}  // namespace rnnc::tasks

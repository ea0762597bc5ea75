#include "runtime/cpu/tasks/totals.h"

#include <functional>
#include <span>

#include "support/abi/float_mode.h"

namespace rnnc::tasks {

template <class Visit>
void Totals::forEachGradient(Visit visit) const {
  for (const Job& job : graph_.jobs) {
    for (const Gradient& gradient : job.gradients) {
      for (int64_t tile = 0; tile < tiles_; ++tile) {
        std::byte* const totals = memory_ + bytes(graph_, tile) + gradient.offset;
        visit(gradient, reinterpret_cast<const float*>(totals),
              std::span(reinterpret_cast<int64_t*>(totals + countsOffset(gradient.elements)), gradient.groups));
      }
    }
  }
}

Totals::Totals(const Graph& graph, int64_t tiles, void* memory)
    : graph_(graph), tiles_(tiles), memory_(static_cast<std::byte*>(memory)) {
  forEachGradient([](const Gradient&, const float*, std::span<int64_t> counts) { std::ranges::fill(counts, 0); });
}

void Totals::addTo(void* const* tensors) const {
  forEachGradient([&](const Gradient& gradient, const float* totals, std::span<int64_t> counts) {
    const int64_t width = gradient.elements / gradient.groups;
    for (int64_t group = 0; group < gradient.groups; ++group) {
      if (counts[group] < kAdditionsPerMove) continue;
      const FlushDenormals mode;
      float* const sum = static_cast<float*>(tensors[gradient.slot]) + group * width;
      std::transform(sum, sum + width, totals + group * width, sum, std::plus());
    }
  });
}

}  // namespace rnnc::tasks

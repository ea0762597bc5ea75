#include "driver/tune/trial.h"

#include <cstring>
#include <random>

#include "runtime/core/binding.h"
#include "support/trace.h"

namespace rnnc::tasks {
namespace {

constexpr int64_t kLeastNanoseconds = 3'000'000;

Buffer madeUpTensor(const TensorSpec& spec, const CallShape& shape, std::minstd_rand& random) {
  const size_t count = shapeOf(spec, shape.steps, shape.batch).elements();
  Buffer buffer = hostPlatform().allocate(count * elementBytes(dtypeOf(spec)));
  if (spec.isToken) {
    std::generate_n(static_cast<int64_t*>(buffer.get()), count,
                    [&] { return static_cast<int64_t>(random()) % std::max<int64_t>(spec.tokenLimit, 1); });
  } else {
    std::uniform_real_distribution<float> small(-0.05F, 0.05F);
    std::generate_n(static_cast<float*>(buffer.get()), count, [&] { return small(random); });
  }
  return buffer;
}

}  // namespace

Trial::Trial(std::vector<Program> variants, const CallShape& shape, std::vector<int64_t> lengths)
    : variants_(std::move(variants)), shape_(shape), lengths_(std::move(lengths)) {
  std::minstd_rand random;
  for (const TensorSpec& spec : variants_.front().signature().tensors) {
    tensors_.push_back(buffers_.emplace_back(madeUpTensor(spec, shape, random)).get());
  }
  for (const Program& variant : variants_) {
    packed_.push_back(hostPlatform().allocate(variant.executable().packedBytes(0)));
    variant.executable().pack(0, tensors_.data(), packed_.back().get(), {});
  }
}

void* Trial::scratchFor(const Graph& graph, const Division& division) {
  if (const int64_t bytes = scratchBytes(graph, division, shape_.steps, shape_.batch); bytes > scratchBytes_) {
    scratch_ = hostPlatform().allocate(bytes);
    scratchBytes_ = bytes;
    std::memset(scratch_.get(), 0, bytes);  // No candidate should pay for the first touch of a page.
  }
  return scratch_.get();
}

// A run of short calls settles on more members where that is quicker, and the default may owe its speed to them.
Timing Trial::measure(const Candidate& candidate, bool timesTasks) {
  const Division& division = candidate.placement.division;
  Division shared = division;
  shared.members = membersIfAwake(CpuExecutable::of(variants_[candidate.variant])->code().graph, division, shape_);
  Timing timing = measureDivided(candidate, division, timesTasks);
  if (!timesTasks && shared != division)
    timing.call = std::min(timing.call, measureDivided(candidate, shared, false).call);
  return timing;
}

Timing Trial::measureDivided(const Candidate& candidate, const Division& division, bool timesTasks) {
  const Code& code = CpuExecutable::of(variants_[candidate.variant])->code();
  void* const scratch = scratchFor(code.graph, division);
  const Call call{
      tensors_.data(), lengths_.empty() ? nullptr : lengths_.data(), shape_.steps, shape_.batch, shape_.threads, {}};
  std::vector<std::vector<double>> totals(division.teams, std::vector<double>(code.graph.size()));
  const Observer add = [&](const TaskRun& run) {
    if (run.worker % division.members == 0)
      totals[run.worker / division.members][run.task.job] += run.ended - run.began;
  };
  const Observer none;

  std::vector<double> times;
  for (const int64_t start = trace::now(); times.empty() || trace::now() - start < kLeastNanoseconds;) {
    const int64_t began = trace::now();
    run(code, division, candidate.placement.homes, call, packed_[candidate.variant].get(), scratch,
        timesTasks ? add : none, std::ssize(times) % 2);
    times.push_back(std::max<double>(trace::now() - began, 1));
  }
  std::ranges::sort(times);
  Timing timing{times[(times.size() - 1) / 2]};
  for (int job = 0; timesTasks && job < code.graph.size(); ++job) {
    double total = 0;
    for (const std::vector<double>& ofTeam : totals) total += ofTeam[job];
    timing.tasks.push_back(total / times.size() / division.tiles / division.chunks(code.graph.jobs[job], shape_.steps));
  }
  return timing;
}

}  // namespace rnnc::tasks

#include "runtime/cuda/launch_timer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/abi/plan.h"

namespace rnnc::cuda {
namespace {

/// Apart from Driver, since the header's name for it is one that the drivers before 12.8 lack.
class Clock : Library {
 public:
  Clock() : Library(driver()) {}

  int64_t nanoseconds(CUevent from, CUevent to) const {
    float milliseconds = 0;
    driver().check(elapsed_(&milliseconds, from, to), "time a launch");
    return std::llround(milliseconds * 1e6);
  }

 private:
  using Elapsed = decltype(&cuEventElapsedTime);
  const Elapsed elapsed_ = find<Elapsed>("cuEventElapsedTime");
};

}  // namespace

LaunchTimer::LaunchTimer(const Gpu& gpu, Stream caller) : gpu_(gpu), caller_(caller), origin_(mark(caller)) {
  gpu_.synchronize(caller_);
  originTime_ = trace::now();
}

LaunchTimer::Mark LaunchTimer::mark(Stream stream) const {
  Mark event = std::make_unique<Event>(gpu_, CU_EVENT_DEFAULT);
  event->record(stream);
  return event;
}

void LaunchTimer::begin(trace::Event event, Stream stream) { work_.push_back({std::move(event), mark(stream), {}}); }

void LaunchTimer::end(Stream stream) { work_.back().end = mark(stream); }

void LaunchTimer::finish() {
  static const Clock clock;
  gpu_.synchronize(caller_);
  // Times come as floats, so a late one is coarse. Each length is taken alone, and no work may begin too early.
  std::array<int64_t, plan::kMostStreams> busyUntil{};
  for (Work& work : work_) {
    trace::Event& event = work.event;
    event.begin =
        std::max(originTime_ + clock.nanoseconds(origin_->handle(), work.begin->handle()), busyUntil[event.track]);
    event.end = busyUntil[event.track] = event.begin + clock.nanoseconds(work.begin->handle(), work.end->handle());
    trace::record(std::move(event));
  }
}

}  // namespace rnnc::cuda

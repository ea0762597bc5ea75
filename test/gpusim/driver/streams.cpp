#include "test/gpusim/driver/streams.h"

namespace gpusim {
namespace {

Mark endOf(const std::shared_ptr<Stream>& stream) { return {stream, stream->completed + stream->tasks.size()}; }

}  // namespace

bool Mark::hasPassed() const { return !stream || stream->completed >= position; }

Mark StreamScheduler::enqueue(const std::shared_ptr<Stream>& stream, std::function<void()> work,
                              std::vector<Mark> after) {
  std::erase_if(busy_, [&](const auto& other) { return other == stream || other->tasks.empty(); });
  for (const auto& other : busy_) {
    if ((stream == legacy_ && other->isBlocking) || (other == legacy_ && stream->isBlocking))
      after.push_back(endOf(other));
  }
  busy_.push_back(stream);
  stream->tasks.push_back({std::move(after), std::move(work)});
  return endOf(stream);
}

Mark StreamScheduler::end(const std::shared_ptr<Stream>& stream) {
  for (const auto& other : busy_) {
    if (stream == legacy_ && other != legacy_ && other->isBlocking && !other->tasks.empty()) return enqueue(stream, {});
  }
  return endOf(stream);
}

void StreamScheduler::runUntil(const Mark& mark) {
  while (!mark.hasPassed()) {
    Stream& stream = *mark.stream;
    for (const Mark& earlier : stream.tasks.front().after) runUntil(earlier);
    const std::function<void()> work = std::move(stream.tasks.front().work);
    stream.tasks.pop_front();
    ++stream.completed;
    if (work) work();
  }
}

void StreamScheduler::runAll() {
  for (; !busy_.empty(); busy_.pop_back()) runUntil(endOf(busy_.back()));
}

void StreamScheduler::dropAll() {
  for (const auto& stream : busy_) {
    stream->completed += stream->tasks.size();
    stream->tasks.clear();
  }
  busy_.clear();
}

}  // namespace gpusim

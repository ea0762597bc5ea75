// Records a timeline of the whole process, for Chrome's trace viewer and Perfetto.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rnnc::trace {

/// The viewer's groups of tracks. A track is a worker on the CPU, and a stream on the GPU.
enum class Group { Host, Cpu, Gpu };

struct Event {
  Group group = Group::Host;
  int track = 0;
  std::string name;
  /// On the clock of now(). Events of one track may nest, but not overlap in part.
  int64_t begin = 0, end = 0;
  std::vector<std::pair<std::string, int64_t>> details = {};
};

/// Nanoseconds of the steady clock.
int64_t now();

/// One relaxed load. Ask before building an event.
bool isOn();

/// From any thread. Does nothing unless a recording is on.
void record(Event event);

/// Records its own lifetime on the host's track.
class Span {
 public:
  explicit Span(std::string_view name);
  Span(const Span&) = delete;
  ~Span();

 private:
  std::string name_;
  int64_t begin_ = 0;
};

/// While it lives, this thread's events go to that worker's tracks, though it runs calls of its own as their worker 0.
class Worker {
 public:
  explicit Worker(int number);
  Worker(const Worker&) = delete;
  ~Worker();

 private:
  int before_;
};

struct Timeline {
  std::vector<Event> events;
  /// The events past the most that a recording keeps.
  int64_t dropped = 0;
};

/// There is one recording at a time. Starting discards an earlier one.
void start();
Timeline stop();

/// The Trace Event Format's JSON object, with times counted from the first event.
std::string toJson(const Timeline& timeline);

}  // namespace rnnc::trace

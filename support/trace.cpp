#include "support/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <iterator>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

namespace rnnc::trace {
namespace {

// About 30 MB of JSON, which the viewers still open at once.
constexpr size_t kMostEvents = 200'000;

struct GroupNames {
  const char *group, *track;
};
constexpr std::array<GroupNames, 3> kNames = {{{"Host", "thread"}, {"CPU", "worker"}, {"GPU", "stream"}}};

std::atomic<bool> recording = false;
std::mutex mutex;
Timeline recorded;
thread_local int firstTrack = 0;

std::string jsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Exact, so that events which only touch do not overlap.
std::string microseconds(int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

}  // namespace

int64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

bool isOn() { return recording.load(std::memory_order_relaxed); }

void record(Event event) {
  if (!isOn()) return;
  event.track += firstTrack;
  const std::lock_guard lock(mutex);
  if (recorded.events.size() < kMostEvents) return recorded.events.push_back(std::move(event));
  ++recorded.dropped;
}

Span::Span(std::string_view name) {
  if (!isOn()) return;
  name_ = name;
  begin_ = now();
}

Span::~Span() {
  if (!name_.empty()) record({Group::Host, 0, std::move(name_), begin_, now()});
}

Worker::Worker(int number) : before_(std::exchange(firstTrack, number)) {}

Worker::~Worker() { firstTrack = before_; }

void start() {
  const std::lock_guard lock(mutex);
  recorded = {};
  recording = true;
}

Timeline stop() {
  const std::lock_guard lock(mutex);
  recording = false;
  return std::exchange(recorded, {});
}

std::string toJson(const Timeline& timeline) {
  const std::vector<Event>& events = timeline.events;
  const int64_t origin = events.empty() ? 0 : std::ranges::min_element(events, {}, &Event::begin)->begin;
  std::string json =
      fmt::format(R"({{"displayTimeUnit":"ns","otherData":{{"dropped_events":{}}},"traceEvents":[)", timeline.dropped);
  const auto out = std::back_inserter(json);
  const auto open = [&](char phase, int process, int track, std::string_view name) {
    fmt::format_to(out, R"({}{{"ph":"{}","pid":{},"tid":{},"name":{},)", json.ends_with('[') ? "\n" : ",\n", phase,
                   process, track, jsonString(name));
  };
  std::set<int> processes;
  std::set<std::pair<int, int>> tracks;
  for (const Event& event : events) {
    const GroupNames& names = kNames[static_cast<size_t>(event.group)];
    const int process = static_cast<int>(event.group) + 1;
    if (processes.insert(process).second) {
      open('M', process, 0, "process_name");
      fmt::format_to(out, R"("args":{{"name":"{}"}}}})", names.group);
    }
    if (tracks.emplace(process, event.track).second) {
      open('M', process, event.track, "thread_name");
      fmt::format_to(out, R"("args":{{"name":"{} {}"}}}})", names.track, event.track);
    }
    open('X', process, event.track, event.name);
    fmt::format_to(out, R"("ts":{},"dur":{},"args":{{)", microseconds(event.begin - origin),
                   microseconds(std::max<int64_t>(event.end - event.begin, 0)));
    for (const auto& [name, value] : event.details) {
      fmt::format_to(out, "{}{}:{}", json.ends_with('{') ? "" : ",", jsonString(name), value);
    }
    json += "}}";
  }
  return json + "\n]}\n";
}

}  // namespace rnnc::trace

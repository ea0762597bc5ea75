#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace gpusim {

struct Stream;

/// A point in a stream: the work that was in it when the mark was taken.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  bool hasPassed() const;
};

struct Stream {
  struct Task {
    std::vector<Mark> after;
    std::function<void()> work;
  };

  bool isBlocking = true;  // it synchronises with the legacy stream
  bool wasPolled = false;
  uint64_t completed = 0;
  std::deque<Task> tasks;
};

/// Runs work as late as it may: only when the host waits for it, or for something that depends on it.
class StreamScheduler {
 public:
  const std::shared_ptr<Stream>& legacy() const { return legacy_; }

  /// Returns the mark just after the new work, which may be empty.
  Mark enqueue(const std::shared_ptr<Stream>& stream, std::function<void()> work, std::vector<Mark> after = {});
  /// The mark that a synchronisation of the stream waits for.
  Mark end(const std::shared_ptr<Stream>& stream);
  void runUntil(const Mark& mark);
  /// The stream that got work last goes first, which shows a missing dependence between streams.
  void runAll();
  void dropAll();

 private:
  std::shared_ptr<Stream> legacy_ = std::make_shared<Stream>();
  std::vector<std::shared_ptr<Stream>> busy_;  // in the order in which they last got work
};

}  // namespace gpusim

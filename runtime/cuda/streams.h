// The streams on which a call lets its steps overlap.
#pragma once

#include <bitset>

#include "runtime/cuda/gpu.h"
#include "support/abi/plan.h"

namespace rnnc::cuda {

/// Borrows streams and events from the GPU's pool while a call is queued. They are forked from the caller's stream, so
/// they join its capture if it has one. The GPU's context must be current.
class CallStreams {
 public:
  CallStreams(const Gpu& gpu, Stream caller) : gpu_(gpu), caller_(caller) {}
  CallStreams(const CallStreams&) = delete;
  CallStreams& operator=(const CallStreams&) = delete;
  /// Joins what a failure left forked, so that the caller's stream still stands for all the work on its memory.
  ~CallStreams();

  /// Without this, or if the pool has none to spare, every number means the caller's stream and events do nothing.
  void fork(int streams, int events);

  Stream current() const { return at(number_); }
  int number() const { return number_; }

  void use(int number);
  void record(int event);
  void wait(int event) const;
  /// Makes the caller's stream wait for the others.
  void join();

 private:
  struct Set;
  class Pool;

  Stream at(int number) const;
  void follow(Stream stream, Stream earlier) const;

  const Gpu& gpu_;
  Stream caller_;
  Set* set_ = nullptr;
  int number_ = 0, forked_ = 1;
  /// Any other event may be of another call, or of a capture that has ended.
  std::bitset<plan::kMostEvents> recorded_;
};

}  // namespace rnnc::cuda

// Follows a plan. It knows nothing of CUDA: launches and products go to a Sink.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/core/executable.h"
#include "support/abi/plan.h"

namespace rnnc::plan {

class Sink;

/// A loop that is about to run its `replay` number of times.
class Replay {
 public:
  virtual ~Replay() = default;
  /// Counts the loops of one routine that have a `replay`, from 0.
  virtual size_t index() const = 0;
  /// Sends the loop's steps to `sink`. It may be called more than once.
  virtual void evaluate(Sink& sink) const = 0;
};

/// Receives the steps that do work. Their operands have been evaluated; the step has the rest.
class Sink {
 public:
  virtual ~Sink() = default;
  /// `kernel` indexes ResolvedPlan::kernels. `blocks`, `rows` and `bytes` are at least 1.
  virtual void launch(const Launch& step, size_t kernel, int64_t blocks, std::span<void*> argumentAddresses) = 0;
  virtual void gemm(const Gemm& step, int64_t rows, int64_t input, int64_t weights, int64_t result) = 0;
  virtual void clear(int64_t address, int64_t bytes) = 0;
  virtual void replay(const Replay& loop) { loop.evaluate(*this); }

  /// A sink that ignores these keeps every step in order, which is always right.
  virtual void useStream(int /*number*/) {}
  virtual void record(int /*event*/) {}
  virtual void wait(int /*event*/) {}
};

/// A routine whose names and numbers have become indices into one array of values. It refers to the plan's steps.
class ResolvedRoutine {
 public:
  /// Which variables exist at its start.
  enum class Kind { Measure, Prepare, Run };

  /// Adds the kernels that it launches to `kernels`, if they are new.
  ResolvedRoutine(const Routine& routine, Kind kind, const Signature& signature, std::vector<std::string>& kernels);

  struct Measures {
    int64_t scratchBytes;
    bool overlaps;
  };

  /// Evaluates a Measure routine.
  Measures measure(int64_t steps, int64_t batch) const;
  void execute(const Call& call, const void* packed, void* scratch, int multiprocessors, Sink& sink) const;

  struct KernelUse {
    size_t kernel;
    const Launch* step;
  };

  std::span<const KernelUse> kernelUses() const { return kernelUses_; }
  bool hasProducts() const { return hasProducts_; }
  size_t replayCount() const { return replayCount_; }
  /// One more than the highest number that it names, the caller's stream included.
  int streamCount() const { return streamCount_; }
  int eventCount() const { return eventCount_; }

 private:
  class Resolver;
  class Evaluator;

  struct Instruction {
    const Step* step;
    /// Of a Compute: result, left, right. Launch: blocks, arguments. Gemm: rows, input, weights, result. Loop:
    /// counter, begin, end, step. Clear: address, bytes.
    std::vector<size_t> operands;
    /// Of a Launch: its kernel. Of a Loop: its Replay::index.
    size_t index = 0;
    std::vector<Instruction> body = {};
  };

  std::vector<Instruction> instructions_;
  std::vector<int64_t> initialValues_;
  std::vector<KernelUse> kernelUses_;
  bool hasProducts_ = false;
  size_t replayCount_ = 0;
  int streamCount_ = 1, eventCount_ = 0;
  size_t tensorCount_;
  /// Where a Measure routine's results are.
  size_t scratchBytes_ = 0, overlaps_ = 0;
};

struct ResolvedVariant {
  size_t packing;
  ResolvedRoutine measure, run;
};

/// `prepares` and `variants` are in the order of the plan, which must outlive this.
struct ResolvedPlan {
  std::vector<std::string> kernels;
  std::vector<ResolvedRoutine> prepares;
  std::vector<ResolvedVariant> variants;
};

/// Throws for a variable or a packing that is not defined.
ResolvedPlan resolve(const Plan& plan);

}  // namespace rnnc::plan

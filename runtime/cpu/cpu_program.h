// A program of code that the CPU back end generated.
#pragma once

#include "runtime/cpu/tasks/scheduler.h"

namespace rnnc::tasks {

struct Placement {
  Division division;
  /// Empty to place by the critical path.
  Homes homes = {};

  friend bool operator==(const Placement&, const Placement&) = default;
};

/// May choose a call's placement in the scheduler's stead; null leaves it to the scheduler. The result must last.
using Placer = std::function<const Placement*(const CallShape&)>;

class CpuExecutable final : public Executable {
 public:
  /// `placer` may be empty. `keepAlive` owns the code.
  CpuExecutable(Signature signature, Precision precision, Code code, Placer placer, std::shared_ptr<void> keepAlive);

  /// Null for a program of another kind.
  static const CpuExecutable* of(const Program& program) {
    return dynamic_cast<const CpuExecutable*>(&program.executable());
  }

  const Code& code() const { return code_; }
  const Placement* placed(const CallShape& shape) const { return placer_ ? placer_(shape) : nullptr; }
  Division divisionOf(const CallShape& shape) const;

  int64_t packedBytes(size_t) const override { return code_.entryPoints.packedBytes(); }
  void pack(size_t, void* const* tensors, void* packed, Stream) const override;
  Needs needs(int64_t steps, int64_t batch, int threads) const override;
  void run(const Call& call, const void* packed, void* scratch) const override;

 private:
  Code code_;
  Placer placer_;
  std::shared_ptr<void> keepAlive_;
};

}  // namespace rnnc::tasks

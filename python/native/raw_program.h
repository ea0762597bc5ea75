// The layer below rnnc.torch: calls on memory, and a stream, that another framework owns.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/core/late_checks.h"

namespace rnnc::python {

using Address = uintptr_t;

/// A dense tensor in the program's memory, with its shape. It holds f32, or i64 if it is tokens or lengths.
using RawTensor = std::pair<Address, std::vector<int64_t>>;
using RawTensors = std::vector<std::optional<RawTensor>>;

/// What a call needs besides its tensors.
struct RawCall {
  int64_t steps = 0, batch = 0;
  std::optional<RawTensor> lengths;
  /// savedFloats() floats, which forward() fills and backward() reads.
  Address saved = 0;
  /// workspaceBytes() bytes, at any address. The stream is done with them when it is done with the call. With 0, a
  /// forward call on the host allocates them itself.
  Address workspace = 0;
  int threads = 1;
  Address stream = 0;
};

/// Keeps no weights: each call packs them anew. No call waits for a GPU. Any number of threads may use one at once.
///
/// The model's *arguments* are its params, then its inputs and statics, then its states. Its *results* are its outputs,
/// then its states. Within each group the order is the signature's.
class RawProgram {
 public:
  explicit RawProgram(Program program);

  /// What forward() saves is at most (the sum of floats * ceil(T / period) + perSequence) * B + padding floats.
  struct SavedFloats {
    /// The floats of a row, by its period.
    std::map<int64_t, int64_t> perRow;
    int64_t perSequence = 0, padding = 0;
  };
  SavedFloats savedFloats() const;
  int64_t workspaceBytes(bool backward, int64_t steps, int64_t batch, int threads) const;

  /// Initial states may be null. Checks the shapes, and the lengths and tokens: those on a GPU, in a later call.
  void forward(const RawCall& call, const RawTensors& arguments, const std::vector<Address>& results);
  /// `seeds` has the gradient by each result, null for those compiled as unused. `gradients` has a place for that by
  /// each argument, null for those compiled as frozen. Initial states are not read.
  void backward(const RawCall& call, const RawTensors& arguments, const RawTensors& seeds,
                const RawTensors& gradients) const;

 private:
  /// Where backward() finds one tensor of its signature: an index in one of its lists.
  struct Link {
    enum class From { Argument, Saved, Seed, Gradient } from;
    size_t index;
    /// For a state's gradient, the index of its seed too.
    size_t seed = 0;
  };

  Link linkOf(const TensorSpec& spec) const;
  std::vector<void*> savedAddresses(const RawCall& call) const;
  void checkShapes(const RawCall& call, const RawTensors& arguments) const;
  void checkIntegers(const Call& call);

  Program program_;
  /// Indices in the forward signature.
  std::vector<size_t> arguments_, results_, saved_;
  std::vector<Link> links_;
  std::mutex lateChecksMutex_;
  LateChecks lateChecks_;
};

}  // namespace rnnc::python

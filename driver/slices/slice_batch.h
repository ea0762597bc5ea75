// Some windows of a call, laid side by side as the rows of one batch: row i * B + b is sequence b in the i-th window.
#pragma once

#include <optional>
#include <span>

#include "driver/slices/slices.h"
#include "runtime/core/executable.h"
#include "support/abi/specs.h"

namespace rnnc::slices {

using Floats = std::vector<float>;

class SliceBatch {
 public:
  struct Tensor {
    const TensorSpec* spec = nullptr;
    /// `staged` is null for a param.
    std::byte *caller = nullptr, *staged = nullptr;
    size_t rowBytes = 0;
    End end = End::Last;
    /// Of a per-sequence result: [B, N], as far as it is known.
    Floats result;

    int64_t width() const { return static_cast<int64_t>(rowBytes / elementBytes(dtypeOf(*spec))); }
  };

  /// Only lays out the memory, so `call` needs no tensors and `scratch` may be null until start().
  SliceBatch(const Executable& model, const Plan& plan, const Cut& cut, const Call& call, void* scratch);

  int64_t scratchBytes() const { return static_cast<int64_t>(bytes_); }
  const Cut& cut() const { return cut_; }
  int64_t sequences() const { return call_.batch; }
  int64_t lengthOf(int64_t sequence) const { return lengths_[sequence]; }
  int64_t stepsOf(int64_t window) const;
  Tensor& tensor(const std::string& name) { return tensors_.at(name); }

  /// Reads the lengths, and gives each slice the statics. `packed` holds the weights for the whole call.
  /// False if a length is out of range.
  bool start(const void* packed);
  /// Makes these windows the batch. A GPU's first batch has one for each slice, which leaves no input unwritten.
  void choose(std::span<const int64_t> windows);
  /// Runs the model on the batch, hands its per-step outputs to the caller, and notes its per-sequence results.
  void run();
  /// Hands those to the caller. Until then its states hold their initial values.
  void finish();

  /// Of a per-sequence tensor: the caller's rows, and those of the batch. Tokens become floats, as in the model.
  Floats callersRows(const Tensor& tensor) const { return readRows(tensor, tensor.caller, call_.batch); }
  Floats stagedRows(const Tensor& tensor) const { return readRows(tensor, tensor.staged, rows()); }
  void stage(const Tensor& tensor, const Floats& rows) const { writeRows(tensor, tensor.staged, rows); }

 private:
  /// Some of the batch's windows, whose steps are staged by themselves and run by one call.
  struct Group {
    size_t index, first, windows;
  };

  void makeRoomFor(int64_t steps, int64_t rows);
  void makeRoomForGroups(size_t windows);
  std::byte* take(size_t bytes);

  int64_t rows() const { return std::ssize(windows_) * call_.batch; }
  /// One window alone needs no copy of its steps.
  bool runsInPlace() const { return windows_.size() == 1; }
  int64_t windowWith(End end, int64_t sequence) const;
  const void* packedFor(const Call& call);
  size_t groupsFor(size_t windows) const;
  void run(const Group& group);
  std::byte* addressOf(const Tensor& tensor, const Group& group) const;
  void copySteps(const Group& group, Role role) const;
  void spread(const Tensor& input) const;
  void collect(Tensor& tensor) const;
  Floats readRows(const Tensor& tensor, const void* from, int64_t rows) const;
  void writeRows(const Tensor& tensor, void* to, const Floats& rows) const;

  template <class Element>
  std::vector<Element> read(const void* from, size_t count) const {
    std::vector<Element> values(count);
    platform_.copy(values.data(), Memory::Host, from, platform_.memory(), count * sizeof(Element), call_.stream);
    platform_.synchronize(call_.stream);
    return values;
  }

  /// CUDA has read pageable memory by the time that it returns.
  template <class Element>
  void write(void* to, std::span<Element> values) const {
    platform_.copy(to, platform_.memory(), values.data(), Memory::Host, values.size_bytes(), call_.stream);
  }

  const Executable& model_;
  const Platform& platform_;
  Cut cut_;
  Call call_;
  std::map<std::string, Tensor> tensors_;
  std::vector<int64_t> lengths_, windows_;
  size_t groups_ = 1;
  bool isRagged_ = false;

  uintptr_t scratch_;
  size_t bytes_ = 0, mostGroups_ = 1, groupScratchBytes_ = 0;
  int64_t programScratchBytes_ = 0, sparePackedBytes_ = 0;
  std::byte *rowLengths_, *programScratch_;

  const void* packed_ = nullptr;
  size_t packing_;
  /// Weights in any other arrangement are packed when they are needed, which costs little beside a long sequence.
  std::byte* sparePacked_;
  std::optional<size_t> spareHolds_;
};

/// It ends with SliceBatch::finish().
SliceReport runFromGuesses(SliceBatch& batch, const Executable& model, int threads);

}  // namespace rnnc::slices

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
    /// `caller` is null for what only the stages know, and `staged` for a param. A gradient's holds its first value.
    std::byte *caller = nullptr, *staged = nullptr;
    size_t rowBytes = 0;
    std::optional<End> end;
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
  void gather(std::span<const int64_t> windows);
  /// Runs the model, or a stage of it, on the batch.
  void run(const Executable& program);
  /// Hands the batch's per-step outputs to the caller, and notes its per-sequence results.
  void scatter();
  /// Hands those to the caller. Until then its states hold their initial values.
  void finish();
  /// A run adds straight to the caller's gradients, so these let a call begin again.
  void keepGradients() const { copyGradients(true); }
  void restoreGradients() const { copyGradients(false); }

  /// Of a per-sequence tensor: the caller's rows, and those of the batch. Tokens become floats, as in the model.
  Floats callersRows(const Tensor& tensor) const { return readRows(tensor, tensor.caller, call_.batch); }
  Floats stagedRows(const Tensor& tensor) const { return readRows(tensor, tensor.staged, rows()); }
  void stage(const Tensor& tensor, const Floats& rows) const { writeRows(tensor, tensor.staged, rows); }

 private:
  /// Some of the batch's windows, whose steps are staged by themselves and run by one call.
  struct Group {
    size_t index, first, windows;
  };

  void addTensors(const Signature& signature);
  void makeRoomFor(const Executable& program, int64_t steps, int64_t rows);
  void makeRoomForGroups(size_t windows);
  std::byte* take(size_t bytes);

  int64_t rows() const { return std::ssize(windows_) * call_.batch; }
  /// One window alone needs no copy of its steps.
  bool runsInPlace() const { return windows_.size() == 1; }
  int64_t windowWith(End end, int64_t sequence) const;
  bool isWholeCallsPacking(const Executable& program, size_t packing) const;
  const void* packedFor(const Executable& program, const Call& call);
  size_t groupsFor(size_t windows) const;
  template <class Work>
  void forEachGroup(const Work& work) const;
  std::byte* addressOf(const Tensor& tensor, const Group& group) const;
  void copySteps(Role role) const;
  void copyGradients(bool aside) const;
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
  const Plan& plan_;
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
  std::pair<const Executable*, size_t> spareHolds_ = {};
};

/// Both end with SliceBatch::finish().
SliceReport runFromGuesses(SliceBatch& batch, const Executable& model, int threads);
/// Or gives up, with the caller's tensors as they were, and says why the call must run serially.
SliceReport runExactly(SliceBatch& batch, const Plan& plan);

}  // namespace rnnc::slices

#include "driver/slices/slice_batch.h"

#include <algorithm>

#include "runtime/core/binding.h"
#include "runtime/cpu/tasks/workers.h"
#include "support/interrupts.h"
#include "support/trace.h"

namespace rnnc::slices {
namespace {

// With fewer, the threads' shares would be too uneven.
constexpr size_t kLeastWindowsPerGroup = 4;

}  // namespace

SliceBatch::SliceBatch(const Executable& model, const Plan& plan, const Cut& cut, const Call& call, void* scratch)
    : model_(model),
      platform_(model.platform()),
      cut_(cut),
      call_(call),
      scratch_(reinterpret_cast<uintptr_t>(scratch)),
      packing_(model.needs(call.steps, call.batch, call.threads).packing) {
  for (const TensorSpec& spec : model.signature().tensors) {
    Tensor& tensor = tensors_[spec.name];
    tensor.spec = &spec;
    if (hasFixedShape(spec)) continue;
    tensor.rowBytes = widthOf(spec) * elementBytes(dtypeOf(spec));
    tensor.staged = take((spec.perStep ? cut.windowSteps : 1) * cut.slices * call.batch * tensor.rowBytes);
    if (const auto end = plan.ends.find(spec.name); end != plan.ends.end()) tensor.end = end->second;
  }
  for (int64_t count = 1; count <= cut.slices; ++count) {
    makeRoomFor(cut.windowSteps, count * call.batch);
    makeRoomForGroups(count);
  }
  makeRoomFor(stepsOf(cut.windows - 1), call.batch);
  rowLengths_ = take(cut.slices * call.batch * sizeof(int64_t));
  sparePacked_ = take(sparePackedBytes_);
  programScratch_ = take(std::max<size_t>(programScratchBytes_, mostGroups_ * groupScratchBytes_));
}

std::byte* SliceBatch::take(size_t bytes) {
  return reinterpret_cast<std::byte*>(scratch_ + std::exchange(bytes_, bytes_ + alignBuffer(bytes)));
}

void SliceBatch::makeRoomFor(int64_t steps, int64_t rows) {
  const Needs needs = model_.needs(steps, rows, call_.threads);
  programScratchBytes_ = std::max(programScratchBytes_, needs.scratchBytes);
  if (needs.packing != packing_) sparePackedBytes_ = std::max(sparePackedBytes_, model_.packedBytes(needs.packing));
}

void SliceBatch::makeRoomForGroups(size_t windows) {
  const size_t groups = groupsFor(windows);
  if (groups == 1) return;
  for (const size_t each : {windows / groups, windows / groups + 1}) {
    const size_t bytes = model_.needs(cut_.windowSteps, each * call_.batch, 1).scratchBytes;
    groupScratchBytes_ = std::max(groupScratchBytes_, alignBuffer(bytes));
  }
  mostGroups_ = std::max(mostGroups_, groups);
}

int64_t SliceBatch::stepsOf(int64_t window) const {
  return std::min(cut_.windowSteps, call_.steps - window * cut_.windowSteps);
}

int64_t SliceBatch::windowWith(End end, int64_t sequence) const {
  return end == End::First ? 0 : std::max<int64_t>(lengths_[sequence] - 1, 0) / cut_.windowSteps;
}

bool SliceBatch::start(const void* packed) {
  packed_ = packed;
  lengths_ = call_.lengths ? read<int64_t>(call_.lengths, call_.batch) : std::vector(call_.batch, call_.steps);
  // Lengths on a GPU are checked only after the call.
  if (std::ranges::any_of(lengths_, [&](int64_t length) { return length < 0 || length > call_.steps; })) return false;

  const std::vector<TensorSpec>& specs = model_.signature().tensors;
  for (size_t i = 0; i < specs.size(); ++i) {
    Tensor& one = tensor(specs[i].name);
    one.caller = static_cast<std::byte*>(call_.tensors[i]);
    if (specs[i].role == Role::Static) spread(one);
    if (specs[i].role == Role::Input) {  // Nothing else writes the padding after a short last window.
      const size_t stepBytes = cut_.slices * call_.batch * one.rowBytes, last = stepsOf(cut_.windows - 1);
      platform_.fill(one.staged + last * stepBytes, DType::F32, 0,
                     (cut_.windowSteps - last) * stepBytes / sizeof(float), call_.stream);
    }
    if (isResult(specs[i]) && !specs[i].perStep) one.result.resize(call_.batch * one.width());
  }
  return true;
}

void SliceBatch::spread(const Tensor& input) const {
  const size_t bytes = call_.batch * input.rowBytes;
  for (int64_t slice = 0; slice < cut_.slices; ++slice) {
    platform_.copy(input.staged + slice * bytes, platform_.memory(), input.caller, platform_.memory(), bytes,
                   call_.stream);
  }
}

void SliceBatch::choose(std::span<const int64_t> windows) {
  windows_.assign(windows.begin(), windows.end());
  groups_ = groupsFor(windows.size());
  std::vector<int64_t> lengths;
  for (const int64_t window : windows) {
    for (const int64_t length : lengths_) {
      lengths.push_back(std::clamp<int64_t>(length - window * cut_.windowSteps, 0, cut_.windowSteps));
    }
  }
  isRagged_ = std::ranges::min(lengths) < cut_.windowSteps;
  if (isRagged_) write(rowLengths_, std::span(lengths));
}

/// Threads that share a step's memory slow each other, so with enough windows each has a batch of its own.
size_t SliceBatch::groupsFor(size_t windows) const {
  const size_t workers = model_.needs(cut_.windowSteps, windows * call_.batch, call_.threads).workers;
  return windows >= kLeastWindowsPerGroup * workers ? workers : 1;
}

std::byte* SliceBatch::addressOf(const Tensor& tensor, const Group& group) const {
  if (hasFixedShape(*tensor.spec)) return tensor.caller;
  const size_t windowBytes = (tensor.spec->perStep ? cut_.windowSteps : 1) * call_.batch * tensor.rowBytes;
  if (tensor.spec->perStep && runsInPlace()) return tensor.caller + windows_.front() * windowBytes;
  return tensor.staged + group.first * windowBytes;
}

void SliceBatch::copySteps(const Group& group, Role role) const {
  if (runsInPlace()) return;
  for (const auto& [name, one] : tensors_) {
    if (one.spec->role != role || !one.spec->perStep) continue;
    const size_t bytes = call_.batch * one.rowBytes, pitch = group.windows * bytes;
    for (size_t i = 0; i < group.windows; ++i) {
      const size_t window = windows_[group.first + i], steps = stepsOf(window);
      std::byte *theirs = one.caller + window * cut_.windowSteps * bytes, *ours = addressOf(one, group) + i * bytes;
      platform_.copyRows(role == Role::Input ? RowCopy{ours, pitch, theirs, bytes, bytes, steps}
                                             : RowCopy{theirs, bytes, ours, pitch, bytes, steps},
                         call_.stream);
    }
  }
}

void SliceBatch::run(const Group& group) {
  std::vector<void*> addresses;
  for (const TensorSpec& spec : model_.signature().tensors) addresses.push_back(addressOf(tensor(spec.name), group));
  Call call = call_;
  call.tensors = addresses.data();
  call.lengths = isRagged_ ? reinterpret_cast<const int64_t*>(rowLengths_) + group.first * call_.batch : nullptr;
  call.steps = runsInPlace() ? stepsOf(windows_.front()) : cut_.windowSteps;
  call.batch = group.windows * call_.batch;
  if (groups_ > 1) call.threads = 1;
  copySteps(group, Role::Input);
  model_.run(call, packedFor(call), programScratch_ + group.index * groupScratchBytes_);
  copySteps(group, Role::Output);
}

/// A CPU's model has one packing, so several groups never pack.
const void* SliceBatch::packedFor(const Call& call) {
  const size_t packing = model_.needs(call.steps, call.batch, call.threads).packing;
  if (packing == packing_) return packed_;
  if (std::exchange(spareHolds_, packing) != packing) model_.pack(packing, call.tensors, sparePacked_, call.stream);
  return sparePacked_;
}

void SliceBatch::run() {
  const auto workOn = [&](size_t group) {
    const trace::Worker tracks(static_cast<int>(group));
    const size_t first = group * windows_.size() / groups_;
    run({group, first, (group + 1) * windows_.size() / groups_ - first});
  };
  if (groups_ == 1) {
    workOn(0);  // A GPU's work may throw, which no team allows.
  } else {
    const Interruptible notInATeam(nullptr);
    tasks::runWorkers(call_, static_cast<int>(groups_), workOn);
  }
  for (auto& [name, one] : tensors_) {
    if (!one.result.empty()) collect(one);
  }
}

void SliceBatch::collect(Tensor& tensor) const {
  Floats staged;
  const int64_t width = tensor.width();
  for (int64_t row = 0; row < rows(); ++row) {
    const int64_t b = row % call_.batch;
    if (windowWith(tensor.end, b) != windows_[row / call_.batch]) continue;
    if (staged.empty()) staged = stagedRows(tensor);
    std::copy_n(&staged[row * width], width, &tensor.result[b * width]);
  }
}

void SliceBatch::finish() {
  for (const auto& [name, one] : tensors_) writeRows(one, one.caller, one.result);
}

Floats SliceBatch::readRows(const Tensor& tensor, const void* from, int64_t rows) const {
  if (!tensor.spec->isToken) return read<float>(from, rows * tensor.width());
  const std::vector<int64_t> tokens = read<int64_t>(from, rows * tensor.width());
  Floats values(tokens.size());
  // One from a GPU is checked only later, and may be anything.
  std::ranges::transform(tokens, values.begin(), [](int64_t token) {
    return static_cast<float>(std::clamp<int64_t>(token, INT32_MIN, INT32_MAX));
  });
  return values;
}

void SliceBatch::writeRows(const Tensor& tensor, void* to, const Floats& rows) const {
  if (!tensor.spec->isToken) return write(to, std::span(rows));
  const std::vector<int64_t> tokens(rows.begin(), rows.end());
  write(to, std::span(tokens));
}

}  // namespace rnnc::slices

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
      plan_(plan),
      cut_(cut),
      call_(call),
      scratch_(reinterpret_cast<uintptr_t>(scratch)),
      packing_(model.needs(call.steps, call.batch, call.threads).packing) {
  addTensors(model.signature());
  for (const Program& stage : plan.stages) {
    addTensors(stage.signature());
    makeRoomFor(stage.executable(), cut.windowSteps, cut.slices * call.batch);
  }
  if (plan.method == Method::Guess) {
    for (int64_t count = 1; count <= cut.slices; ++count) {
      makeRoomFor(model, cut.windowSteps, count * call.batch);
      makeRoomForGroups(count);
    }
    makeRoomFor(model, stepsOf(cut.windows - 1), call.batch);
  }
  rowLengths_ = take(cut.slices * call.batch * sizeof(int64_t));
  sparePacked_ = take(sparePackedBytes_);
  programScratch_ = take(std::max<size_t>(programScratchBytes_, mostGroups_ * groupScratchBytes_));
}

std::byte* SliceBatch::take(size_t bytes) {
  return reinterpret_cast<std::byte*>(scratch_ + std::exchange(bytes_, bytes_ + alignBuffer(bytes)));
}

void SliceBatch::addTensors(const Signature& signature) {
  for (const TensorSpec& spec : signature.tensors) {
    Tensor& tensor = tensors_[spec.name];
    if (tensor.spec) continue;
    tensor.spec = &spec;
    if (spec.role == Role::Gradient) tensor.staged = take(Shape(spec.shape).elements() * sizeof(float));
    if (hasFixedShape(spec)) continue;
    tensor.rowBytes = widthOf(spec) * elementBytes(dtypeOf(spec));
    tensor.staged = take((spec.perStep ? cut_.windowSteps : 1) * cut_.slices * call_.batch * tensor.rowBytes);
    if (const auto end = plan_.ends.find(spec.name); end != plan_.ends.end()) tensor.end = end->second;
  }
}

bool SliceBatch::isWholeCallsPacking(const Executable& program, size_t packing) const {
  return &program == &model_ && packing == packing_;
}

void SliceBatch::makeRoomFor(const Executable& program, int64_t steps, int64_t rows) {
  const Needs needs = program.needs(steps, rows, call_.threads);
  programScratchBytes_ = std::max(programScratchBytes_, needs.scratchBytes);
  if (isWholeCallsPacking(program, needs.packing)) return;
  sparePackedBytes_ = std::max(sparePackedBytes_, program.packedBytes(needs.packing));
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
    const bool isKept = specs[i].role == Role::Output ? !specs[i].perStep : specs[i].role == Role::State && one.end;
    if (isKept) one.result.resize(call_.batch * one.width());
  }
  return true;
}

void SliceBatch::copyGradients(bool aside) const {
  for (const auto& [name, one] : tensors_) {
    if (one.spec->role != Role::Gradient || !one.caller) continue;
    platform_.copy(aside ? one.staged : one.caller, platform_.memory(), aside ? one.caller : one.staged,
                   platform_.memory(), Shape(one.spec->shape).elements() * sizeof(float), call_.stream);
  }
}

/// A seed goes only to the slice that gave its output. Only exact plans have seeds, so a slice is a window there.
void SliceBatch::spread(const Tensor& input) const {
  const size_t bytes = call_.batch * input.rowBytes;
  if (!input.end) {
    for (int64_t slice = 0; slice < cut_.slices; ++slice) {
      platform_.copy(input.staged + slice * bytes, platform_.memory(), input.caller, platform_.memory(), bytes,
                     call_.stream);
    }
    return;
  }
  const Floats given = callersRows(input);
  Floats rows(cut_.slices * given.size());
  for (int64_t b = 0; b < call_.batch; ++b) {
    const int64_t row = windowWith(*input.end, b) * call_.batch + b;
    std::copy_n(&given[b * input.width()], input.width(), &rows[row * input.width()]);
  }
  stage(input, rows);
}

void SliceBatch::gather(std::span<const int64_t> windows) {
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
  copySteps(Role::Input);
}

/// Threads that share a step's memory slow each other, so with enough windows each has a batch of its own. Exact stages
/// do not, since they add to gradients.
size_t SliceBatch::groupsFor(size_t windows) const {
  if (plan_.method != Method::Guess) return 1;
  const size_t workers = model_.needs(cut_.windowSteps, windows * call_.batch, call_.threads).workers;
  return windows >= kLeastWindowsPerGroup * workers ? workers : 1;
}

template <class Work>
void SliceBatch::forEachGroup(const Work& work) const {
  const auto workOn = [&](size_t group) {
    const trace::Worker tracks(static_cast<int>(group));
    const size_t first = group * windows_.size() / groups_;
    work(Group{group, first, (group + 1) * windows_.size() / groups_ - first});
  };
  if (groups_ == 1) return workOn(0);  // A GPU's work may throw, which no team allows.
  const Interruptible notInATeam(nullptr);
  tasks::runWorkers(call_, static_cast<int>(groups_), workOn);
}

std::byte* SliceBatch::addressOf(const Tensor& tensor, const Group& group) const {
  if (hasFixedShape(*tensor.spec)) return tensor.caller;
  const size_t windowBytes = (tensor.spec->perStep ? cut_.windowSteps : 1) * call_.batch * tensor.rowBytes;
  if (tensor.spec->perStep && runsInPlace()) return tensor.caller + windows_.front() * windowBytes;
  return tensor.staged + group.first * windowBytes;
}

void SliceBatch::copySteps(Role role) const {
  if (runsInPlace()) return;
  forEachGroup([&](const Group& group) {
    for (const auto& [name, one] : tensors_) {
      if (one.spec->role != role || !one.spec->perStep || !one.caller) continue;
      const size_t bytes = call_.batch * one.rowBytes, pitch = group.windows * bytes;
      for (size_t i = 0; i < group.windows; ++i) {
        const size_t window = windows_[group.first + i], steps = stepsOf(window);
        std::byte *theirs = one.caller + window * cut_.windowSteps * bytes, *ours = addressOf(one, group) + i * bytes;
        platform_.copyRows(role == Role::Input ? RowCopy{ours, pitch, theirs, bytes, bytes, steps}
                                               : RowCopy{theirs, bytes, ours, pitch, bytes, steps},
                           call_.stream);
      }
    }
  });
}

void SliceBatch::run(const Executable& program) {
  forEachGroup([&](const Group& group) {
    std::vector<void*> addresses;
    for (const TensorSpec& spec : program.signature().tensors) addresses.push_back(addressOf(tensor(spec.name), group));
    Call call = call_;
    call.tensors = addresses.data();
    call.lengths = isRagged_ ? reinterpret_cast<const int64_t*>(rowLengths_) + group.first * call_.batch : nullptr;
    call.steps = runsInPlace() ? stepsOf(windows_.front()) : cut_.windowSteps;
    call.batch = group.windows * call_.batch;
    if (groups_ > 1) call.threads = 1;
    program.run(call, packedFor(program, call), programScratch_ + group.index * groupScratchBytes_);
  });
}

/// A CPU's model has one packing, so several groups never pack.
const void* SliceBatch::packedFor(const Executable& program, const Call& call) {
  const size_t packing = program.needs(call.steps, call.batch, call.threads).packing;
  if (isWholeCallsPacking(program, packing)) return packed_;
  if (const std::pair wanted(&program, packing); std::exchange(spareHolds_, wanted) != wanted) {
    program.pack(packing, call.tensors, sparePacked_, call.stream);
  }
  return sparePacked_;
}

void SliceBatch::scatter() {
  copySteps(Role::Output);
  for (auto& [name, one] : tensors_) {
    if (!one.result.empty()) collect(one);
  }
}

void SliceBatch::collect(Tensor& tensor) const {
  Floats staged;
  // There may be thousands of slices to add up.
  std::vector<double> results(tensor.result.begin(), tensor.result.end());
  const int64_t width = tensor.width();
  for (int64_t row = 0; row < rows(); ++row) {
    const int64_t b = row % call_.batch;
    if (tensor.end && windowWith(*tensor.end, b) != windows_[row / call_.batch]) continue;
    if (staged.empty()) staged = stagedRows(tensor);
    for (int64_t i = 0; i < width; ++i) {
      double& result = results[b * width + i];
      result = tensor.end ? staged[row * width + i] : result + staged[row * width + i];
    }
  }
  tensor.result.assign(results.begin(), results.end());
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

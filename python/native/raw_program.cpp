#include "python/native/raw_program.h"

#include <sys/mman.h>

#include <algorithm>

#include "python/native/openmp.h"
#include "runtime/core/binding.h"
#include "support/text.h"

namespace rnnc::python {
namespace {

constexpr int64_t kSavedAlignment = kBufferAlignment / sizeof(float);

void* pointerTo(Address address) { return reinterpret_cast<void*>(address); }

int64_t elementsOf(const TensorSpec& spec, int64_t steps, int64_t batch) {
  return shapeOf(spec, steps, batch).elements();
}

/// Hands out the parts of a workspace, or, from address 0, measures them.
class Workspace {
 public:
  Workspace(Address start, const Executable& executable, const Needs& needs) : next_(alignBuffer(start)) {
    packed = take(executable.packedBytes(needs.packing));
    scratch = take(needs.scratchBytes);
  }

  void* take(size_t bytes) { return pointerTo(std::exchange(next_, next_ + alignBuffer(bytes))); }
  Address end() const { return next_; }

  void *packed, *scratch;

 private:
  Address next_;
};

/// A large tensor from malloc is often fresh from the kernel, and with small pages its faults cost a tenth of a step.
void preferHugePages(const Executable& executable, void* start, size_t bytes) {
  constexpr Address kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage || executable.platform().memory() != Memory::Host) return;
  const auto address = reinterpret_cast<Address>(start);
  const Address first = (address + kHugePage - 1) / kHugePage * kHugePage;
  madvise(pointerTo(first), (address + bytes - first) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

Call callOf(const RawCall& raw, const std::vector<void*>& tensors) {
  Call call{tensors.data(), nullptr, raw.steps, raw.batch, raw.threads, {pointerTo(raw.stream)}};
  if (raw.lengths) call.lengths = static_cast<const int64_t*>(pointerTo(raw.lengths->first));
  call.borrowThreads = runOnOpenMp;
  return call;
}

void packAndRun(const Executable& executable, const Call& call, const Needs& needs, const Workspace& workspace) {
  preferHugePages(executable, workspace.packed, workspace.end() - reinterpret_cast<Address>(workspace.packed));
  const std::vector<TensorSpec>& specs = executable.signature().tensors;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].role != Role::Output || isSaved(specs[i])) continue;
    preferHugePages(executable, call.tensors[i],
                    elementsOf(specs[i], call.steps, call.batch) * elementBytes(dtypeOf(specs[i])));
  }
  executable.pack(needs.packing, call.tensors, workspace.packed, call.stream);
  executable.run(call, workspace.packed, workspace.scratch);
}

/// Gives a state its first value.
void start(const Platform& platform, const Call& call, const TensorSpec& spec, void* state,
           const std::optional<RawTensor>& value) {
  const size_t count = elementsOf(spec, call.steps, call.batch);
  if (value) {
    platform.copy(state, platform.memory(), pointerTo(value->first), platform.memory(),
                  count * elementBytes(dtypeOf(spec)), call.stream);
  } else {
    platform.fill(state, dtypeOf(spec), spec.fill, count, call.stream);
  }
}

void requireCount(size_t given, size_t expected, std::string_view what) {
  if (given != expected) fail<UsageError>("the model has {} {}, but {} were given", expected, what, given);
}

bool lengthsFit(const RawCall& call) { return !call.lengths || Shape(call.lengths->second) == Shape{call.batch}; }

}  // namespace

RawProgram::RawProgram(Program program)
    : program_(std::move(program)), lateChecks_(program_.signature(), program_.executable().platform()) {
  const std::vector<TensorSpec>& specs = program_.signature().tensors;
  const auto collect = [&](std::vector<size_t>& into, std::initializer_list<Role> roles) {
    for (size_t i = 0; i < specs.size(); ++i) {
      if (std::ranges::count(roles, specs[i].role) == 0) continue;
      (isSaved(specs[i]) ? saved_ : into).push_back(i);
    }
  };
  collect(arguments_, {Role::Param});
  collect(arguments_, {Role::Input, Role::Static});
  collect(arguments_, {Role::State});
  collect(results_, {Role::Output});
  collect(results_, {Role::State});
  if (!program_.hasGradients()) return;
  const Program backward = program_.backward();
  for (const TensorSpec& spec : backward.signature().tensors) links_.push_back(linkOf(spec));
}

RawProgram::Link RawProgram::linkOf(const TensorSpec& spec) const {
  const auto find = [&](const std::vector<size_t>& list, std::string_view prefix) -> size_t {
    const std::string_view name = std::string_view(spec.name).substr(prefix.size());
    const auto found =
        std::ranges::find_if(list, [&](size_t i) { return program_.signature().tensors[i].name == name; });
    if (found == list.end()) fail("the backward program's {} matches nothing in the forward one", quote(spec.name));
    return found - list.begin();
  };
  if (isSaved(spec)) return {Link::From::Saved, find(saved_, "")};
  if (isSeed(spec)) return {Link::From::Seed, find(results_, kSeedPrefix)};
  if (!spec.name.starts_with(kGradPrefix)) return {Link::From::Argument, find(arguments_, "")};
  return {Link::From::Gradient, find(arguments_, kGradPrefix),
          spec.role == Role::State ? find(results_, kGradPrefix) : 0};
}

RawProgram::SavedFloats RawProgram::savedFloats() const {
  SavedFloats floats;
  for (size_t i : saved_) {
    const TensorSpec& spec = program_.signature().tensors[i];
    (spec.perStep ? floats.perRow[spec.period] : floats.perSequence) += elementsOf(spec, 1, 1);
    floats.padding += kSavedAlignment;
  }
  return floats;
}

std::vector<void*> RawProgram::savedAddresses(const RawCall& call) const {
  std::vector<void*> addresses;
  Address next = call.saved;
  for (size_t i : saved_) {
    addresses.push_back(pointerTo(next));
    next += alignBuffer(elementsOf(program_.signature().tensors[i], call.steps, call.batch) * sizeof(float));
  }
  return addresses;
}

int64_t RawProgram::workspaceBytes(bool backward, int64_t steps, int64_t batch, int threads) const {
  if (batch == 0) return 0;
  const Program program = backward ? program_.backward() : program_;
  Workspace workspace(0, program.executable(), program.executable().needs(steps, batch, threads));
  for (const TensorSpec& spec : program.signature().tensors) {
    if (backward && spec.role == Role::State) workspace.take(elementsOf(spec, steps, batch) * sizeof(float));
  }
  return static_cast<int64_t>(workspace.end() + kBufferAlignment);
}

void RawProgram::checkShapes(const RawCall& call, const RawTensors& arguments) const {
  requireCount(arguments.size(), arguments_.size(), "arguments");
  const Signature& signature = program_.signature();
  bool allFit = lengthsFit(call);
  for (size_t i = 0; i < arguments.size() && allFit; ++i) {
    const TensorSpec& spec = signature.tensors[arguments_[i]];
    allFit =
        arguments[i] ? Shape(arguments[i]->second) == shapeOf(spec, call.steps, call.batch) : spec.role == Role::State;
  }
  if (allFit) return;

  // Session's checks are slower, but they say what is wrong.
  const Platform& platform = program_.executable().platform();
  const auto viewOf = [&](const RawTensor& tensor, DType dtype) {
    return ConstView(pointerTo(tensor.first), dtype, tensor.second, platform.memory());
  };
  std::vector<Argument> params, others;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const TensorSpec& spec = signature.tensors[arguments_[i]];
    if (!arguments[i]) continue;
    (spec.role == Role::Param ? params : others).push_back({spec.name, viewOf(*arguments[i], dtypeOf(spec))});
  }
  if (call.lengths) others.push_back({kLengthsName, viewOf(*call.lengths, DType::I64)});
  bindParams(signature, platform, params);
  Binding(signature, platform).bind(others, {});
  fail<UsageError>("the tensors do not have T = {} and B = {}", call.steps, call.batch);
}

void RawProgram::checkIntegers(const Call& call) {
  const Platform& platform = program_.executable().platform();
  if (platform.memory() == Memory::Host) {
    if (call.lengths) checkLengths(call.lengths, call.steps, call.batch);
    for (size_t i : arguments_) {
      checkTokens(program_.signature().tensors[i], call.tensors[i], call.lengths, call.steps, call.batch);
    }
  } else {
    const std::lock_guard lock(lateChecksMutex_);
    if (!platform.isCapturing(call.stream))
      lateChecks_.checkArrived(" (in an earlier call, whose tensor was on the GPU)");
    lateChecks_.queueInputs(call);
    lateChecks_.queueStates(call);
  }
}

void RawProgram::forward(const RawCall& raw, const RawTensors& arguments, const std::vector<Address>& results) {
  checkShapes(raw, arguments);
  requireCount(results.size(), results_.size(), "results");
  if (raw.batch == 0) return;

  const std::vector<TensorSpec>& specs = program_.signature().tensors;
  std::vector<void*> tensors(specs.size());
  const std::vector<void*> saved = savedAddresses(raw);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i]) tensors[arguments_[i]] = pointerTo(arguments[i]->first);
  }
  for (size_t i = 0; i < results.size(); ++i) tensors[results_[i]] = pointerTo(results[i]);
  for (size_t i = 0; i < saved.size(); ++i) tensors[saved_[i]] = saved[i];

  const Call call = callOf(raw, tensors);
  const Executable& executable = program_.executable();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const TensorSpec& spec = specs[arguments_[i]];
    if (spec.role == Role::State) start(executable.platform(), call, spec, tensors[arguments_[i]], arguments[i]);
  }
  checkIntegers(call);
  size_t savedBytes = 0;
  for (size_t i : saved_) savedBytes += elementsOf(specs[i], call.steps, call.batch) * sizeof(float);
  preferHugePages(executable, pointerTo(raw.saved), savedBytes);
  const Needs needs = executable.needs(call.steps, call.batch, call.threads);
  std::unique_ptr<std::byte[]> own;
  if (raw.workspace == 0 && executable.platform().memory() == Memory::Host)
    own = std::make_unique_for_overwrite<std::byte[]>(Workspace(0, executable, needs).end() + kBufferAlignment);
  packAndRun(executable, call, needs,
             Workspace(own ? reinterpret_cast<Address>(own.get()) : raw.workspace, executable, needs));
}

void RawProgram::backward(const RawCall& raw, const RawTensors& arguments, const RawTensors& seeds,
                          const RawTensors& gradients) const {
  checkShapes(raw, arguments);
  requireCount(seeds.size(), results_.size(), "results");
  requireCount(gradients.size(), arguments_.size(), "arguments");
  const auto checkFit = [&](const RawTensors& tensors, const std::vector<size_t>& indices) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const TensorSpec& spec = program_.signature().tensors[indices[i]];
      const Shape expected = shapeOf(spec, raw.steps, raw.batch);
      if (!tensors[i] || Shape(tensors[i]->second) == expected) continue;
      fail("the gradient by {} has shape {}, not {}", quote(spec.name), toString(tensors[i]->second),
           toString(expected));
    }
  };
  checkFit(seeds, results_);
  checkFit(gradients, arguments_);

  const Program program = program_.backward();
  const Executable& executable = program.executable();
  const Platform& platform = executable.platform();
  const Needs needs = raw.batch > 0 ? executable.needs(raw.steps, raw.batch, raw.threads) : Needs{};
  Workspace workspace(raw.workspace, executable, needs);
  const std::vector<void*> saved = savedAddresses(raw);
  std::vector<void*> tensors(links_.size());
  const Call call = callOf(raw, tensors);

  for (size_t i = 0; i < links_.size(); ++i) {
    const TensorSpec& spec = program.signature().tensors[i];
    const Link& link = links_[i];
    const RawTensors& list = link.from == Link::From::Argument ? arguments
                             : link.from == Link::From::Seed   ? seeds
                                                               : gradients;
    const size_t count = elementsOf(spec, raw.steps, raw.batch);
    if (link.from == Link::From::Saved) {
      tensors[i] = saved[link.index];
    } else if (list[link.index]) {
      tensors[i] = pointerTo(list[link.index]->first);
    } else if (spec.role == Role::State) {  // Frozen, but other gradients flow through it.
      tensors[i] = workspace.take(count * sizeof(float));
    } else {
      fail<UsageError>("the backward call lacks {}", quote(spec.name));
    }
    if (count == 0) continue;
    if (spec.role == Role::Gradient) platform.fill(tensors[i], DType::F32, 0, count, call.stream);
    if (spec.role == Role::State) start(platform, call, spec, tensors[i], seeds[link.seed]);
  }
  if (raw.batch > 0) packAndRun(executable, call, needs, workspace);
}

}  // namespace rnnc::python

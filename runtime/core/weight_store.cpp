#include "runtime/core/weight_store.h"

#include "runtime/core/binding.h"
#include "support/text.h"

namespace rnnc {
namespace {

uint64_t newRevision() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

size_t paramBytes(const TensorSpec& spec) {
  return spec.role == Role::Param ? Shape(spec.shape).elements() * sizeof(float) : 0;
}

}  // namespace

PackedParams::PackedParams(const Executable& executable, std::vector<void*> tensors, Stream stream)
    : executable_(executable), tensors_(std::move(tensors)), packings_(executable.packingCount()) {
  // With no choice to wait for, pack now: the first call is then as quick as the rest, and a fork finds no lock held.
  if (packings_.size() == 1) packed(0, stream);
}

const PackedParams::Packed& PackedParams::packed(size_t packing, Stream stream) {
  LazyPacked& lazy = packings_[packing];
  if (lazy.made) return lazy.packed;
  const std::lock_guard lock(mutex_);
  if (lazy.made) return lazy.packed;

  const Platform& platform = executable_.platform();
  lazy.packed = {platform.allocate(executable_.packedBytes(packing)), platform.makeFence()};
  awaitValues(stream);
  fill(packing, stream);
  lazy.made = true;
  return lazy.packed;
}

void PackedParams::refresh(Stream stream) {
  if (!written_) written_ = executable_.platform().makeFence();
  written_->record(stream);
  for (size_t i = 0; i < packings_.size(); ++i) {
    if (packings_[i].made) fill(i, stream);
  }
}

void PackedParams::fill(size_t packing, Stream stream) {
  const Packed& packed = packings_[packing].packed;
  executable_.pack(packing, tensors_.data(), packed.buffer.get(), stream);
  packed.filled->record(stream);
}

WeightStore::WeightStore(Program program, Views views, const WeightStore* others, Stream stream)
    : program_(std::move(program)), tensors_(views.size()), revision_(newRevision()) {
  const Platform& platform = program_.executable().platform();
  const std::vector<TensorSpec>& specs = program_.signature().tensors;
  size_t total = 0;
  for (const TensorSpec& spec : specs) total += alignBuffer(paramBytes(spec));
  params_ = platform.allocate(total);

  if (others) others->forward_->awaitValues(stream);
  auto* next = static_cast<std::byte*>(params_.get());
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].role != Role::Param) continue;
    tensors_[i] = next;
    platform.copy(next, platform.memory(), views[i] ? views[i]->data : others->tensors_[i],
                  views[i] ? views[i]->memory : platform.memory(), paramBytes(specs[i]), stream);
    next += alignBuffer(paramBytes(specs[i]));
  }
  forward_.emplace(program_.executable(), tensors_, stream);
  if (program_.hasGradients()) {
    const Executable& backward = program_.backward().executable();
    backward_.emplace(backward, addressesFor(backward.signature()), stream);
  }
  platform.synchronize(stream);
}

void WeightStore::overwrite(Views views, Stream stream) {
  const Platform& platform = program_.executable().platform();
  revision_ = newRevision();
  for (size_t i = 0; i < views.size(); ++i) {
    if (!views[i]) continue;
    platform.copy(tensors_[i], platform.memory(), views[i]->data, views[i]->memory, views[i]->bytes(), stream);
  }
  forward_->refresh(stream);
  if (backward_) backward_->refresh(stream);
}

std::vector<void*> WeightStore::addressesFor(const Signature& signature) const {
  std::vector<void*> addresses(signature.tensors.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    const TensorSpec& spec = signature.tensors[i];
    if (spec.role != Role::Param) continue;
    const TensorSpec* own = findTensor(program_.signature(), spec.name);
    if (!own || own->role != Role::Param || own->shape != spec.shape) {
      fail("the forward and the backward program disagree about the param {}", quote(spec.name));
    }
    addresses[i] = tensors_[own - program_.signature().tensors.data()];
  }
  return addresses;
}

Weights::Weights(const Program& program, const Tensors& params) : Weights(program, toArguments(params)) {}

Weights::Weights(const Program& program, std::span<const Argument> params, Stream stream)
    : store_(std::make_shared<WeightStore>(
          program, bindParams(program.signature(), program.executable().platform(), params), nullptr, stream)) {}

const Program& Weights::program() const { return store_->program(); }

Tensors Weights::params() const {
  const Platform& platform = program().executable().platform();
  store_->forward().awaitValues({});
  Tensors params;
  for (size_t i = 0; i < program().signature().tensors.size(); ++i) {
    const TensorSpec& spec = program().signature().tensors[i];
    if (spec.role != Role::Param) continue;
    const View copy = params[spec.name] = Tensor(spec.shape);
    platform.copy(copy.data, Memory::Host, store_->forward().tensors()[i], platform.memory(), copy.bytes(), {});
  }
  platform.synchronize({});
  return params;
}

}  // namespace rnnc

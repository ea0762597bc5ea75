#include "runtime/weight_store.h"

#include "runtime/binding.h"
#include "runtime/text.h"

namespace rnnc {

WeightStore::WeightStore(Program program, std::span<const Argument> params, Stream stream)
    : program_(std::move(program)),
      tensors_(program_.signature().tensors.size()),
      packings_(program_.executable().packingCount()) {
  const Platform& platform = program_.executable().platform();
  const std::vector<const ConstView*> views = bindParams(program_.signature(), platform, params);

  size_t bytes = 0;
  for (const ConstView* view : views) bytes += view ? alignBuffer(view->bytes()) : 0;
  params_ = platform.allocate(bytes);
  auto* next = static_cast<std::byte*>(params_.get());
  for (size_t i = 0; i < views.size(); ++i) {
    if (!views[i]) continue;
    tensors_[i] = next;
    platform.copy(next, platform.memory(), views[i]->data, views[i]->memory, views[i]->bytes(), stream);
    next += alignBuffer(views[i]->bytes());
  }
  // With no choice to wait for, pack now: the first call is then as quick as the rest, and a fork finds no lock held.
  if (packings_.size() == 1) packed(0, stream);
  platform.synchronize(stream);
}

const WeightStore::Packed& WeightStore::packed(size_t packing, Stream stream) {
  LazyPacked& lazy = packings_[packing];
  if (lazy.made) return lazy.packed;
  const std::lock_guard lock(mutex_);
  if (lazy.made) return lazy.packed;

  const Executable& executable = program_.executable();
  lazy.packed = {executable.platform().allocate(executable.packedBytes(packing)), executable.platform().makeFence()};
  executable.pack(packing, tensors_.data(), lazy.packed.buffer.get(), stream);
  lazy.packed.filled->record(stream);
  lazy.made = true;
  return lazy.packed;
}

Weights::Weights(const Program& program, const Tensors& params) : Weights(program, toArguments(params)) {}

Weights::Weights(const Program& program, std::span<const Argument> params, Stream stream)
    : store_(std::make_shared<WeightStore>(program, params, stream)) {}

const Program& Weights::program() const { return store_->program(); }

}  // namespace rnnc

#include "frontend/instance.h"

#include <fmt/ranges.h>

#include "frontend/arithmetic.h"
#include "frontend/diagnostic.h"
#include "frontend/limits.h"

namespace rnnc::frontend {
namespace {

static_assert(kMaxSizesPerCell <= 64, "Size::roots has a bit for each");

auto lookupIn(const Instance& instance) {
  return [&instance](const Identifier& name) { return instance.sizes.at(name.text).value; };
}

Instance::Size evaluateSize(const Expr& expr, const Instance& instance, std::string_view what) {
  Instance::Size size{evaluateDimension(expr, lookupIn(instance), what)};
  forEachName(expr, [&](const Identifier& name) { size.roots |= instance.sizes.at(name.text).roots; });
  return size;
}

void refuseReservedName(const Identifier& name) {
  if (name.text != "lengths" && name.text != "__metadata__") return;
  throw SourceError(name.span, fmt::format("the tensor name '{}' is reserved", name.text),
                    name.text == "lengths" ? "the caller passes each sequence's length under it; choose another name"
                                           : "safetensors files use it; choose another name");
}

class Instantiator {
 public:
  Instantiator(llvm::ArrayRef<EntrySize> entrySizes, const Options& options)
      : entrySizes_(entrySizes), options_(options) {}

  void fill(Instance& instance) const {
    for (const Statement& statement : instance.cell->statements) {
      if (const auto* tensor = std::get_if<TensorDecl>(&statement)) addTensor(*tensor, instance);
      if (const auto* layer = std::get_if<LayerDecl>(&statement)) addLayer(*layer, instance);
    }
  }

 private:
  void addLayer(const LayerDecl& layer, Instance& outer) const {
    Instance& inner = *(outer.layers[layer.name.text] = std::make_unique<Instance>());
    inner.cell = layer.cell;
    inner.layer = &layer;
    inner.prefix = outer.qualify(layer.name.text) + ".";
    const bool reversed = (outer.direction == rnn::Direction::Reverse) != layer.reversed;
    inner.direction = reversed ? rnn::Direction::Reverse : rnn::Direction::Forward;
    for (auto [size, given] : llvm::zip(layer.cell->sizes, layer.sizes)) {
      inner.sizes[size.name.text] = evaluateSize(given, outer, "a size");
    }
    try {
      for (const SizeDecl& size : llvm::drop_begin(layer.cell->sizes, layer.sizes.size())) {
        inner.sizes[size.name.text] = evaluateSize(*size.byDefault, inner, "a size");
      }
      fill(inner);
    } catch (SourceError& error) {
      error.reachedThrough(layer.span, inner.describe());
      throw;
    }
  }

  void addTensor(const TensorDecl& declaration, Instance& instance) const {
    const std::string name = instance.qualify(declaration.name.text);
    Instance::Tensor& tensor = instance.tensors[declaration.name.text];
    llvm::SmallVector<Instance::Size, 3> dimensions;
    double elements = 1;
    for (const Expr& dimension : declaration.dimensions) {
      dimensions.push_back(evaluateSize(dimension, instance, fmt::format("a dimension of '{}'", name)));
      tensor.shape.push_back(dimensions.back().value);
      elements *= static_cast<double>(tensor.shape.back());
    }
    if (elements > kMaxParamElements) {
      throw SourceError(declaration.typeSpan, fmt::format("'{}' has shape [{}], which is over the limit of {} elements",
                                                          name, fmt::join(tensor.shape, ", "), kMaxParamElements));
    }
    if (declaration.scale) tensor.scale = evaluateNumber(*declaration.scale, lookupIn(instance));
    if (tensor.scale < 0 && declaration.initializer != rnn::Initializer::Fill) {
      throw SourceError(declaration.scale->span, fmt::format("the spread of '{}' is negative", name),
                        "uniform(a) draws from -a to a, and normal(s) has mean 0 and deviation s");
    }
    if (!instance.layer) refuseReservedName(declaration.name);
    if (!instance.layer || !declaration.isArgument()) checkGivenShape(declaration, name, dimensions);
  }

  void checkGivenShape(const TensorDecl& declaration, const std::string& name,
                       llvm::ArrayRef<Instance::Size> dimensions) const {
    const std::vector<int64_t>* shape = givenShapeOf(declaration, name, options_);
    if (!shape) return;
    const llvm::ArrayRef<int64_t> given = llvm::ArrayRef(*shape).take_back(dimensions.size());
    std::vector<std::string> wanted = leadingAxesOf(declaration);
    bool differs = false;
    uint64_t roots = 0;
    for (auto [dimension, extent] : llvm::zip(dimensions, given)) {
      wanted.push_back(std::to_string(dimension.value));
      if (dimension.value == extent) continue;
      differs = true;
      roots |= dimension.roots;
    }
    if (!differs) return;
    std::string message =
        fmt::format("the tensor '{}' has shape {}, but must be [{}]", name, *shape, fmt::join(wanted, ", "));
    std::string hint = "check that the tensors belong to this model";
    std::vector<std::string> causes;
    for (auto [index, size] : llvm::enumerate(entrySizes_)) {
      if ((roots >> index & 1) == 0) continue;
      causes.push_back(fmt::format("{} = {} from {}", size.name, size.value, size.origin));
      if (size.origin == "-D") hint = fmt::format("leave out -D {}, and the size is taken from the tensors", size.name);
      if (size.origin == "its default") hint = fmt::format("the shapes do not fix '{}'; set it with -D", size.name);
    }
    if (!causes.empty()) message += ", since " + listOf(causes);
    if (given.size() == 2 && given[0] == dimensions[1].value && given[1] == dimensions[0].value) {
      hint = "it looks transposed; a matrix is [outputs, inputs]";
    }
    throw SourceError(declaration.typeSpan, message, hint);
  }

  llvm::ArrayRef<EntrySize> entrySizes_;
  const Options& options_;
};

}  // namespace

std::string Instance::describe() const {
  std::vector<std::string> values;
  for (const SizeDecl& size : cell->sizes) {
    const auto found = sizes.find(size.name.text);
    if (found != sizes.end()) values.push_back(fmt::format("{} = {}", size.name.text, found->second.value));
  }
  return fmt::format("in the layer '{}'{}", layer->name.text, values.empty() ? "" : ", where " + listOf(values));
}

Instance instantiate(const Cell& entry, llvm::ArrayRef<EntrySize> sizes, const Options& options) {
  for (const Identifier& output : entry.outputs) refuseReservedName(output);
  Instance instance;
  instance.cell = &entry;
  for (auto [index, size] : llvm::enumerate(sizes)) instance.sizes[size.name] = {size.value, uint64_t{1} << index};
  Instantiator(sizes, options).fill(instance);
  return instance;
}

}  // namespace rnnc::frontend

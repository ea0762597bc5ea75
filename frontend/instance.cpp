#include "frontend/instance.h"

#include <fmt/ranges.h>

#include "frontend/arithmetic.h"
#include "frontend/diagnostic.h"
#include "frontend/limits.h"
#include "frontend/stages.h"
#include "llvm/Support/SaveAndRestore.h"

namespace rnnc::frontend {
namespace {

static_assert(kMaxSizesPerCell <= 64, "Size::roots has a bit for each");

auto lookupIn(const Instance& instance) {
  return [&instance](const Identifier& name) { return instance.sizes.at(name.text).value; };
}

auto numbersIn(const Instance& instance) {
  return [&instance](const Identifier& name) {
    const auto found = instance.constants.find(name.text);
    return found == instance.constants.end() ? static_cast<double>(lookupIn(instance)(name)) : found->second;
  };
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
  Instantiator(llvm::ArrayRef<EntrySize> entrySizes, const CellTerms& cellTerms, const Options& options)
      : entrySizes_(entrySizes), cellTerms_(cellTerms), options_(options) {}

  void fill(Instance& instance) {
    for (const Statement& statement : instance.cell->statements) {
      if (const auto* tensor = std::get_if<TensorDecl>(&statement)) addTensor(*tensor, instance);
      if (const auto* layer = std::get_if<LayerDecl>(&statement)) addLayer(*layer, instance);
      if (const auto* constant = std::get_if<ConstDecl>(&statement)) addConstant(*constant, instance);
    }
  }

  void checkOptions(const Instance& entry) const {
    const auto check = [&](const std::string& name) {
      if (llvm::is_contained(constants_, name) || entry.sizes.contains(name)) return;
      const Span cell = entry.cell->name.span;
      std::vector<std::string> names = constants_;
      for (const auto& [size, value] : entry.sizes) names.emplace_back(size);
      throw SourceError(cell, fmt::format("-D sets '{}', which is no size or const of '{}'", name, cell.text()),
                        suggest(name, names, names.empty() ? "it has none" : "it has " + listOf(names)));
    };
    for (const auto& [name, value] : options_.sizes) check(name);
    for (const auto& [name, value] : options_.constants) check(name);
  }

 private:
  using Modifier = LayerDecl::Modifier;

  void addConstant(const ConstDecl& declaration, Instance& instance) {
    const std::string& name = constants_.emplace_back(instance.qualify(declaration.name.text));
    double value = evaluateNumber(declaration.value, numbersIn(instance));
    if (options_.sizes.contains(name)) value = static_cast<double>(options_.sizes.at(name));
    if (options_.constants.contains(name)) value = options_.constants.at(name);
    if (!std::isfinite(value))
      throw SourceError(declaration.name.span, fmt::format("-D sets '{}' to {}, but a const is finite", name, value));
    checkFitsFloat(value, declaration.name.span);
    instance.constants[declaration.name.text] = value;
  }

  void addLayer(const LayerDecl& layer, Instance& outer) {
    Instance::Layer& added = outer.layers[layer.name.text];
    added.terms = cellTerms_.at(layer.cell);
    Instance inner;
    inner.cell = layer.cell;
    inner.layer = &layer;
    inner.direction = outer.direction;
    inner.lead = outer.lead;
    inner.alongs = outer.alongs;
    const llvm::SaveAndRestore counts(eachCounts_);
    const llvm::SaveAndRestore countSizes(eachSizes_);
    std::vector<std::string> prefixes = {outer.qualify(layer.name.text) + "."};
    for (const Modifier& modifier : layer.modifiers) {
      const Instance::Size count =
          modifier.kind == Modifier::Kind::Reverse ? Instance::Size() : evaluateSize(modifier.count, outer, "a count");
      added.counts.push_back(count.value);
      switch (modifier.kind) {
        case Modifier::Kind::Reverse:
          inner.direction =
              inner.direction == rnn::Direction::Forward ? rnn::Direction::Reverse : rnn::Direction::Forward;
          break;
        case Modifier::Kind::Each:
          inner.lead.push_back(count.value);
          eachCounts_.push_back(&modifier.count);
          eachSizes_.push_back(count);
          break;
        case Modifier::Kind::Along:
          inner.direction = rnn::Direction::Forward;
          inner.lead.insert(inner.lead.begin(), count.value);
          ++inner.alongs;
          break;
        case Modifier::Kind::Stack: prefixes = stacked(prefixes, count.value, modifier.span); break;
      }
    }
    for (auto [size, given] : llvm::zip(layer.cell->sizes, layer.given)) {
      if (given) inner.sizes[size.name.text] = evaluateSize(*given, outer, "a size");
    }
    charge((std::ssize(prefixes) - 1) * added.terms, layer.span);
    try {
      for (auto [size, given] : llvm::zip(layer.cell->sizes, layer.given)) {
        if (!given) inner.sizes[size.name.text] = evaluateSize(*size.byDefault, inner, "a size");
      }
      added.copies.assign(prefixes.size(), inner);
      for (auto [copy, prefix] : llvm::zip(added.copies, prefixes)) {
        copy.prefix = prefix;
        fill(copy);
      }
    } catch (SourceError& error) {
      error.reachedThrough(layer.span, inner.describe());
      throw;
    }
  }

  std::vector<std::string> stacked(const std::vector<std::string>& prefixes, int64_t count, Span span) {
    charge(std::ssize(prefixes) * count, span);
    std::vector<std::string> longer;
    for (const std::string& prefix : prefixes) {
      for (int64_t copy = 0; copy < count; ++copy) longer.push_back(fmt::format("{}{}.", prefix, copy));
    }
    return longer;
  }

  void charge(int64_t terms, Span span) {
    terms_ += terms;
    if (terms_ > kMaxInlinedTerms) refuseManyTerms(span);
  }

  void addTensor(const TensorDecl& declaration, Instance& instance) {
    const std::string name = instance.qualify(declaration.name.text);
    const bool isState = declaration.kind == TensorDecl::Kind::State;
    Instance::Tensor& tensor = instance.tensors[declaration.name.text];
    std::vector<Instance::Size> dimensions = isState ? eachSizes_ : std::vector<Instance::Size>();
    for (const Expr& dimension : declaration.dimensions) {
      // A library cell's state may be empty, and then does not exist.
      const bool isEmpty =
          isState && dimension.span.file->isLibrary() && evaluateInteger(dimension, lookupIn(instance)) == 0;
      dimensions.push_back(isEmpty ? Instance::Size()
                                   : evaluateSize(dimension, instance, fmt::format("a dimension of '{}'", name)));
      tensor.shape.push_back(dimensions.back().value);
    }
    double elements = 1;
    for (const Instance::Size& dimension : dimensions) elements *= static_cast<double>(dimension.value);
    if (dimensions.size() > kMaxAxes) {
      throw SourceError(declaration.typeSpan,
                        fmt::format("with those of 'each', '{}' has more than {} axes", name, kMaxAxes));
    }
    const int64_t limit = declaration.kind == TensorDecl::Kind::Param ? kMaxParamElements : kMaxDimension;
    if (elements > static_cast<double>(limit)) {
      throw SourceError(declaration.typeSpan, fmt::format("'{}' has shape [{}], which is over the limit of {} elements",
                                                          name, fmt::join(tensor.shape, ", "), limit));
    }
    for (int64_t axis = 0; isState && axis < instance.alongs; ++axis)
      elements *= static_cast<double>(instance.lead[axis]);
    if (elements > static_cast<double>(limit)) {
      throw SourceError(declaration.typeSpan,
                        fmt::format("in all the parts of 'along', '{}' has {} elements, over the limit of {}", name,
                                    elements, limit));
    }
    if (declaration.scale) tensor.scale = evaluateNumber(*declaration.scale, numbersIn(instance));
    if (declaration.isToken() && (!asInteger(tensor.scale) || tensor.scale < 0 || tensor.scale >= kMaxDimension)) {
      throw SourceError(declaration.scale->span, fmt::format("the int '{}' cannot start from {}", name, tensor.scale),
                        fmt::format("an int is a whole number from 0 to {}", kMaxDimension - 1));
    }
    if (tensor.scale < 0 && declaration.initializer != rnn::Initializer::Fill) {
      throw SourceError(declaration.scale->span, fmt::format("the spread of '{}' is negative", name),
                        "uniform(a) draws from -a to a, and normal(s) has mean 0 and deviation s");
    }
    if (!instance.layer) refuseReservedName(declaration.name);
    if (isState && instance.alongs > 0) return;
    if (!instance.layer || !declaration.isArgument()) checkGivenShape(declaration, name, dimensions);
  }

  void checkGivenShape(const TensorDecl& declaration, const std::string& name,
                       llvm::ArrayRef<Instance::Size> dimensions) const {
    const std::vector<int64_t>* shape = givenShapeOf(declaration, name, eachCounts_, options_);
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
  const CellTerms& cellTerms_;
  const Options& options_;
  /// Of the `each` modifiers around the cell that is being filled.
  std::vector<const Expr*> eachCounts_;
  std::vector<Instance::Size> eachSizes_;
  std::vector<std::string> constants_;
  /// What stacks have added to those that checkInlinedSize counted.
  int64_t terms_ = 0;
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

Instance instantiate(const Cell& entry, llvm::ArrayRef<EntrySize> sizes, const CellTerms& terms,
                     const Options& options) {
  for (const Identifier& output : entry.outputs) refuseReservedName(output);
  Instance instance;
  instance.cell = &entry;
  for (auto [index, size] : llvm::enumerate(sizes)) instance.sizes[size.name] = {size.value, uint64_t{1} << index};
  Instantiator instantiator(sizes, terms, options);
  instantiator.fill(instance);
  instantiator.checkOptions(instance);
  return instance;
}

}  // namespace rnnc::frontend

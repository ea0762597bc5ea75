#include "frontend/lone_layer.h"

#include <fmt/ranges.h>

namespace rnnc::frontend {
namespace {

using Kind = LayerDecl::Modifier::Kind;

std::string absentFrom(std::string_view text, std::string name) {
  while (text.find(name) != std::string_view::npos) name += '_';
  return name;
}

std::string declare(const TensorDecl& argument, const Instance& copy, llvm::ArrayRef<int64_t> counts) {
  bool isInput = argument.kind == TensorDecl::Kind::Input;
  rnn::Shape shape;
  for (const auto [modifier, count] : llvm::zip(copy.layer->modifiers, counts)) {
    if (modifier.kind == Kind::Each || (modifier.kind == Kind::Along && isInput)) shape.push_back(count);
  }
  shape.append(copy.tensors.at(argument.name.text).shape);
  // Inside `along`, a sequence is one step of the model.
  isInput |= copy.layer->has(Kind::Along);
  return fmt::format("{} {}: {}", isInput ? "input" : "static", argument.name.text,
                     argument.isToken() ? "int" : fmt::format("[{}]", fmt::join(shape, ", ")));
}

std::string cellCalling(const Instance& copy, llvm::ArrayRef<int64_t> counts, std::string_view source) {
  const Cell& cell = *copy.cell;
  std::vector<std::string> lines, sizes;
  std::vector<std::string_view> arguments, outputs;
  for (const TensorDecl* argument : cell.arguments) {
    lines.push_back(declare(*argument, copy, counts));
    arguments.push_back(argument->name.text);
  }
  if (llvm::none_of(lines, [](const std::string& line) { return line.starts_with("input"); }))
    lines.push_back(fmt::format("input {}: [1]", absentFrom(source, "_steps")));
  for (const Identifier& output : cell.outputs) outputs.push_back(output.text);
  for (const auto& [name, size] : copy.sizes) sizes.push_back(fmt::format("{} = {}", name, size.value));
  std::string modifiers;
  for (const auto [modifier, count] : llvm::zip(copy.layer->modifiers, counts)) {
    if (modifier.kind == Kind::Reverse) modifiers += "reverse ";
    if (modifier.kind == Kind::Each || modifier.kind == Kind::Along)
      modifiers += fmt::format("{}({}) ", modifier.word.text, count);
  }
  const std::string layer = absentFrom(source, "_");
  lines.push_back(fmt::format("layer {} = {}{}{}", layer, modifiers, cell.name.text,
                              sizes.empty() ? "" : fmt::format("({})", fmt::join(sizes, ", "))));
  lines.push_back(fmt::format("output {} = {}({})", fmt::join(outputs, ", "), layer, fmt::join(arguments, ", ")));
  return fmt::format("\ncell {} {{\n  {}\n}}\n", absentFrom(source, fmt::format("{}Layer", cell.name.text)),
                     fmt::join(lines, "\n  "));
}

}  // namespace

std::string cellCallingLayer(const Instance& entry, std::string_view name) {
  const std::string prefix = fmt::format("{}.", name);
  for (llvm::SmallVector<const Instance*> pending = {&entry}; !pending.empty();) {
    for (const auto& [word, layer] : pending.pop_back_val()->layers) {
      for (const Instance& copy : layer.copies) {
        if (copy.prefix == prefix) return cellCalling(copy, layer.counts, entry.cell->name.span.file->text());
        if (prefix.starts_with(copy.prefix)) pending.push_back(&copy);
      }
    }
  }
  return "";
}

}  // namespace rnnc::frontend

#include "frontend/frontend.h"

#include "frontend/diagnostic.h"
#include "frontend/instance.h"
#include "frontend/limits.h"
#include "frontend/lone_layer.h"
#include "frontend/stages.h"
#include "support/files.h"

namespace rnnc::frontend {
namespace {

// An error about the whole file, which has no line to show.
Result refuse(std::string_view fileName, std::string_view message, std::string_view hint) {
  return {nullptr, fmt::format("{}:1:1: error: {}\nhint: {}", fileName, message, hint)};
}

const Cell& findEntry(const Definitions& definitions, const SourceFile& file, const std::string& wanted) {
  const Cell* entry = nullptr;
  std::vector<std::string> names;
  for (const auto& definition : definitions) {
    const Cell* cell = std::get_if<Cell>(&definition);
    if (!cell) continue;
    names.emplace_back(cell->name.text);
    if (wanted.empty() || cell->name.text == wanted) entry = cell;
  }
  if (entry) return *entry;
  const Span start{&file, 0, 0};
  if (names.empty()) throw SourceError(start, "the file has no cell", "write 'cell Name(I, H) { ... }'");
  throw SourceError(start, fmt::format("the file has no cell named '{}'", wanted),
                    suggest(wanted, names, "it has " + listOf(names)));
}

void checkEntry(const Cell& entry) {
  const auto isInput = [](const TensorDecl* argument) { return argument->kind == TensorDecl::Kind::Input; };
  if (llvm::none_of(entry.arguments, isInput)) {
    throw SourceError(entry.name.span, fmt::format("the entry cell '{}' has no input", entry.name.text),
                      "add 'input x: [I]'; the number of steps comes from the inputs");
  }
  if (entry.outputs.empty()) {
    throw SourceError(entry.name.span, fmt::format("the entry cell '{}' has no output", entry.name.text),
                      "add 'output y = ...'");
  }
}

void findLibraryLayers(const Instance& instance, std::map<std::string, std::string>& found) {
  for (const auto& [name, layer] : instance.layers) {
    for (const Instance& copy : layer.copies) {
      if (copy.cell->name.span.file->isLibrary())
        found[copy.prefix.substr(0, copy.prefix.size() - 1)] = copy.cell->name.text;
      findLibraryLayers(copy, found);
    }
  }
}

}  // namespace

Result translate(mlir::MLIRContext& context, std::string_view fileName, std::string_view text, const Options& options) {
  if (std::ssize(text) > kMaxSourceBytes) {
    return refuse(fileName, fmt::format("the file has {} bytes, over the limit of {}", text.size(), kMaxSourceBytes),
                  "a model's source is short text; its weights go in a safetensors file");
  }
  const SourceFile file(fileName, text);
  if (const size_t zero = file.text().find('\0'); zero != std::string_view::npos) {
    return refuse(fileName, fmt::format("this is not a text file: line {} has a zero byte", file.positionOf(zero).line),
                  "a model's source is text that holds a 'cell', in UTF-8, or in UTF-16 with a byte-order mark");
  }
  if (file.text().starts_with(kLfsPointerStart)) {
    return refuse(fileName, "this is a Git LFS pointer, not the model", "run 'git lfs pull' to fetch the file");
  }
  context.loadDialect<rnn::RnnDialect>();
  try {
    Definitions definitions = parse(file);
    resolve(definitions, library());
    const CellTerms terms = checkInlinedSize(definitions, library());
    const Cell& entry = findEntry(definitions, file, options.cell);
    checkEntry(entry);
    const Instance instance = instantiate(entry, solveSizes(entry, options), terms, options);
    Result result{emitModel(context, instance), {}};
    findLibraryLayers(instance, result.libraryLayers);
    if (!options.layer.empty())
      result.layerAlone = std::string(file.text()) + cellCallingLayer(instance, options.layer);
    return result;
  } catch (const SourceError& error) {
    return {nullptr, error.render()};
  }
}

}  // namespace rnnc::frontend

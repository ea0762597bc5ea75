// The input is a .rnn file.
#include "frontend/diagnostic.h"
#include "frontend/stages.h"
#include "test/fuzz/translate.h"

using namespace rnnc::frontend;

namespace {

/// The entry cell's sizes that have no default.
std::vector<std::string> openSizes(std::string_view source) {
  std::vector<std::string> names;
  const SourceFile file("model.rnn", source);
  try {
    for (const auto& definition : parse(file)) {
      const Cell* cell = std::get_if<Cell>(&definition);
      if (!cell) continue;
      names.clear();
      for (const SizeDecl& size : cell->sizes) {
        if (!size.byDefault) names.emplace_back(size.name.text);
      }
    }
  } catch (const SourceError&) {
    return {};
  }
  return names;
}

}  // namespace

void fuzzOne(std::string_view input) {
  Options options;
  if (input.size() % 4 == 0) {
    // The sizes must then be solved for. These are common names, with the shapes that an LSTM gives them.
    options.shapes = {{"x", {5, 2, 4}}, {"h", {2, 8}}, {"W", {32, 4}}, {"R", {32, 8}}, {"b", {32}}};
  } else {
    for (const std::string& name : openSizes(input)) options.sizes[name] = 4 * (1 + options.sizes.size() % 2);
  }
  errorsOf(input, options);
}

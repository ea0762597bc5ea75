// Writes an object file and its header.
#include <algorithm>
#include <cstdio>

#include "rnnc/object.h"
#include "support/files.h"
#include "support/text.h"
#include "tools/rnnc/commands.h"
#include "tools/rnnc/model.h"
#include "tools/rnnc/output_files.h"

namespace rnnc::cli {
namespace {

namespace fs = std::filesystem;

bool isOurHeader(const fs::path& path) {
  InputFile file(path);
  return file.read(0, std::min<size_t>(file.size(), kObjectHeaderMark.size())) == kObjectHeaderMark;
}

void spareOtherHeader(const Options& options, const fs::path& header) {
  if (std::error_code missing; !options.force && fs::exists(header, missing) && !isOurHeader(header)) {
    fail("'{}' exists, and rnnc did not write it; give --force to overwrite it", header.string());
  }
}

/// Two files then link into one program, even if they come from one cell.
std::string nameFor(const fs::path& output) {
  std::string name = output.stem().string();
  std::ranges::replace_if(name, [](char c) { return c == '-' || c == '.' || c == ' '; }, '_');
  if (!isObjectName(name)) fail<UsageError>("{} cannot begin a C name: give --name", quote(output.stem().string()));
  return name;
}

}  // namespace

void objectCommand(const Options& options) {
  if (options.modelIsCuda) {
    fail<UsageError>("'{}' is CUDA: an object file is made from a cell or an ONNX model", options.model.string());
  }
  if (options.steps == 0) fail<UsageError>("an object must take at least 1 step at a time");
  spareOtherHeader(options, headerPath(options));
  const std::string name = options.name.empty() ? nameFor(options.output) : options.name;

  const Model model(options);
  const ObjectFiles files =
      compileObject(model.source(), model.compileOptions(),
                    {name, options.triple, options.cpu, options.steps.value_or(0),
                     model.hasWeights() ? &model.weights() : nullptr, options.exported, options.channels});
  PendingFile object(options.output, files.object), header(headerPath(options), files.header);
  {
    const SignalHold together;
    header.commit();
    object.commit();
  }
  if (!model.imported()) return;
  for (const std::string& note : model.imported()->notes) fmt::print(stderr, "{}\n", note);
}

}  // namespace rnnc::cli

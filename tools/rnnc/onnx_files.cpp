#include "tools/rnnc/onnx_files.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "support/files.h"
#include "support/text.h"
#include "tools/rnnc/commands.h"
#include "tools/rnnc/output_files.h"

namespace rnnc::cli {
namespace {

namespace fs = std::filesystem;

/// Whether the file has just these weights, so that replacing it loses nothing. Others may have been trained further.
bool holdsSame(const fs::path& path, const Tensors& weights) {
  try {
    return std::ranges::equal(loadTensors(path), weights, [](const auto& left, const auto& right) {
      const ConstView a = left.second, b = right.second;
      return left.first == right.first && a.shape == b.shape && a.dtype == b.dtype &&
             (a.bytes() == 0 || std::memcmp(a.data, b.data, a.bytes()) == 0);
    });
  } catch (const Error&) {
    return false;
  }
}

void spareOldFiles(const Options& options, const fs::path& weightsFile, const Tensors& weights) {
  std::error_code missing;
  const bool imports = options.command == Command::Import;
  for (const fs::path* path : {&options.output, &weightsFile}) {
    if (options.force || !fs::exists(*path, missing)) continue;
    if (imports || (path == &weightsFile && !holdsSame(*path, weights))) {
      fail("'{}' exists; give --force to overwrite it", path->string());
    }
  }
}

}  // namespace

void writeWithWeights(const Options& options, const Model& model, std::string_view text) {
  const onnx::Imported& imported = *model.imported();
  const fs::path weightsFile = weightsPath(options);
  spareOldFiles(options, weightsFile, imported.weights);
  const bool hasWeights = imported.missingWeights.empty();
  {
    PendingFile textFile(options.output, text);
    const SignalHold together;
    if (hasWeights) saveTensors(weightsFile, imported.weights);
    textFile.commit();
  }

  std::string report;
  for (const std::string& note : imported.notes) report += note + "\n";
  for (const std::string& line : model.advice()) report += "hint: " + line + "\n";
  if (hasWeights) {
    report += fmt::format("Wrote {} and {}\n", options.output.string(), weightsFile.string());
  } else {
    const std::vector<std::string_view> names(imported.missingWeights.begin(), imported.missingWeights.end());
    report += fmt::format("Wrote {}, but no weights: the graph has {} as inputs. Give them with -w to convert them.\n",
                          options.output.string(), quoteAll(names));
  }
  if (options.command == Command::Import) return printOutput(report);
  std::fputs(report.c_str(), stderr);
}

}  // namespace rnnc::cli

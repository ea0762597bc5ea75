#include "tools/rnnc/output_files.h"

#include <algorithm>
#include <array>
#include <vector>

#include "frontend/onnx/import.h"
#include "support/files.h"
#include "support/text.h"

namespace rnnc::cli {
namespace {

namespace fs = std::filesystem;

/// Any other extension promises nothing, and suits every output.
constexpr auto kPromisingExtensions = std::to_array<std::string_view>(
    {// What rnnc writes.
     ".cu", ".cuh", ".ptx", ".cubin", ".ll", ".s", ".asm", ".mlir", ".o", ".obj", ".h", ".rnn", ".safetensors", ".npz",
     ".json", ".txt",
     // Code.
     ".c", ".cc", ".cpp", ".cxx", ".c++", ".hh", ".hpp", ".hxx", ".cl", ".hip", ".metal", ".py", ".js", ".rs", ".sh",
     ".a", ".so", ".dll", ".dylib", ".lib", ".exe", ".elf", ".hex", ".pyd", ".bc", ".wasm", ".wat", ".fatbin", ".spv",
     // Models and data.
     ".onnx", ".ort", ".pb", ".pt", ".pt2", ".pte", ".pth", ".ckpt", ".pkl", ".pickle", ".tflite", ".keras", ".h5",
     ".hdf5", ".gguf", ".mlmodel", ".engine", ".npy", ".mat", ".csv", ".tsv", ".xls", ".xlsx", ".parquet", ".wav",
     // Documents and archives.
     ".jsonl", ".yaml", ".yml", ".toml", ".xml", ".html", ".md", ".pdf", ".png", ".jpg", ".svg", ".zip", ".tar", ".gz",
     ".tgz", ".bz2", ".xz", ".zst"});

struct Format {
  std::string_view description;
  /// The usual one is first.
  std::vector<std::string_view> extensions;
};

struct Output {
  /// What messages call it.
  std::string_view role;
  fs::path path;
  Format format;
  /// Whether its name is made from that of -o.
  bool isBeside = false;
};

Format compiledFormat(const Options& options) {
  if (options.emitsObject) return {"an object file", {".o", ".obj", ".elf"}};
  switch (options.stage) {
    case Stage::Rnn:
    case Stage::Scheduled:
    case Stage::Kernel: return {"MLIR", {".mlir", ".txt"}};
    case Stage::Cuda: return {"CUDA source", {".cu", ".cuh", ".txt"}};
    case Stage::Ptx: return {"PTX", {".ptx", ".txt"}};
    case Stage::Cubin: return {"a cubin", {".cubin", ".elf"}};
    case Stage::Llvm: return {"LLVM IR", {".ll", ".txt"}};
    case Stage::Assembly: break;
  }
  return {"assembly", {".s", ".asm", ".txt"}};
}

std::vector<Output> outputsOf(const Options& options) {
  const Format json{"JSON", {".json", ".txt"}};
  const Output report{"the report on stdout", kStandardOutput, {}};
  std::vector<Output> outputs;
  const auto addResult = [&](const Format& format) {
    outputs.push_back({options.output == kStandardOutput ? "stdout" : "-o", options.output, format});
  };
  switch (options.command) {
    case Command::Compile: addResult(compiledFormat(options)); break;
    case Command::Run: addResult({"tensors by name", {".safetensors", ".npz"}}); break;
    case Command::Tune: options.compare ? outputs.push_back(report) : addResult(json); break;
    case Command::Import: addResult({"a cell", {".rnn", ".txt"}}); [[fallthrough]];
    case Command::Bench:
    case Command::Explain:
    case Command::Devices: outputs.push_back(report); break;
    case Command::Help:
    case Command::Version: break;
  }
  if (options.emitsObject) outputs.push_back({"the header", headerPath(options), {"a C header", {".h", ".hpp"}}, true});
  if (const fs::path weights = weightsPath(options); !weights.empty()) {
    outputs.push_back({"the weights", weights, {"safetensors", {".safetensors"}}, true});
  }
  if (!options.trace.empty()) outputs.push_back({"--trace", options.trace, json});
  return outputs;
}

void checkName(const Options& options, const Output& output) {
  if (isStream(output.path)) return;
  const auto& [description, extensions] = output.format;
  for (const fs::path& name : {output.path, followLinks(output.path)}) {
    const std::string extension = extensionOf(name);
    if (std::ranges::count(extensions, extension) > 0 || std::ranges::count(kPromisingExtensions, extension) == 0) {
      continue;
    }
    const bool hasChoice = options.command == Command::Compile && output.path == options.output;
    fail<UsageError>("'{}' would hold {}, but {} promises another format: end the name in {}{}", name.string(),
                     description, extension, extensions.front(), hasChoice ? ", or see --emit for other results" : "");
  }
}

}  // namespace

fs::path headerPath(const Options& options) {
  if (options.output.extension() == ".h") fail<UsageError>("-o cannot end in .h: the header gets that name");
  return fs::path(options.output).replace_extension(".h");
}

fs::path weightsPath(const Options& options) {
  const bool emitsCuda = options.command == Command::Compile && !options.emitsObject && options.stage == Stage::Cuda;
  const bool needsWeights = options.command == Command::Import || (emitsCuda && onnx::isOnnx(options.model));
  // Nothing belongs beside a stream.
  if (!needsWeights || isStream(options.output)) return {};
  if (options.output.extension() == ".safetensors") {
    fail<UsageError>("-o cannot end in .safetensors: the weights get that name");
  }
  return fs::path(options.output).replace_extension(".safetensors");
}

void checkOutputs(const Options& options) {
  checkOutputsSpare(options, std::to_array<fs::path>({options.model, options.weights, options.inputs,
                                                      options.outputGrads, options.compile.tuning}));
  const std::vector<Output> outputs = outputsOf(options);
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    for (auto earlier = outputs.begin(); earlier != output; ++earlier) {
      if (!isSameFile(earlier->path, output->path)) continue;
      fail<UsageError>("{} and {} both name '{}'", earlier->role, output->role, output->path.string());
    }
  }
  for (const Output& output : outputs) checkName(options, output);
  for (const Output& output : outputs) checkWritable(output.path);
}

void checkOutputsSpare(const Options& options, std::span<const fs::path> read) {
  for (const Output& output : outputsOf(options)) {
    for (const fs::path& path : read) {
      if (path.empty() || !isSameFile(output.path, path)) continue;
      fail<UsageError>("{} would overwrite '{}', which this command reads{}", output.role, path.string(),
                       output.isBeside ? "; choose another name with -o" : "");
    }
  }
}

}  // namespace rnnc::cli

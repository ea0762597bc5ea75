// The command line, parsed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "rnnc/compile.h"

namespace rnnc::cli {

enum class Command { Compile, Run, Bench, Explain, Import, Tune, Devices, Help, Version };
enum class TuneMode { Static, Dynamic };

struct Options {
  Command command = Command::Compile;
  /// Empty if not given. An output that goes to stdout is kStandardOutput.
  std::filesystem::path model, weights, inputs, outputGrads, output, trace;
  bool modelIsCuda = false;
  CompileOptions compile;
  bool precisionGiven = false;
  Stage stage = Stage::Cuda;
  int threads = 0;
  std::optional<int64_t> steps, batch, repeats;
  std::optional<double> minTime;
  bool json = false, force = false, compare = false;
  /// For an ONNX graph: where to cut it, its fed pairs and fixed inputs, and whether and along what it must stream.
  std::vector<std::string> graphInputs, graphOutputs;
  std::vector<std::pair<std::string, std::string>> feeds;
  std::map<std::string, std::vector<double>> fixed;
  bool stream = false;
  std::string streamAxis;
  /// With an object, `stage` does not apply. Its strings are empty if not given.
  bool emitsObject = false, exported = false;
  std::string triple, cpu, name;
  int channels = 0;
  std::optional<TuneMode> mode;
  std::optional<double> budget;
  uint32_t seed = 0;
};

inline constexpr int64_t kDefaultSteps = 100;
inline constexpr int64_t kDefaultBatch = 1;

/// `words` leaves out the program's name. Throws UsageError.
Options parseOptions(std::span<const std::string_view> words);

/// 90 for "sm_90". Throws UsageError.
int parseArch(std::string_view text);

std::string_view helpText();

}  // namespace rnnc::cli

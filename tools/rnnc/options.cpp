#include "tools/rnnc/options.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <set>
#include <vector>

#include "driver/choices.h"
#include "frontend/onnx/import.h"
#include "rnnc/session.h"
#include "support/files.h"
#include "support/text.h"

namespace rnnc::cli {
namespace {

namespace fs = std::filesystem;

constexpr Spellings<Command, 8> kCommandNames{
    {"compile", "run", "bench", "explain", "import", "tune", "devices", "help"}};
constexpr Spellings<TuneMode, 2> kModeNames{{"static", "dynamic"}};
constexpr Spellings<Stage, 8> kStageNames{{"rnn", "scheduled", "kernel", "cuda", "ptx", "cubin", "llvm", "asm"}};

constexpr int64_t kMaxCount = int64_t{1} << 40;

template <class Number>
std::optional<Number> parseNumber(std::string_view text) {
  Number value{};
  const char *begin = text.data(), *end = begin + text.size();
  const auto [stop, error] = std::from_chars(begin, end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

/// An option's value, and the option as it was typed.
struct Value {
  std::string_view flag, text;

  template <class Number>
  Number number(Number least, Number most) const {
    const std::optional<Number> value = parseNumber<Number>(text);
    if (!value || !(*value >= least && *value <= most)) {
      fail<UsageError>("{} takes {} from {} to {}, not {}", flag,
                       std::is_integral_v<Number> ? "an integer" : "a number", least, most, quote(text));
    }
    return *value;
  }

  std::string oneOf(std::span<const std::string_view> names) const {
    if (std::ranges::count(names, text) == 0) {
      fail<UsageError>("{} is no choice for {}; the choices are {}", quote(text), flag, quoteAll(names));
    }
    return std::string(text);
  }

  /// A second file must not silently take the place of the first.
  void setFile(fs::path& file) const {
    if (!file.empty() && file != text) {
      fail<UsageError>("{} takes one file, but was given '{}' and '{}'", flag, file.string(), text);
    }
    file = text;
  }

  template <class Enum, size_t Count>
  Enum choice(const Spellings<Enum, Count>& spellings) const {
    return *spellings.find(oneOf(spellings.names));
  }
};

/// Only the source knows whether a name is a size or a const, and a const takes a whole number from either list.
void define(Options& options, Value value) {
  const size_t equals = value.text.find('=');
  if (equals == 0 || equals == std::string_view::npos) {
    fail<UsageError>("-D takes a name and a number, as in -D H=128, not {}", quote(value.text));
  }
  const std::string name(value.text.substr(0, equals));
  const std::string_view text = value.text.substr(equals + 1);
  const std::optional<double> number = parseNumber<double>(text);
  if (!number || !std::isfinite(*number)) fail<UsageError>("-D {} takes a finite number, not {}", name, quote(text));
  CompileOptions& compile = options.compile;
  const double earlier = compile.sizes.contains(name)       ? static_cast<double>(compile.sizes.at(name))
                         : compile.constants.contains(name) ? compile.constants.at(name)
                                                            : *number;
  if (earlier != *number) fail<UsageError>("-D {} is given as both {} and {}", name, earlier, *number);
  if (const std::optional<int64_t> whole = parseNumber<int64_t>(text)) {
    compile.sizes[name] = *whole;
  } else {
    compile.constants[name] = *number;
  }
}

void appendItems(std::vector<std::string>& items, std::string_view list) {
  for (size_t begin = 0, end = 0; begin <= list.size(); begin = end + 1) {
    end = std::min(list.find(',', begin), list.size());
    items.emplace_back(list.substr(begin, end - begin));
  }
}

void disablePasses(Options& options, Value value) {
  appendItems(options.compile.disable, value.text);
  for (const std::string& pass : options.compile.disable) Value{value.flag, pass}.oneOf(kPassNames);
}

void setInputs(Options& options, Value value) {
  if (options.command == Command::Import && value.flag != "-i") return appendItems(options.graphInputs, value.text);
  value.setFile(options.inputs);
}

/// The two sides of "a=b".
std::pair<std::string, std::string> sidesOf(const Value& value, std::string_view example) {
  const size_t equals = value.text.rfind('=');
  if (equals == 0 || equals == std::string_view::npos || equals + 1 == value.text.size()) {
    fail<UsageError>("{0} is written as in {0} {1}, not with {2}", value.flag, example, quote(value.text));
  }
  return {std::string(value.text.substr(0, equals)), std::string(value.text.substr(equals + 1))};
}

void addFeeds(Options& options, Value value) {
  std::vector<std::string> pairs;
  appendItems(pairs, value.text);
  if (std::ranges::count(value.text, '=') < 2) pairs = {std::string(value.text)};
  for (const std::string& pair : pairs) options.feeds.push_back(sidesOf({value.flag, pair}, "OUTPUT=INPUT"));
}

void fixInput(Options& options, Value value) {
  const auto [name, list] = sidesOf(value, "sr=16000");
  if (options.fixed.contains(name)) fail<UsageError>("--fix {} is given twice", name);
  std::vector<std::string> items;
  appendItems(items, list);
  for (const std::string& item : items) {
    const std::optional<double> number = item == "true" ? 1 : item == "false" ? 0 : parseNumber<double>(item);
    if (!number) fail<UsageError>("--fix {} takes numbers, not {}", name, quote(item));
    options.fixed[name].push_back(*number);
  }
}

void setStream(Options& options, Value value) {
  options.stream = true;
  options.streamAxis = value.text;
}

void setStage(Options& options, Value value) {
  std::vector<std::string_view> names(kStageNames.names.begin(), kStageNames.names.end());
  names.emplace_back("object");
  const std::optional<Stage> stage = kStageNames.find(value.oneOf(names));
  options.emitsObject = !stage;
  if (stage) options.stage = *stage;
}

enum class Takes { Value, Nothing, ValueAfterEquals };

struct Flag {
  std::string_view name, shortName;
  /// Empty for all.
  std::vector<Command> commands;
  void (*apply)(Options&, Value);
  Takes takes = Takes::Value;
};

const std::vector<Flag>& flags() {
  using enum Command;
  static const std::vector<Flag> all{
      {"--cell", "", {}, [](Options& o, Value v) { o.compile.cell = v.text; }},
      {"--define", "-D", {}, define},
      {"--device", "", {}, [](Options& o, Value v) { o.compile.device = v.choice(kDeviceNames); }},
      {"--precision", "", {}, [](Options& o, Value v) { o.compile.precision = v.choice(kPrecisionNames); }},
      {"--arch", "", {}, [](Options& o, Value v) { o.compile.arch = fmt::format("sm_{}", parseArch(v.text)); }},
      {"--schedule", "", {}, [](Options& o, Value v) { o.compile.schedule = v.oneOf(kScheduleNames); }},
      {"--disable", "", {}, disablePasses},
      {"--grad", "", {}, [](Options& o, Value) { o.compile.grad = true; }, Takes::Nothing},
      {"--weights", "-w", {}, [](Options& o, Value v) { v.setFile(o.weights); }},
      {"--inputs", "-i", {}, setInputs},
      {"--outputs", "", {}, [](Options& o, Value v) { appendItems(o.graphOutputs, v.text); }},
      {"--feed", "", {}, addFeeds},
      {"--fix", "", {}, fixInput},
      {"--stream", "", {}, setStream, Takes::ValueAfterEquals},
      {"--force", "", {Compile, Import}, [](Options& o, Value) { o.force = true; }, Takes::Nothing},
      {"--output-grads", "", {Run, Tune}, [](Options& o, Value v) { v.setFile(o.outputGrads); }},
      {"--output", "-o", {Compile, Run, Import, Tune}, [](Options& o, Value v) { v.setFile(o.output); }},
      {"--emit", "", {Compile}, setStage},
      {"--target", "", {Compile}, [](Options& o, Value v) { o.triple = v.text; }},
      {"--cpu", "", {Compile}, [](Options& o, Value v) { o.cpu = v.text; }},
      {"--name", "", {Compile}, [](Options& o, Value v) { o.name = v.text; }},
      {"--export", "", {Compile}, [](Options& o, Value) { o.exported = true; }, Takes::Nothing},
      {"--channels", "", {Compile}, [](Options& o, Value v) { o.channels = v.number(1, 65'536); }},
      {"--time-slices", "", {}, [](Options& o, Value v) { o.compile.timeSlices = v.number(1, 65'536); }},
      {"--chunk", "", {}, [](Options& o, Value v) { o.compile.chunk = v.number(1, kLongestChunk); }},
      {"--unpacked", "", {}, [](Options& o, Value) { o.compile.gpuUnpacked = true; }, Takes::Nothing},
      {"--wavefront", "", {}, [](Options& o, Value) { o.compile.gpuWavefront = true; }, Takes::Nothing},
      {"--trace", "", {}, [](Options& o, Value v) { v.setFile(o.trace); }},
      {"--tuning", "", {}, [](Options& o, Value v) { v.setFile(o.compile.tuning); }},
      {"--mode", "", {Tune}, [](Options& o, Value v) { o.mode = v.choice(kModeNames); }},
      {"--compare", "", {Tune}, [](Options& o, Value) { o.compare = true; }, Takes::Nothing},
      {"--budget", "", {Tune}, [](Options& o, Value v) { o.budget = v.number(0.0, 86'400.0); }},
      {"--seed", "", {Tune}, [](Options& o, Value v) { o.seed = v.number<uint32_t>(0, UINT32_MAX); }},
      {"--threads", "", {}, [](Options& o, Value v) { o.threads = v.number(1, SessionOptions::kMaxThreads); }},
      {"--steps",
       "",
       {Compile, Bench, Explain, Tune},
       [](Options& o, Value v) { o.steps = v.number<int64_t>(0, kMaxCount); }},
      {"--batch", "", {Bench, Explain, Tune}, [](Options& o, Value v) { o.batch = v.number<int64_t>(0, kMaxCount); }},
      {"--repeats", "", {Bench}, [](Options& o, Value v) { o.repeats = v.number(1, 100'000'000); }},
      {"--min-time", "", {Bench}, [](Options& o, Value v) { o.minTime = v.number(0.0, 3600.0); }},
      {"--json", "", {Bench}, [](Options& o, Value) { o.json = true; }, Takes::Nothing},
  };
  return all;
}

const Flag& findFlag(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Flag& flag : flags()) {
    if (flag.name == name || flag.shortName == name) return flag;
    names.push_back(flag.name);
  }
  fail<UsageError>("unknown option {}{}", quote(name), didYouMean(name, names));
}

struct Words {
  std::vector<std::string_view> positional;
  std::vector<std::pair<const Flag*, Value>> flags;
};

/// Takes "--flag value", "--flag=value", "-f value" and "-fvalue". After "--" every word is positional.
Words splitWords(std::span<const std::string_view> words) {
  Words split;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      split.positional.insert(split.positional.end(), word + 1, words.end());
      break;
    }
    if (!word->starts_with('-') || word->size() == 1) {
      split.positional.push_back(*word);
      continue;
    }
    const std::string_view name = word->substr(0, word->starts_with("--") ? word->find('=') : 2);
    const Flag& flag = findFlag(name);
    std::string_view text = word->substr(name.size());
    if (flag.takes == Takes::Nothing && !text.empty()) fail<UsageError>("{} takes no value", name);
    if (text.starts_with('=')) {
      text.remove_prefix(1);
    } else if (flag.takes == Takes::Value && text.empty() && word + 1 != words.end() && !word[1].starts_with("--")) {
      text = *++word;
    }
    if (flag.takes == Takes::Value && text.empty()) fail<UsageError>("{} needs a value", name);
    split.flags.emplace_back(&flag, Value{name, text});
  }
  return split;
}

void takeCommandAndModel(std::span<const std::string_view> words, Options& options) {
  if (!words.empty()) {
    if (const auto command = kCommandNames.find(words[0])) {
      options.command = *command;
      words = words.subspan(1);
    } else if (words.size() > 1 && words[0].find_first_of("./") == std::string_view::npos) {
      fail<UsageError>("unknown command {}{}", quote(words[0]), didYouMean(words[0], kCommandNames.names));
    }
  }
  if (options.command == Command::Help) return;
  if (options.command == Command::Devices) {
    if (!words.empty()) fail<UsageError>("devices takes no model, but was given {}", quoteAll(words));
    return;
  }
  if (words.empty()) fail<UsageError>("no model was given");
  if (words.size() > 1) fail<UsageError>("one model is needed, but {} were given", quoteAll(words));
  options.model = words[0];
  options.modelIsCuda = extensionOf(options.model) == ".cu";
}

void checkOnnx(Options& options) {
  const bool imports = options.command == Command::Import;
  if (!onnx::isOnnx(options.model)) {
    if (imports) fail<UsageError>("import takes an .onnx file, not '{}'", options.model.string());
    if (!options.graphOutputs.empty()) fail<UsageError>("--outputs cuts an ONNX graph; -o names the output file");
    if (!options.feeds.empty() || !options.fixed.empty() || options.stream) {
      fail<UsageError>("--feed, --fix and --stream are for an ONNX model");
    }
    return;
  }
  if (imports && options.output.empty()) options.output = fs::path(options.model).replace_extension(".rnn");
  if (imports && isStream(options.output)) fail<UsageError>("import writes two files, so -o must name one");
  if (options.command == Command::Run && options.compile.grad) {
    fail<UsageError>("run gives the gradients of a cell, not of an ONNX graph: make the cell with 'rnnc import'");
  }
}

Stage stageOf(std::string_view extension) {
  if (extension == ".ptx") return Stage::Ptx;
  if (extension == ".cubin") return Stage::Cubin;
  if (extension == ".ll") return Stage::Llvm;
  if (extension == ".s" || extension == ".asm") return Stage::Assembly;
  return Stage::Cuda;
}

void checkFiles(const Options& options) {
  if (options.command == Command::Run && options.inputs.empty()) fail<UsageError>("run needs inputs: give -i FILE");
  if (options.command == Command::Run && options.output.empty()) fail<UsageError>("run needs an output: give -o FILE");
  if (options.command == Command::Run && options.compile.grad && options.outputGrads.empty()) {
    fail<UsageError>("run needs the outputs' gradients to compute the others: give --output-grads FILE");
  }
  if (!options.inputs.empty() && (options.steps || options.batch)) {
    fail<UsageError>("-i gives the steps and the batch, so --steps and --batch cannot");
  }
}

void chooseStandardOutput(Options& options) {
  for (fs::path* output : {&options.output, &options.trace}) {
    if (*output == "-") *output = kStandardOutput;
  }
  const bool printsByDefault =
      options.command == Command::Compile || (options.command == Command::Tune && !options.compare);
  if (!printsByDefault || !options.output.empty()) return;
  if (options.stage == Stage::Cubin && isatty(STDOUT_FILENO)) fail<UsageError>("a cubin is binary: give -o FILE");
  options.output = kStandardOutput;
}

void checkObject(Options& options) {
  if (!options.emitsObject) {
    if (options.command == Command::Compile && options.steps) fail<UsageError>("--steps does not apply to 'compile'");
    if (options.channels > 0) fail<UsageError>("--channels describes an object file: add --emit object");
    if (options.triple.empty() && options.cpu.empty() && options.name.empty() && !options.exported) return;
    fail<UsageError>("--target, --cpu, --name and --export describe an object file: add --emit object");
  }
  if (isStream(options.output)) fail<UsageError>("an object comes with a header, so -o must name a file");
  if (options.compile.device != Device::Auto && options.compile.device != Device::Cpu) {
    fail<UsageError>("an object file is for a CPU, not for --device {}", kDeviceNames[options.compile.device]);
  }
  options.compile.device = Device::Cpu;
}

void checkDevice(const Options& options) {
  const CompileOptions& compile = options.compile;
  const bool onHost = compile.device == Device::Cpu || compile.device == Device::Reference;
  if (onHost && !(compile.schedule.empty() && compile.arch.empty())) {
    fail<UsageError>("{} is for the GPU, not for --device {}", compile.schedule.empty() ? "--arch" : "--schedule",
                     kDeviceNames[compile.device]);
  }
  if (options.command != Command::Compile || options.emitsObject) return;
  if (options.stage == Stage::Rnn || compile.device == Device::Auto) return;
  const bool forCpu = options.stage == Stage::Llvm || options.stage == Stage::Assembly;
  const bool forEither = options.stage == Stage::Scheduled || options.stage == Stage::Kernel;
  if (compile.device == Device::Reference || (!forEither && forCpu != onHost)) {
    fail<UsageError>("--device {} has no stage '{}'; choose another with --emit", kDeviceNames[compile.device],
                     kStageNames[options.stage]);
  }
}

}  // namespace

int parseArch(std::string_view text) {
  constexpr std::string_view kPrefix = "sm_";
  int arch = 0;
  const char* end = text.data() + text.size();
  if (!text.starts_with(kPrefix) || std::from_chars(text.data() + kPrefix.size(), end, arch).ptr != end || arch <= 0) {
    fail<UsageError>("--arch takes a name such as sm_90, not {}", quote(text));
  }
  return arch;
}

Options parseOptions(std::span<const std::string_view> words) {
  Options options;
  for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
    if (*word == "-h" || *word == "--help" || *word == "--version") {
      options.command = *word == "--version" ? Command::Version : Command::Help;
      return options;
    }
  }

  const Words split = splitWords(words);
  takeCommandAndModel(split.positional, options);
  if (options.command == Command::Help) return options;
  std::set<std::string_view> given;
  for (const auto& [flag, value] : split.flags) {
    if (!flag->commands.empty() && std::ranges::count(flag->commands, options.command) == 0) {
      fail<UsageError>("{} does not apply to '{}'", value.flag, kCommandNames[options.command]);
    }
    flag->apply(options, value);
    given.insert(flag->name);
  }
  options.precisionGiven = given.contains("--precision");
  if (options.command == Command::Compile && !given.contains("--emit")) {
    const std::string extension = extensionOf(options.output);
    options.stage = stageOf(extension);
    options.emitsObject = extension == ".o" || extension == ".obj";
  }
  if (given.contains("--output-grads")) options.compile.grad = true;
  chooseStandardOutput(options);
  checkOnnx(options);
  checkFiles(options);
  checkObject(options);
  checkDevice(options);
  return options;
}

}  // namespace rnnc::cli

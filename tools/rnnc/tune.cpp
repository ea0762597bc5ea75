#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "driver/choices.h"
#include "driver/tune/trial.h"
#include "driver/tune/tuner.h"
#include "driver/tune/tuning.h"
#include "runtime/core/binding.h"
#include "runtime/programs.h"
#include "support/files.h"
#include "support/text.h"
#include "tools/rnnc/commands.h"
#include "tools/rnnc/model.h"

namespace rnnc::cli {
namespace {

using namespace tasks;

constexpr double kDefaultBudget = 10;
// The first is the compiler's own choice.
constexpr std::array<int64_t, 3> kTileVectors = {0, 2, 8};
// No other width is compiled if that would end past this part of the budget.
constexpr double kCompilingEnd = 0.3;
constexpr int64_t kComparedPlacements = 1000;
constexpr int kMeasurementsToCompare = 3;

/// Counts a budget from its own start. It draws a bar on a terminal, and elsewhere a line for each quarter.
class Progress {
 public:
  explicit Progress(double seconds) : seconds_(seconds) {}
  Progress(const Progress&) = delete;
  ~Progress() {
    if (onTerminal_ && drawn_ >= 0) std::fputs("\r\033[K", stderr);
  }

  double shareOf(double seconds) const { return seconds < seconds_ ? seconds / seconds_ : 1; }

  double spent() {
    const double elapsed = std::chrono::duration<double>(Clock::now() - start_).count();
    const double part = shareOf(elapsed);
    const int filled = static_cast<int>(part * kWidth), stride = onTerminal_ ? 1 : kWidth / 4;
    if (filled / stride > drawn_) {
      drawn_ = filled / stride;
      fmt::print(stderr, "{}tuning [{:#<{}}{:.<{}}] {:.1f} of {:g} s{}", onTerminal_ ? "\r" : "", "", filled, "",
                 kWidth - filled, elapsed, seconds_, onTerminal_ ? "" : "\n");
    }
    return part;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kWidth = 40;

  const double seconds_;
  const Clock::time_point start_ = Clock::now();
  const bool onTerminal_ = isatty(STDERR_FILENO);
  int drawn_ = -1;
};

Options forCpu(Options options) {
  const CompileOptions& given = options.compile;
  const bool namesGpu = !given.arch.empty() || !given.schedule.empty() || options.modelIsCuda;
  if (namesGpu || (given.device != Device::Auto && given.device != Device::Cpu)) {
    fail<UsageError>("tune is for the CPU; on a GPU the compiler chooses the schedule, or --schedule does");
  }
  if (given.timeSlices > 1) fail<UsageError>("--time-slices does not apply to 'tune'");
  if (!given.tuning.empty())
    fail<UsageError>("tune starts from the default, so --tuning does not apply: -o names its file");
  if (options.compare && (given.grad || options.mode || options.budget || !options.output.empty())) {
    fail<UsageError>(
        "--compare only prints, for a call without gradients: --grad, --mode, --budget and -o do not apply");
  }
  if (given.chunk > 1) fail<UsageError>("--chunk does not apply to 'tune'");
  options.compile.device = Device::Cpu;
  options.compile.chunk = 1;
  return options;
}

struct Workload {
  CallShape shape;
  std::vector<int64_t> lengths = {};
};

Workload workloadOf(const Options& options, const Model& model, const Signature& signature) {
  Workload workload{{options.steps.value_or(model.defaultSteps()), options.batch.value_or(kDefaultBatch),
                     options.threads ? options.threads : defaultThreads()}};
  CallShape& shape = workload.shape;
  if (!options.inputs.empty()) {
    const std::vector<Argument> arguments = toArguments(model.inputs());
    Binding binding(signature, hostPlatform());
    binding.bind(arguments, {});
    shape.steps = binding.steps();
    shape.batch = binding.batch();
    if (const ConstView* lengths = binding.lengths().argument) {
      checkLengths(lengths->data, shape.steps, shape.batch);
      const auto* first = static_cast<const int64_t*>(lengths->data);
      workload.lengths.assign(first, first + shape.batch);
    }
  }
  if (shape.batch == 0) fail<UsageError>("a call of no sequences has nothing to tune");
  return workload;
}

Forecast forecastFor(const std::vector<Program>& variants, const CallShape& shape) {
  std::vector<const Graph*> graphs;
  graphs.reserve(variants.size());
  for (const Program& variant : variants) graphs.push_back(&CpuExecutable::of(variant)->code().graph);
  return {std::move(graphs), shape};
}

std::string describe(const Outcome& outcome, const Forecast& forecast, bool measured) {
  const int64_t steps = forecast.shape().steps;
  const std::string effort = fmt::format("{} candidates{}", outcome.scored,
                                         measured ? fmt::format(", {} final pairs of calls", outcome.pairs) : "");
  std::string text = "  default: " + tasks::describe(defaultCandidate(forecast).placement.division, steps) + "\n";
  if (!outcome.winner) return text + fmt::format("  kept, since nothing proved faster ({})\n", effort);
  const int64_t vectors = kTileVectors[outcome.winner->variant];
  return text + fmt::format("  tuned:   {}{}\n  {} to take {:.0f}% of the default's time ({})\n",
                            tasks::describe(outcome.winner->placement.division, steps),
                            vectors ? fmt::format(", with tiles of {} vectors", vectors) : "",
                            measured ? "measured" : "forecast", 100 * outcome.ratio, effort);
}

/// Every worker is a team. Work items are timed on one of them, so there can be more than this machine has.
void comparePlacements(const Program& program, const Workload& workload, uint64_t seed) {
  const CallShape& shape = workload.shape;
  const Graph& graph = CpuExecutable::of(program)->code().graph;
  const Division division = divideAmongTeams(graph, shape, 1);
  Candidate alone{0, {division}};
  alone.placement.division.teams = 1;
  Trial trial({program}, shape, workload.lengths);
  trial.measure(alone, false);
  Forecast training = forecastFor({program}, shape), test = training;
  for (int i = 0; i < kMeasurementsToCompare; ++i) {
    for (Forecast* forecast : {&training, &test}) forecast->learn(alone, trial.measure(alone, true).tasks);
  }
  const Placements times = tasks::comparePlacements(training, test, division, kComparedPlacements, seed);
  printOutput(fmt::format(
      "{}, simulated on work items as measured; each search tried {} placements\n"
      "round-robin: {:.4g} ms\ncritical path: {:.4g} ms\nrandom search: {:.4g} ms\ngenetic search: {:.4g} ms\n",
      tasks::describe(division, shape.steps), kComparedPlacements, times.roundRobin / 1e6, times.criticalPath / 1e6,
      times.random / 1e6, times.genetic / 1e6));
}

/// Adds the widths of tiles that there is time to compile.
void addTileWidths(std::vector<Program>& variants, const Model& model, double compileSeconds, Progress& progress) {
  for (double cost = progress.shareOf(compileSeconds); variants.size() < kTileVectors.size();) {
    const double before = progress.spent();
    if (before + cost >= kCompilingEnd) return;
    variants.push_back(compileWithTileVectors(model.source(), model.compileOptions(), kTileVectors[variants.size()]));
    cost = progress.spent() - before;
  }
}

/// Fills in `file`, and returns a report.
std::string tune(const Options& options, const Model& model, const Program& program, const Workload& workload,
                 double compileSeconds, TuningFile& file) {
  const bool measures = options.mode.value_or(TuneMode::Dynamic) == TuneMode::Dynamic, grad = options.compile.grad;
  Progress progress(options.budget.value_or(kDefaultBudget));
  std::string report;
  for (size_t part = 0; part < file.programs.size(); ++part) {
    std::vector<Program> variants = {part == 0 ? program : program.backward()};
    // The cost model cannot tell widths apart, and one width would have to suit both programs of a model with
    // gradients.
    if (measures && !grad) addTileWidths(variants, model, compileSeconds, progress);
    Forecast forecast = forecastFor(variants, workload.shape);
    std::optional<Trial> trial;
    if (measures) trial.emplace(variants, workload.shape, workload.lengths);

    const double begin = progress.spent(), share = (1 - begin) / static_cast<double>(file.programs.size() - part);
    const Budget budget = [&] { return share > 0 ? (progress.spent() - begin) / share : 1; };
    const Outcome outcome =
        measures ? tuneDynamically(forecast, options.seed, budget, std::bind_front(&Trial::measure, &*trial))
                 : tuneStatically(forecast, options.seed, budget);
    file.programs[part] = {workload.shape, labelsOf(forecast.graph(0)), std::nullopt};
    if (outcome.winner) {
      file.programs[part].placement = outcome.winner->placement;
      file.tileVectors = kTileVectors[outcome.winner->variant];
    }
    report += (!grad ? "" : part == 0 ? " forward\n" : " backward\n") + describe(outcome, forecast, measures);
  }
  return report;
}

}  // namespace

void tuneCommand(const Options& given) {
  const Options options = forCpu(given);
  const Model model(options);
  const auto start = std::chrono::steady_clock::now();
  const Program program = model.load();
  const std::chrono::duration<double> compiling = std::chrono::steady_clock::now() - start;
  const Workload workload = workloadOf(options, model, program.signature());
  if (options.compare) return comparePlacements(program, workload, options.seed);

  TuningFile file = TuningFile::blank(program.signature(), program.precision(), options.compile.grad);
  const std::string report = tune(options, model, program, workload, compiling.count(), file);
  const auto [steps, batch, threads] = workload.shape;
  fmt::print(stderr, "{}, for T = {}, B = {} and --threads {}\n{}", file.cell, steps, batch, threads, report);
  writeFile(options.output, file.text());
}

}  // namespace rnnc::cli

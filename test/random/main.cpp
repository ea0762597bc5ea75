// rnnc-random compares a back end with the reference device on random models.
#include <fmt/ranges.h>

#include <charconv>
#include <cstdio>
#include <limits>

#include "runtime/core/binding.h"
#include "runtime/cpu/cpu_program.h"
#include "test/random/case.h"
#include "test/random/compare.h"
#include "test/random/differences.h"
#include "test/random/placement.h"

namespace rnnc::random {
namespace {

constexpr std::string_view kUsage = R"(Compares a back end with the reference device on random models.

usage: rnnc-random [options]
  --device D      cpu (the default), cuda, or reference to try the generator alone
  --grad          compare gradients too, with random tensors frozen and unused; other cases than without
  --axes          draw values with several axes, computed ints and layer modifiers too; other cases than without
  --differences   compare the reference's gradients with finite differences instead; takes --axes, --seed and --count
  --seed S        the first case's seed (default 0); the next case has S + 1
  --count N       how many cases (default 36)
  --coverage      fail unless the cases use every construct and setting
  --save FOLDER   write each case that fails or crashes to FOLDER/seed-S, ready for rnnc run
  --keep          with --save, also keep the cases that pass
  --verbose       print a line for each case
)";

struct Flags {
  Device device = Device::Cpu;
  uint64_t seed = 0, count = 36;
  std::filesystem::path folder;
  bool grad = false, axes = false, differences = false, coverage = false, keep = false, verbose = false, help = false;
};

uint64_t parseNumber(const std::string& text) {
  uint64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end) throw UsageError(fmt::format("'{}' is not a whole number", text));
  return number;
}

Device parseDevice(std::string_view text) {
  if (text == "cpu") return Device::Cpu;
  if (text == "cuda") return Device::Cuda;
  if (text == "reference") return Device::Reference;
  throw UsageError(fmt::format("unknown device '{}'", text));
}

Flags parseFlags(int argc, char** argv) {
  Flags flags;
  const std::map<std::string_view, bool*> switches = {
      {"--grad", &flags.grad},         {"--axes", &flags.axes}, {"--differences", &flags.differences},
      {"--coverage", &flags.coverage}, {"--keep", &flags.keep}, {"--verbose", &flags.verbose},
      {"--help", &flags.help}};
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = argv[i];
    const auto value = [&] {
      if (++i == argc) throw UsageError(fmt::format("{} needs a value", flag));
      return std::string(argv[i]);
    };
    if (switches.contains(flag)) {
      *switches.at(flag) = true;
    } else if (flag == "--device") {
      flags.device = parseDevice(value());
    } else if (flag == "--seed") {
      flags.seed = parseNumber(value());
    } else if (flag == "--count") {
      flags.count = parseNumber(value());
    } else if (flag == "--save") {
      flags.folder = value();
    } else {
      throw UsageError(fmt::format("unknown option '{}'", flag));
    }
  }
  return flags;
}

// The results start as NaN or -1, so that an element that is never written shows.
Tensors runOnce(Session& session, Tape& tape, const Case& test) {
  Tensors got = test.expected;
  const std::vector<Argument> arguments = toArguments(test.arguments);
  std::vector<Result> results, grads;
  for (auto& [name, tensor] : got) {
    if (tensor.dtype() == DType::F32) {
      std::ranges::fill(tensor.floats(), std::numeric_limits<float>::quiet_NaN());
    } else {
      std::ranges::fill(tensor.integers(), -1);
    }
    if (name.starts_with(kGradientPrefix)) {
      grads.push_back({std::string_view(name).substr(kGradientPrefix.size()), tensor});
    } else {
      results.push_back({name, tensor});
    }
  }
  if (test.options.grad) {
    session.forward(arguments, results, tape);
    session.backward(tape, arguments, toArguments(test.outputGrads), grads);
  } else {
    session.run(arguments, results);
  }
  return got;
}

struct Outcome {
  std::vector<std::string> faults;
  double error = 0;
  /// After a fault in a kernel, CUDA fails every later call of the process.
  bool lostGpu = false;
};

/// Not every model can have every schedule.
void dropRefusedSchedule(Case& test) try {
  if (!test.options.schedule.empty()) emit(test.source, Stage::Cuda, test.options);
} catch (const Error& error) {
  if (std::string_view(error.what()).find("cannot be used") != std::string_view::npos) test.options.schedule.clear();
}

/// Runs a CPU's program again in a random division, by several teams and then by one.
std::vector<std::string> faultsOfScheduler(const Program& program, const Case& test) {
  tasks::Division division = drawDivision(test.steps, test.batch, test.seed);
  const std::string where = "as " + tasks::describe(division, test.steps) + ": ";
  const auto runPlaced = [&](uint64_t seed) {
    const int threads = division.workers();
    Session session(placed(program, {test.steps, test.batch, threads}, division, seed), test.weights,
                    {.threads = threads});
    Tape tape;
    return runOnce(session, tape, test);
  };
  const Tensors got = runPlaced(test.seed);
  std::vector<std::string> faults =
      faultsOf(got, test.expected, test.arguments, toleranceOf(test.options.precision), &test.signature);
  division.teams = 1;
  if (faults.empty() && largestError(runPlaced(~test.seed), got) != 0)
    faults.emplace_back("one team gives other results");
  for (std::string& fault : faults) fault.insert(0, where);
  return faults;
}

Outcome runCase(const Case& test) {
  bool usedGpu = false;
  try {
    const Program program = compile(test.source, test.options);
    usedGpu = program.device() == Device::Cuda;
    Session session(program, test.weights, {.threads = test.threads});
    Tape tape;
    const Tensors got = runOnce(session, tape, test);
    Outcome outcome{faultsOf(got, test.expected, test.arguments, toleranceOf(test.options.precision), &test.signature),
                    largestError(got, test.expected)};
    // The second call finds the first one's scratch memory. The simulator is too slow to repeat them all.
    const bool repeats = test.options.device != Device::Cuda || test.seed % 5 == 0;
    if (outcome.faults.empty() && repeats && largestError(runOnce(session, tape, test), got) != 0) {
      outcome.faults.emplace_back("a second call gives other results");
    }
    if (outcome.faults.empty() && tasks::CpuExecutable::of(program)) outcome.faults = faultsOfScheduler(program, test);
    return outcome;
  } catch (const std::exception& error) {
    return {{error.what()}, 0, usedGpu};
  }
}

int runDifferences(const Flags& flags) {
  int64_t compared = 0, kinked = 0, wrong = 0;
  for (uint64_t seed = flags.seed; seed - flags.seed < flags.count; ++seed) {
    const Case test = drawCaseForDifferences(seed, flags.axes);
    const DifferenceReport report = compareWithDifferences(test);
    compared += report.compared;
    kinked += report.kinked;
    wrong += std::ssize(report.faults);
    if (report.faults.empty()) continue;
    fmt::print("seed {}: FAILED\n  {}\n{}\n", seed, fmt::join(report.faults, "\n  "), test.source.text);
  }
  fmt::print("{} gradients compared, {} wrong; {} left out at a kink\n", compared, wrong, kinked);
  return wrong > 0 ? 1 : 0;
}

int runAll(const Flags& flags) {
  Coverage coverage;
  uint64_t passed = 0, failed = 0, redraws = 0;
  double closest = 0;
  for (uint64_t seed = flags.seed; seed - flags.seed < flags.count; ++seed) {
    Case test = drawCase(seed, flags.device, flags.grad, flags.axes);
    dropRefusedSchedule(test);
    coverage.note(test.options.schedule.empty() ? "auto schedule" : test.options.schedule + " schedule");
    coverage.merge(test.coverage);
    redraws += test.redraws;
    const std::string title =
        fmt::format("seed {}: T {}, B {}, H {}, {}: ", seed, test.steps, test.batch, test.hidden, test.flags());
    // The title and the files come first, in case the back end crashes.
    if (flags.verbose) fmt::print("{}", title);
    std::fflush(stdout);
    const std::filesystem::path folder = flags.folder / fmt::format("seed-{}", seed);
    const bool isNewFolder = !flags.folder.empty() && !std::filesystem::exists(folder);
    if (!flags.folder.empty()) save(test, folder);
    const Outcome outcome = runCase(test);
    if (!outcome.faults.empty()) {
      ++failed;
      fmt::print("{}FAILED\n  {}\n", flags.verbose ? "" : title, fmt::join(outcome.faults, "\n  "));
      if (!outcome.lostGpu) continue;
      fmt::print("stopped, as the GPU may be unusable in this process; go on with --seed {}\n", seed + 1);
      break;
    }
    ++passed;
    closest = std::max(closest, outcome.error / toleranceOf(test.options.precision));
    if (flags.verbose) fmt::print("ok, error {:.1e}\n", outcome.error);
    if (isNewFolder && !flags.keep) std::filesystem::remove_all(folder);
  }
  fmt::print(
      "{} passed, {} failed; the closest pass used {:.0f}% of its tolerance; {} ill-conditioned models redrawn\n",
      passed, failed, 100 * closest, redraws);
  const Features ofDevice = flags.device == Device::Cuda ? kGpuCalls : kCpuCalls;
  const std::vector<std::string_view> missing =
      coverage.missing({flags.axes ? kAxesConstructs : kConstructs, kGradientConstructs, kCalls, ofDevice,
                        flags.grad ? kBackwardCalls : kInferenceCalls});
  const bool lacksCoverage = flags.coverage && failed == 0 && !missing.empty();
  if (lacksCoverage) fmt::print("never used: {}\n", fmt::join(missing, "; "));
  return failed > 0 || lacksCoverage ? 1 : 0;
}

}  // namespace
}  // namespace rnnc::random

int main(int argc, char** argv) {
  using namespace rnnc::random;
  try {
    const Flags flags = parseFlags(argc, argv);
    if (!flags.help) return flags.differences ? runDifferences(flags) : runAll(flags);
    fmt::print("{}", kUsage);
    return 0;
  } catch (const rnnc::UsageError& error) {
    fmt::print(stderr, "rnnc-random: {}\n\n{}", error.what(), kUsage);
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "rnnc-random: {}\n", error.what());
    return 1;
  }
}

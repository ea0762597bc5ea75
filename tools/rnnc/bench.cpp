// Times Session::run with every tensor already in the memory of the program's device.
#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <vector>

#include "runtime/binding.h"
#include "runtime/executable.h"
#include "runtime/programs.h"
#include "runtime/text.h"
#include "tools/rnnc/commands.h"
#include "tools/rnnc/model.h"
#include "tools/rnnc/random_tensors.h"

namespace rnnc::cli {
namespace {

constexpr double kDefaultMinTime = 0.3;
constexpr size_t kDefaultRepeats = 3;
constexpr size_t kEnoughCalls = 10'000'000;  // Each call's time is kept.

/// One call's tensors, and the memory that holds them.
class Workload {
 public:
  /// `inputs` must outlive it.
  Workload(const Program& program, const Tensors& inputs) : platform_(program.executable().platform()) {
    arguments_ = toArguments(inputs);
    Binding binding(program.signature(), platform_);
    binding.bind(arguments_, {});
    steps_ = binding.steps();
    batch_ = binding.batch();
    for (Argument& argument : arguments_) {
      const View copy = allocate(argument.view.dtype, argument.view.shape);
      platform_.copy(copy.data, copy.memory, argument.view.data, Memory::Host, copy.bytes(), {});
      argument.view = copy;
    }
    for (const TensorSpec& spec : program.signature().tensors) {
      if (isResult(spec)) results_.push_back({spec.name, allocate(DType::F32, shapeOf(spec, steps_, batch_))});
    }
  }

  int64_t steps() const { return steps_; }
  int64_t batch() const { return batch_; }

  /// The seconds of each call, in ascending order.
  std::vector<double> time(Session& session, size_t leastCalls, double leastSeconds) const {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times;
    double total = 0;
    while (times.size() < leastCalls || (total < leastSeconds && times.size() < kEnoughCalls)) {
      const Clock::time_point start = Clock::now();
      session.run(arguments_, results_);
      platform_.synchronize({});
      times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      total += times.back();
    }
    std::ranges::sort(times);
    return times;
  }

 private:
  View allocate(DType dtype, const Shape& shape) {
    View view(nullptr, dtype, shape, platform_.memory());
    view.data = buffers_.emplace_back(platform_.allocate(view.bytes())).get();
    return view;
  }

  const Platform& platform_;
  std::vector<Buffer> buffers_;
  std::vector<Argument> arguments_;
  std::vector<Result> results_;
  int64_t steps_ = 0, batch_ = 0;
};

double quantile(const std::vector<double>& sorted, double fraction) {
  const double position = fraction * (sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], position - below);
}

std::string formatTime(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.4g} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.4g} ms", seconds * 1e3) : fmt::format("{:.4g} s", seconds);
}

struct Report {
  const Program& program;
  int64_t steps, batch;
  Needs needs;
  std::vector<double> times;

  std::string json() const {
    nlohmann::ordered_json json = {{"cell", program.signature().cell},
                                   {"sizes", nlohmann::ordered_json::object()},
                                   {"steps", steps},
                                   {"batch", batch},
                                   {"device", kDeviceNames[program.device()]},
                                   {"precision", kPrecisionNames[program.precision()]},
                                   {"threads", needs.workers},
                                   {"scratch_bytes", needs.scratchBytes},
                                   {"repeats", times.size()},
                                   {"median_ms", 1e3 * quantile(times, 0.5)},
                                   {"min_ms", 1e3 * times.front()},
                                   {"p10_ms", 1e3 * quantile(times, 0.1)},
                                   {"p90_ms", 1e3 * quantile(times, 0.9)}};
    for (const auto& [name, value] : program.signature().sizes) json["sizes"][name] = value;
    if (program.device() == Device::Cuda) json.update({{"gpu", probeGpu().name}, {"schedule", needs.schedule}});
    return json.dump() + "\n";
  }

  std::string text() const {
    std::string text = program.signature().cell;
    for (const auto& [name, value] : program.signature().sizes) text += fmt::format(", {} = {}", name, value);
    text += fmt::format(", T = {}, B = {}, in {} on {} ({})\n", steps, batch, kPrecisionNames[program.precision()],
                        kDeviceNames[program.device()],
                        program.device() == Device::Cuda
                            ? fmt::format("{}, schedule {}", probeGpu().name, needs.schedule)
                            : fmt::format("{} thread{}", needs.workers, needs.workers == 1 ? "" : "s"));
    const double median = quantile(times, 0.5);
    text += "median " + formatTime(median);
    if (steps > 0) text += fmt::format(", {} a step", formatTime(median / steps));
    return text + fmt::format("; the middle 80% of {} calls took {} to {}\n", times.size(),
                              formatTime(quantile(times, 0.1)), formatTime(quantile(times, 0.9)));
  }
};

}  // namespace

void benchCommand(const Options& options) {
  const Model model(options);
  const Program program = model.load();
  const Signature& signature = program.signature();
  const int threads = options.threads ? options.threads : defaultThreads();
  Session session(
      options.weights.empty() ? Weights(program, randomParams(signature)) : Weights(program, model.weights()),
      {.threads = threads});
  Tensors drawn;
  if (options.inputs.empty()) {
    drawn = randomInputs(signature, options.steps.value_or(kDefaultSteps), options.batch.value_or(kDefaultBatch));
  }
  const Workload workload(program, options.inputs.empty() ? drawn : model.inputs());

  const double minTime = options.minTime.value_or(options.repeats ? 0 : kDefaultMinTime);
  workload.time(session, 1, minTime / 4);
  const Report report{program, workload.steps(), workload.batch(),
                      program.executable().needs(workload.steps(), std::max<int64_t>(workload.batch(), 1), threads),
                      workload.time(session, options.repeats.value_or(kDefaultRepeats), minTime)};
  printOutput(options.json ? report.json() : report.text());
}

}  // namespace rnnc::cli

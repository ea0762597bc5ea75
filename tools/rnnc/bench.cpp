// Times Session::run, or forward and backward, with every tensor already in the memory of the program's device.
#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "driver/estimate.h"
#include "runtime/core/backward_call.h"
#include "runtime/core/binding.h"
#include "runtime/core/executable.h"
#include "runtime/programs.h"
#include "support/text.h"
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
  Workload(const Program& program, const Tensors& inputs, bool trains)
      : platform_(program.executable().platform()), trains_(trains) {
    const std::vector<Argument> onHost = toArguments(inputs);
    Binding binding(program.signature(), platform_);
    binding.bind(onHost, {});
    steps_ = binding.steps();
    batch_ = binding.batch();
    arguments_ = upload(inputs);
    for (const TensorSpec& spec : program.signature().tensors) {
      if (!isResult(spec) || isSaved(spec)) continue;
      results_.push_back({spec.name, allocate(dtypeOf(spec), shapeOf(spec, steps_, batch_))});
    }
    if (!trains) return;
    drawnOutputGrads_ = randomOutputGrads(program, steps_, batch_);
    outputGrads_ = upload(drawnOutputGrads_);
    for (const TensorSpec* spec : BackwardCall(program).differentiated(binding)) {
      grads_.push_back({spec->name, allocate(DType::F32, shapeOf(*spec, steps_, batch_))});
    }
  }

  int64_t steps() const { return steps_; }
  int64_t batch() const { return batch_; }
  size_t tapeBytes() const { return tape_.bytes(); }

  /// The seconds of each call, in ascending order.
  std::vector<double> time(Session& session, size_t leastCalls, double leastSeconds) {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times;
    double total = 0;
    while (times.size() < leastCalls || (total < leastSeconds && times.size() < kEnoughCalls)) {
      const Clock::time_point start = Clock::now();
      call(session);
      platform_.synchronize({});
      times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      total += times.back();
    }
    std::ranges::sort(times);
    return times;
  }

 private:
  void call(Session& session) {
    if (!trains_) return session.run(arguments_, results_);
    session.forward(arguments_, results_, tape_);
    session.backward(tape_, arguments_, outputGrads_, grads_);
  }

  std::vector<Argument> upload(const Tensors& tensors) {
    std::vector<Argument> arguments = toArguments(tensors);
    for (Argument& argument : arguments) {
      const View copy = allocate(argument.view.dtype, argument.view.shape);
      platform_.copy(copy.data, copy.memory, argument.view.data, Memory::Host, copy.bytes(), {});
      argument.view = copy;
    }
    return arguments;
  }

  View allocate(DType dtype, const Shape& shape) {
    View view(nullptr, dtype, shape, platform_.memory());
    view.data = buffers_.emplace_back(platform_.allocate(view.bytes())).get();
    return view;
  }

  const Platform& platform_;
  bool trains_;
  std::vector<Buffer> buffers_;
  Tensors drawnOutputGrads_;
  std::vector<Argument> arguments_, outputGrads_;
  std::vector<Result> results_, grads_;
  Tape tape_;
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
  /// Only if gradients were timed.
  std::optional<Needs> backwardNeeds;
  size_t tapeBytes;
  std::vector<double> times;
  /// Of the last call, if slices were asked for.
  const SliceReport* slices;

  int workers() const { return std::max(needs.workers, backwardNeeds.value_or(needs).workers); }

  std::string where() const {
    if (program.device() != Device::Cuda) return countOf(workers(), "thread");
    return fmt::format("{}, schedule {}{}", probeGpu().name, needs.schedule,
                       backwardNeeds ? fmt::format(", backward {}", backwardNeeds->schedule) : "");
  }

  std::string json(const Model& model) const {
    nlohmann::ordered_json json = {
        {"cell", program.signature().cell},
        {"sizes", nlohmann::ordered_json::object()},
        {"steps", steps},
        {"batch", batch},
        {"device", kDeviceNames[program.device()]},
        {"precision", kPrecisionNames[program.precision()]},
        {"grad", backwardNeeds.has_value()},
        {"threads", workers()},
        {"scratch_bytes", std::max(needs.scratchBytes, backwardNeeds.value_or(needs).scratchBytes)},
        {"repeats", times.size()},
        {"median_ms", 1e3 * quantile(times, 0.5)},
        {"min_ms", 1e3 * times.front()},
        {"p10_ms", 1e3 * quantile(times, 0.1)},
        {"p90_ms", 1e3 * quantile(times, 0.9)}};
    for (const auto& [name, value] : program.signature().sizes) json["sizes"][name] = value;
    if (program.device() == Device::Cuda) json.update({{"gpu", probeGpu().name}, {"schedule", needs.schedule}});
    if (backwardNeeds) json["tape_bytes"] = tapeBytes;
    if (backwardNeeds && program.device() == Device::Cuda) json["backward_schedule"] = backwardNeeds->schedule;
    if (program.device() == Device::Cuda && !model.source().text.empty() && !slices) {
      json["estimate"] = estimateOnGpu(model.source(), std::max<int64_t>(batch, 1), model.optionsForCall());
    }
    if (slices) {
      json["time_slices"] = {{"slices", slices->slices},
                             {"rounds", slices->rounds},
                             {"serial_steps", slices->serialSteps},
                             {"exact", slices->exact},
                             {"why_serial", slices->whySerial}};
    }
    return json.dump() + "\n";
  }

  std::string text() const {
    std::string text = titleOf(program.signature());
    text += fmt::format(", T = {}, B = {}, in {} on {} ({})\n", steps, batch, kPrecisionNames[program.precision()],
                        kDeviceNames[program.device()], where());
    if (backwardNeeds) {
      text +=
          fmt::format("a call is forward and backward, with a tape of {} bytes; the weights stay packed\n", tapeBytes);
    }
    if (slices) text += toString(*slices) + "\n";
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
  Session session(model.hasWeights() ? Weights(program, model.weights()) : Weights(program, randomParams(signature)),
                  {.threads = threads});
  Tensors drawn;
  if (options.inputs.empty()) {
    drawn =
        randomInputs(signature, options.steps.value_or(model.defaultSteps()), options.batch.value_or(kDefaultBatch));
  }
  Workload workload(program, options.inputs.empty() ? drawn : model.inputs(), options.compile.grad);

  const double minTime = options.minTime.value_or(options.repeats ? 0 : kDefaultMinTime);
  workload.time(session, 1, minTime / 4);
  const auto needsOf = [&](const Program& one) {
    return one.executable().needs(workload.steps(), std::max<int64_t>(workload.batch(), 1), threads);
  };
  const Report report{program,
                      workload.steps(),
                      workload.batch(),
                      needsOf(program),
                      options.compile.grad ? std::optional(needsOf(program.backward())) : std::nullopt,
                      workload.tapeBytes(),
                      workload.time(session, options.repeats.value_or(kDefaultRepeats), minTime),
                      options.compile.timeSlices > 1 ? &session.sliceReport() : nullptr};
  printOutput(options.json ? report.json(model) : report.text());
}

}  // namespace rnnc::cli

#include "driver/time_slices.h"

#include "driver/memory_guard.h"
#include "driver/slices/slices.h"
#include "passes/rnn/chunks/prefix_form.h"
#include "passes/rnn/time_slices.h"
#include "support/text.h"

namespace rnnc {
namespace {

// The steps of a chunk are written out, and by this many the recurrence is a small part of a call.
constexpr int64_t kMostExactCpuSlices = 8, kMostExactGpuSlices = 64;

int64_t exactSlicesOf(const rnn::Slicing& slicing, const CompileOptions& options, Device device) {
  const int64_t most = device == Device::Cuda ? kMostExactGpuSlices : kMostExactCpuSlices;
  return rnn::chunks::prefixLengthFor(std::min(options.timeSlices, most), slicing.exactStates);
}

/// One for each of partsOf(options).
std::vector<rnn::Slicing> planParts(const Source& source, CompileOptions options) {
  options.device = Device::Cpu;
  options.schedule.clear();
  options.gpuWavefront = false;
  Pipeline pipeline(source, options, std::nullopt, Part::Both);
  std::vector<rnn::Slicing> parts;
  for (rnn::ModelOp model : pipeline.module().getOps<rnn::ModelOp>()) {
    slices::Plan& plan = parts.emplace_back(rnn::planSlices(model, parts.empty() ? nullptr : &parts.front())).plan;
    if (plan.method == slices::Method::Exact &&
        !(pipeline.isEnabled("chunk-scans") && pipeline.isEnabled("batch-time")))
      plan = {.whySerial = "exact slices need chunk-scans and batch-time"};
  }
  if (options.grad && !parts.front().inexact.empty()) {
    fail<UsageError>(
        "gradients with time slices need every scan to be exact, but the update of state {} is not element-wise and "
        "affine in that state alone",
        quote(parts.front().inexact.front()));
  }
  return parts;
}

std::string describe(const rnn::Slicing& slicing, const CompileOptions& options, Device device, int64_t steps,
                     int64_t batch) {
  if (slicing.plan.method == slices::Method::Serial) return fmt::format("serial, since {}", slicing.plan.whySerial);
  if (steps < 2) return fmt::format("serial, since {}", slices::kTooShort);
  if (slicing.plan.method == slices::Method::Exact) {
    return fmt::format(
        "exact, in {} stages\n    chunk-scans makes prefix scans, whose recurrences take {} steps at a time",
        slicing.plan.rounds, exactSlicesOf(slicing, options, device));
  }
  const std::string text =
      fmt::format("guessed, and rerun until they meet within {:.0e}, since state {} is not affine by itself",
                  slices::toleranceOf(options.precision), quote(slicing.inexact.front()));
  const slices::Cut cut = slices::cutOf(device, options.timeSlices, steps);
  return text + fmt::format("\n    {} slices of {} steps run as a batch of {}, {} steps at a time", cut.slices,
                            cut.windowsPerSlice * cut.windowSteps, cut.slices * batch, cut.windowSteps);
}

}  // namespace

void refuseChunksWithSlices(const CompileOptions& options) {
  if (options.chunk > 1 && options.timeSlices > 1)
    fail<UsageError>("time can be cut into chunks or into slices, but not both");
}

void refuseTimeSlices(const CompileOptions& options, std::string_view product) {
  if (options.timeSlices == 1) return;
  fail<UsageError>("{} cannot hold time slices: run the model from its source to use them", product);
}

Program addTimeSlices(const Program& serial, const Source& source, const CompileOptions& options, CompilePart compile) {
  std::vector<rnn::Slicing> parts = withMemoryGuard([&] { return planParts(source, options); });
  const auto slice = [&](const Program& model, Part part, rnn::Slicing& slicing) {
    if (slicing.plan.method != slices::Method::Exact)
      return slices::makeSlicedProgram(model, std::move(slicing.plan), options.timeSlices);
    CompileOptions chunked = options;
    chunked.chunk = exactSlicesOf(slicing, options, model.device());
    return slices::makeExactProgram(model, compile(chunked, part), slicing.plan, chunked.chunk);
  };
  const Program forward = slice(serial, Part::Forward, parts.front());
  return options.grad ? Program(forward, slice(serial.backward(), Part::Backward, parts.back())) : forward;
}

std::string explainTimeSlices(const Source& source, const CompileOptions& options, Device device, int64_t steps,
                              int64_t batch) {
  std::string text = "Time slices (the rest describes a call without them):\n";
  for (const auto& [index, slicing] : llvm::enumerate(planParts(source, options))) {
    text += fmt::format("  {}: {}\n", index == 0 ? "forward" : "backward",
                        describe(slicing, options, device, steps, batch));
  }
  return text;
}

}  // namespace rnnc

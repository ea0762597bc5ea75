#include "driver/time_slices.h"

#include "driver/memory_guard.h"
#include "driver/slices/slices.h"
#include "passes/rnn/time_slices.h"
#include "support/text.h"

namespace rnnc {
namespace {

/// One for each of partsOf(options).
std::vector<rnn::Slicing> planParts(const Source& source, CompileOptions options) {
  options.device = Device::Cpu;
  options.schedule.clear();
  options.gpuWavefront = false;
  Pipeline pipeline(source, options, std::nullopt, Part::Both);
  std::vector<rnn::Slicing> parts;
  for (rnn::ModelOp model : pipeline.module().getOps<rnn::ModelOp>()) {
    parts.push_back(rnn::planSlices(model, parts.empty() ? nullptr : &parts.front()));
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
  std::string text = fmt::format("exact, in {} stages", slicing.stages);
  if (slicing.plan.method == slices::Method::Guess) {
    text = fmt::format("guessed, and rerun until they meet within {:.0e}, since state {} is not affine by itself",
                       slices::toleranceOf(options.precision), quote(slicing.inexact.front()));
  }
  const slices::Cut cut = slices::cutOf(slicing.plan.method, device, options.timeSlices, steps);
  if (cut.slices == 1) return text + "; but this call has fewer than two steps";
  return text + fmt::format("\n    {} slices of {} steps run as a batch of {}, {} steps at a time", cut.slices,
                            cut.windowsPerSlice * cut.windowSteps, cut.slices * batch, cut.windowSteps);
}

}  // namespace

void refuseTimeSlices(const CompileOptions& options, std::string_view product) {
  if (options.timeSlices == 1) return;
  fail<UsageError>("{} cannot hold time slices: run the model from its source to use them", product);
}

Program addTimeSlices(const Program& serial, const Source& source, const CompileOptions& options,
                      CompileRewritten compile) {
  std::vector<rnn::Slicing> parts = withMemoryGuard([&] { return planParts(source, options); });
  const auto slice = [&](const Program& model, Part part, rnn::Slicing& slicing) {
    for (int64_t stage = 0; stage < slicing.stages; ++stage) {
      slicing.plan.stages.push_back(compile(part, [&](rnn::ModelOp whole) { rnn::keepSliceStage(whole, stage); }));
    }
    return slices::makeSlicedProgram(model, std::move(slicing.plan), options.timeSlices);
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

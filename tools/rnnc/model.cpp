#include "tools/rnnc/model.h"

#include <algorithm>
#include <cstdio>
#include <ranges>

#include "driver/choices.h"
#include "frontend/onnx/streams.h"
#include "runtime/core/backward_call.h"
#include "runtime/core/binding.h"
#include "runtime/programs.h"
#include "support/param_names.h"
#include "tools/rnnc/output_files.h"

namespace rnnc::cli {
namespace {

void checkAgainstPlan(const Options& options, const plan::Plan& plan) {
  const CompileOptions& given = options.compile;
  const auto refuse = [&](const std::string& option, const std::string& fact) {
    fail<UsageError>("{} contradicts '{}', which {}", option, options.model.string(), fact);
  };
  if (given.device == Device::Cpu || given.device == Device::Reference) {
    refuse(fmt::format("--device {}", kDeviceNames[given.device]), "runs only on a GPU");
  }
  if (!given.disable.empty()) refuse("--disable", "is compiled already");
  if (given.chunk > 0) refuse("--chunk", "is compiled already");
  if (!given.tuning.empty()) refuse("--tuning", "runs only on a GPU");
  if (given.timeSlices > 1) refuse("--time-slices", "is compiled already; slices need the source");
  if (given.grad && !plan.backward) {
    refuse(options.outputGrads.empty() ? "--grad" : "--output-grads", "was compiled without --grad");
  }
  if (!given.cell.empty() && given.cell != plan.signature.cell) {
    refuse("--cell " + given.cell, "holds " + plan.signature.cell);
  }
  if (options.precisionGiven && given.precision != plan.precision) {
    refuse(fmt::format("--precision {}", kPrecisionNames[given.precision]),
           fmt::format("was compiled for {}", kPrecisionNames[plan.precision]));
  }
  const std::map<std::string, int64_t> sizes(plan.signature.sizes.begin(), plan.signature.sizes.end());
  for (const auto& [name, value] : given.sizes) {
    const auto size = sizes.find(name);
    if (size != sizes.end() && size->second == value) continue;
    refuse(fmt::format("-D {}={}", name, value), size == sizes.end()
                                                     ? "has no such size, and its consts are compiled in"
                                                     : fmt::format("was compiled with {} = {}", name, size->second));
  }
  for (const auto& [name, value] : given.constants) {
    refuse(fmt::format("-D {}={}", name, value), "has its sizes and consts compiled in; compile the source again");
  }
}

void noteIfGpuPassedOver(const CompileOptions& options) {
  if (options.device != Device::Auto) return;
  if (const GpuStatus gpu = probeGpu(); !gpu.usable) fmt::print(stderr, "note: using the CPU: {}\n", gpu.whyNot);
}

std::string describeVariants(const plan::Plan& plan, int64_t steps, int64_t batch) {
  std::string text;
  for (const plan::Variant& variant : plan.variants) {
    text += "  " + variant.schedule;
    if (variant.minArch > 0) text += fmt::format(", from sm_{}", variant.minArch);
    if (variant.maxBatch != plan::Variant().maxBatch) text += fmt::format(", up to B = {}", variant.maxBatch);
    if (batch <= variant.maxBatch && !variant.suits(batch)) text += fmt::format(", but not for B = {}", batch);
    text += fmt::format(": {} bytes of packed weights, {} of scratch, {} of shared memory\n",
                        std::ranges::find(plan.packings, variant.packing, &plan::Packing::name)->bytes,
                        scratchBytes(variant, steps, batch), variant.sharedBytes);
  }
  return text;
}

/// A model.cu no longer knows what the passes did, so this tells only what its plan holds.
std::string describePlan(const plan::Plan& plan, int64_t steps, int64_t batch) {
  std::string text = titleOf(plan.signature);
  text += fmt::format(", in {}\n\nTensors, for T = {} and B = {}:\n", kPrecisionNames[plan.precision], steps, batch);
  size_t savedBytes = 0;
  for (const TensorSpec& spec : plan.signature.tensors) {
    if (isSaved(spec)) {
      savedBytes += shapeOf(spec, steps, batch).elements() * sizeof(float);
      continue;
    }
    text += fmt::format("  {:6} {}: {}{}\n", kRoleNames[spec.role], spec.name, toString(shapeOf(spec, steps, batch)),
                        spec.isToken ? " of int" : "");
  }
  text += "\nSchedules; a call takes the first that fits:\n" + describeVariants(plan, steps, batch);
  if (plan.backward) {
    text += fmt::format("\nBackward, from {} bytes that the forward call saves:\n{}", savedBytes,
                        describeVariants(*plan.backward, steps, batch));
  }
  return text;
}

}  // namespace

Model::Model(const Options& options) : options_(options), compile_(options.compile) {
  if (options.modelIsCuda) {
    compiled_ = plan::readModelFile(options.model);
    checkAgainstPlan(options, compiled_->plan);
  } else if (!onnx::isOnnx(options.model)) {
    source_ = readSource(options.model);
  }
  if (!options.weights.empty()) weights_ = loadTensors(options.weights);
  if (!options.inputs.empty()) inputs_ = loadTensors(options.inputs);
  if (!options.outputGrads.empty()) outputGrads_ = loadTensors(options.outputGrads);
  if (onnx::isOnnx(options.model)) {
    importOnnx();
    return;
  }

  const auto addShape = [&](std::string_view name, const Tensor& tensor) {
    compile_.shapes.try_emplace(std::string(name), tensor.shape().begin(), tensor.shape().end());
  };
  for (const auto& [name, tensor] : weights_) addShape(name, tensor);
  for (const auto& [name, tensor] : inputs_) addShape(name, tensor);
  for (const auto& [name, tensor] : weights_) {
    for (const std::string& alias : paramNamesFor(name)) addShape(alias, tensor);
  }
}

void Model::importOnnx() {
  const bool runs = options_.command == Command::Run;
  onnx::ImportOptions options{options_.graphInputs, options_.graphOutputs, &weights_, &inputs_, runs};
  for (const auto& [output, input] : options_.feeds) options.feeds.push_back({output, input});
  options.fixed = options_.fixed;
  options.sizes = std::exchange(compile_.sizes, {});
  options.stream = options_.stream;
  options.time = options_.streamAxis;
  const onnx::Importer importer(options_.model, std::move(options));
  const auto dataFiles = std::views::values(importer.dataFiles());
  checkOutputsSpare(options_, std::vector(dataFiles.begin(), dataFiles.end()));
  if (runs) importer.requireWeights("give them in the file of -w or -i");
  if (options_.emitsObject) importer.requireWeights("give them in the file of -w");
  imported_ = importer.forArguments();
  advice_ = importer.advice();
  source_ = {fmt::format("<the cell of {}>", options_.model.string()), imported_->source};
  const bool calls = options_.command != Command::Compile && options_.command != Command::Import;
  if (calls && !options_.inputs.empty()) arguments_ = imported_->boundary.toCell(inputs_);
  weights_.clear();
}

Tensors Model::run(Session& session) const {
  if (!imported_) return session.run(inputs_);
  onnx::CellCalls cell{{}, [&](const onnx::Boundary::Arguments& arguments, Tensors states) {
                         states.insert(arguments.tensors.begin(), arguments.tensors.end());
                         return session.run(states);
                       }};
  for (const TensorSpec& spec : session.weights().program().signature().tensors) {
    if (spec.role == Role::State) cell.states.push_back(spec.name);
  }
  onnx::Piece piece = onnx::runPiece(imported_->boundary, cell, inputs_, {}, true);
  if (imported_->boundary.frame.mode == onnx::Mode::Step) piece.outputs.merge(piece.states);
  return std::move(piece.outputs);
}

int64_t Model::defaultSteps() const {
  return imported_ && imported_->boundary.frame.mode == onnx::Mode::Whole ? 1 : kDefaultSteps;
}

Signature Model::signature() const {
  if (compiled_) return compiled_->plan.signature;
  return compile(source_, {.cell = compile_.cell,
                           .sizes = compile_.sizes,
                           .shapes = compile_.shapes,
                           .device = Device::Reference,
                           .constants = compile_.constants})
      .signature();
}

CompileOptions Model::optionsForCall() const {
  CompileOptions options = compile_;
  if (!options.grad) return options;
  const bool drawsGrads =
      options_.command == Command::Bench || (options_.command == Command::Tune && outputGrads_.empty());
  const Signature model = signature();
  for (const auto& [name, tensor] : outputGrads_)
    outputNamed(model, name);  // Refuses a bad name before a long compile.
  for (const TensorSpec& spec : model.tensors) {
    if (spec.role == Role::State && !inputs().contains(spec.name)) options.frozen.push_back(spec.name);
    const bool reachesLoss = drawsGrads ? spec.role == Role::Output : outputGrads_.contains(spec.name);
    if (isResult(spec) && !reachesLoss) options.unused.push_back(spec.name);
  }
  return options;
}

Program Model::load() const {
  if (compiled_) return makeCudaProgram(compiled_->text, compile_.schedule);
  Program program = compile(source_, optionsForCall());
  if (program.device() == Device::Cpu) noteIfGpuPassedOver(compile_);
  return program;
}

std::string Model::emit() const {
  if (!compiled_) return rnnc::emit(source_, options_.stage, compile_);
  if (options_.stage != Stage::Ptx && options_.stage != Stage::Cubin) {
    fail<UsageError>("'{}' is CUDA already: it can be run, or compiled with --emit ptx or cubin",
                     options_.model.string());
  }
  const int arch = compile_.arch.empty() ? probeGpu().arch : parseArch(compile_.arch);
  return compileCuda(compiled_->text, arch ? arch : kDefaultArch,
                     options_.stage == Stage::Ptx ? CudaOutput::Ptx : CudaOutput::Cubin);
}

std::string Model::describeImport() const {
  std::string text;
  for (const std::string& note : imported_->notes) {
    if (!note.starts_with("weight ")) text += note + "\n";
  }
  for (const std::string& line : advice_) text += "hint: " + line + "\n";
  return text.empty() ? text : text + "\n";
}

std::string Model::explain() const {
  int64_t steps = options_.steps.value_or(defaultSteps()), batch = options_.batch.value_or(kDefaultBatch);
  if (!options_.inputs.empty()) {
    const Signature model = signature();
    Binding binding(model, hostPlatform());
    binding.bind(toArguments(inputs()), {});
    steps = binding.steps();
    batch = binding.batch();
  }
  if (compiled_) return describePlan(compiled_->plan, steps, batch);
  std::string text = rnnc::explain(source_, steps, batch, compile_);
  if (compile_.arch.empty() && compile_.schedule.empty()) noteIfGpuPassedOver(compile_);
  return imported_ ? describeImport() + text : text;
}

}  // namespace rnnc::cli

// The public compile API.
#include "rnnc/compile.h"

#include "codegen/cpu/native.h"
#include "driver/estimate.h"
#include "driver/memory_guard.h"
#include "driver/spills.h"
#include "driver/time_slices.h"
#include "driver/two_forms.h"
#include "frontend/limits.h"
#include "runtime/programs.h"
#include "support/files.h"
#include "support/text.h"

namespace rnnc {
namespace {

Device resolveDevice(const CompileOptions& options) {
  if (options.device != Device::Auto) return options.device;
  if (!options.tuning.empty() && options.schedule.empty()) return Device::Cpu;
  return !options.schedule.empty() || probeGpu().usable ? Device::Cuda : Device::Cpu;
}

std::string printIr(mlir::ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream(text) << module << "\n";
  return text;
}

using ChunkChoice = std::optional<rnn::chunks::Choice>;

Program compileForHost(const Source& source, const CompileOptions& options, Part part, ChunkChoice* choice) {
  Pipeline pipeline(source, options, std::nullopt, part);
  if (choice) *choice = pipeline.chunkChoice();
  if (options.device == Device::Reference) return std::move(pipeline).intoReference();
  pipeline.schedule();
  pipeline.lower();
  return pipeline.native();
}

ChunkChoice chunksOnGpu(const Source& source, const CompileOptions& options, const SettledModel& model) {
  return chunksGainOnGpu(source, options, model) ? model.chunks : std::nullopt;
}

/// Only a GPU takes Part::Both.
Program compilePart(const Source& source, const CompileOptions& options, Device device, Part part,
                    ChunkChoice* choice = nullptr) {
  if (device != Device::Cuda) return withMemoryGuard([&] { return compileForHost(source, options, part, choice); });
  const GpuLimits limits = limitsOf(options);
  const SettledModel model = withMemoryGuard([&] {
    SettledModel settled = settleSpills(source, options, limits, part);
    if (choice) *choice = chunksOnGpu(source, options, settled);
    return settled;
  });
  return makeCudaProgram(model.cuda, options.schedule);
}

Program compileOneForm(const Source& source, const CompileOptions& options, Device device,
                       ChunkChoice* choice = nullptr) {
  if (device == Device::Cuda) return compilePart(source, options, device, Part::Both, choice);
  const Program forward = compilePart(source, options, device, Part::Forward, choice);
  return options.grad ? Program(forward, compilePart(source, options, device, Part::Backward)) : forward;
}

std::string emitPart(const Source& source, Stage stage, const CompileOptions& options,
                     const std::optional<GpuTarget>& gpu, Part part) {
  Pipeline pipeline(source, options, gpu, part);
  if (stage == Stage::Rnn) return printIr(pipeline.module());
  pipeline.schedule();
  if (stage == Stage::Scheduled) return printIr(pipeline.module());
  pipeline.lower();
  if (stage == Stage::Kernel) return printIr(pipeline.module());
  return stage == Stage::Llvm ? cpu::printLlvm(pipeline.module()) : cpu::printAssembly(pipeline.module());
}

std::string emitForGpu(const Source& source, Stage stage, const CompileOptions& options, const GpuLimits& limits) {
  if (stage == Stage::Rnn) return emitPart(source, stage, options, GpuTarget{limits}, Part::Both);
  const SettledModel model = settleSpills(source, options, limits);
  if (stage == Stage::Cuda) return model.cuda;
  if (stage == Stage::Scheduled || stage == Stage::Kernel)
    return emitPart(source, stage, options, model.target, Part::Both);
  return compileCuda(model.cuda, limits.arch, stage == Stage::Ptx ? CudaOutput::Ptx : CudaOutput::Cubin);
}

}  // namespace

Source readSource(const std::filesystem::path& path) {
  return {path.string(), readFile(path, frontend::kMaxSourceBytes)};
}

Program compile(const Source& source, const CompileOptions& options) {
  refuseChunksWithSlices(options);
  const Device device = resolveDevice(options);
  ChunkChoice choice;
  Program serial = compileOneForm(source, options, device, &choice);
  if (choice) {
    CompileOptions chunked = options;
    chunked.chunk = choice->length;
    return joinForms(serial, compileOneForm(source, chunked, device), choice->leastSteps);
  }
  if (options.timeSlices == 1 || device == Device::Reference) return serial;
  return addTimeSlices(serial, source, options, [&](const CompileOptions& other, Part part) {
    return compilePart(source, other, device, part);
  });
}

Program compileFile(const std::filesystem::path& path, const CompileOptions& options) {
  if (extensionOf(path) == ".onnx") {
    fail<UsageError>("'{}' is an ONNX model, not a cell: 'rnnc import' writes its cell and weights", path.string());
  }
  return compile(readSource(path), options);
}

std::string emit(const Source& source, Stage stage, const CompileOptions& options) {
  refuseTimeSlices(options, "a model.cu or other emitted code");
  const bool cpuStage = stage == Stage::Llvm || stage == Stage::Assembly;
  const bool gpuStage = stage == Stage::Cuda || stage == Stage::Ptx || stage == Stage::Cubin;
  if (gpuStage || (!cpuStage && options.device != Device::Cpu)) {
    const GpuLimits limits = limitsOf(options);
    return withMemoryGuard([&] { return emitForGpu(source, stage, options, limits); });
  }
  return withMemoryGuard([&] {
    if (stage == Stage::Rnn) return emitPart(source, stage, options, std::nullopt, Part::Both);
    std::string text;
    for (const Part part : partsOf(options)) text += emitPart(source, stage, options, std::nullopt, part);
    return text;
  });
}

std::string explain(const Source& source, int64_t steps, int64_t batch, const CompileOptions& options) {
  if (options.device == Device::Reference)
    fail<UsageError>("the reference runs no pass, so there is nothing to explain");
  refuseChunksWithSlices(options);
  const bool forGpu =
      resolveDevice(options) == Device::Cuda || (options.device == Device::Auto && !options.arch.empty());
  const std::optional<GpuLimits> limits = forGpu ? std::optional(limitsOf(options)) : std::nullopt;
  return withMemoryGuard([&] {
    const std::optional<SettledModel> settled =
        limits ? std::optional(settleSpills(source, options, *limits)) : std::nullopt;
    std::optional<GpuTarget> gpu = settled ? std::optional(settled->target) : std::nullopt;
    std::string text;
    if (options.timeSlices > 1) {
      text = explainTimeSlices(source, options, forGpu ? Device::Cuda : Device::Cpu, steps, batch);
    }
    // Chunks of one step change nothing, but leave their notes.
    CompileOptions noted = options;
    noted.chunk = std::max<int64_t>(options.chunk, 1);
    if (const ChunkChoice choice = settled ? chunksOnGpu(source, options, *settled)
                                           : Pipeline(source, options, gpu, Part::Forward).chunkChoice()) {
      text = fmt::format("By their estimated cost, calls of {} steps or more run in chunks.\n", choice->leastSteps);
      if (steps >= choice->leastSteps) noted.chunk = choice->length;
      if (gpu && noted.chunk > 1) gpu = settleSpills(source, noted, *limits).target;
    }
    for (const Part part : partsOf(options)) {
      Pipeline pipeline(source, noted, gpu, part);
      text += (text.empty() ? "" : "\n") + explainPipeline(pipeline, steps, batch);
    }
    return text;
  });
}

}  // namespace rnnc

#include "driver/pipeline.h"

#include <fmt/ranges.h>

#include "codegen/cuda/plan_export.h"
#include "codegen/cuda/printer.h"
#include "driver/choices.h"
#include "driver/memory_guard.h"
#include "driver/reference.h"
#include "driver/signature.h"
#include "driver/two_forms.h"
#include "frontend/frontend.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "passes/lower/cpu/task_graph.h"
#include "passes/lower/gpu/unpacked.h"
#include "passes/passes.h"
#include "runtime/programs.h"
#include "support/abi/specs.h"
#include "support/text.h"
#include "support/trace.h"

using namespace mlir;

namespace rnnc {
namespace {

// The public enum and the dialect's are converted by number.
static_assert(static_cast<kernel::Precision>(Precision::Tf32) == kernel::Precision::Tf32 &&
              static_cast<kernel::Precision>(Precision::Bf16) == kernel::Precision::Bf16 &&
              static_cast<kernel::Precision>(Precision::F16) == kernel::Precision::F16 &&
              static_cast<kernel::Precision>(Precision::Int8) == kernel::Precision::Int8);

void checkOptions(const CompileOptions& options, bool forGpu) {
  for (const std::string& pass : options.disable) {
    if (!llvm::is_contained(kPassNames, pass)) {
      fail<UsageError>("there is no pass {} to disable: there are {}", quote(pass), listOf(kPassNames));
    }
  }
  if (options.timeSlices < 1) fail<UsageError>("there must be at least 1 time slice, not {}", options.timeSlices);
  if (options.chunk < 0 || options.chunk > kLongestChunk) {
    fail<UsageError>("a chunk has from 1 to {} steps, not {}", kLongestChunk, options.chunk);
  }
  if (options.gpuScratchBytes < 0) fail<UsageError>("the GPU's scratch budget cannot be negative");
  if (!options.grad && !(options.frozen.empty() && options.unused.empty())) {
    fail<UsageError>("tensors can be frozen or unused only when gradients are derived");
  }
  if (options.grad && options.precision == Precision::Int8) {
    fail<UsageError>("int8 is for inference, and has no gradients: train in f32, tf32, bf16 or f16");
  }
  if (!options.tuning.empty() && (forGpu || options.device == Device::Reference || options.timeSlices > 1)) {
    fail<UsageError>("a tuning is for the CPU, without time slices");
  }
  if (options.schedule.empty()) return;
  if (!llvm::is_contained(kScheduleNames, options.schedule)) {
    fail<UsageError>("this version has no schedule {}: it has {}", quote(options.schedule), listOf(kScheduleNames));
  }
  if (!forGpu) fail<UsageError>("the schedule {} is for a GPU", quote(options.schedule));
}

void checkGradientNames(const CompileOptions& options, const Signature& signature) {
  auto has = [&](const std::string& name, std::initializer_list<Role> roles) {
    return llvm::any_of(signature.tensors, [&](const TensorSpec& spec) {
      return spec.name == name && llvm::is_contained(roles, spec.role);
    });
  };
  for (const std::string& name : options.frozen) {
    if (has(name, {Role::Param, Role::Input, Role::Static, Role::State})) continue;
    fail<UsageError>("{} cannot be frozen: {} has no such param, input or state", quote(name), quote(signature.cell));
  }
  for (const std::string& name : options.unused) {
    if (has(name, {Role::Output, Role::State})) continue;
    fail<UsageError>("{} cannot be unused: {} has no such output or state", quote(name), quote(signature.cell));
  }
}

class PassTracer : public PassInstrumentation {
 public:
  void runBeforePass(Pass* pass, Operation*) override { span_.emplace(pass->getArgument()); }
  void runAfterPass(Pass*, Operation*) override { span_.reset(); }

 private:
  std::optional<trace::Span> span_;
};

}  // namespace

SmallVector<Part, 2> partsOf(const CompileOptions& options) {
  if (options.grad) return {Part::Forward, Part::Backward};
  return {Part::Forward};
}

template <typename... Passes>
void Pipeline::run(Passes... passes) {
  PassManager manager(context_.get());
  if (trace::isOn()) manager.addInstrumentation(std::make_unique<PassTracer>());
  ((isEnabled(passes->getArgument()) ? manager.addPass(std::move(passes)) : void()), ...);
  orFail([&] { return manager.run(*module_); });
}

Pipeline::Pipeline(const Source& source, const CompileOptions& options, const std::optional<GpuTarget>& gpu, Part part,
                   std::optional<cpu::Vectors> otherCpu)
    : options_(options), context_(std::make_shared<MLIRContext>(MLIRContext::Threading::DISABLED)), part_(part) {
  checkOptions(options, gpu.has_value());
  if (!options.arch.empty()) limitsOf(options);
  context_->loadDialect<kernel::KernelDialect>();
  context_->printOpOnDiagnostic(false);
  frontend::Result result = [&] {
    const trace::Span span("front end");
    return frontend::translate(*context_, source.name, source.text,
                               {options.cell, options.sizes, options.shapes, options.constants});
  }();
  if (!result.module) throw Error(result.errors);
  module_ = std::move(result.module);
  const auto precision = static_cast<kernel::Precision>(options.precision);
  if (gpu) {
    const auto& [arch, sharedBytes, multiprocessors, clusters] = gpu->limits;
    const bool tensorCores = arch >= 80 && options.precision != Precision::F32 && isEnabled("tensor-layout");
    target_ = kernel::TargetAttr::get(context_.get(), precision, 0, 0, arch, sharedBytes, tensorCores, multiprocessors,
                                      clusters.empty() ? nullptr : DenseI64ArrayAttr::get(context_.get(), clusters),
                                      kernel::Products::Plain, false);
    reserves_ = gpu->reserves;
  } else {
    const cpu::Vectors vectors = otherCpu ? *otherCpu : cpu::hostVectors(precision);
    target_ = kernel::TargetAttr::get(context_.get(), precision, vectors.lanes, vectors.registers, 0, 0, false, 1,
                                      nullptr, vectors.products, vectors.compact);
  }
  if (!options.tuning.empty()) tuning_ = tasks::TuningFile::read(options.tuning);
  if (part != Part::Backward)
    chunkChoice_ = chooseChunks(*module_->getOps<rnn::ModelOp>().begin(), options, gpu.has_value());

  if (options.grad) deriveGradients();
  // Exact slices come after the gradients, so that they save what steps do, and either call can fall back on steps.
  if (options.timeSlices > 1 && options.chunk > 1)
    run(createCSEPass(), createChunkScansPass({.length = options.chunk, .forSlices = true}));
  for (rnn::ModelOp model : module_->getOps<rnn::ModelOp>()) {
    if (part == Part::Backward && !model.getBackward()) continue;
    Signature& signature = signatures_.emplace_back(signatureOf(model));
    if (!model.getBackward()) continue;
    signature.frozen = options.frozen;
    signature.unused = options.unused;
  }
  if (!tuning_) return;
  tuning_->check(signature(), options.precision, options.grad);
  setTileVectors(tuning_->tileVectors);
}

void Pipeline::setTileVectors(int64_t vectors) {
  if (vectors > 0) module()->setAttr(kernel::kTileVectorsAttribute, Builder(context_.get()).getI64IntegerAttr(vectors));
}

// Time slices hand over nothing but states, and a tuning lists the jobs of the program that it was made for.
void Pipeline::rewriteEquations() {
  const bool quantises = options_.precision == Precision::Int8;
  const bool isReference = options_.device == Device::Reference;
  if (!isReference && isEnabled("batch-time") && options_.timeSlices == 1 && (!tuning_ || tuning_->hasDelays)) {
    if (!options_.grad) run(createSplitStatesPass());
    run(createFindDelaysPass({!target_.isGpu()}));
    if (!options_.grad) run(createShortenMovesPass());
  }
  // Without batch-time, steps and chunks would meet in one loop.
  if (!isReference && isEnabled("batch-time") && options_.chunk > 0 && options_.timeSlices == 1)
    run(createCSEPass(), createChunkScansPass({.length = options_.chunk}));
  // This pass decides which products are quantised, which the reference must follow.
  if (!isReference || quantises) run(createFormProductsPass({!target_.isGpu() && !quantises}));
}

void Pipeline::deriveGradients() {
  checkGradientNames(options_, signatureOf(*module_->getOps<rnn::ModelOp>().begin()));
  rewriteEquations();
  run(createCSEPass(), createAutodiffPass({llvm::to_vector(options_.frozen), llvm::to_vector(options_.unused),
                                           options_.device == Device::Reference, options_.timeSlices > 1}));
  // On a GPU the backward schedules depend on the forward ones, so that part stays until they are chosen.
  if (part_ == Part::Backward && target_.isGpu()) return;
  for (rnn::ModelOp model : kernel::allIn<rnn::ModelOp>(*module_)) {
    if (part_ == (model.getBackward() ? Part::Forward : Part::Backward)) model.erase();
  }
}

void Pipeline::orFail(function_ref<LogicalResult()> work) {
  std::string errors;
  const ScopedDiagnosticHandler handler(context_.get(), [&](Diagnostic& diagnostic) {
    if (!errors.empty()) errors += "\n";
    if (auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>()) {
      errors += fmt::format("{}:{}:{}: error: ", place.getFilename().str(), place.getLine(), place.getColumn());
    }
    errors += diagnostic.str();
  });
  if (failed(work())) throw Error(errors);
}

void Pipeline::schedule(int64_t remarkBatch) {
  module()->setAttr(kernel::kTargetAttribute, target_);
  if (!options_.grad) rewriteEquations();
  run(createCSEPass(), createBatchTimePass({target_.isGpu(), !target_.isGpu(), target_.isGpu()}),
      createFormScansPass());
  // Groups can bring jobs of their own too.
  if (!tuning_ || tuning_->hasDelays) run(createFindGroupsPass());
  // Unfused, each op of a sum would be a launch in every step.
  if (isEnabled("split-tasks")) run(createSumInScansPass());
  run(createNestScansPass(), createSplitTasksPass(), createFormTasksPass(),
      createChooseSchedulePass({options_.schedule, reserves_, remarkBatch}));
  for (kernel::ProgramOp program : kernel::allIn<kernel::ProgramOp>(*module_)) {
    if (part_ == Part::Backward && !program.getBackward()) program.erase();
  }
  run(createTensorLayoutPass(), createFormLayoutsPass());
  if (target_.isGpu() && options_.gpuUnpacked) lower::leaveGpuWeightsUnpacked(module(), reserves_);
}

void Pipeline::place() {
  if (std::exchange(placed_, true)) return;
  run(createElideCopiesPass(), createFormPhasesPass(), createRoundArraysPass(),
      createAssignStreamsPass({options_.gpuWavefront}), createPlaceValuesPass(), createMakeExchangesPass());
}

void Pipeline::lower() {
  place();
  if (target_.isGpu()) return run(createLowerGpuPass({options_.gpuScratchBytes}));
  graph_ = lower::describeProgram(*module_->getOps<kernel::ProgramOp>().begin());
  run(createLowerCpuPass());
}

plan::Plan Pipeline::plan() {
  auto planOf = [&](const Signature& signature, bool backward) {
    plan::Plan plan{signature, options_.precision, {}, {}};
    orFail([&] { return cuda::exportPlan(*module_, backward, plan); });
    return plan;
  };
  plan::Plan plan = planOf(signature(), part_ == Part::Backward);
  if (signatures_.size() > 1) plan.backward = std::make_shared<plan::Plan>(planOf(signatures_.back(), true));
  return plan;
}

std::string Pipeline::title() const {
  Signature plain{kernel::identifierOf(signature().cell), signature().sizes, {}};
  for (auto& [name, value] : plain.sizes) name = kernel::identifierOf(name);
  return fmt::format("{}, in {}", titleOf(plain), kPrecisionNames[options_.precision]);
}

std::string Pipeline::cuda() {
  FailureOr<std::string> kernels;
  orFail([&] { return kernels = cuda::printKernels(*module_); });
  return fmt::format(
      "// {}, scheduled for sm_{}. Written by rnnc.\n"
      "// The plan at the end says which kernels to launch, for any number of steps and sequences.\n\n{}\n{}",
      title(), target_.getArch(), *kernels, plan::embed(plan()));
}

Program Pipeline::native() {
  const tasks::Placer placer = tuning_ ? tuning_->of(graph_, part_ == Part::Backward).placer() : nullptr;
  const trace::Span span("LLVM");
  cpu::NativeCode code = cpu::compileNative(module());
  return Program(std::make_shared<tasks::CpuExecutable>(signature(), options_.precision,
                                                        tasks::Code{code.entryPoints, std::move(graph_)}, placer,
                                                        std::move(code.owner)));
}

Program Pipeline::intoReference() && {
  if (!options_.grad) rewriteEquations();
  return Program(std::make_shared<ReferenceExecutable>(signature(), options_.precision, context_, std::move(module_)));
}

Program compileWithTileVectors(const Source& source, const CompileOptions& options, int64_t vectors) {
  return withMemoryGuard([&] {
    Pipeline pipeline(source, options, std::nullopt, Part::Forward);
    pipeline.setTileVectors(vectors);
    pipeline.schedule();
    pipeline.lower();
    return pipeline.native();
  });
}

}  // namespace rnnc

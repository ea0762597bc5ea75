// The one place that puts the passes in order.
#pragma once

#include "codegen/cpu/native.h"
#include "driver/gpu_limits.h"
#include "driver/tune/tuning.h"
#include "ir/kernel/kernel.h"
#include "passes/rnn/chunks/choice.h"
#include "rnnc/compile.h"
#include "support/abi/plan.h"

namespace rnnc {

struct GpuTarget {
  GpuLimits limits;
  /// As in ScheduleOptions.
  llvm::SmallVector<int64_t> reserves = {};
};

/// Of a model with gradients. A model.cu holds both; the CPU compiles each by itself.
enum class Part { Forward, Backward, Both };

/// The parts that these options give one by one.
llvm::SmallVector<Part, 2> partsOf(const CompileOptions& options);

/// A model on its way through the compiler. Each call takes it further; errors throw rnnc::Error.
class Pipeline {
 public:
  /// Checks the options, reads the source, and derives any gradients. Without a `gpu` it is for this CPU, or for
  /// `otherCpu`.
  Pipeline(const Source& source, const CompileOptions& options, const std::optional<GpuTarget>& gpu, Part part,
           std::optional<cpu::Vectors> otherCpu = std::nullopt);

  /// Replaces the compiler's or the tuning's choice of how many vectors of units a CPU's tile has, unless it is 0.
  void setTileVectors(int64_t vectors);
  /// Runs the passes up to a kernel.program. A GPU's scans get remarks for `remarkBatch`, unless that is 0.
  void schedule(int64_t remarkBatch = 0);
  /// Then gives its jobs their phases and streams, its values their places, and its stages their exchanges.
  void place();
  /// Then turns it into functions, having placed it if need be.
  void lower();
  /// Then, for a GPU, gives the plan or the whole model.cu.
  plan::Plan plan();
  std::string cuda();
  /// Or, for this CPU, compiles them, which consumes the module.
  Program native();

  /// Ends the pipeline, before it is scheduled.
  Program intoReference() &&;

  mlir::ModuleOp module() { return *module_; }
  /// That of the first part that it holds.
  const Signature& signature() const { return signatures_.front(); }
  /// The cell, its sizes and the precision, safe in a comment of generated code.
  std::string title() const;
  /// The chunks that long calls would gain by, where the options leave that open.
  const std::optional<rnn::chunks::Choice>& chunkChoice() const { return chunkChoice_; }
  Part part() const { return part_; }
  kernel::TargetAttr target() const { return target_; }
  bool isEnabled(llvm::StringRef pass) const { return !llvm::is_contained(options_.disable, pass); }
  const CompileOptions& options() const { return options_; }

 private:
  /// The rewrites that come before any gradients are derived.
  void rewriteEquations();
  void deriveGradients();
  /// Leaves out those that are disabled.
  template <typename... Passes>
  void run(Passes... passes);
  /// Throws what `work` reports.
  void orFail(llvm::function_ref<mlir::LogicalResult()> work);

  const CompileOptions& options_;
  std::shared_ptr<mlir::MLIRContext> context_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  Part part_;
  llvm::SmallVector<Signature, 2> signatures_;
  kernel::TargetAttr target_;
  llvm::SmallVector<int64_t> reserves_;
  std::optional<tasks::TuningFile> tuning_;
  std::optional<rnn::chunks::Choice> chunkChoice_;
  bool placed_ = false;
  tasks::Graph graph_;
};

/// Runs a fresh pipeline to its end.
std::string explainPipeline(Pipeline& pipeline, int64_t steps, int64_t batch);

}  // namespace rnnc

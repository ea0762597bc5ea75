// Writes one GPU kernel together with its launch.
#pragma once

#include "passes/lower/phases.h"

namespace rnnc::lower {

/// One variant of a program, as its routines and kernels are written.
struct GpuProgram {
  mlir::ModuleOp module;
  kernel::TargetAttr target;
  const Phases& phases;
  /// The offset of each product's packed weights.
  const llvm::DenseMap<mlir::Operation*, int64_t>& weights;
  /// Goes before the name of each kernel.
  std::string prefix;
};

/// A kernel gets a parameter for each value of the plan that its code asks for.
class KernelWriter {
 public:
  KernelWriter(Emitter& plan, const GpuProgram& program, const Frame& frame, llvm::StringRef name, int64_t threads,
               const std::string& comment);

  /// Writes inside the kernel.
  Emitter& emit() { return emit_; }
  kernel::TargetAttr target() const { return program_.target; }

  Int thread() const { return thread_; }
  Int block() const { return block_; }

  Int scalar(llvm::StringRef name, Int planValue);
  /// Requests with the same `owner` and `name` share a parameter.
  mlir::Value pointer(const void* owner, llvm::StringRef name, mlir::Type element, llvm::function_ref<Int()> address);
  mlir::Value array(kernel::ArrayOp array);

  Int batch() { return scalar("batch", frame_.batch); }
  Int begin() { return scalar("begin", frame_.begin); }
  Int end() { return scalar("end", frame_.end); }
  /// Negative if the length is out of range.
  Int lengthOf(Int sequence);

  /// Ends the kernel.
  void launch(Int blocks, int64_t sharedBytes = 0);

 private:
  mlir::Value parameter(const void* owner, llvm::StringRef name, mlir::Type type, llvm::function_ref<Int()> value);

  Emitter& plan_;
  const GpuProgram& program_;
  const Frame& frame_;
  Emitter emit_;
  mlir::func::FuncOp function_;
  Int thread_, block_;
  std::map<std::pair<const void*, std::string>, mlir::Value> parameters_;
  llvm::SmallVector<mlir::Value> arguments_;
};

}  // namespace rnnc::lower

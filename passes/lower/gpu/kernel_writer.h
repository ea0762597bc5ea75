// Writes one GPU kernel together with its launch.
#pragma once

#include "passes/lower/frame.h"

namespace rnnc::lower {

/// One variant of a program, as its routines and kernels are written.
struct GpuProgram {
  mlir::ModuleOp module;
  kernel::TargetAttr target;
  ArrayMemory arrays;
  bool backward;
  /// Set while frames are pieces of a chunk, since the arrays still hold the whole chunk.
  std::optional<Int> chunkBegin = {};

  Int addressOf(kernel::ArrayOp array, Frame frame) const {
    frame.begin = chunkBegin.value_or(frame.begin);
    return arrays.addressOf(array, frame);
  }

  std::string nameOf(llvm::StringRef kind, llvm::StringRef label) const {
    return fmt::format("{}_{}{}", kind.str(), backward ? "backward_" : "", kernel::identifierOf(label));
  }
};

/// A program at some steps of a call.
struct Stretch {
  GpuProgram program;
  Frame frame;
};

/// What identifies a kernel's argument: whose it is, and its name.
using ArgumentKey = std::pair<const void*, std::string>;

/// The arguments that differ from call to call, for the kernels of a plan's loop that is replayed as a graph. A graph
/// fixes its kernels' parameters, so they read these from memory.
struct ArgumentTable {
  Int address;
  mlir::Operation* loop;
  std::map<ArgumentKey, int64_t> slots = {};
  llvm::SmallVector<Int> values = {};
};

/// The user's name for what is read from an array, or else the array's.
std::string labelOf(kernel::ReadOp read);

/// A kernel gets a parameter for each value of the plan that its code asks for.
class KernelWriter {
 public:
  KernelWriter(Emitter& plan, const GpuProgram& program, const Frame& frame, llvm::StringRef name, int64_t threads,
               const std::string& comment, ArgumentTable* table = nullptr);

  /// Makes what follows work on other steps. The stretch must outlive this.
  void turnTo(const Stretch& stretch) {
    program_ = &stretch.program;
    frame_ = &stretch.frame;
  }

  /// Writes inside the kernel.
  Emitter& emit() { return emit_; }
  kernel::TargetAttr target() const { return program_->target; }

  Int thread() const { return thread_; }
  Int block() const { return block_; }

  Int scalar(llvm::StringRef name, Int planValue, const void* owner = nullptr);
  /// As `scalar`, for what comes from the table if there is one. So do arrays and lengths.
  Int perCall(llvm::StringRef name, Int planValue);
  /// Requests with the same `owner` and `name` share a parameter.
  mlir::Value pointer(const void* owner, llvm::StringRef name, mlir::Type element, llvm::function_ref<Int()> address);
  mlir::Value array(kernel::ArrayOp array);
  /// The address of one of the model's tensors.
  Int tensor(int64_t slot);
  /// The op's place in shared memory.
  mlir::Value shared(mlir::Operation* op, llvm::StringRef name, mlir::Type element);

  Int batch() { return scalar("batch", frame_->batch); }
  Int begin() { return scalar("begin", frame_->begin, frame_); }
  Int end() { return scalar("end", frame_->end, frame_); }
  /// Where the part of these steps that is inside a sequence ends, whatever its length.
  Int endFor(Int length) { return min(max(length, begin()), end()); }
  /// Negative if the length is out of range.
  Int lengthOf(Int sequence);

  /// Ends the kernel.
  mlir::func::FuncOp launch(Int blocks, int64_t sharedBytes = 0);

 private:
  mlir::Value parameter(const void* owner, llvm::StringRef name, mlir::Type type, llvm::function_ref<Int()> value);
  mlir::Value callArgument(const void* owner, llvm::StringRef name, mlir::Type type, llvm::function_ref<Int()> value);

  Emitter& plan_;
  const GpuProgram* program_;
  const Frame* frame_;
  ArgumentTable* table_;
  Emitter emit_;
  mlir::func::FuncOp function_;
  Int thread_, block_;
  std::map<ArgumentKey, mlir::Value> parameters_;
  llvm::SmallVector<mlir::Value> arguments_;
};

}  // namespace rnnc::lower

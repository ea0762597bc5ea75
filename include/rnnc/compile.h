// Compiles a model from source. Link rnnc::jit.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "rnnc/program.h"
#include "rnnc/signature.h"

namespace rnnc {

struct CompileOptions {
  /// The entry cell; by default the last in the file.
  std::string cell = {};
  std::map<std::string, int64_t> sizes = {};
  /// Shapes of tensors, by name. Sizes that `sizes` leaves out are taken from these, before their defaults.
  std::map<std::string, std::vector<int64_t>> shapes = {};
  Device device = Device::Auto;
  Precision precision = Precision::F32;
  /// The GPU to compile for, such as "sm_90"; by default the local one, else sm_80.
  std::string arch = {};
  /// Forces a GPU schedule: "lane", "block", "cluster", "grid" or "stepwise".
  std::string schedule = {};
  /// Passes to leave out: "batch-time", "split-tasks", "tensor-layout", "chunk-scans".
  std::vector<std::string> disable = {};
  /// A GPU call runs in chunks of time where the scratch memory for all its steps would pass this.
  int64_t gpuScratchBytes = int64_t{1} << 30;
  /// Derives the gradients too.
  bool grad = false;
  /// With `grad`: params, inputs, statics and initial states whose gradients are not wanted, and so not computed.
  std::vector<std::string> frozen = {};
  /// With `grad`: outputs and final states that do not reach the loss. The forward call does not depend on these.
  std::vector<std::string> unused = {};
  /// Cuts each sequence into this many slices of time, which run side by side.
  int64_t timeSlices = 1;
  /// A file that `rnnc tune` wrote for this model.
  std::filesystem::path tuning = {};
  /// On a GPU, runs stacked recurrences at the same time, a piece of the steps apart. cuBLAS then gets fewer rows a
  /// call, and may round the last bit differently.
  bool gpuWavefront = false;
  /// Replaces the numbers of `const` lines. One in a layer has its name before it, as in "l.dt".
  std::map<std::string, double> constants = {};
  /// Runs each linear recurrence of a matrix in chunks of this many steps, from 1 to 256. 0 leaves that to rnnc.
  int64_t chunk = 0;
  /// On a GPU, products read their weights in the params wherever that spares a packing launch. It suits weights that
  /// change between any two calls.
  bool gpuUnpacked = false;
};

/// A model's text, and the name that errors give it.
struct Source {
  std::string name;
  std::string text;
};

Source readSource(const std::filesystem::path& path);

Program compile(const Source& source, const CompileOptions& options = {});
Program compileFile(const std::filesystem::path& path, const CompileOptions& options = {});

/// A point in the pipeline. Cuda, Ptx and Cubin are for the GPU; Llvm and Assembly are for the CPU. Scheduled and
/// Kernel are for the GPU unless the options name the CPU.
enum class Stage { Rnn, Scheduled, Kernel, Cuda, Ptx, Cubin, Llvm, Assembly };

/// The model at one stage. Needs no GPU.
std::string emit(const Source& source, Stage stage, const CompileOptions& options = {});

/// What each pass did, the schedule and why, and the memory of a call with this shape. Device::Cuda needs no GPU.
std::string explain(const Source& source, int64_t steps, int64_t batch, const CompileOptions& options = {});

}  // namespace rnnc

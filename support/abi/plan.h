// The launch plan of a model.cu: what to call on the GPU, for any number of steps and sequences.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "rnnc/signature.h"

namespace rnnc::plan {

/// A 64-bit integer or device address: a number, or the name of a variable. These variables exist from the start:
///   steps, batch      T and B; a routine runs only when B is at least 1
///   lengths           the address of B 64-bit lengths, or 0
///   packed, scratch   addresses, aligned to 256 bytes
///   multiprocessors   the SMs that the call can use; only in `run`
///   tensor0, ...      the address of each tensor of the signature: dense f32, or i64 for tokens. A state's tensor
///                     holds the initial state on entry and the final one on return.
using Operand = std::variant<int64_t, std::string>;

/// Signed arithmetic. Div rounds towards zero.
enum class Operator { Add, Sub, Mul, Div, Rem, Min, Max };

struct Compute {
  std::string result;
  Operator op;
  Operand left, right;
};

/// A one-dimensional launch, skipped when `blocks` is 0. Every kernel parameter is 8 bytes.
struct Launch {
  std::string kernel;
  Operand blocks;
  int threads = 0;
  int sharedBytes = 0;  // dynamic
  std::vector<Operand> arguments;
  /// Blocks in a cluster. `blocks` is a multiple of it.
  int cluster = 1;
  /// All the blocks run at once, so they may wait for each other. There are no more than `multiprocessors`.
  bool cooperative = false;
};

/// Zeroes memory, unless `bytes` is 0. Both operands are multiples of 4.
struct Clear {
  Operand address, bytes;
};

/// Row-major. `pitch` is the distance between rows and `stride` that between the products of a batch, in elements.
struct Matrix {
  Operand address;
  int64_t pitch = 0;
  int64_t stride = 0;
};

/// `count` products result[r][u] = sum over k < depth of input[r][k] * weights[u][k], skipped when `rows` is 0.
/// The result and the sums are f32. The operands are stored as f32 for F32 and Tf32, else in 16 bits. There
/// is none in Int8.
struct Gemm {
  Precision precision = Precision::F32;
  Operand rows;
  int64_t units = 0, depth = 0, count = 1;
  Matrix input, weights, result;
  /// Sums over the rows instead: result[u][k] += sum over r < rows of input[r][u] * weights[r][k].
  bool outer = false;
};

inline constexpr int kMostStreams = 8, kMostEvents = 256;

/// Puts the steps that follow on this stream. Stream 0 is the caller's. The others start after what it had before the
/// call, and at the end it waits for them all.
struct UseStream {
  int number = 0;
};

/// Makes an event stand for the steps that the current stream has had so far.
struct Record {
  int event = 0;
};

/// Makes the current stream wait for the steps that an event stands for. At the start of a call there are none.
struct Wait {
  int event = 0;
};

struct Loop;
using Step = std::variant<Compute, Launch, Gemm, Loop, Clear, UseStream, Record, Wait>;

/// Steps run in order on their stream. Only `run` may name streams, and only to let steps overlap: the runtime is free
/// to put them all on the caller's.
using Routine = std::vector<Step>;

/// for (counter = begin; counter < end; counter += step)
struct Loop {
  std::string counter;
  Operand begin, end, step;
  Routine body;
  /// When the loop runs exactly this many times, it is replayed as a CUDA graph. There is one graph for each set of
  /// values that its launches and products take, so these should not change from call to call.
  int64_t replay = 0;
};

/// One arrangement of the weights. `prepare` fills `packed` from the params' tensors, and uses no other variable.
struct Packing {
  std::string name;
  int64_t bytes = 0;
  Routine prepare;
};

/// One way to run the model. The runtime takes the first whose guards hold.
struct Variant {
  std::string schedule;
  std::string packing;
  int minArch = 0;      // 80 for sm_80
  int sharedBytes = 0;  // the most that one of its blocks needs
  /// Past this batch a later variant is faster. It does not bind the last variant that the caller and the GPU allow.
  int64_t maxBatch = std::numeric_limits<int64_t>::max();
  /// Computes the variable `scratch_bytes` from `steps` and `batch`; and, if `run` names streams, `overlaps`, which is
  /// 0 where the call should keep to one.
  Routine measure;
  Routine run;
  int minMultiprocessors = 0;
  /// A later variant is faster at these too: each from its first batch to its last.
  std::vector<std::array<int64_t, 2>> exceptBatches = {};

  bool suits(int64_t batch) const {
    return batch <= maxBatch &&
           std::ranges::none_of(exceptBatches, [&](const auto& gap) { return gap[0] <= batch && batch <= gap[1]; });
  }
};

struct Plan {
  Signature signature;
  Precision precision = Precision::F32;
  std::vector<Packing> packings;
  std::vector<Variant> variants;
  /// The plan of the backward program, whose kernels are in the same source; or null.
  std::shared_ptr<const Plan> backward = {};
};

/// The comment that ends a model.cu and holds its plan, with the format's version.
std::string embed(const Plan& plan);

}  // namespace rnnc::plan

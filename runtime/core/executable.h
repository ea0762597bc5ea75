// The stateless core of the runtime. A program reports sizes; the caller brings the stream and all memory.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "rnnc/program.h"
#include "runtime/core/platform.h"

namespace rnnc {

/// All addresses are in the platform's memory, and nothing is checked: see Binding.
struct Call {
  /// One for each tensor of the signature, as CpuEntryPoints describes.
  void* const* tensors = nullptr;
  /// May be null.
  const int64_t* lengths = nullptr;
  int64_t steps = 0;
  /// At least 1.
  int64_t batch = 1;
  int threads = 1;
  Stream stream;
  /// May be null. Runs task(context, worker) for all the workers at once, on threads of the caller's own; or returns
  /// false without running any, and the runtime's threads do it.
  bool (*borrowThreads)(int threads, int workers, void (*task)(const void* context, int worker),
                        const void* context) = nullptr;
  /// May be null. Only a program with time slices writes it.
  SliceReport* sliceReport = nullptr;
};

struct Needs {
  /// Which arrangement of the weights the call reads.
  size_t packing = 0;
  int64_t scratchBytes = 0;
  /// The CPU threads that the call uses.
  int workers = 1;
  /// The GPU schedule that it follows.
  std::string_view schedule = {};
};

/// Any number of threads may use one at once. `packed` and `scratch` are aligned to kBufferAlignment.
class Executable {
 public:
  Executable(Signature signature, Precision precision, Device device, const Platform& platform)
      : signature_(std::move(signature)), precision_(precision), device_(device), platform_(platform) {}
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  const Signature& signature() const { return signature_; }
  Precision precision() const { return precision_; }
  Device device() const { return device_; }
  const Platform& platform() const { return platform_; }

  virtual size_t packingCount() const { return 1; }
  virtual int64_t packedBytes(size_t packing) const = 0;
  /// Reads only the params' tensors.
  virtual void pack(size_t packing, void* const* tensors, void* packed, Stream stream) const = 0;

  virtual Needs needs(int64_t steps, int64_t batch, int threads) const = 0;
  virtual void run(const Call& call, const void* packed, void* scratch) const = 0;

 private:
  Signature signature_;
  Precision precision_;
  Device device_;
  const Platform& platform_;
};

}  // namespace rnnc

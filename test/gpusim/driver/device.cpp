#include "test/gpusim/driver/device.h"

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <deque>

#include "test/gpusim/base/environment.h"

namespace gpusim {
namespace {

const Arch& configuredArch() {
  const char* name = std::getenv(kArchVariable);
  const Arch* arch = findArch(name ? name : kDefaultArch);
  if (!arch) fail(CUDA_ERROR_NO_DEVICE, "{} must be one of {}", kArchVariable, knownArchNames());
  return *arch;
}

uint64_t configuredMemory() {
  const char* bytes = std::getenv(kMemoryVariable);
  return bytes ? std::strtoull(bytes, nullptr, 10) : kDefaultMemory;
}

struct ThreadState {
  std::vector<CUcontext> contexts;
  std::shared_ptr<Stream> stream = std::make_shared<Stream>();
};

/// It outlives the thread, since programs call the driver from the destructors of their own statics.
ThreadState& threadState() {
  static auto& all = *new std::deque<ThreadState>;
  thread_local ThreadState& own = all.emplace_back();
  return own;
}

/// The program may have set flush-to-zero or a rounding mode for its own arithmetic.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

}  // namespace

uintptr_t newHandleValue() {
  static std::atomic<uintptr_t> next = 0x1000;
  return next += 16;
}

Device::Device()
    : arch(configuredArch()),
      primaryContext(reinterpret_cast<CUcontext>(newHandleValue())),
      memory(configuredMemory()) {}

std::vector<CUcontext>& Device::contextStack() { return threadState().contexts; }

void Device::requireContext() const {
  if (contextStack().empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  if (!liveContexts.contains(contextStack().back())) {
    fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was released or destroyed");
  }
}

void Device::closeContext(CUcontext context) {
  liveContexts.erase(context);
  if (!liveContexts.empty()) return;
  try {
    waitForAll();
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): the fault is recorded, and closing still succeeds
  }
  kernels.clear();
  modules.clear();
  streams.clear();
  events.clear();
  memory.clear();
  stickyError = CUDA_SUCCESS;
}

const std::shared_ptr<Stream>& Device::stream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return scheduler.legacy();
  if (handle != CU_STREAM_PER_THREAD) return streams.at(handle);
  return threadState().stream;
}

void Device::waitFor(const Mark& mark) {
  runQueuedWork([&] { scheduler.runUntil(mark); });
}

void Device::waitForAll() {
  runQueuedWork([&] { scheduler.runAll(); });
}

void Device::runQueuedWork(const std::function<void()>& run) {
  const DefaultFloatEnvironment environment;
  try {
    run();
  } catch (const Fault& fault) {
    recordFault(fault.what());
    scheduler.dropAll();
    stickyError = fault.code();
    throw Refusal{stickyError};
  }
}

CUresult apiCall(std::string_view name, Needs needs, const std::function<void(Device&)>& body) {
  static auto& mutex = *new std::mutex;
  const std::lock_guard lock(mutex);
  try {
    static auto& device = *new Device;
    if (needs != Needs::Nothing && !device.isInitialized) fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called");
    if (needs == Needs::Context) {
      device.requireContext();
      if (device.stickyError != CUDA_SUCCESS) return device.stickyError;
    }
    body(device);
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const Fault& fault) {
    recordFault(fmt::format("{}: {}", name, fault.what()));
    return fault.code();
  } catch (const std::exception& error) {
    recordFault(fmt::format("{}: the simulator failed: {}", name, error.what()));
    return CUDA_ERROR_UNKNOWN;
  }
}

void requireDeviceZero(CUdevice device) {
  if (device != 0) fail(CUDA_ERROR_INVALID_DEVICE, "there is no device {}", device);
}

void requireFlags(unsigned flags, unsigned allowed) {
  if (flags & ~allowed) fail(CUDA_ERROR_INVALID_VALUE, "the flags {:#x} are not valid", flags);
}

}  // namespace gpusim

#include "runtime/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "runtime/cuda/nvrtc.h"
#include "support/text.h"

namespace rnnc::cuda {
namespace {

constexpr int kOldestDriver = 12000;
constexpr int kOldestArch = 75;

// How much may wait for its release before an allocation frees it.
constexpr size_t kMostHeldBytes = 64 << 20, kMostHeld = 64;

std::atomic<bool> holdsReleases = false;

struct OpenedGpus {
  std::mutex mutex;
  std::map<CUdevice, const Gpu*> gpus;
};

OpenedGpus& opened() {
  static auto& all = *new OpenedGpus;  // Outlives sessions in static storage.
  return all;
}

CUdeviceptr toDevice(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

void requireUsable(const GpuFacts& facts) {
  if (facts.arch < kOldestArch) fail("{} is sm_{}, and rnnc needs sm_{} or later", facts.name, facts.arch, kOldestArch);
  requireCompiler(facts.arch);
}

}  // namespace

Event::Event(const Gpu& gpu, unsigned flags) : gpu_(gpu) {
  const Gpu::Scope scope(gpu_);
  driver().check(driver().cuEventCreate(&event_, flags), "create a CUDA event");
}

Event::~Event() {
  const Gpu::Scope scope(gpu_);
  driver().cuEventDestroy(event_);
}

void Event::record(Stream stream) {
  const Gpu::Scope scope(gpu_);
  driver().check(driver().cuEventRecord(event_, toCuda(stream)), "record a CUDA event");
}

void Event::holdBack(Stream stream) const {
  const Gpu::Scope scope(gpu_);
  driver().check(driver().cuStreamWaitEvent(toCuda(stream), event_, 0), "wait for a CUDA event");
}

GpuFacts findGpu() {
  const Driver& api = driver();
  if (api.version < kOldestDriver) {
    fail("the NVIDIA driver is for CUDA {}.{}, and rnnc needs 12 or later", api.version / 1000,
         api.version % 1000 / 10);
  }
  api.check(api.cuInit(0), "start CUDA");

  GpuFacts facts;
  CUcontext context = nullptr;
  api.check(api.cuCtxGetCurrent(&context), "find a GPU");
  api.check(context ? api.cuCtxGetDevice(&facts.device) : api.cuDeviceGet(&facts.device, 0), "find a GPU");

  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    api.check(api.cuDeviceGetAttribute(&value, which, facts.device), "query the GPU");
    return value;
  };
  std::array<char, 256> name{};
  api.check(api.cuDeviceGetName(name.data(), name.size() - 1, facts.device), "query the GPU");
  facts.name = name.data();
  facts.arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
               attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  facts.sharedBytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  facts.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  facts.hasClusters = attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0;
  facts.hasCooperativeLaunches = attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0;
  return facts;
}

const Gpu& Gpu::current() {
  try {
    GpuFacts facts = findGpu();
    requireUsable(facts);
    const std::lock_guard lock(opened().mutex);
    const Gpu*& gpu = opened().gpus[facts.device];
    if (!gpu) gpu = new Gpu(std::move(facts));
    return *gpu;
  } catch (const Error& error) {
    fail("the GPU cannot be used: {}", error.what());
  }
}

Gpu::Gpu(GpuFacts facts) : facts_(std::move(facts)) {
  driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, facts_.device), "open its context");
}

Gpu::Scope::Scope(const Gpu& gpu) {
  CUcontext current = nullptr;
  if (gpu.driver_.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current != gpu.context_) {
    pushed_ = gpu.driver_.cuCtxPushCurrent(gpu.context_) == CUDA_SUCCESS;
  }
}

Gpu::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

void Gpu::release(size_t bytes, std::function<void()> free) const {
  {
    const std::lock_guard lock(heldMutex_);
    held_.push_back(std::move(free));
    heldBytes_ += bytes;
  }
  if (!holdsReleases) freeHeld();
}

bool Gpu::holdsMuch() const {
  const std::lock_guard lock(heldMutex_);
  return heldBytes_ > kMostHeldBytes || held_.size() > kMostHeld;
}

bool Gpu::freeHeld() const {
  std::vector<std::function<void()>> held;
  {
    const std::lock_guard lock(heldMutex_);
    held.swap(held_);
    heldBytes_ = 0;
  }
  if (held.empty()) return false;
  const Scope scope(*this);
  const std::lock_guard noRecording(recordingMutex_);
  driver_.cuCtxSynchronize();
  for (const std::function<void()>& free : held) free();
  return true;
}

Gpu::Recording Gpu::record(const std::function<void(Stream)>& queue) const {
  const std::unique_lock lock(recordingMutex_, std::try_to_lock);
  if (!lock) return {nullptr, true};
  // A blocking stream would make the default stream unusable meanwhile, and any other mode would forbid cuBLAS to
  // allocate, and perhaps the caller's other threads too.
  if (!recordingStream_ && driver_.cuStreamCreate(&recordingStream_, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) return {};
  if (driver_.cuStreamBeginCapture(recordingStream_, CU_STREAM_CAPTURE_MODE_RELAXED) != CUDA_SUCCESS) return {};
  const auto end = [&] {
    CUgraph graph = nullptr;
    const CUresult result = driver_.cuStreamEndCapture(recordingStream_, &graph);
    return Recording{{result == CUDA_SUCCESS ? graph : nullptr, {}}};
  };
  try {
    queue({recordingStream_});
  } catch (const Error&) {
    end();
    return {};  // If the capture was not at fault, the direct launch will meet the error too.
  } catch (...) {
    end();
    throw;
  }
  return end();
}

Buffer Gpu::allocate(size_t bytes) const {
  const Scope scope(*this);
  if (holdsMuch()) freeHeld();
  CUdeviceptr address = 0;
  const auto attempt = [&] { return driver_.cuMemAlloc(&address, std::max<size_t>(bytes, 1)); };
  CUresult result = attempt();
  if (result == CUDA_ERROR_OUT_OF_MEMORY && freeHeld()) result = attempt();
  if (result != CUDA_SUCCESS) driver_.refuse(result, fmt::format("allocate {} bytes on {}", bytes, facts_.name));
  return {reinterpret_cast<void*>(address),
          [this, bytes](void* owned) { release(bytes, [owned] { driver().cuMemFree(toDevice(owned)); }); }};
}

Buffer Gpu::allocatePinned(size_t bytes) const {
  const Scope scope(*this);
  void* address = nullptr;
  driver_.check(driver_.cuMemAllocHost(&address, bytes), "allocate page-locked memory");
  return {address, [this, bytes](void* owned) { release(bytes, [owned] { driver().cuMemFreeHost(owned); }); }};
}

const char* Gpu::refusal(const void* address, Memory memory) const {
  const Scope scope(*this);
  unsigned type = 0, managed = 0;  // They stay 0 for memory that CUDA does not know.
  int ordinal = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 3> values{&type, &managed, &ordinal};
  driver_.check(driver_.cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), toDevice(address)),
                "look up an address");
  if (managed) return nullptr;
  const bool onDevice = type == CU_MEMORYTYPE_DEVICE;
  if (memory == Memory::Host) return onDevice ? "is in device memory, but its view says Memory::Host" : nullptr;
  if (!onDevice) return "is not in device memory, but its view says Memory::Device";
  return ordinal == facts_.device ? nullptr : "is on another GPU than the program";
}

void Gpu::copy(void* to, Memory toMemory, const void* from, Memory fromMemory, size_t bytes, Stream stream) const {
  if (bytes == 0) return;
  const Scope scope(*this);
  if (fromMemory == Memory::Host) {
    driver_.check(driver_.cuMemcpyHtoDAsync(toDevice(to), from, bytes, toCuda(stream)), "copy to the GPU");
  } else if (toMemory == Memory::Host) {
    driver_.check(driver_.cuMemcpyDtoHAsync(to, toDevice(from), bytes, toCuda(stream)), "copy from the GPU");
  } else {
    driver_.check(driver_.cuMemcpyDtoDAsync(toDevice(to), toDevice(from), bytes, toCuda(stream)), "copy on the GPU");
  }
}

/// Unlike the 2D copy, the 3D one is not documented to fail for pitches that cuMemAllocPitch did not give.
void Gpu::copyRows(const RowCopy& rows, Stream stream) const {
  if (rows.count == 0 || rows.bytes == 0) return;
  constexpr size_t kMostPitch = INT32_MAX;  // CU_DEVICE_ATTRIBUTE_MAX_PITCH, which is an int.
  if (std::max(rows.toPitch, rows.fromPitch) > kMostPitch) return Platform::copyRows(rows, stream);
  CUDA_MEMCPY3D copy = {};  // NOLINT(bugprone-invalid-enum-default-initialization): both are set next.
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = toDevice(rows.from);
  copy.srcPitch = rows.fromPitch;
  copy.dstDevice = toDevice(rows.to);
  copy.dstPitch = rows.toPitch;
  copy.WidthInBytes = rows.bytes;
  copy.Height = copy.srcHeight = copy.dstHeight = rows.count;
  copy.Depth = 1;
  const Scope scope(*this);
  driver_.check(driver_.cuMemcpy3DAsync(&copy, toCuda(stream)), "copy rows on the GPU");
}

void Gpu::fill(void* to, DType dtype, double value, size_t count, Stream stream) const {
  if (count == 0) return;
  const Scope scope(*this);
  const auto check = [&](CUresult result) { driver_.check(result, "fill memory on the GPU"); };
  if (dtype == DType::F32) {
    const auto bits = std::bit_cast<unsigned>(static_cast<float>(value));
    return check(driver_.cuMemsetD32Async(toDevice(to), bits, count, toCuda(stream)));
  }
  // The driver fills only 32-bit words, so the integers' low words are a column of a matrix.
  check(driver_.cuMemsetD32Async(toDevice(to), 0, 2 * count, toCuda(stream)));
  if (value == 0) return;
  check(driver_.cuMemsetD2D32Async(toDevice(to), sizeof(int64_t), static_cast<unsigned>(value), 1, count,
                                   toCuda(stream)));
}

void Gpu::synchronize(Stream stream) const {
  const Scope scope(*this);
  driver_.check(driver_.cuStreamSynchronize(toCuda(stream)), "finish the work on the GPU");
}

bool Gpu::isCapturing(Stream stream) const {
  if (!stream.handle) return false;  // The default stream cannot be captured.
  const Scope scope(*this);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver_.check(driver_.cuStreamIsCapturing(toCuda(stream), &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

std::unique_ptr<Fence> Gpu::makeFence() const { return std::make_unique<Event>(*this); }

}  // namespace rnnc::cuda

void rnnc::holdGpuMemory() { cuda::holdsReleases = true; }

void rnnc::freeHeldGpuMemory() {
  const std::lock_guard lock(cuda::opened().mutex);
  for (const auto& [device, gpu] : cuda::opened().gpus) gpu->freeHeld();
}

rnnc::GpuStatus rnnc::probeGpu() {
  GpuStatus status;
  try {
    status = {cuda::findGpu()};
    cuda::requireUsable(status);
    status.usable = true;
  } catch (const Error& error) {
    status.whyNot = error.what();
  }
  return status;
}

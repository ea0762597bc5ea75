// Allocation, copies and pointer queries. When a copy returns follows "API synchronization behavior" in the manual.
#include <cstring>

#include "test/gpusim/driver/device.h"

using namespace gpusim;

namespace {

uint64_t addressOf(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

void requireSize(size_t bytes) {
  if (bytes == 0) fail(CUDA_ERROR_INVALID_VALUE, "the size is 0");
}

/// An argument that is out of bounds is an invalid value, not a fault of the device.
void requireRange(const Device& device, uint64_t address, size_t bytes, std::string_view what) {
  try {
    device.memory.require(address, bytes, what);
  } catch (const Fault& fault) {
    throw Fault(CUDA_ERROR_INVALID_VALUE, fault.what());
  }
}

/// Returns whether the range is page-locked.
bool checkHostRange(const Device& device, const void* pointer, size_t bytes, std::string_view what) {
  if (!pointer || DeviceMemory::isDeviceAddress(addressOf(pointer))) {
    fail(CUDA_ERROR_INVALID_VALUE, "{} {} is not host memory", what, pointer);
  }
  if (!device.memory.find(addressOf(pointer))) return false;
  requireRange(device, addressOf(pointer), bytes, what);
  return true;
}

/// Each launch of the graph would use the memory again, long after the call that seems to be done with it.
void refuseCaptureOfPageable(Device& device, CUstream stream) {
  if (const std::shared_ptr<Capture> capture = device.captureOf(stream)) {
    capture->spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a captured copy needs page-locked host memory");
  }
}

void writeDevice(const Device& device, CUdeviceptr to, const void* from, size_t bytes) {
  const Buffer& buffer = device.memory.require(to, bytes, "a copy to the device");
  std::memcpy(buffer.at(to), from, bytes);
  buffer.markWritten(to, bytes);
}

void copyToDevice(Device& device, CUdeviceptr to, const void* from, size_t bytes, CUstream stream, bool isAsync) {
  if (bytes == 0) return;
  requireRange(device, to, bytes, "the destination");
  if (checkHostRange(device, from, bytes, "the source")) {
    device.enqueue(stream, {"copy to the device"}, [=, &device] {
      device.memory.require(addressOf(from), bytes, "a copy to the device");  // a graph may outlive it
      writeDevice(device, to, from, bytes);
    });
    if (!isAsync) device.waitFor(device.endOf(stream));
    return;
  }
  refuseCaptureOfPageable(device, stream);
  // Pageable memory is staged. Even the synchronous call may return before the data has reached the device.
  if (!isAsync) device.waitFor(device.endOf(stream));
  const auto* first = static_cast<const std::byte*>(from);
  device.enqueue(stream, {}, [&device, to, staged = std::vector(first, first + bytes)] {
    writeDevice(device, to, staged.data(), staged.size());
  });
}

void copyToHost(Device& device, void* to, CUdeviceptr from, size_t bytes, CUstream stream, bool isAsync) {
  if (bytes == 0) return;
  requireRange(device, from, bytes, "the source");
  const bool isPageLocked = checkHostRange(device, to, bytes, "the destination");
  if (!isPageLocked) refuseCaptureOfPageable(device, stream);
  device.enqueue(stream, {"copy to the host"}, [=, &device] {
    if (isPageLocked) device.memory.require(addressOf(to), bytes, "a copy to the host");
    const Buffer& buffer = device.memory.require(from, bytes, "a copy to the host");
    buffer.requireWritten(from, bytes, "a copy to the host");
    std::memcpy(to, buffer.at(from), bytes);
  });
  if (!isAsync) device.waitFor(device.endOf(stream));
}

/// What was never written stays so in the copy, and is a fault only when something reads it.
void copyOnDevice(Device& device, CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  requireRange(device, from, bytes, "the source");
  requireRange(device, to, bytes, "the destination");
  if (to < from + bytes && from < to + bytes) fail(CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
  device.enqueue(stream, {"copy on the device"}, [=, &device] {
    const Buffer& source = device.memory.require(from, bytes, "a copy on the device");
    const Buffer& destination = device.memory.require(to, bytes, "a copy on the device");
    if (!destination.written) source.requireWritten(from, bytes, "a copy on the device");
    std::memcpy(destination.at(to), source.at(from), bytes);
    recordInProcess(ProcessCount::DeviceCopyBytes, bytes);
    bool isWritten = true;
    for (size_t done = 0; done < bytes; isWritten = !isWritten) {
      const size_t run = source.writtenRun(from + done, bytes - done, isWritten);
      destination.markWritten(to + done, run, isWritten);
      done += run;
    }
  });
}

void copyAnywhere(Device& device, CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream, bool isAsync) {
  if (!DeviceMemory::isDeviceAddress(from)) {
    return copyToDevice(device, to, reinterpret_cast<const void*>(from), bytes, stream, isAsync);
  }
  if (DeviceMemory::isDeviceAddress(to)) return copyOnDevice(device, to, from, bytes, stream);
  copyToHost(device, reinterpret_cast<void*>(to), from, bytes, stream, isAsync);
}

template <class T>
CUresult fill(const char* name, CUdeviceptr to, T value, size_t count, CUstream stream, size_t rows = 1,
              size_t pitch = 0) {
  return apiCall(name, Needs::Context, [&](Device& device) {
    if (count == 0 || rows == 0) return;
    if (to % sizeof(T) != 0) fail(CUDA_ERROR_INVALID_VALUE, "the destination {:#x} is misaligned", to);
    const size_t bytes = std::min(count, SIZE_MAX / sizeof(T)) * sizeof(T);
    if (rows > 1 && (pitch < bytes || pitch % sizeof(T) != 0)) {
      fail(CUDA_ERROR_INVALID_VALUE, "a pitch of {} does not suit rows of {} bytes", pitch, bytes);
    }
    for (size_t row = 0; row < rows; ++row) requireRange(device, to + row * pitch, bytes, "the destination");
    device.enqueue(stream, {fmt::format("memset of {} by {}", rows * count, sizeof(T))}, [=, &device] {
      for (size_t row = 0; row < rows; ++row) {
        const CUdeviceptr start = to + row * pitch;
        const Buffer& buffer = device.memory.require(start, bytes, "a memset");
        std::fill_n(reinterpret_cast<T*>(buffer.at(start)), count, value);
        buffer.markWritten(start, bytes);
      }
      recordInProcess(ProcessCount::MemsetBytes, rows * bytes);
    });
  });
}

const Buffer* ownerOf(const Device& device, CUdeviceptr address) {
  const Buffer* buffer = device.memory.find(address);
  return buffer && buffer->contains(address, 1) ? buffer : nullptr;
}

/// Gives zeros where `owner` is null.
void queryPointer(const Device& device, const Buffer* owner, CUdeviceptr address, CUpointer_attribute attribute,
                  void* data) {
  const auto give = [&]<class T>(T value) { out(static_cast<T*>(data)) = owner ? value : T(); };
  const bool onDevice = DeviceMemory::isDeviceAddress(address);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return give(device.primaryContext);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return give(unsigned{onDevice ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return give(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: return give(onDevice ? 0 : address);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(owner ? owner->begin : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(owner ? owner->size : 0);
    default: fail(CUDA_ERROR_NOT_SUPPORTED, "pointer attribute {} is not simulated", static_cast<int>(attribute));
  }
}

void noteAllocation(const Device& device) {
  device.captures.requireUnsafeAllowed("an allocation");
  recordInProcess(ProcessCount::Allocations);
}

CUresult releaseHost(const char* name, void* pointer) {
  return apiCall(name, Needs::Context, [&](Device& device) {
    if (!pointer) return;
    device.waitForAll();
    device.memory.releaseHost(pointer);
    recordInProcess(ProcessCount::Frees);
  });
}

}  // namespace

extern "C" {

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    out(free) = device.memory.available();
    out(total) = device.memory.capacity();
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    requireSize(bytes);
    noteAllocation(device);
    out(address) = device.memory.allocate(bytes).begin;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    if (address == 0) return;
    const Buffer* buffer = device.memory.find(address);
    if (buffer && !buffer->name.empty()) fail(CUDA_ERROR_INVALID_VALUE, "'{}' belongs to a module", buffer->name);
    device.waitForAll();
    device.memory.free(address);
    recordInProcess(ProcessCount::Frees);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    const Buffer* owner = ownerOf(device, address);
    if (!owner) throw Refusal{CUDA_ERROR_NOT_FOUND};
    if (base) *base = owner->begin;
    if (size) *size = owner->size;
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    requireFlags(flags, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED);
    noteAllocation(device);
    out(pointer) = bytes == 0 ? nullptr : device.memory.allocateHost(bytes);
  });
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }
CUresult cuMemFreeHost(void* pointer) { return releaseHost(__func__, pointer); }

CUresult cuMemHostRegister(void* pointer, size_t bytes, unsigned) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    requireSize(bytes);
    checkHostRange(device, pointer, 1, "the pointer");
    noteAllocation(device);
    device.memory.registerHost(pointer, bytes);
  });
}

CUresult cuMemHostUnregister(void* pointer) { return releaseHost(__func__, pointer); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    requireFlags(flags, 0);
    if (!checkHostRange(device, pointer, 1, "the pointer")) throw Refusal{CUDA_ERROR_INVALID_VALUE};
    out(address) = addressOf(pointer);
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return apiCall(__func__, Needs::Context,
                 [&](Device& device) { copyToDevice(device, to, from, bytes, nullptr, false); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return apiCall(__func__, Needs::Context,
                 [&](Device& device) { copyToDevice(device, to, from, bytes, stream, true); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return apiCall(__func__, Needs::Context,
                 [&](Device& device) { copyToHost(device, to, from, bytes, nullptr, false); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return apiCall(__func__, Needs::Context, [&](Device& device) { copyToHost(device, to, from, bytes, stream, true); });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return apiCall(__func__, Needs::Context, [&](Device& device) { copyOnDevice(device, to, from, bytes, nullptr); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return apiCall(__func__, Needs::Context, [&](Device& device) { copyOnDevice(device, to, from, bytes, stream); });
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* copy, CUstream stream) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    if (!copy || std::min(copy->srcPitch, copy->dstPitch) < copy->WidthInBytes) {
      fail(CUDA_ERROR_INVALID_VALUE, "a pitch is less than the width");
    }
    if (copy->srcMemoryType != CU_MEMORYTYPE_DEVICE || copy->dstMemoryType != CU_MEMORYTYPE_DEVICE ||
        copy->Depth != 1 ||
        (copy->srcXInBytes | copy->srcY | copy->srcZ | copy->dstXInBytes | copy->dstY | copy->dstZ)) {
      fail(CUDA_ERROR_NOT_SUPPORTED, "only one layer without offsets, from device to device, is simulated");
    }
    for (size_t row = 0; row < copy->Height; ++row) {
      copyOnDevice(device, copy->dstDevice + row * copy->dstPitch, copy->srcDevice + row * copy->srcPitch,
                   copy->WidthInBytes, stream);
    }
  });
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return apiCall(__func__, Needs::Context,
                 [&](Device& device) { copyAnywhere(device, to, from, bytes, nullptr, false); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return apiCall(__func__, Needs::Context,
                 [&](Device& device) { copyAnywhere(device, to, from, bytes, stream, true); });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return fill(__func__, to, value, count, nullptr);
}
CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  return fill(__func__, to, value, count, nullptr);
}
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) { return fill(__func__, to, value, count, nullptr); }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(__func__, to, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return fill(__func__, to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(__func__, to, value, count, stream);
}

CUresult cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t rows, CUstream stream) {
  return fill(__func__, to, value, width, stream, rows, pitch);
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return apiCall(__func__, Needs::Initialization, [&](Device& device) {
    const Buffer* owner = ownerOf(device, address);
    if (!owner) throw Refusal{CUDA_ERROR_INVALID_VALUE};
    queryPointer(device, owner, address, attribute, data);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data, CUdeviceptr address) {
  return apiCall(__func__, Needs::Initialization, [&](Device& device) {
    for (unsigned i = 0; i < count; ++i)
      queryPointer(device, ownerOf(device, address), address, attributes[i], data[i]);
  });
}

}  // extern "C"

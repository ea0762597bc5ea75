// The calls that rnnc makes to the CUDA driver.
#pragma once

#include <cuda.h>

#include <string_view>

#include "runtime/cuda/library.h"

namespace rnnc::cuda {

class Driver : public Library {
 public:
  Driver();

  /// Throws unless `result` is success. `action` follows the word "cannot".
  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS) refuse(result, action);
  }

  [[noreturn]] void refuse(CUresult result, std::string_view action) const;

  /// 13000 for CUDA 13.0.
  int version = 0;

  RNNC_FUNCTION(cuInit);
  RNNC_FUNCTION(cuDriverGetVersion);
  RNNC_FUNCTION(cuGetErrorName);
  RNNC_FUNCTION(cuGetErrorString);
  RNNC_FUNCTION(cuDeviceGet);
  RNNC_FUNCTION(cuDeviceGetAttribute);
  RNNC_FUNCTION(cuDeviceGetName);
  RNNC_FUNCTION(cuDevicePrimaryCtxRetain);
  RNNC_FUNCTION(cuCtxGetDevice);
  RNNC_FUNCTION(cuCtxGetCurrent);
  RNNC_FUNCTION(cuCtxPushCurrent);
  RNNC_FUNCTION(cuCtxPopCurrent);
  RNNC_FUNCTION(cuCtxSynchronize);
  RNNC_FUNCTION(cuModuleLoadData);
  RNNC_FUNCTION(cuModuleUnload);
  RNNC_FUNCTION(cuModuleGetFunction);
  RNNC_FUNCTION(cuFuncGetAttribute);
  RNNC_FUNCTION(cuFuncSetAttribute);
  RNNC_FUNCTION(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  RNNC_FUNCTION(cuOccupancyMaxActiveClusters);
  RNNC_FUNCTION(cuLaunchKernelEx);
  RNNC_FUNCTION(cuMemAlloc);
  RNNC_FUNCTION(cuMemFree);
  RNNC_FUNCTION(cuMemAllocHost);
  RNNC_FUNCTION(cuMemFreeHost);
  RNNC_FUNCTION(cuMemcpyHtoDAsync);
  RNNC_FUNCTION(cuMemcpyDtoHAsync);
  RNNC_FUNCTION(cuMemcpyDtoDAsync);
  RNNC_FUNCTION(cuMemcpy3DAsync);
  RNNC_FUNCTION(cuMemsetD32Async);
  RNNC_FUNCTION(cuMemsetD2D32Async);
  RNNC_FUNCTION(cuPointerGetAttributes);
  RNNC_FUNCTION(cuStreamCreate);
  RNNC_FUNCTION(cuStreamSynchronize);
  RNNC_FUNCTION(cuStreamWaitEvent);
  RNNC_FUNCTION(cuStreamIsCapturing);
  RNNC_FUNCTION(cuStreamBeginCapture);
  RNNC_FUNCTION(cuStreamEndCapture);
  RNNC_FUNCTION(cuGraphInstantiateWithFlags);
  RNNC_FUNCTION(cuGraphExecUpdate);
  RNNC_FUNCTION(cuGraphLaunch);
  RNNC_FUNCTION(cuGraphDestroy);
  RNNC_FUNCTION(cuGraphExecDestroy);
  RNNC_FUNCTION(cuEventCreate);
  RNNC_FUNCTION(cuEventDestroy);
  RNNC_FUNCTION(cuEventRecord);
};

/// Loaded, but not initialised. Throws if there is none.
const Driver& driver();

}  // namespace rnnc::cuda

// Modules, kernel attributes and launches.
#include <fmt/format.h>

#include <cstring>
#include <fstream>
#include <iterator>

#include "test/gpusim/driver/device.h"

using namespace gpusim;

namespace {

std::string text(const Dim3& size) { return fmt::format("({})", fmt::join(size, ", ")); }

bool fitsWithin(const Dim3& size, const Dim3& limit) {
  return size[0] - 1 < limit[0] && size[1] - 1 < limit[1] && size[2] - 1 < limit[2];  // 0 wraps round
}

void checkLaunch(const Kernel& kernel, const Launch& launch) {
  const Function& function = *kernel.program.kernel;
  const uint64_t threads = volume(launch.blockSize);
  const auto refuse = [&](const std::string& reason, CUresult code = CUDA_ERROR_INVALID_VALUE) {
    fail(code, "kernel '{}': {}", function.name, reason);
  };
  if (!fitsWithin(launch.gridSize, {kMaxGridDimX, kMaxGridDimYZ, kMaxGridDimYZ})) {
    refuse(fmt::format("the grid {} is empty or beyond the device's limits", text(launch.gridSize)));
  }
  if (!fitsWithin(launch.blockSize, {kMaxThreadsPerBlock, kMaxThreadsPerBlock, kMaxBlockDimZ}) ||
      threads > kMaxThreadsPerBlock) {
    refuse(fmt::format("the block {} is empty or beyond the device's limits", text(launch.blockSize)));
  }
  if ((function.maxThreads && threads > volume(*function.maxThreads)) ||
      (function.requiredThreads && launch.blockSize != *function.requiredThreads)) {
    refuse(fmt::format("the block {} breaks its launch bounds", text(launch.blockSize)));
  }
  if (threads > static_cast<uint64_t>(kernel.maxThreadsPerBlock())) {
    refuse(fmt::format("{} threads of {} registers do not fit an SM", threads, kernel.registers),
           CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  }
  if (launch.dynamicSharedBytes > static_cast<uint32_t>(kernel.maxDynamicSharedBytes)) {
    refuse(fmt::format("{} bytes of dynamic shared memory are over its limit of {}; opt in with cuFuncSetAttribute",
                       launch.dynamicSharedBytes, kernel.maxDynamicSharedBytes));
  }
  if (function.needsCluster) refuse("clusters are not simulated", CUDA_ERROR_NOT_SUPPORTED);
}

std::vector<std::byte> packedParameters(const VariableTable& table, void** extra) {
  const std::byte* buffer = nullptr;
  size_t size = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const std::byte*>(extra[1]);
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const size_t*>(extra[1]);
  }
  if (size < table.bytes || (!buffer && table.bytes > 0)) {
    fail(CUDA_ERROR_INVALID_VALUE, "the parameter buffer has {} bytes, and the kernel takes {}", size, table.bytes);
  }
  return {buffer, buffer + table.bytes};
}

std::vector<std::byte> copyParameters(const VariableTable& table, void** pointers, void** extra) {
  if (pointers && extra) fail(CUDA_ERROR_INVALID_VALUE, "the parameters are given in both ways");
  if (extra) return packedParameters(table, extra);
  std::vector<std::byte> bytes(table.bytes);
  for (size_t i = 0; i < table.variables.size(); ++i) {
    const Variable& parameter = table.variables[i];
    if (!pointers || !pointers[i]) fail(CUDA_ERROR_INVALID_VALUE, "parameter '{}' is missing", parameter.name);
    std::memcpy(&bytes[parameter.offset], pointers[i], parameter.bytes);
  }
  return bytes;
}

int attributeOf(const Device& device, const Kernel& kernel, CUfunction_attribute attribute) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return kernel.maxThreadsPerBlock();
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return static_cast<int>(kernel.program.shared.bytes);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return static_cast<int>(kernel.program.local.bytes);
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return kernel.registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: return kernel.program.file->target;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return device.arch.sm;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return kernel.maxDynamicSharedBytes;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return kernel.sharedCarveout;
    default:
      if (attribute < CU_FUNC_ATTRIBUTE_MAX) return 0;
      fail(CUDA_ERROR_INVALID_VALUE, "there is no function attribute {}", static_cast<int>(attribute));
  }
}

}  // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    if (!image) fail(CUDA_ERROR_INVALID_VALUE, "the image is null");
    out(module) = device.modules.add(std::make_shared<Module>(image, device.arch, device.memory));
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  return cuModuleLoadData(module, std::string(std::istreambuf_iterator<char>(file), {}).c_str());
}

CUresult cuModuleUnload(CUmodule module) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    device.waitForAll();
    for (const auto& [name, kernel] : device.modules.at(module)->kernels()) device.kernels.remove(kernel->handle);
    device.modules.remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    if (!name) fail(CUDA_ERROR_INVALID_VALUE, "the name is null");
    const std::shared_ptr<Kernel>& kernel = device.modules.at(module)->kernel(name);
    if (!kernel->handle) kernel->handle = device.kernels.add(kernel);
    out(function) = kernel->handle;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    if (!name) fail(CUDA_ERROR_INVALID_VALUE, "the name is null");
    const Buffer& variable = device.modules.at(module)->variable(name);
    if (address) *address = variable.begin;
    if (bytes) *bytes = variable.size;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return apiCall(__func__, Needs::Context,
                 [&](Device& device) { out(value) = attributeOf(device, *device.kernels.at(function), attribute); });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    Kernel& kernel = *device.kernels.at(function);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      const int room = device.arch.sharedPerBlockOptIn() - static_cast<int>(kernel.program.shared.bytes);
      if (value < 0 || value > room) {
        fail(CUDA_ERROR_INVALID_VALUE,
             "kernel '{}' asks for {} bytes of dynamic shared memory, and sm_{} has room for {}",
             kernel.program.kernel->name, value, device.arch.sm, room);
      }
      kernel.maxDynamicSharedBytes = value;
    } else if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 && value <= 100) {
      kernel.sharedCarveout = value;
    } else {
      fail(CUDA_ERROR_INVALID_VALUE, "function attribute {} cannot be set to {}", static_cast<int>(attribute), value);
    }
  });
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache) {
  return apiCall(__func__, Needs::Context, [&](Device& device) { device.kernels.at(function); });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t sharedBytes) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    out(blocks) = device.kernels.at(function)->blocksPerSm(device.arch, threads, sharedBytes);
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function, int threads,
                                                              size_t sharedBytes, unsigned) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, sharedBytes);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                        unsigned blockY, unsigned blockZ, unsigned sharedBytes, CUstream stream, void** parameters,
                        void** extra) {
  return apiCall(__func__, Needs::Context, [&](Device& device) {
    const Kernel& kernel = *device.kernels.at(function);
    Launch launch{&kernel.program, {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, {}};
    checkLaunch(kernel, launch);
    launch.parameters = copyParameters(kernel.program.parameters, parameters, extra);
    device.enqueue(stream, [&device, launch = std::move(launch)]() mutable {
      recordLaunch(launch.program->kernel->name, device.executor.run(launch, device.memory));
    });
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  if (!config || config->numAttrs > 0) {
    return apiCall(__func__, Needs::Context, [](Device&) {
      fail(CUDA_ERROR_NOT_SUPPORTED, "it needs a configuration, and launch attributes are not simulated");
    });
  }
  return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                        config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, parameters,
                        extra);
}

}  // extern "C"

#include "runtime/cuda/driver.h"

#include <dlfcn.h>

#include "support/text.h"

namespace rnnc::cuda {
namespace {

void* openDriver() {
  void* handle = dlopen("libcuda.so.1", RTLD_NOW);
  if (handle) return handle;
  const std::string_view cause = dlerror();
  if (cause.starts_with("libcuda.so.1: ")) fail("there is no NVIDIA driver (libcuda.so.1)");
  fail("the NVIDIA driver cannot be loaded: {}", cause);
}

}  // namespace

Driver::Driver() : Library(openDriver(), "the NVIDIA driver") {
  check(cuDriverGetVersion(&version), "use the NVIDIA driver");
}

void Driver::refuse(CUresult result, std::string_view action) const {
  const char *name = nullptr, *description = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &description) != CUDA_SUCCESS) {
    fail("cannot {}: CUDA error {}", action, static_cast<int>(result));
  }
  fail("cannot {}: {} ({}){}", action, description, name,
       result == CUDA_ERROR_NOT_INITIALIZED ? "; a forked child cannot use the GPU if its parent has" : "");
}

const Driver& driver() {
  static const Driver* const loaded = new Driver;  // Outlives sessions in static storage.
  return *loaded;
}

}  // namespace rnnc::cuda

// `rnnc devices`: what this machine offers, and what it lacks.
#include <fmt/format.h>

#include <string>

#include "codegen/cpu/host.h"
#include "rnnc/error.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/programs.h"
#include "tools/rnnc/commands.h"

namespace rnnc::cli {
namespace {

struct Finding {
  bool found;
  std::string text;
};

Finding lookFor(std::string (*describe)()) {
  try {
    return {true, describe()};
  } catch (const Error& error) {
    return {false, fmt::format("missing: {}", error.what())};
  }
}

std::string describeDriver() {
  const cuda::Driver& driver = cuda::driver();
  return fmt::format("for CUDA {}.{}, in {}", driver.version / 1000, driver.version % 1000 / 10, driver.file());
}

std::string describeNvrtc() {
  const auto& [major, minor, archs, path] = cuda::findNvrtc();
  return fmt::format("{}.{}, for sm_{} to sm_{}, in {}", major, minor, archs.front(), archs.back(), path.string());
}

std::string describeCublas() { return cuda::Library(cuda::openToolkitLibrary("libcublas", "cuBLAS"), "cuBLAS").file(); }

std::string describeGpu(const GpuStatus& gpu) {
  if (gpu.arch == 0) return fmt::format("missing: {}", gpu.whyNot);
  return fmt::format("{}, sm_{}, {} multiprocessors, {} KiB of shared memory a block", gpu.name, gpu.arch,
                     gpu.multiprocessors, gpu.sharedBytes >> 10);
}

std::string verdict(const GpuStatus& gpu, bool hasCublas) {
  if (!gpu.usable) return fmt::format("--device auto uses the CPU, since {}.", gpu.whyNot);
  return hasCublas ? "--device auto uses the GPU."
                   : "--device auto uses the GPU, but a model with products outside its recurrence needs cuBLAS.";
}

}  // namespace

void devicesCommand() {
  const std::string processor = cpu::describeProcessor();
  const Finding driver = lookFor(describeDriver);
  const Finding nvrtc = lookFor(describeNvrtc);
  const Finding cublas = lookFor(describeCublas);
  const GpuStatus gpu = probeGpu();
  printOutput(fmt::format("CPU      {}\nThreads  {}\nDriver   {}\nGPU      {}\nNVRTC    {}\ncuBLAS   {}\n\n{}\n",
                          processor, defaultThreads(), driver.text,
                          driver.found ? describeGpu(gpu) : "none can be seen without a driver", nvrtc.text,
                          cublas.text, verdict(gpu, cublas.found)));
}

}  // namespace rnnc::cli

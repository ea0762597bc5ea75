// `rnnc devices`: what this machine offers, and what it lacks.
#include <fmt/format.h>

#include <string>

#include "codegen/cpu/host.h"
#include "rnnc/error.h"
#include "runtime/cuda/library.h"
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
  const Finding driver = lookFor(cuda::describeDriver);
  const Finding nvrtc = lookFor(cuda::describeNvrtc);
  const Finding cublas = lookFor(cuda::describeCublas);
  const GpuStatus gpu = probeGpu();
  printOutput(fmt::format("CPU      {}\nThreads  {}\nDriver   {}\nGPU      {}\nNVRTC    {}\ncuBLAS   {}\n\n{}\n",
                          processor, defaultThreads(), driver.text,
                          driver.found ? describeGpu(gpu) : "none can be seen without a driver", nvrtc.text,
                          cublas.text, verdict(gpu, cublas.found)));
}

}  // namespace rnnc::cli

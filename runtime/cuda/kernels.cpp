#include "runtime/cuda/kernels.h"

#include <algorithm>
#include <array>
#include <climits>

#include "runtime/cuda/nvrtc.h"
#include "runtime/programs.h"
#include "support/text.h"

namespace rnnc::cuda {
namespace {

constexpr int kPortableClusterBlocks = 8;

int attributeOf(CUfunction function, CUfunction_attribute which) {
  int value = 0;
  driver().check(driver().cuFuncGetAttribute(&value, which, function), "query a kernel");
  return value;
}

class Configuration {
 public:
  Configuration(const plan::Launch& step, unsigned blocks, Stream stream) {
    config_.gridDimX = blocks;
    config_.blockDimX = step.threads;
    config_.gridDimY = config_.gridDimZ = config_.blockDimY = config_.blockDimZ = 1;
    config_.sharedMemBytes = step.sharedBytes;
    config_.hStream = toCuda(stream);
    if (step.cluster > 1) add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {unsigned(step.cluster), 1, 1};
    if (step.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  }
  Configuration(const Configuration&) = delete;
  Configuration& operator=(const Configuration&) = delete;

  const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    config_.attrs = attributes_.data();
    CUlaunchAttribute& attribute = attributes_[config_.numAttrs++];
    attribute.id = id;
    return attribute.value;
  }

  CUlaunchConfig config_{};
  std::array<CUlaunchAttribute, 2> attributes_{};
};

/// How many of the step's blocks the GPU can hold at once.
int64_t residentBlocks(const GpuFacts& gpu, CUfunction function, const plan::Launch& step) {
  int count = 0;
  if (step.cluster == 1) {
    driver().check(
        driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, function, step.threads, step.sharedBytes),
        "query a kernel's occupancy");
    return int64_t{count} * gpu.multiprocessors;
  }
  // A cluster lies within one group of SMs, and a partitioned GPU's groups may be too small.
  plan::Launch oneCluster = step;
  oneCluster.cooperative = false;
  const CUresult result =
      driver().cuOccupancyMaxActiveClusters(&count, function, Configuration(oneCluster, step.cluster, {}).get());
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE || result == CUDA_ERROR_INVALID_VALUE) return 0;
  driver().check(result, "query a kernel's clusters");
  return int64_t{count} * step.cluster;
}

struct OwnKernel {
  OwnKernel(const Gpu& gpu, const char* name, std::string_view source)
      : module(gpu, compileForDevice(source, gpu.facts().arch)), function(module.function(name)) {}

  Module module;
  CUfunction function;
};

}  // namespace

Module::Module(const Gpu& gpu, const std::string& image) : gpu_(gpu) {
  const Gpu::Scope scope(gpu_);
  driver().check(driver().cuModuleLoadData(&module_, image.data()), "load the model's kernels");
}

Module::~Module() {
  gpu_.release(0, [module = module_] { driver().cuModuleUnload(module); });
}

CUfunction Module::function(const std::string& name) const {
  CUfunction found = nullptr;
  const CUresult result = driver().cuModuleGetFunction(&found, module_, name.c_str());
  driver().check(result, fmt::format("find the plan's kernel {}", quote(name)));
  return found;
}

CUfunction ownKernel(const Gpu& gpu, const char* name, std::string_view source) {
  return oneFor<OwnKernel>(gpu, std::string_view(name), name, source).function;
}

std::optional<std::string> checkSharedMemory(const GpuFacts& gpu, int64_t bytes) {
  if (bytes <= gpu.sharedBytes) return std::nullopt;
  return fmt::format("a block needs {} bytes of shared memory, but can have {}", bytes, gpu.sharedBytes);
}

std::optional<std::string> prepareLaunch(const GpuFacts& gpu, CUfunction function, const plan::Launch& step,
                                         int& multiprocessors) {
  if (const int most = attributeOf(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK); step.threads > most) {
    return fmt::format("{} needs {} threads in a block, but can have {}", quote(step.kernel), step.threads, most);
  }
  const int64_t staticBytes = attributeOf(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  if (auto why = checkSharedMemory(gpu, staticBytes + step.sharedBytes)) return why;
  constexpr CUfunction_attribute kOptIn = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  if (step.sharedBytes > attributeOf(function, kOptIn)) {
    driver().check(driver().cuFuncSetAttribute(function, kOptIn, step.sharedBytes), "opt into shared memory");
  }
  if (step.cooperative && !gpu.hasCooperativeLaunches) {
    return fmt::format("{} needs a cooperative launch, and there are none", quote(step.kernel));
  }
  if (step.cluster > 1 && !gpu.hasClusters)
    return fmt::format("{} needs clusters, and there are none", quote(step.kernel));
  if (step.cluster > kPortableClusterBlocks) {
    driver().check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
                   "opt into large clusters");
  }

  const int64_t resident = residentBlocks(gpu, function, step);  // It counts on the opt-ins above.
  if (resident == 0) {
    return fmt::format("there is no room for a {} of {}",
                       step.cluster == 1 ? "block" : fmt::format("cluster of {} blocks", step.cluster),
                       quote(step.kernel));
  }
  if (!step.cooperative) return std::nullopt;
  if (const auto* blocks = std::get_if<int64_t>(&step.blocks); blocks && *blocks > resident) {
    return fmt::format("{} needs {} blocks at once, but there is room for {}", quote(step.kernel), *blocks, resident);
  }
  multiprocessors = static_cast<int>(std::min<int64_t>(multiprocessors, resident));
  return std::nullopt;
}

void launch(CUfunction function, const plan::Launch& step, int64_t blocks, std::span<void*> argumentAddresses,
            Stream stream) {
  if (blocks > INT_MAX) fail("the call is too large: {} would need {} blocks", quote(step.kernel), blocks);
  const CUresult result =
      driver().cuLaunchKernelEx(Configuration(step, blocks, stream).get(), function, argumentAddresses.data(), nullptr);
  if (result != CUDA_SUCCESS) driver().refuse(result, fmt::format("launch {}", quote(step.kernel)));
}

}  // namespace rnnc::cuda

std::vector<int64_t> rnnc::countClusters(int mostBlocks) {
  using namespace cuda;
  try {
    if (!findGpu().hasClusters) return {};
    const Gpu& gpu = Gpu::current();
    const Gpu::Scope scope(gpu);
    // The driver answers questions of occupancy only about a kernel.
    CUfunction function = ownKernel(gpu, "rnnc_empty", R"(extern "C" __global__ void rnnc_empty() {})");
    // With all the shared memory, no two blocks share an SM.
    plan::Launch step{"rnnc_empty", 1, 32, gpu.facts().sharedBytes, {}};
    std::vector<int64_t> counts;
    for (; step.cluster <= mostBlocks; ++step.cluster) {
      int multiprocessors = 0;
      const bool fits = !prepareLaunch(gpu.facts(), function, step, multiprocessors);
      counts.push_back(fits ? residentBlocks(gpu.facts(), function, step) / step.cluster : 0);
    }
    return counts;
  } catch (const Error&) {
    return {};  // A model.cu can be written while the GPU is taken, or without NVRTC.
  }
}

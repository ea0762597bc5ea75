// The kernel behind Platform::scanIntegers. The first call on a GPU compiles and loads it.
#include <array>

#include "runtime/cuda/kernels.h"

namespace rnnc::cuda {
namespace {

static_assert(sizeof(IntegerScan) == 48 && sizeof(IntegerFault) == 72, "the kernel declares them too");

// It is one block, so that the fault that it reports is always the first.
constexpr std::string_view kSource = R"(
typedef long long Int;
typedef unsigned long long Unsigned;
struct Scan { const Int* values; Int count, limit; const Int* lengths; Int batch, tensor; };
struct Fault { Unsigned state; Int index, value; Scan scan; };
enum { kNone, kClaimed, kReported };

extern "C" __global__ void __launch_bounds__(1024) rnnc_find_fault(Scan scan, Fault* fault) {
  __shared__ Unsigned first;
  if (threadIdx.x == 0) first = scan.count;
  __syncthreads();
  Int own = scan.count;
  for (Int i = scan.count - 1 - threadIdx.x; i >= 0; i -= blockDim.x) {
    if ((Unsigned)scan.values[i] < (Unsigned)scan.limit) continue;
    if (!scan.lengths || i / scan.batch < scan.lengths[i % scan.batch]) own = i;
  }
  if (own < scan.count) atomicMin(&first, (Unsigned)own);
  __syncthreads();
  if (own == scan.count || (Unsigned)own != first || atomicCAS(&fault->state, kNone, kClaimed) != kNone) return;
  fault->index = own;
  fault->value = scan.values[own];
  fault->scan = scan;
  __threadfence_system();
  *(volatile Unsigned*)&fault->state = kReported;
}
)";

constexpr const char* kName = "rnnc_find_fault";

}  // namespace

void Gpu::scanIntegers(const IntegerScan& scan, IntegerFault* fault, Stream stream) const {
  static const plan::Launch few{kName, 1, 64, 0, {}}, many{kName, 1, 1024, 0, {}};
  const Scope scope(*this);
  std::array<void*, 2> arguments{const_cast<IntegerScan*>(&scan), &fault};
  launch(ownKernel(*this, kName, kSource), scan.count <= 4 * few.threads ? few : many, 1, arguments, stream);
}

}  // namespace rnnc::cuda

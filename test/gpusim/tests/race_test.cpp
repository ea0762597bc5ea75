// Random programs: the shadow memory must find a race exactly where a comparison of all pairs of accesses does.
#include <random>

#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using Races = GpuTest;

constexpr int kThreads = 64;
constexpr int kBlocks = 2;
constexpr int kBytes = 16;

enum Kind : int { kLoad, kStore, kSyncWarp, kSyncBlock };

/// Done by the threads [first, last] of one block.
struct Step {
  Kind kind;
  int block;
  int first;
  int last;
  int offset;
  int bytes;
};

// Each store has a value of its own, since equal ones would not race.
constexpr const char* kSource = R"(
struct Step { int kind, block, first, last, offset, bytes; };
KERNEL k(char* memory, const Step* steps, int count) {
  for (int i = 0; i < count; ++i) {
    const Step step = steps[i];
    if (step.block != blockIdx.x || threadIdx.x < step.first || threadIdx.x > step.last) continue;
    char* p = memory + step.offset;
    #define ACCESS(size, type) \
      if (step.kind == 0 && step.bytes == size) \
        asm volatile("{ .reg .b64 r; ld.global." type " r, [%0]; }" :: "l"(p)); \
      if (step.kind == 1 && step.bytes == size) \
        asm volatile("st.global." type " [%0], %1;" :: "l"(p), "l"(0x0101010101010101 * (i + 1)));
    ACCESS(1, "u8") ACCESS(2, "u16") ACCESS(4, "u32") ACCESS(8, "u64")
    if (step.kind == 2) __syncwarp();
    if (step.kind == 3) __syncthreads();
  }
})";

Step randomStep(std::mt19937& random) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  constexpr std::array kKinds{kLoad, kLoad, kLoad, kLoad, kStore, kStore, kSyncWarp, kSyncWarp, kSyncBlock, kSyncBlock};
  const Kind kind = kKinds[below(kKinds.size())];
  const int block = below(16) == 0;
  const int warpStart = 32 * (below(4) == 0);
  if (kind == kSyncBlock) return {kind, block, 0, kThreads - 1, 0, 0};
  if (kind == kSyncWarp) return {kind, block, warpStart, warpStart + 31, 0, 0};
  const int first = warpStart + below(2);
  const int last = kind == kStore || below(2) ? first : first + below(kThreads - first);
  const int bytes = 1 << below(4);
  return {kind, block, first, last, below(kBytes / bytes) * bytes, bytes};
}

bool isOrdered(const std::vector<Step>& steps, size_t earlier, int one, size_t later, int other) {
  if (steps[earlier].block != steps[later].block) return false;
  for (size_t i = earlier + 1; i < later; ++i) {
    const Step& sync = steps[i];
    const bool coversBoth = sync.first <= std::min(one, other) && std::max(one, other) <= sync.last;
    if (sync.kind >= kSyncWarp && sync.block == steps[later].block && coversBoth) return true;
  }
  return one == other;
}

bool hasRace(const std::vector<Step>& steps) {
  for (size_t j = 0; j < steps.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const Step &a = steps[i], &b = steps[j];
      const bool overlap = a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
      if (!overlap || (a.kind != kStore && b.kind != kStore)) continue;
      for (int one = a.first; one <= a.last; ++one) {
        for (int other = b.first; other <= b.last; ++other) {
          if (!isOrdered(steps, i, one, j, other)) return true;
        }
      }
    }
  }
  return false;
}

TEST_F(Races, AreFoundExactly) {
  constexpr int kPrograms = 2000;
  const std::string image = compile(kSource);
  int racy = 0;
  for (int seed = 0; seed < kPrograms; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Step> steps = tabulate(11, [&](int) { return randomStep(random); });
    const std::string faults = faultsOf([&] {
      Module(image).launch("k", {kBlocks, kThreads}, Array(std::vector<char>(kBytes)), Array(steps),
                           static_cast<int>(steps.size()));
    });
    if (hasRace(steps)) {
      ++racy;
      ASSERT_THAT(faults, testing::HasSubstr("race between")) << "seed " << seed;
    } else {
      ASSERT_EQ(faults, "") << "seed " << seed;
    }
  }
  EXPECT_GT(racy, kPrograms / 4);
  EXPECT_LT(racy, kPrograms * 3 / 4);
}

}  // namespace
}  // namespace gpusim::test

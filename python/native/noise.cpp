// The loops are written for the vectoriser. No multiplication is fused, so every processor gives the same bits.
#include "python/native/noise.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>

#include "python/native/openmp.h"

#if defined(__x86_64__)
#define RNNC_FOR_EACH_VECTOR_WIDTH [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define RNNC_FOR_EACH_VECTOR_WIDTH
#endif

namespace rnnc::python {
namespace {

/// A block holds the first words of this many counters, then their second words, and so on.
constexpr size_t kCounters = 256, kBlock = 4 * kCounters;
constexpr size_t kBlocksPerShare = 16;

using Words = std::array<uint32_t, kBlock>;

[[gnu::always_inline]] inline void philox(const Noise& noise, uint64_t block, Words& words) {
  const auto low = [](uint64_t bits) { return static_cast<uint32_t>(bits); };
  const auto high = [](uint64_t bits) { return static_cast<uint32_t>(bits >> 32); };
  const auto [key, stream] = noise.key;
  for (uint32_t i = 0; i < kCounters; ++i) {
    // Each word lies in the lower half of 64 bits, where the multiplier reads it without a shuffle.
    uint64_t a = block * kCounters + i, b = high(block * kCounters), c = low(stream), d = high(stream);
#pragma GCC unroll 10
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t ofA = low(a) * uint64_t{0xD2511F53}, ofC = low(c) * uint64_t{0xCD9E8D57};
      a = ofC >> 32 ^ b ^ (low(key) + round * 0x9E3779B9);
      c = ofA >> 32 ^ d ^ (high(key) + round * 0xBB67AE85);
      b = ofC;
      d = ofA;
    }
    words[i] = low(a);
    words[i + kCounters] = low(b);
    words[i + 2 * kCounters] = low(c);
    words[i + 3 * kCounters] = low(d);
  }
}

/// Minus the logarithm of a uniform number in (0, 1). It has 31 bits at both ends, and is never 0.
[[gnu::always_inline]] inline float exponential(uint32_t word) {
  const auto uniform = [](uint32_t bits) {
    return (static_cast<float>(static_cast<int32_t>(bits >> 1)) + 0.5F) * 0x1p-31F;
  };
  const auto bits = std::bit_cast<int32_t>(uniform(word));
  const int32_t power = (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const float pastOne = power == 0 ? -uniform(~word) : std::bit_cast<float>(bits - (power << 23)) - 1;
  // log(1 + v) is twice the series of atanh(v / (2 + v)).
  const float s = pastOne / (2 + pastOne), s2 = s * s;
  const float series = 2 + s2 * (2.0F / 3 + s2 * (2.0F / 5 + s2 * (2.0F / 7 + s2 * (2.0F / 9))));
  return static_cast<float>(-power) * std::numbers::ln2_v<float> - s * series;
}

/// Box and Muller's pair. The angle lies within 45 degrees of an axis, which two more bits choose.
[[gnu::always_inline]] inline std::array<float, 2> normals(float exponential, uint32_t ofAngle) {
  const float radius = std::sqrt(2 * exponential);
  const float angle =
      static_cast<float>(static_cast<int32_t>((ofAngle & ~3U) | 2)) * (std::numbers::pi_v<float> * 0x1p-33F);
  const float a2 = angle * angle;
  const float sine = angle * (1 + a2 * (-1.0F / 6 + a2 * (1.0F / 120 + a2 * (-1.0F / 5040 + a2 * (1.0F / 362880)))));
  const float cosine = 1 + a2 * (-1.0F / 2 + a2 * (1.0F / 24 + a2 * (-1.0F / 720 + a2 * (1.0F / 40320))));
  const float along = radius * (ofAngle & 1 ? -cosine : cosine), across = radius * sine;
  return {ofAngle & 2 ? across : along, ofAngle & 2 ? along : across};
}

RNNC_FOR_EACH_VECTOR_WIDTH void fillBlock(const Noise& noise, uint64_t block, float* __restrict values) {
  Words words;
  philox(noise, block, words);
  const auto first = static_cast<float>(noise.first), second = static_cast<float>(noise.second);
  switch (noise.law) {
    case Law::Uniform:
      for (size_t i = 0; i < kBlock; ++i) {
        const float value = first + (second - first) * (static_cast<float>(words[i] >> 8) * 0x1p-24F);
        values[i] = value < second ? value : first;
      }
      return;
    case Law::Normal:
      // In one loop, the chain of latencies would be too long for iterations to overlap.
      for (size_t i = 0; i < kBlock / 2; ++i) values[i] = exponential(words[i]);
      for (size_t i = 0; i < kBlock / 2; ++i) {
        const auto [x, y] = normals(values[i], words[i + kBlock / 2]);
        values[i] = first + second * x;
        values[i + kBlock / 2] = first + second * y;
      }
      return;
    case Law::Exponential:
      for (size_t i = 0; i < kBlock; ++i) values[i] = exponential(words[i]) * (1 / first);
      return;
    case Law::Bernoulli:
      const auto limit = static_cast<uint32_t>(std::llround(noise.first * 0x1p31));
      for (size_t i = 0; i < kBlock; ++i) values[i] = words[i] >> 1 < limit ? 1 : 0;
  }
}

}  // namespace

void fillNoise(const Noise& noise, std::span<float> values, int threads) {
  const size_t blocks = values.size() / kBlock;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t begin = 0; (begin = next.fetch_add(kBlocksPerShare)) < blocks;) {
      for (size_t i = begin; i < std::min(begin + kBlocksPerShare, blocks); ++i)
        fillBlock(noise, i, &values[i * kBlock]);
    }
  };
  const auto task = [](const void* context, int) { (*static_cast<decltype(work)*>(context))(); };
  if (threads == 1 || blocks < 2 * kBlocksPerShare || !runOnOpenMp(threads, threads, task, &work)) work();

  if (const std::span<float> rest = values.subspan(blocks * kBlock); !rest.empty()) {
    std::array<float, kBlock> last;
    fillBlock(noise, blocks, last.data());
    std::copy_n(last.begin(), rest.size(), rest.begin());
  }
}

}  // namespace rnnc::python

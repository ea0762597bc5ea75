// Which constructs and settings the cases of a run have used.
#pragma once

#include <initializer_list>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rnnc::random {

using Features = std::span<const std::string_view>;

/// The language's constructs, but for those that only change a gradient, which are the second list.
extern const Features kConstructs, kGradientConstructs;
/// Those on values with several axes.
extern const Features kAxesConstructs;
/// The shapes and options of any call, then those of the CPU, of the GPU, of inference and of a backward call.
extern const Features kCalls, kCpuCalls, kGpuCalls, kInferenceCalls, kBackwardCalls;

class Coverage {
 public:
  void note(std::string_view feature) { seen_.emplace(feature); }
  void noteIf(bool condition, std::string_view feature) {
    if (condition) note(feature);
  }
  /// Notes each word and operator of a model's text.
  void noteSource(std::string_view source);
  void merge(const Coverage& other) { seen_.insert(other.seen_.begin(), other.seen_.end()); }

  /// Those of `wanted` that have not been used.
  std::vector<std::string_view> missing(std::initializer_list<Features> wanted) const;

 private:
  std::set<std::string, std::less<>> seen_;
};

}  // namespace rnnc::random

// Which constructs and settings the cases of a run have used.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rnnc::random {

class Coverage {
 public:
  void note(std::string_view feature) { seen_.emplace(feature); }
  void noteIf(bool condition, std::string_view feature) {
    if (condition) note(feature);
  }
  /// Notes each word and operator of a model's text.
  void noteSource(std::string_view source);
  void merge(const Coverage& other) { seen_.insert(other.seen_.begin(), other.seen_.end()); }

  /// What a run on the CPU, or on the GPU, should have used and has not.
  std::vector<std::string_view> missing(bool onGpu) const;

 private:
  std::set<std::string, std::less<>> seen_;
};

}  // namespace rnnc::random

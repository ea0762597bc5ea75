// The small device functions that generated kernels call.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace rnnc::cuda {

class Prelude {
 public:
  /// Returns the function's qualified name, and notes that it is needed.
  std::string use(std::string_view name);

  /// The definitions of those that were used.
  std::string text() const;

 private:
  std::set<std::string_view> used_;
};

}  // namespace rnnc::cuda

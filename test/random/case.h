// One random test: a model, its tensors, the options to run it with, and the reference's results.
#pragma once

#include <filesystem>
#include <string>

#include "rnnc/compile.h"
#include "rnnc/tensor.h"
#include "test/random/coverage.h"

namespace rnnc::random {

struct Case {
  uint64_t seed = 0;
  int64_t steps = 0, batch = 0, hidden = 0;
  CompileOptions options;
  int threads = 1;
  Source source;
  Tensors weights, arguments, expected;
  Coverage coverage;
  /// How many ill-conditioned models were drawn before this one.
  int redraws = 0;

  /// The options, as `rnnc run` takes them.
  std::string flags() const;
};

/// Depends only on its arguments. No back end has a say in it.
Case drawCase(uint64_t seed, Device device);

/// Writes the model and its tensors, and the command that runs them.
void save(const Case& test, const std::filesystem::path& folder);

}  // namespace rnnc::random

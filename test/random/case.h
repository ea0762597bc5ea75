// One random test: a model, its tensors, the options to run it with, and the reference's results.
#pragma once

#include <filesystem>
#include <string>

#include "rnnc/compile.h"
#include "rnnc/session.h"
#include "rnnc/tensor.h"
#include "test/random/coverage.h"

namespace rnnc::random {

struct Case {
  uint64_t seed = 0;
  int64_t steps = 0, batch = 0, hidden = 0;
  CompileOptions options;
  int threads = 1;
  Source source;
  Signature signature;
  /// With `options.grad`, `expected` also has the gradients that are not frozen, under kGradientPrefix.
  Tensors weights, arguments, outputGrads, expected;
  Coverage coverage;
  /// How many ill-conditioned models were drawn before this one.
  int redraws = 0;

  /// The options, as `rnnc run` takes them.
  std::string flags() const;
};

/// Depends only on its arguments. No back end has a say in it.
Case drawCase(uint64_t seed, Device device, bool withGradients, bool hasAxes = false);

/// A small case in f32 with every gradient, each of which is a true slope. It may be ill-conditioned.
Case drawCaseForDifferences(uint64_t seed, bool hasAxes = false);

/// The results, and the gradients if the session's program has them, as in Case::expected.
Tensors evaluate(Session& session, const Tensors& arguments, const Tensors& outputGrads);

/// Writes the model and its tensors, and the command that runs them.
void save(const Case& test, const std::filesystem::path& folder);

}  // namespace rnnc::random

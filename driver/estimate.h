// What the cost model expects of a call on a GPU, for comparison with measurements.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "rnnc/compile.h"

namespace rnnc {

/// One step of a launch's recurrences.
struct ScanEstimate {
  std::string label, schedule;
  bool backward;
  double microseconds;
  /// How many of each constant that is made of.
  std::map<std::string, double> terms = {};
};

struct Estimate {
  /// The constants, by name.
  std::map<std::string, double> nanoseconds;
  int64_t fmaSlowdown = 1, mmaSlowdown = 1;
  std::vector<ScanEstimate> scans;
};

/// For the variants that suit this batch.
Estimate estimateOnGpu(const Source& source, int64_t batch, const CompileOptions& options);

}  // namespace rnnc

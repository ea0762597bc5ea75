// What the cost model expects of a call on a GPU, for comparison with measurements.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "rnnc/compile.h"

namespace rnnc {

/// For the variants that suit this batch: the time of a step of each launch's recurrences, and how many of each of the
/// model's constants that is made of.
nlohmann::ordered_json estimateOnGpu(const Source& source, int64_t batch, const CompileOptions& options);

class Pipeline;
struct SettledModel;

/// Of a scheduled model that could have chunks instead: the time of its scans' step, at each batch that decides that.
std::vector<double> timesToBeat(Pipeline& bySteps);

/// Whether it could have them, and its scans should then be quicker.
bool chunksGainOnGpu(const Source& source, const CompileOptions& options, const SettledModel& bySteps);

}  // namespace rnnc

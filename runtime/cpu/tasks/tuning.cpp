#include "runtime/cpu/tasks/tuning.h"

#include <fmt/ranges.h>

#include "rnnc/session.h"
#include "support/files.h"
#include "support/json_fields.h"

namespace rnnc::tasks {
namespace {

constexpr std::string_view kFormat = "rnnc-tuning";
constexpr int kVersion = 1;
constexpr uint64_t kMaxFileBytes = 16 << 20;
constexpr int64_t kMaxCount = int64_t{1} << 40;
constexpr int64_t kMaxTileVectors = 16;
// Even a short call may have a chunk this long.
constexpr int64_t kLongestNaturalChunk = 768;

Placement readPlacement(const Fields& fields, const Tuning& tuning) {
  const CallShape& shape = tuning.shape;
  Placement placement;
  Division& division = placement.division;
  division.members = static_cast<int>(fields.integer("members", 1, shape.threads));
  division.teams = static_cast<int>(fields.integer("teams", 1, shape.threads / division.members));
  division.tiles = fields.integer("tiles", 1, shape.batch);
  // These bounds keep the ring within a few times the memory of all the steps.
  division.chunk = fields.integer("chunk", 1, std::max(shape.steps, kLongestNaturalChunk));
  division.depth = fields.integer("depth", 1, std::max(division.chunks(shape.steps), kDeepestRing));
  placement.homes = fields.list(
      "homes", [&](const Json& home) { return static_cast<int>(toInteger(home, "homes", 0, division.teams - 1)); });
  if (!placement.homes.empty() && placement.homes.size() != division.tiles * tuning.jobs.size()) {
    fail("\"homes\" has {} teams, but must have one for each of {} jobs in each of {} tiles", placement.homes.size(),
         tuning.jobs.size(), division.tiles);
  }
  return placement;
}

Tuning readProgram(const Json& json) {
  const Fields fields(json);
  Tuning tuning;
  tuning.shape = {fields.integer("steps", 0, kMaxCount), fields.integer("batch", 1, kMaxCount),
                  static_cast<int>(fields.integer("threads", 1, SessionOptions::kMaxThreads))};
  tuning.jobs = fields.list("jobs", [](const Json& label) {
    if (!label.is_string()) fail("it must be a string");
    return label.get<std::string>();
  });
  if (!fields.at("placement").is_null()) tuning.placement = readPlacement(Fields(fields.at("placement")), tuning);
  return tuning;
}

TuningFile readFields(const Fields& fields) {
  if (!fields.has("format") || fields.string("format") != kFormat) fail("'rnnc tune' did not write it");
  if (const int64_t version = fields.integer("version"); version != kVersion) {
    fail("it has version {}, and this rnnc reads version {}", version, kVersion);
  }
  TuningFile file{fields.string("cell"),
                  {},
                  fields.string("precision"),
                  fields.integer("tile_vectors", 0, kMaxTileVectors),
                  fields.list("programs", readProgram)};
  if (!fields.at("sizes").is_object()) fail("\"sizes\" must be an object");
  for (const auto& [name, size] : fields.at("sizes").items()) file.sizes[name] = toInteger(size, "sizes", 0, kNoLimit);
  if (file.programs.empty() || file.programs.size() > 2) fail("\"programs\" must have one entry, or two");
  return file;
}

std::string describe(const TuningFile& file) {
  std::string text = quote(file.cell);
  for (const auto& [name, value] : file.sizes) text += fmt::format(", {} = {}", quote(name), value);
  return fmt::format("{}, in {}, {} gradients", text, quote(file.precision),
                     file.programs.size() > 1 ? "with" : "without");
}

Json toJson(const Tuning& tuning) {
  Json json = {{"steps", tuning.shape.steps},
               {"batch", tuning.shape.batch},
               {"threads", tuning.shape.threads},
               {"jobs", tuning.jobs},
               {"placement", nullptr}};
  if (!tuning.placement) return json;
  const auto& [division, homes] = *tuning.placement;
  json["placement"] = {{"teams", division.teams}, {"members", division.members}, {"tiles", division.tiles},
                       {"chunk", division.chunk}, {"depth", division.depth},     {"homes", homes}};
  return json;
}

}  // namespace

std::vector<std::string> labelsOf(const Graph& graph) {
  std::vector<std::string> labels;
  labels.reserve(graph.jobs.size());
  for (const Job& job : graph.jobs) labels.push_back(job.label);
  return labels;
}

TuningFile TuningFile::blank(const Signature& signature, Precision precision, bool grad) {
  return {signature.cell,
          {signature.sizes.begin(), signature.sizes.end()},
          std::string(kPrecisionNames[precision]),
          0,
          std::vector<Tuning>(grad ? 2 : 1)};
}

TuningFile TuningFile::read(const std::filesystem::path& path) {
  const std::string text = readText(path, kMaxFileBytes);
  try {
    TuningFile file = readFields(Fields(parseJson(text)));
    file.path = path;
    return file;
  } catch (const Error& error) {
    fail("cannot use '{}' as a tuning: {}", path.string(), error.what());
  }
}

std::string TuningFile::text() const {
  const Json head = {{"format", kFormat}, {"version", kVersion},    {"cell", cell},
                     {"sizes", sizes},    {"precision", precision}, {"tile_vectors", tileVectors}};
  // A line for each field and each program, where an indented dump would have one for each home.
  std::vector<std::string> lines;
  for (const auto& [key, value] : head.items()) lines.push_back(fmt::format("\"{}\": {},", key, value.dump()));
  std::vector<std::string> entries;
  entries.reserve(programs.size());
  for (const Tuning& program : programs) entries.push_back(toJson(program).dump());
  return fmt::format("{{\n  {}\n  \"programs\": [\n    {}\n  ]\n}}\n", fmt::join(lines, "\n  "),
                     fmt::join(entries, ",\n    "));
}

void TuningFile::check(const Signature& signature, Precision given, bool grad) const {
  const TuningFile model = blank(signature, given, grad);
  if (cell == model.cell && sizes == model.sizes && precision == model.precision &&
      programs.size() == model.programs.size()) {
    return;
  }
  fail("'{}' was tuned for another model ({}) than this one ({}): run 'rnnc tune' again", path.string(),
       describe(*this), describe(model));
}

const Tuning& TuningFile::of(const Graph& graph, bool backward) const {
  const Tuning& tuning = backward ? programs.back() : programs.front();
  if (tuning.jobs == labelsOf(graph)) return tuning;
  fail(
      "'{}' was tuned for other jobs than {} has now: its source, the passes or the wanted gradients have changed, so "
      "run 'rnnc tune' again",
      path.string(), quote(cell));
}

}  // namespace rnnc::tasks

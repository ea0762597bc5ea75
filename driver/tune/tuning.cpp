#include "driver/tune/tuning.h"

#include <fmt/ranges.h>

#include "rnnc/session.h"
#include "support/files.h"
#include "support/json_fields.h"

namespace rnnc::tasks {
namespace {

constexpr std::string_view kFormat = "rnnc-tuning";
constexpr int kVersion = 2;
constexpr uint64_t kMaxFileBytes = 16 << 20;
constexpr int64_t kMaxCount = int64_t{1} << 40;
constexpr int64_t kMaxTileVectors = 16;

void joinPlacement(Field field, Placement& placement, const Tuning& tuning) {
  const CallShape& shape = tuning.shape;
  Division& division = placement.division;
  if (field.reads) field["members"].integer(division.members, 1, shape.threads);  // It bounds the teams.
  field["teams"].integer(division.teams, 1, shape.threads / division.members);
  field["members"].integer(division.members);
  field["tiles"].integer(division.tiles, 1, shape.batch);
  // These bounds keep the ring within a few times the memory of all the steps.
  field["chunk"].integer(division.chunk, 1, std::max(shape.steps, kMostChunkRows));
  field["depth"].integer(division.depth, 1, std::max(division.chunks(shape.steps), kDeepestRing));
  field["homes"].list(placement.homes, [&](Field item, int& home) { item.integer(home, 0, division.teams - 1); });
  if (!placement.homes.empty() && placement.homes.size() != division.tiles * tuning.jobs.size()) {
    fail("\"homes\" has {} teams, but must have one for each of {} jobs in each of {} tiles", placement.homes.size(),
         tuning.jobs.size(), division.tiles);
  }
}

void joinProgram(Field field, Tuning& tuning) {
  field["steps"].integer(tuning.shape.steps, 0, kMaxCount);
  field["batch"].integer(tuning.shape.batch, 1, kMaxCount);
  field["threads"].integer(tuning.shape.threads, 1, SessionOptions::kMaxThreads);
  field["jobs"].list(tuning.jobs, &Field::string);
  if (!field["placement"].json.is_null()) tuning.placement.emplace();
  if (tuning.placement) joinPlacement(field["placement"], *tuning.placement, tuning);
}

void joinFile(Field field, TuningFile& file) {
  std::string format(field.reads ? "" : kFormat);
  if (field.holds("format", true)) field["format"].string(format);
  if (format != kFormat) fail("'rnnc tune' did not write it");
  int64_t version = file.hasDelays ? kVersion : 1;
  field["version"].integer(version);
  if (version < 1 || version > kVersion) fail("it has version {}, and this rnnc reads 1 to {}", version, kVersion);
  file.hasDelays = version > 1;
  field["cell"].string(file.cell);
  field["sizes"].sizes(file.sizes, 0);
  std::ranges::sort(file.sizes);
  field["precision"].string(file.precision);
  field["tile_vectors"].integer(file.tileVectors, 0, kMaxTileVectors);
  field["programs"].list(file.programs, joinProgram);
  if (file.programs.empty() || file.programs.size() > 2) fail("\"programs\" must have one entry, or two");
}

std::string describe(const TuningFile& file) {
  std::string text = quote(file.cell);
  for (const auto& [name, value] : file.sizes) text += fmt::format(", {} = {}", quote(name), value);
  return fmt::format("{}, in {}, {} gradients", text, quote(file.precision),
                     file.programs.size() > 1 ? "with" : "without");
}

}  // namespace

std::vector<std::string> labelsOf(const Graph& graph) {
  std::vector<std::string> labels;
  labels.reserve(graph.jobs.size());
  for (const Job& job : graph.jobs) labels.push_back(job.label);
  return labels;
}

std::string describe(const Division& division, int64_t steps) {
  const int64_t chunks = division.chunks(steps), depth = std::min(division.depth, chunks);
  return fmt::format("{} of {} on {} of the batch, in {} of {}{}", countOf(division.teams, "team"),
                     countOf(division.members, "thread"), countOf(division.tiles, "tile"), countOf(chunks, "chunk"),
                     countOf(std::min(division.chunk, steps), "step"),
                     depth > 1 ? fmt::format(", {} at a time", depth) : "");
}

Placer Tuning::placer() const {
  return [*this](const CallShape& call) {
    const bool isCovered = placement && call.threads == shape.threads && call.batch == shape.batch &&
                           call.steps >= ceilDiv(shape.steps, 2) && call.steps <= 2 * shape.steps;
    return isCovered ? &*placement : nullptr;
  };
}

TuningFile TuningFile::blank(const Signature& signature, Precision precision, bool grad) {
  TuningFile file{signature.cell, signature.sizes, std::string(kPrecisionNames[precision]), 0,
                  std::vector<Tuning>(grad ? 2 : 1)};
  std::ranges::sort(file.sizes);
  return file;
}

TuningFile TuningFile::read(const std::filesystem::path& path) {
  const std::string text = readText(path, kMaxFileBytes);
  TuningFile file;
  file.path = path;
  inContext(fmt::format("cannot use '{}' as a tuning", path.string()), [&] {
    Json json = parseJson(text);
    joinFile({json, /*reads=*/true}, file);
  });
  return file;
}

std::string TuningFile::text() const {
  Json json;
  TuningFile file = *this;
  joinFile({json, /*reads=*/false}, file);
  // A line for each field and each program, where an indented dump would have one for each home.
  std::vector<std::string> lines, entries;
  for (const Json& program : json["programs"]) entries.push_back(program.dump());
  json.erase("programs");
  for (const auto& [key, value] : json.items()) lines.push_back(fmt::format("\"{}\": {},", key, value.dump()));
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
  if (tuning.jobs != labelsOf(graph)) {
    fail(
        "'{}' was tuned for other jobs than {} has now: its source, the passes or the wanted gradients have changed, "
        "so "
        "run 'rnnc tune' again",
        path.string(), quote(cell));
  }
  if (tuning.placement && tuning.placement->division.chunk % graph.period != 0) {
    fail("'{}' has chunks of {} steps, but {} has a checkpoint every {}: run 'rnnc tune' again", path.string(),
         tuning.placement->division.chunk, quote(cell), graph.period);
  }
  return tuning;
}

}  // namespace rnnc::tasks

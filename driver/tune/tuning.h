// What `rnnc tune` found, and the file that holds it. docs/reference/tuning.md gives the format.
#pragma once

#include <filesystem>

#include "runtime/cpu/cpu_program.h"

namespace rnnc::tasks {

std::vector<std::string> labelsOf(const Graph& graph);

/// In words, for a call of so many steps.
std::string describe(const Division& division, int64_t steps);

/// For one program: a model with gradients has two.
struct Tuning {
  CallShape shape;
  /// The labels of the program's jobs.
  std::vector<std::string> jobs;
  /// None if nothing beat the default.
  std::optional<Placement> placement;

  /// Gives the placement to calls of about this shape.
  Placer placer() const;
};

struct TuningFile {
  std::string cell;
  /// Sorted by name.
  std::vector<std::pair<std::string, int64_t>> sizes;
  std::string precision;
  /// The vectors of units in a tile; 0 for the compiler's own choice.
  int64_t tileVectors = 0;
  /// The forward program's, then any backward one's.
  std::vector<Tuning> programs;
  /// Whether its jobs are those of a program with delays. In version 1 every state is in a scan.
  bool hasDelays = true;
  /// For errors. It is not stored.
  std::filesystem::path path = {};

  /// For a model, with nothing tuned yet.
  static TuningFile blank(const Signature& signature, Precision precision, bool grad);
  static TuningFile read(const std::filesystem::path& path);
  std::string text() const;

  /// Throws unless the file is for this model.
  void check(const Signature& signature, Precision given, bool grad) const;
  /// Throws unless the program has the jobs that were tuned.
  const Tuning& of(const Graph& graph, bool backward) const;
};

}  // namespace rnnc::tasks

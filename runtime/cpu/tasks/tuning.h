// What `rnnc tune` found, and the file that holds it. docs/reference/tuning.md gives the format.
#pragma once

#include <filesystem>
#include <map>

#include "runtime/cpu/tasks/scheduler.h"

namespace rnnc::tasks {

struct Placement {
  Division division;
  /// Empty to place by the critical path.
  Homes homes = {};

  friend bool operator==(const Placement&, const Placement&) = default;
};

std::vector<std::string> labelsOf(const Graph& graph);

/// For one program: a model with gradients has two.
struct Tuning {
  CallShape shape;
  /// The labels of the program's jobs.
  std::vector<std::string> jobs;
  /// None if nothing beat the default.
  std::optional<Placement> placement;

  /// Other calls take the default.
  bool covers(const CallShape& call) const {
    return placement && call.threads == shape.threads && call.batch == shape.batch &&
           call.steps >= ceilDiv(shape.steps, 2) && call.steps <= 2 * shape.steps;
  }
};

struct TuningFile {
  std::string cell;
  std::map<std::string, int64_t> sizes;
  std::string precision;
  /// The vectors of units in a tile; 0 for the compiler's own choice.
  int64_t tileVectors = 0;
  /// The forward program's, then any backward one's.
  std::vector<Tuning> programs;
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

// The tensors that a compiled model takes and returns.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rnnc {

/// What the operands of matrix products are rounded to. Gates and states are always f32. Int8 has no gradients.
enum class Precision { F32, Tf32, Bf16, F16, Int8 };

/// Only a backward program has a Gradient: that of a param, to which a call adds.
enum class Role { Param, Input, Static, State, Output, Gradient };

/// How the tensors that link a forward program with its backward one begin their names. No name in a model has a colon.
inline constexpr std::string_view kSavedPrefix = "saved:", kSeedPrefix = "seed:", kGradPrefix = "grad:";

/// How a fresh param is drawn.
enum class Initializer { Fill, Xavier, Orthogonal, Uniform, Normal };

struct TensorSpec {
  std::string name;
  Role role = Role::Input;
  /// The whole shape of a param or its gradient. For the others, the axes after [T, B] or [B]; a token has none.
  std::vector<int64_t> shape;
  /// Whether the tensor has a time axis: every input does, and so do some outputs.
  bool perStep = false;
  bool isToken = false;
  /// A token lies in [0, tokenLimit). 0 if it indexes no table.
  int64_t tokenLimit = 0;
  Initializer initializer = Initializer::Fill;
  /// A state's value when the caller gives none; or the number, bound or deviation of a param's initializer.
  double fill = 0;
  /// The steps that share a row of the time axis. It is more than 1 only for a saved value that is a checkpoint.
  int64_t period = 1;
};

struct Signature {
  std::string cell;
  std::vector<std::pair<std::string, int64_t>> sizes;
  std::vector<TensorSpec> tensors;
  /// Of a backward program: CompileOptions::frozen and unused.
  std::vector<std::string> frozen = {}, unused = {};
};

}  // namespace rnnc

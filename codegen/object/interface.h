// What an object's code and its header must agree on.
#pragma once

#include "ir/kernel/kernel.h"
#include "rnnc/signature.h"

namespace rnnc::object {

/// A tensor of the model, as the C caller sees it.
struct Port {
  /// Its shape begins with the channels, if the object has them and it is no param.
  TensorSpec spec;
  /// Its place in the signature.
  size_t slot = 0;
  /// Those of one step, if it has steps.
  int64_t elements = 1;
  /// Safe in C, and unlike that of any other port in its list, even in upper case.
  std::string identifier;
  /// In bytes: of a state in its struct, of a param that a step reads as it is in the weights, or of an argument in a
  /// step's part of the staging area.
  std::optional<int64_t> offset = {};
  /// Of tokens in memory that have no steps: where the model has them, in bytes from the start of the scratch.
  std::optional<int64_t> widenedOffset = {};

  bool isOutput() const { return spec.role == Role::Output; }
  bool isTokenArgument() const { return spec.isToken && !isOutput(); }
  /// Whether a call of one step takes it by value. If it is static, all calls do.
  bool isLoneToken() const { return isTokenArgument() && spec.shape.empty(); }
};

/// Bytes that grow with the steps that are in hand.
struct Extent {
  int64_t fixed = 0, perStep = 0;
  int64_t bytes(int64_t steps) const { return fixed + perStep * steps; }
};

struct Interface {
  /// The symbols' prefix.
  std::string name;
  /// The arguments are the inputs and statics, then the outputs.
  std::vector<Port> arguments, states, params;
  size_t slots = 0;

  /// Why the model needs a whole sequence at once. Empty if it can stream.
  std::string whyWhole;
  int64_t chunkSteps = 1;
  /// With 0 a call takes one sequence, and tensors have no axis for it.
  int64_t channels = 0;
  bool holdsWeights = false, exported = false;

  /// The code aligns the scratch memory and the weights itself, so that any struct of them will do.
  int64_t alignment = 0;
  int64_t stateBytes = 0, weightBytes = 0;
  /// The model's tokens are as wide as a pointer, and lie in a staging area. An input that may share an output's array
  /// is copied there.
  Extent staged;
  /// The staging area, lower-cpu's scratch memory, and the slack to align both.
  Extent scratch;

  bool streams() const { return whyWhole.empty(); }
  int64_t sequences() const { return std::max<int64_t>(channels, 1); }
  bool checksTokens() const;
  std::string symbol(std::string_view suffix) const { return fmt::format("{}_{}", name, suffix); }
};

/// Why steps in pieces would not equal one long call, or nothing.
std::string whyWhole(rnn::ModelOp model);

/// Fills in the ports, the state and the staging area.
void addPorts(Interface& interface, const Signature& signature, int64_t pointerBytes);

/// The slots of the tensors that a program reads after its weights are packed.
std::set<size_t> slotsReadByCalls(kernel::ProgramOp program);

/// Places the params that have one of `slots` after the packed weights.
void placeWeights(Interface& interface, const std::set<size_t>& slots, int64_t packedBytes);

}  // namespace rnnc::object

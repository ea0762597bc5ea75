// The source of a cell for one direction of an RNN, GRU or LSTM node. Its params have PyTorch's names and gate order.
#pragma once

#include "frontend/onnx/cell_writer.h"

namespace rnnc::onnx {

/// What a state with a default start holds until its first step.
inline constexpr float kNotBegun = 3e38F;
/// After the name of a layer that starts in each call, the states by which it finds a call's first step.
inline constexpr std::string_view kClockStates[] = {".call.low", ".call.high"};

struct RecurrentCell {
  enum class Kind { Rnn, Gru, Lstm };

  Kind kind;
  /// ONNX's f, g and h, as many as the kind has, each with one operand.
  std::vector<Formula> activations = {};
  std::optional<float> clip = {};
  bool hasPeepholes = false;
  /// ONNX's input_forget.
  bool couplesGates = false;
  /// linear_before_reset = 0, for which the rows of the candidate gate are params of their own.
  bool resetsBeforeProduct = false;
  /// After x, it takes a mask that freezes its states where it is 0.
  bool takesMask = false;
  /// Where its states start. Unless that is the caller's choice alone, it takes a start for each after the mask.
  enum class Start {
    Given,
    /// For a state that the caller does not give.
    ByDefault,
    EachCall,
    /// For a graph with no time, whose every step is a call.
    EachStep,
    /// For `along`: the starts are statics.
    Along,
    /// One step, which has no states at all.
    Stateless,
  } start = Start::Given;
  bool returnsC = false;

  bool takesStart() const { return start != Start::Given; }
  /// The functions and cells that its body needs.
  Names definitions() const;
  /// What its name ends in, such as "Step".
  std::string_view form() const { return start == Start::Stateless ? "Step" : ""; }
  /// "Rnn", "Gru" or "Lstm".
  std::string_view libraryName() const;
  bool isInLibrary() const;
  /// What follows "cell NAME".
  std::string body() const;
};

}  // namespace rnnc::onnx

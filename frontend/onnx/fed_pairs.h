// The outputs of a step graph that come back as inputs at the next step.
#pragma once

#include "frontend/onnx/graph.h"

namespace rnnc::onnx {

struct FedPair {
  std::string output, input;
};

using FedPairs = std::vector<FedPair>;

/// Throws unless each pair has an output and an input of the graph, and some of both are left over.
void checkPairs(const Graph& graph, const FedPairs& pairs);

/// Pairs that look like states, by their shapes and names. They are only ever shown to the user.
FedPairs likelyPairs(const Graph& graph);

/// "--feed 'a=b' --feed 'c=d'", which is safe in a shell.
std::string asOptions(const FedPairs& pairs);

}  // namespace rnnc::onnx

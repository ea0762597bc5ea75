// One layer of a model as a model of its own.
#pragma once

#include "frontend/instance.h"

namespace rnnc::frontend {

/// A cell to append to the model's source, which only calls the layer with this full name. If the layer has no
/// input, the cell ends with one that it does not read, whose name begins with "_steps". Empty for an unknown name.
std::string cellCallingLayer(const Instance& entry, std::string_view name);

}  // namespace rnnc::frontend

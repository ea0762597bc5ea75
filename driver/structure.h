// What a framework must know of a model besides its signature. Only the cell and the sizes of `options` count.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "rnnc/compile.h"

namespace rnnc {

/// The params, inputs, statics and initial states to which a gradient flows from the results not in `options.unused`.
std::vector<std::string> tensorsReachingLoss(const Source& source, const CompileOptions& options);

/// The name of the library cell of each layer that has one, as "Linear" for "decoder.head".
std::map<std::string, std::string> libraryLayers(const Source& source, const CompileOptions& options);

/// A source whose entry cell only calls the layer with this full name: see frontend/lone_layer.h.
std::string layerAlone(const Source& source, const CompileOptions& options, const std::string& layer);

/// The front end's equations, as driver/equations.h writes them. With `options.grad`, those of the gradients, which run
/// the model again from its initial states.
std::string equationsOf(const Source& source, const CompileOptions& options);

}  // namespace rnnc

// The names that PyTorch gives the params of its modules, as a model's names.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rnnc {

/// The params that a tensor of this name can be, best first: itself, and then the name with PyTorch's suffix moved to
/// the layer. "lstm.weight_ih_l1_reverse" can be "lstm_l1_reverse.weight_ih" or "lstm.l1_reverse.weight_ih". An "_l0"
/// can also be left out.
std::vector<std::string> paramNamesFor(std::string_view name);

/// Why `param` may be missing from weights that have these `unused` names, to end a message with; or "".
std::string hintForMissing(const std::string& param, std::span<const std::string_view> unused);

}  // namespace rnnc

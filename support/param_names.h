// The names that PyTorch gives the params of its modules, as a model's names.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rnnc {

/// The params that a tensor of this name can be, best first: itself, and then the name with PyTorch's suffix moved to
/// the layer. "lstm.weight_ih_l1_reverse" can be "lstm_l1_reverse.weight_ih" or "lstm.l1_reverse.weight_ih". An "_l0"
/// can also be left out.
std::vector<std::string> paramNamesFor(std::string_view name);

/// A tensor from which PyTorch computes a param.
struct Ingredient {
  /// As the state_dict would name it.
  std::string param;
  /// What computes it, and the function of torch.nn.utils that puts the computed value in its place.
  std::string_view method, remover;
};

/// Reads names such as "head.parametrizations.weight.original" and "head.weight_orig". `others` tell the methods apart.
std::optional<Ingredient> asIngredient(std::string_view name, std::span<const std::string_view> others);

}  // namespace rnnc

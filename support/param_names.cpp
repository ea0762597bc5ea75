#include "support/param_names.h"

#include <fmt/core.h>

#include <algorithm>

namespace rnnc {

std::vector<std::string> paramNamesFor(std::string_view name) {
  std::vector<std::string> names{std::string(name)};
  constexpr std::string_view kReverse = "_reverse";
  const bool reversed = name.ends_with(kReverse);
  const std::string_view forward = name.substr(0, name.size() - (reversed ? kReverse.size() : 0));
  const size_t suffixAt = forward.rfind("_l");
  if (suffixAt == std::string_view::npos) return names;
  const std::string_view number = forward.substr(suffixAt + 2);
  if (number.empty() || number.find_first_not_of("0123456789") != std::string_view::npos) return names;

  const std::string_view stem = name.substr(0, suffixAt), layer = name.substr(suffixAt + 1);
  const size_t dot = stem.rfind('.');
  if (number == "0" && !reversed) names.emplace_back(stem);
  if (dot == std::string_view::npos) {
    names.push_back(fmt::format("{}.{}", layer, stem));
    return names;
  }
  const std::string_view module = stem.substr(0, dot), param = stem.substr(dot + 1);
  names.push_back(fmt::format("{}_{}.{}", module, layer, param));
  names.push_back(fmt::format("{}.{}.{}", module, layer, param));
  if (number == "0" && reversed) names.push_back(fmt::format("{}{}.{}", module, kReverse, param));
  return names;
}

std::optional<Ingredient> asIngredient(std::string_view name, std::span<const std::string_view> others) {
  constexpr std::string_view kHolder = "parametrizations.";
  if (const size_t holderAt = name.find(kHolder); holderAt != std::string_view::npos) {
    const std::string_view rest = name.substr(holderAt + kHolder.size());
    return Ingredient{fmt::format("{}{}", name.substr(0, holderAt), rest.substr(0, rest.find('.'))),
                      "a parametrization", "parametrize.remove_parametrizations"};
  }
  struct Method {
    std::string_view suffix, partner, name, remover;
  };
  for (const Method& method : {Method{"_orig", "_mask", "pruning", "prune.remove"},
                               Method{"_orig", "_u", "spectral_norm", "remove_spectral_norm"},
                               Method{"_v", "_g", "weight_norm", "remove_weight_norm"}}) {
    if (!name.ends_with(method.suffix)) continue;
    const std::string param(name.substr(0, name.size() - method.suffix.size()));
    if (std::ranges::count(others, param + std::string(method.partner))) return {{param, method.name, method.remover}};
  }
  return std::nullopt;
}

}  // namespace rnnc

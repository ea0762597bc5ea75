#include "support/param_names.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/text.h"

namespace rnnc {
namespace {

/// A tensor from which PyTorch computes a param.
struct Ingredient {
  /// As the state_dict would name it.
  std::string param;
  /// What computes it, and the function of torch.nn.utils that puts the computed value in its place.
  std::string_view method, remover;
};

/// Reads names such as "head.parametrizations.weight.original" and "head.weight_orig". `others` tell the methods apart.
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

/// Whether `given` would be the param, perhaps but for a prefix such as "module.".
bool standsFor(std::string_view given, const std::string& param) {
  return std::ranges::any_of(paramNamesFor(given),
                             [&](const std::string& name) { return name == param || name.ends_with("." + param); });
}

/// A slip adds a letter at most. Names such as "log_W", "W_raw" and "W.original" hold something other than W.
bool mayBeSlipFor(std::string_view given, std::string_view param) {
  const auto lastPart = [](std::string_view name) { return name.substr(name.rfind('.') + 1); };
  return std::abs(std::ssize(lastPart(given)) - std::ssize(lastPart(param))) <= 1;
}

}  // namespace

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

std::string hintForMissing(const std::string& param, std::span<const std::string_view> unused) {
  std::vector<std::string_view> slips;
  for (const std::string_view name : unused) {
    const std::optional<Ingredient> ingredient = asIngredient(name, unused);
    if (!ingredient && mayBeSlipFor(name, param)) slips.push_back(name);
    if (!ingredient || !standsFor(ingredient->param, param)) continue;
    return fmt::format(
        "; PyTorch computes it by {}, and {} is not the result. Before taking the state_dict, call the module's "
        "eval() and then torch.nn.utils.{}",
        ingredient->method, quote(name), ingredient->remover);
  }
  const auto isFromPyTorch = [](std::string_view name) { return paramNamesFor(name).size() > 1; };
  if (const auto other = std::ranges::find_if(unused, isFromPyTorch); other != unused.end()) {
    return fmt::format("; they have PyTorch's {}, which is for a param named {}", quote(*other),
                       quote(paramNamesFor(*other)[1]));
  }
  if (const auto near = nearestName(param, slips)) return fmt::format("; is it the one named {}?", quote(*near));
  return unused.empty() ? "" : fmt::format("; they have {}, which the model does not use", quoteAll(unused));
}

}  // namespace rnnc

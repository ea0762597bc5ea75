// The continuous built-in functions of one number, as mathematics defines them. The tests of accuracy, limits and
// derivatives on every device read this table, and so does the generator of random cells.
#pragma once

#include <cmath>
#include <numbers>
#include <string_view>

namespace rnnc::test {

struct KnownFunction {
  const char* name;
  double (*exact)(double);
  float atMinusInfinity, atInfinity;
  /// Of `{a}`, for a random cell. It must stay clear of poles, overflow and the ends of the domain.
  std::string_view argument = "{a}";
};

inline double softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

inline constexpr KnownFunction kFunctions[] = {
    {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }, 0, 1},
    {"tanh", [](double x) { return std::tanh(x); }, -1, 1},
    {"relu", [](double x) { return std::fmax(x, 0); }, 0, INFINITY},
    {"exp", [](double x) { return std::exp(x); }, 0, INFINITY, "-abs({a})"},
    {"log", [](double x) { return std::log(x); }, NAN, INFINITY, "1.5 + abs({a})"},
    {"sqrt", [](double x) { return std::sqrt(x); }, NAN, INFINITY, "0.5 + {a} * tanh({a})"},
    {"rsqrt", [](double x) { return 1 / std::sqrt(x); }, NAN, 0, "1 + {a} * {a}"},
    {"abs", [](double x) { return std::fabs(x); }, INFINITY, INFINITY},
    {"sin", [](double x) { return std::sin(x); }, NAN, NAN},
    {"cos", [](double x) { return std::cos(x); }, NAN, NAN},
    {"softplus", softplus, 0, INFINITY},
    {"log_sigmoid", [](double x) { return -softplus(-x); }, -INFINITY, 0},
    {"silu", [](double x) { return x / (1 + std::exp(-x)); }, 0, INFINITY},
    {"gelu", [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }, 0, INFINITY},
    {"erf", [](double x) { return std::erf(x); }, -1, 1},
    {"log1p", [](double x) { return std::log1p(x); }, NAN, INFINITY, "{a} * tanh({a})"},
    {"expm1", [](double x) { return std::expm1(x); }, -1, INFINITY, "tanh({a})"},
};

}  // namespace rnnc::test

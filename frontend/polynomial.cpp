#include "frontend/polynomial.h"

#include <algorithm>
#include <cmath>

namespace rnnc::frontend {
namespace {

/// A sum this much smaller than its terms is rounding error.
constexpr double kRounding = 1e-11;

}  // namespace

Polynomial::Polynomial(double constant) { addTerm({}, constant); }

Polynomial Polynomial::unknown(int number) {
  Polynomial result;
  result.addTerm({{number, 1}}, 1);
  return result;
}

double Polynomial::coefficientOf(const Monomial& monomial) const {
  const auto found = terms_.find(monomial);
  return found == terms_.end() ? 0 : found->second;
}

void Polynomial::addTerm(const Monomial& monomial, double coefficient) {
  double& sum = terms_[monomial];
  sum += coefficient;
  if (std::abs(sum) <= kRounding * std::abs(coefficient)) terms_.erase(monomial);
}

void Polynomial::add(const Polynomial& other, double factor) {
  for (const auto& [monomial, coefficient] : other.terms_) addTerm(monomial, factor * coefficient);
}

Polynomial Polynomial::times(const Polynomial& other) const {
  Polynomial result;
  for (const auto& [left, leftCoefficient] : terms_) {
    for (const auto& [right, rightCoefficient] : other.terms_) {
      Monomial product = left;
      for (const auto& [number, exponent] : right) {
        product[number] += exponent;
        if (product[number] == 0) product.erase(number);
      }
      result.addTerm(product, leftCoefficient * rightCoefficient);
    }
  }
  return result;
}

std::optional<Polynomial> Polynomial::reciprocal() const {
  if (terms_.size() != 1) return std::nullopt;
  Monomial inverse = terms_.begin()->first;
  for (auto& [number, exponent] : inverse) exponent = -exponent;
  Polynomial result;
  result.addTerm(inverse, 1 / terms_.begin()->second);
  return result;
}

std::optional<int> Polynomial::soleUnknown() const {
  std::optional<std::pair<int, bool>> trend;
  for (const auto& [monomial, coefficient] : terms_) {
    for (const auto& [number, exponent] : monomial) {
      const std::pair own(number, coefficient * exponent > 0);
      if (trend && trend != own) return std::nullopt;
      trend = own;
    }
  }
  return trend ? std::optional(trend->first) : std::nullopt;
}

std::optional<int64_t> Polynomial::root(int64_t limit) const {
  const auto& [leading, leadingCoefficient] = *terms_.rbegin();
  const bool rises = leadingCoefficient * leading.begin()->second > 0;
  for (int64_t low = 1, high = limit; low <= high;) {
    const int64_t middle = (low + high) / 2;
    double value = 0, magnitude = 0;
    for (const auto& [monomial, coefficient] : terms_) {
      const double term = coefficient * std::pow(middle, monomial.empty() ? 0 : monomial.begin()->second);
      value += term;
      magnitude = std::max(magnitude, std::abs(term));
    }
    if (std::isfinite(value) && std::abs(value) <= kRounding * magnitude) return middle;
    if ((value < 0) == rises) {
      low = middle + 1;
    } else {
      high = middle - 1;
    }
  }
  return std::nullopt;
}

}  // namespace rnnc::frontend

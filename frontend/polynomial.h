// Dimensions as functions of the sizes that are still unknown.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace rnnc::frontend {

/// Exponents may be negative. Coefficients are rounded, so a root is only a proposal, to be checked in integers.
class Polynomial {
 public:
  /// The exponent of each unknown, by its number. Empty for the constant term.
  using Monomial = std::map<int, int>;

  explicit Polynomial(double constant = 0);
  static Polynomial unknown(int number);

  const std::map<Monomial, double>& terms() const { return terms_; }
  double coefficientOf(const Monomial& monomial) const;
  bool isConstant() const { return terms_.empty() || terms_.rbegin()->first.empty(); }

  /// Adds `factor` times `other`.
  void add(const Polynomial& other, double factor);
  Polynomial times(const Polynomial& other) const;
  /// Only a single term has one.
  std::optional<Polynomial> reciprocal() const;

  /// The unknown, if this depends on just one, and only rises or only falls with it.
  std::optional<int> soleUnknown() const;
  /// The value from 1 to `limit` of soleUnknown() that makes this zero.
  std::optional<int64_t> root(int64_t limit) const;

 private:
  void addTerm(const Monomial& monomial, double coefficient);

  std::map<Monomial, double> terms_;
};

}  // namespace rnnc::frontend

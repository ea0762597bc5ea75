// The reference's gradients are the slopes of its results, and the test that says so would notice if they were not.
#include "test/random/differences.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <regex>

#include "test/functions.h"

namespace rnnc::random {
namespace {

constexpr uint64_t kSeeds = 48;

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    std::vector<Case> drawn(kSeeds);
    for (uint64_t seed = 0; seed < kSeeds; ++seed) drawn[seed] = drawCaseForDifferences(seed);
    return drawn;
  }();
  return all;
}

size_t closingBracket(const std::string& text, size_t opening) {
  size_t at = opening;
  for (int depth = 1; depth > 0;) {
    at = text.find_first_of("()", at + 1);
    depth += text.at(at) == '(' ? 1 : -1;
  }
  return at;
}

/// The same model, but the gradient through each match of `call`, which has an opening bracket, is 2% too large.
/// Empty if there is no match.
std::string withWrongDerivative(const std::string& source, const std::regex& call) {
  std::vector<std::pair<size_t, std::string_view>> insertions;
  for (std::sregex_iterator match(source.begin(), source.end(), call), end; match != end; ++match) {
    insertions.emplace_back(match->position(), "wrong(");
    insertions.emplace_back(closingBracket(source, source.find('(', match->position())), ")");
  }
  if (insertions.empty()) return "";
  std::ranges::sort(insertions, std::greater());
  std::string text = source;
  for (const auto& [place, inserted] : insertions) text.insert(place, inserted);
  return "fn wrong(v) = surrogate(v, 1.02 * v)\n" + text;
}

bool someCaseFailsWithWrongDerivative(const std::string& pattern) {
  const std::regex call(pattern);
  return std::ranges::any_of(cases(), [&](Case test) {
    test.source.text = withWrongDerivative(test.source.text, call);
    return !test.source.text.empty() && !compareWithDifferences(test).faults.empty();
  });
}

TEST(Differences, AgreeWithTheReferencesGradients) {
  Coverage coverage;
  int compared = 0, kinked = 0;
  for (const Case& test : cases()) {
    const DifferenceReport report = compareWithDifferences(test);
    EXPECT_TRUE(report.faults.empty()) << fmt::format("seed {}:\n  {}\n{}", test.seed, fmt::join(report.faults, "\n  "),
                                                      test.source.text);
    coverage.merge(test.coverage);
    compared += report.compared;
    kinked += report.kinked;
  }
  fmt::print("{} tensors compared, {} at a kink\n", compared, kinked);
  EXPECT_LE(50 * kinked, compared);
  EXPECT_EQ(coverage.missing({kConstructs}), std::vector<std::string_view>());
}

TEST(Differences, NoticeAWrongDerivativeOfAnyFunction) {
  std::vector<const char*> functions = {"min",        "max",      "clamp", "where",   "mix",
                                        "sum",        "mean",     "amax",  "softmax", "log_softmax",
                                        "layer_norm", "rms_norm", "first", "last",    "concat"};
  for (const test::KnownFunction& function : test::kFunctions) functions.push_back(function.name);
  for (const char* function : functions) {
    EXPECT_TRUE(someCaseFailsWithWrongDerivative(fmt::format(R"(\b{}\()", function))) << function;
  }
}

TEST(Differences, NoticeAWrongDerivativeOfAProductAQuotientOrALookup) {
  for (const char* pattern : {R"(\(W\d+ @)", R"(\(\w+ / \()", R"(\btable\d+\()"}) {
    EXPECT_TRUE(someCaseFailsWithWrongDerivative(pattern)) << pattern;
  }
}

}  // namespace
}  // namespace rnnc::random

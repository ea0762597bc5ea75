// Pins the text and caret of errors. A file in errors/ holds cases of this form:
//
//   === what is wrong
//   source
//   ---
//   expected error
//
// With RNNC_UPDATE_EXPECTED=1 the test rewrites the expected errors instead, for review in the diff.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "test/frontend/support.h"

namespace rnnc::testing {
namespace {

class Errors : public ::testing::TestWithParam<const char*> {};

TEST_P(Errors, MatchTheirFile) {
  const auto path = (std::filesystem::path(RNNC_ERRORS_DIR) / GetParam()).replace_extension("txt");
  std::stringstream contents;
  contents << std::ifstream(path).rdbuf();
  const std::string text = contents.str();
  const bool update = std::getenv("RNNC_UPDATE_EXPECTED") != nullptr;
  std::string updated;
  int cases = 0;
  for (const llvm::StringRef entry : llvm::drop_begin(llvm::split(text, "=== "))) {
    const auto [title, rest] = entry.split('\n');
    const auto [source, expected] = rest.split("---\n");
    const std::string errors = translate(source).errors;
    EXPECT_FALSE(errors.empty()) << title.str();
    EXPECT_TRUE(update || errors == expected.rtrim()) << title.str() << " now gives:\n" << errors;
    updated += fmt::format("{}=== {}\n{}---\n{}\n", cases++ == 0 ? "" : "\n", title.str(), source.str(), errors);
  }
  EXPECT_GT(cases, 0);
  if (update) std::ofstream(path) << updated;
}

INSTANTIATE_TEST_SUITE_P(, Errors,
                         ::testing::Values("syntax", "habits", "names", "shapes", "rates", "numbers", "axes",
                                           "modifiers", "functions"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace rnnc::testing

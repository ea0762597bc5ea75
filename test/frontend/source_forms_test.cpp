// A file means the same however it was saved or laid out, and one past a limit is refused.
#include <random>

#include "frontend/limits.h"
#include "llvm/Support/ConvertUTF.h"
#include "test/frontend/support.h"

namespace rnnc::testing {
namespace {

constexpr std::string_view kPlain = R"(# Grüße, 你好 😀
cell C(I = 3, H = 4) {
  input x: [I]
  param W: [H, I]
  state h: [H]
  h' = tanh(W @ x - h * 1e-1)
  output y = (h' >= 0)
}
)";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  EXPECT_TRUE(contains(std::string(text), from));
  return llvm::join(llvm::split(text, from), to);
}

std::string utf16(std::string_view text, bool bigEndian) {
  llvm::SmallVector<llvm::UTF16> units;
  llvm::convertUTF8ToUTF16String(text, units);
  std::string bytes;
  for (const llvm::UTF16 unit : units) {
    bytes += static_cast<char>(bigEndian ? unit >> 8 : unit);
    bytes += static_cast<char>(bigEndian ? unit : unit >> 8);
  }
  return bytes;
}

std::string utf32(std::u32string_view text) { return {reinterpret_cast<const char*>(text.data()), 4 * text.size()}; }

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

std::string cellWith(const std::string& body) { return "cell C() {\ninput x: [1]\n" + body + "\n}\n"; }

TEST(SourceForms, GiveTheSameModel) {
  const std::string plain(kPlain), marked = "\uFEFF" + plain, expected = printed(plain);
  ASSERT_TRUE(contains(expected, "rnn.model"));
  const std::map<std::string, std::string> forms = {
      {"byte-order mark", marked},
      {"UTF-16 LE", utf16(marked, false)},
      {"UTF-16 BE", utf16(marked, true)},
      {"Latin-1 in a comment", replaced(plain, "ü", "\xFC")},
      {"CRLF", replaced(plain, "\n", "\r\n")},
      {"CR", replaced(plain, "\n", "\r")},
      {"tabs", replaced(plain, " ", "\t")},
      {"no final newline", plain.substr(0, plain.size() - 1)},
      {"non-breaking spaces", replaced(plain, " ", "\u00A0")},
      {"curly prime", replaced(plain, "'", "’")},
      {"true prime", replaced(plain, "'", "′")},
      {"true minus", replaced(plain, "-", "−")},
      {"true greater-or-equal", replaced(plain, ">=", "≥")},
      {"full-width punctuation", replaced(replaced(replaced(plain, ",", "，"), ":", "："), "(", "（")},
      {"semicolons", replaced(plain, "\n", ";\n")},
      {"brace on its own line", replaced(plain, " {", "\n{")},
      {"break after =", replaced(plain, " = ", " = # why\n\n")},
      {"break in brackets", replaced(plain, "]", "\n]")},
      {"trailing comma", replaced(plain, "4)", "4,)")},
  };
  for (const auto& [name, text] : forms) EXPECT_EQ(printed(text), expected) << name;
}

TEST(SourceForms, LinesGoOnAfterAnOperatorOrAComma) {
  EXPECT_EQ(printed(cellWith("a,\n b = split(concat(x, x), 2)\noutput y = a *\n b")),
            printed(cellWith("a, b = split(concat(x, x), 2)\noutput y = a * b")));
}

TEST(SourceForms, NamesMayBeGreekChineseOrKeywords) {
  for (const std::string name :
       {"α", "隐藏", "x₁", "état", "input", "output", "cell", "state", "reverse", "int", "tanh"}) {
    const std::string body = fmt::format("state {0}: [1]\n{0}' = {0} + x\noutput y = {0}'", name);
    EXPECT_EQ(translate(cellWith(body)).errors, "") << name;
  }
}

TEST(SourceForms, PlacesCountLinesAndCharacters) {
  const std::string text = "\uFEFFcell C() {\r\n\tinput α: [1]\r\n\toutput y = α + β\r\n}";
  EXPECT_TRUE(contains(printed(text), "model.rnn:3:17: error: 'β' is not defined"));
  EXPECT_EQ(printed(utf16(text, false)), printed(text));
  EXPECT_EQ(printed(utf32(U"\uFEFFcell C() {\n\tinput α: [1]\n\toutput y = α + β\n}")), printed(text));
}

TEST(SourceForms, OtherFilesAreNamed) {
  EXPECT_TRUE(contains(printed(""), "model.rnn:1:1: error: the file has no cell"));
  EXPECT_TRUE(contains(printed(std::string("P\x01\0\0\0\0\0\0{}", 10)), "not a text file: line 1 has a zero byte"));
  for (const std::string& text : {utf16(kPlain, false), utf16(kPlain, true), utf16("\uFEFFcell", false) + "odd"}) {
    EXPECT_TRUE(contains(printed(text), "in UTF-8, or in UTF-16 with a byte-order mark"));
  }
  EXPECT_TRUE(contains(printed("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"));
  EXPECT_TRUE(contains(printed(cellWith("output \xE9t = x")), "3:8: error: the file is not valid UTF-8 here"));
}

TEST(SourceForms, ErrorsShowNoControlCharactersAndCutLongLines) {
  EXPECT_EQ(printed(cellWith("output y = z # \x1B[2J")).find('\x1B'), std::string::npos);
  EXPECT_LT(printed(cellWith("output y = " + repeated("x + ", 5000) + "z" + repeated(" + x", 5000))).size(), 600U);
}

TEST(SourceForms, DamagedSourceGivesAModelOrOneError) {
  std::mt19937 random(1);
  const std::string original = "fn f(a, n) = a[0:n] / n\n" + std::string(kPlain) +
                               "cell D(N = 2) {\ninput t: int\nlayer e = Embedding(5, 3)\nlayer c = reverse C(3, 2*N)\n"
                               "a, b = split(c(e(t)), 2)\noutput y = last(f(a, N)) + b\n}";
  ASSERT_EQ(translate(original).errors, "");
  for (int i = 0; i < 5000; ++i) {
    std::string text = original;
    const size_t at = random() % text.size(), from = random() % text.size(), removed = random() % 4;
    text.replace(at, removed, original.substr(from, random() % 4));
    EXPECT_LE(llvm::StringRef(translate(text).errors).count(": error: "), 1U) << text;
  }
}

TEST(Limits, SourceSize) {
  std::string text(kPlain);
  text.resize(frontend::kMaxSourceBytes, '\n');
  EXPECT_EQ(translate(text).errors, "");
  EXPECT_TRUE(contains(printed(text + "\n"), "over the limit of 1048576"));
}

TEST(Limits, Nesting) {
  const auto nested = [](std::string_view before, std::string_view after, int depth) {
    return translate(cellWith("param W: [1, 1]\noutput y = " + repeated(before, depth) + "x" + repeated(after, depth)))
        .errors;
  };
  for (auto [before, after] : {std::pair("(", ")"), {"tanh(", ")"}, {"-", ""}, {"W @ ", ""}, {"", "[0:1]"}}) {
    EXPECT_EQ(nested(before, after, frontend::kMaxNesting - 2), "") << before << after;
    EXPECT_TRUE(contains(nested(before, after, 100'000), "nested more than 200 deep"));
  }
  EXPECT_EQ(nested("x + ", "", 20'000), "");
}

TEST(Limits, Inlining) {
  std::string doubling = "fn f0(a) = a\n", chain = doubling, layers = "cell C0() {}\n", tower = layers;
  for (int i = 1; i < 500; ++i) {
    doubling += fmt::format("fn f{0}(a) = f{1}(f{1}(a))\n", i, i - 1);
    chain += fmt::format("fn f{0}(a) = f{1}(a)\n", i, i - 1);
    layers += fmt::format("cell C{0}() {{ layer a = C{1}(); layer b = C{1}() }}\n", i, i - 1);
    tower += fmt::format("cell C{0}() {{ layer a = C{1}() }}\n", i, i - 1);
  }
  EXPECT_TRUE(contains(printed(doubling), "limit of 200000 terms"));
  EXPECT_TRUE(contains(printed(chain), "nested more than 200 deep"));
  EXPECT_TRUE(contains(printed(layers), "limit of 200000 terms"));
  EXPECT_TRUE(contains(printed(tower), "limit of 255 bytes"));
}

TEST(Limits, NamesAndDimensions) {
  const auto error = [](const std::string& line) { return translate(cellWith(line + "\noutput y = x")).errors; };
  EXPECT_EQ(error("param b: [16777216]"), "");
  EXPECT_EQ(error("param W: [16777216, 4096]"), "");
  EXPECT_TRUE(contains(error("param b: [16777217]"), "must be from 1 to 16777216"));
  EXPECT_TRUE(contains(error("param b: [4294967296 * 4294967296 + 1]"), "too large"));
  EXPECT_TRUE(contains(error("param b: [18446744073709551617]"), "too large"));
  EXPECT_TRUE(contains(error("param W: [16777216, 16777216, 16777216]"), "over the limit of 68719476736 elements"));
  EXPECT_TRUE(contains(error("param b: [16777216]\na = concat(b, x)"), "over the limit of 16777216"));
  EXPECT_TRUE(contains(error("param b: [16777216]\na = split(b, 16777216)"), "over the limit of 200000"));
  EXPECT_TRUE(contains(error(repeated("a", 256) + " = x"), "limit of 255 bytes"));
  EXPECT_TRUE(contains(printed("cell C(" + repeated("N, ", 65) + ") {}"), "at most 64 sizes"));
}

}  // namespace
}  // namespace rnnc::testing

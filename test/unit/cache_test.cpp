#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "runtime/programs.h"
#include "support/cache.h"
#include "test/unit/support.h"

namespace rnnc::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class CacheTest : public testing::Test {
 protected:
  TemporaryFolder folder;
  ScopedVariable variable{"RNNC_CACHE_DIR", folder.path()};
};

TEST_F(CacheTest, HitsOnlyItsOwnKey) {
  const std::string key(100'000, 'k');
  EXPECT_EQ(cacheLoad(key), std::nullopt);
  cacheStore(key, "a\0b"s);
  cacheStore("", "");
  EXPECT_EQ(cacheLoad(key), "a\0b"s);
  EXPECT_EQ(cacheLoad(""), "");
  EXPECT_EQ(cacheLoad(key + "k"), std::nullopt);
}

TEST_F(CacheTest, ACollisionMisses) {
  cacheStore("key 1", "one");
  const std::string name = folder.names().at(0), first = folder.read(name);
  fs::remove(folder / name);
  cacheStore("key 2", "two");
  folder.write(folder.names().at(0), first);
  EXPECT_EQ(cacheLoad("key 2"), std::nullopt);
}

TEST_F(CacheTest, AnyDamageMissesAndIsRepaired) {
  cacheStore("key", "value");
  const std::string name = folder.names().at(0), good = folder.read(name);
  for (size_t at = 0; at < good.size(); ++at) {
    std::string flipped = good;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, good.substr(0, at)}) {
      folder.write(name, damaged);
      EXPECT_EQ(cacheLoad("key"), std::nullopt) << at;
    }
  }
  cacheStore("key", "value");
  EXPECT_EQ(cacheLoad("key"), "value");
}

TEST_F(CacheTest, AnEntryThatOthersCanWriteMisses) {
  cacheStore("key", "value");
  fs::permissions(folder / folder.names().at(0), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cacheLoad("key"), std::nullopt);
}

TEST_F(CacheTest, AFolderThatCannotBeWrittenOnlyMisses) {
  const ScopedVariable underAFile("RNNC_CACHE_DIR", folder.write("file", "") / "cache");
  cacheStore("key", "value");
  EXPECT_EQ(cacheLoad("key"), std::nullopt);
}

TEST_F(CacheTest, AFullDiskOnlyMissesAndKeepsWhatWasThere) {
  cacheStore("old", "value");
  EXPECT_TRUE(succeedsInChild([] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    cacheStore("new", std::string(2000, 'v'));
    return !cacheLoad("new") && cacheLoad("old") == "value";
  }));
  EXPECT_EQ(folder.names().size(), 1);
}

TEST_F(CacheTest, DropsWhatWasUsedLongestAgoAndNothingElse) {
  const ScopedVariable limit("RNNC_CACHE_MB", "1");
  const std::string value(400'000, 'v');
  folder.write("notes.txt", std::string(2'000'000, 'n'));
  folder.write(".rnnc-partial-1", "left by a killed process");
  cacheStore("used again", value);
  cacheStore("stale", value);
  for (const std::string& name : folder.names()) {
    fs::last_write_time(folder / name, fs::file_time_type::clock::now() - std::chrono::hours(2));
  }
  EXPECT_TRUE(cacheLoad("used again"));
  cacheStore("new", value);
  cacheStore("too large", value + value + value);
  EXPECT_TRUE(cacheLoad("used again") && cacheLoad("new"));
  EXPECT_FALSE(cacheLoad("stale") || cacheLoad("too large"));
  EXPECT_EQ(folder.names().size(), 3);
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

TEST_F(CacheTest, FallsBackToXdgThenHome) {
  const ScopedVariable own("RNNC_CACHE_DIR", std::nullopt), home("HOME", folder / "home");
  for (const auto& xdg : {std::optional<std::string>(folder / "xdg"), std::optional<std::string>()}) {
    const ScopedVariable xdgHome("XDG_CACHE_HOME", xdg);
    cacheStore("key", "value");
    EXPECT_TRUE(fs::exists(folder / "xdg/rnnc"));
    EXPECT_EQ(fs::exists(folder / "home/.cache/rnnc"), !xdg);
  }
}

TEST_F(CacheTest, RacingWritersNeverShowAMixedValue) {
  std::vector<std::jthread> writers;
  for (char letter : {'a', 'b', 'c'}) {
    writers.emplace_back([letter] {
      for (int i = 0; i < 50; ++i) {
        cacheStore("key", std::string(50'000, letter));
        const std::string value = cacheLoad("key").value_or("miss");
        EXPECT_TRUE(value == std::string(50'000, value[0]));
      }
    });
  }
}

}  // namespace
}  // namespace rnnc::test

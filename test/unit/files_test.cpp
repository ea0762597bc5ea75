// safetensors files, and how any output replaces an old one.
#include "support/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <random>
#include <thread>

#include "test/unit/support.h"

namespace rnnc::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

template <class Element>
std::string bytesOf(std::initializer_list<Element> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(Element)};
}

std::string fileOf(const std::string& header, const std::string& data) {
  return bytesOf<uint64_t>({header.size()}) + header + data;
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, dtype, shape, begin, end);
}

class FilesTest : public testing::Test {
 protected:
  template <class Element>
  std::string loaded(std::string_view dtype, std::initializer_list<Element> values) {
    const std::string data = bytesOf(values);
    const std::string header = entry("a", dtype, fmt::format("[{}]", values.size()), 0, data.size());
    return dump(loadTensors(folder.write("a", fileOf(R"({"__metadata__":{"format":"pt"},)" + header + "}", data))));
  }

  std::string refusal(const std::string& bytes) {
    return errorOf([&] { loadTensors(folder.write("bad.pt", bytes)); });
  }

  std::string refusal(const std::string& entries, size_t dataBytes) {
    return refusal(fileOf("{" + entries + "}", std::string(dataBytes, '\0')));
  }

  TemporaryFolder folder;
  const Tensors tensors{{"a", Tensor::ofFloats({3}, {1.5, -0.0, 1e-40})},
                        {"empty", Tensor({0, 2})},
                        {"größe", Tensor::ofIntegers({1, 2}, {INT64_MIN, 7})},
                        {"scalar", Tensor::ofFloats({}, {2})}};
};

TEST_F(FilesTest, TensorsSurviveARoundTrip) {
  saveTensors(folder / "é e.safetensors", tensors);
  EXPECT_EQ(dump(loadTensors(folder / "é e.safetensors")), dump(tensors));
  saveTensors(folder / "none", {});
  EXPECT_EQ(folder.read("none"), fileOf("{}      ", ""));
}

TEST_F(FilesTest, ConvertsEachType) {
  EXPECT_EQ(loaded<double>("F64", {0.1, -2}), "a [2]: 0.1 -2\n");
  EXPECT_EQ(loaded<uint16_t>("F16", {0x3c00, 0xc100, 0x7bff, 0x0001, 0x0400, 0x8000, 0xfc00, 0x7e00}),
            "a [8]: 1 -2.5 65504 5.9604645e-08 6.1035156e-05 -0 -inf nan\n");
  EXPECT_EQ(loaded<uint16_t>("BF16", {0x3f80, 0xc020, 0x7f80}), "a [3]: 1 -2.5 inf\n");
  EXPECT_EQ(loaded<int32_t>("I32", {-1, INT32_MAX}), "a [2]: int -1 2147483647\n");
  EXPECT_EQ(loaded<int8_t>("I8", {-1, 127}), "a [2]: int -1 127\n");
  EXPECT_EQ(loaded<uint8_t>("U8", {0, 255}), "a [2]: int 0 255\n");
}

TEST_F(FilesTest, ConvertsALongTensorInPieces) {
  constexpr int kCount = 150'001;
  std::string data;
  for (int i = 0; i < kCount; ++i) data += bytesOf<int32_t>({i});
  const auto path = folder.write("a", fileOf("{" + entry("a", "I32", "[150001]", 0, 4 * kCount) + "}", data));
  const Tensor tensor = loadTensors(path)["a"];
  for (int i = 0; i < kCount; ++i) ASSERT_EQ(tensor.integers()[i], i);
}

TEST_F(FilesTest, NamesOtherFormats) {
  EXPECT_EQ(refusal(""), (folder / "bad.pt").string() + ": the file is empty");
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n"), HasSubstr("git lfs pull"));
  EXPECT_THAT(refusal("PK\x03\x04\0\0\x08\x08\0\0archive/data.pkl"s), HasSubstr("torch.load("));
  EXPECT_THAT(refusal("\x80\x02\x8a\x0al\xfc\x9c F\xf9 j"), HasSubstr("PyTorch pickle"));
  EXPECT_THAT(refusal("\x93NUMPY\x01\0v\0{'descr'"s), HasSubstr("NumPy file"));
  EXPECT_THAT(refusal("<!DOCTYPE html><html>"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(refusal("PK\x03\x04 weights.safetensors"), HasSubstr("a zip archive"));
  EXPECT_THAT(refusal("\x1F\x8B\x08\x08 weights.npz"), HasSubstr("a gzip archive"));
  EXPECT_THAT(refusal("\xFF\xFEP\0K\0\x03\0\x04\0"s), HasSubstr("UTF-16"));
  EXPECT_ERROR(loadTensors(folder / "absent"), "absent': No such file or directory");
  EXPECT_ERROR(loadTensors(folder.path()), "it is a folder");
}

TEST_F(FilesTest, AHeaderWhoseLengthLooksLikeAPickleIsRead) {
  EXPECT_EQ(refusal(fileOf("{}" + std::string(0x280 - 2, ' '), "")), "(no error)");
}

TEST_F(FilesTest, RefusesHeadersThatLie) {
  EXPECT_THAT(refusal(bytesOf<uint64_t>({UINT64_MAX}) + "{}"), HasSubstr("the limit is 16777216"));
  EXPECT_THAT(refusal(fileOf("{oops", "")), HasSubstr("not valid JSON"));
  EXPECT_THAT(refusal(entry("a", "F32", "[3]", 0, 8), 8), HasSubstr("takes 12 bytes, but the header gives it 8"));
  EXPECT_THAT(refusal(entry("a", "F32", "[-2]", 0, 8), 8), HasSubstr("\"shape\" is not a list of whole numbers"));
  EXPECT_THAT(refusal(entry("a", "F32", "[2]", 8, 0), 8), HasSubstr("not a begin and an end"));
  EXPECT_THAT(refusal(entry("a", "F32", "[4611686018427387904,4]", 0, 0), 0), HasSubstr("is too large"));
  EXPECT_THAT(refusal(entry("a", "C64", "[1]", 0, 8), 8), HasSubstr("tensor 'a': its type is 'C64'"));
  EXPECT_THAT(refusal(entry("a", "F32", "[1]", 0, 4), 8), HasSubstr("the last 4 bytes belong to no tensor"));
  EXPECT_THAT(refusal(entry("a", "F32", "[2]", 0, 8) + "," + entry("b", "F32", "[1]", 4, 8), 8), HasSubstr("overlaps"));
  EXPECT_THAT(refusal(R"("a":)" + std::string(100'000, '[') + std::string(100'000, ']'), 0), HasSubstr("no \"dtype\""));
}

TEST_F(FilesTest, CountsTheValuesOfAHeaderButNotTheCommasInItsText) {
  const std::string commas(500'000, ',');
  EXPECT_EQ(refusal(R"("__metadata__":{"a\\":"\")" + commas + "\"}", 0), "(no error)");
  EXPECT_THAT(refusal(R"("a\\":[)" + commas + "]", 0), HasSubstr("holds 500002 values; the limit is 500000"));
}

TEST_F(FilesTest, RefusesEveryTruncationAndSurvivesDamage) {
  saveTensors(folder / "good", tensors);
  const std::string good = folder.read("good");
  for (size_t size = 1; size < good.size(); ++size) EXPECT_THAT(refusal(good.substr(0, size)), HasSubstr("cut short"));
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string damaged = good;
    damaged[random() % good.size()] = "0189-e.[]{},:\"\xff"[random() % 15];
    EXPECT_NO_THROW(refusal(damaged));
  }
}

TEST_F(FilesTest, AFailedWriteLeavesTheOldFileWhole) {
  const fs::path path = folder.write("out", "old");
  EXPECT_TRUE(succeedsInChild([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    return errorOf([&] { saveTensors(path, {{"a", Tensor({10'000})}}); }).ends_with("File too large");
  }));
  EXPECT_EQ(folder.read("out"), "old");
  EXPECT_THAT(folder.names(), ElementsAre("out"));
  EXPECT_ERROR(writeFile(folder / "absent/out", "new"), "absent/out': No such file or directory");
  EXPECT_ERROR(writeFile(folder.path(), "new"), "it is a folder");
}

TEST_F(FilesTest, AKillDuringAWriteLeavesTheOldFileWhole) {
  const fs::path path = folder.write("out", "old");
  EXPECT_FALSE(succeedsInChild([&] {
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    errorOf([&] { saveTensors(path, {{"a", Tensor({10'000})}}); });
    return true;
  }));
  EXPECT_EQ(folder.read("out"), "old");
  if (const int unnamed = open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600); unnamed >= 0) {
    close(unnamed);
    EXPECT_THAT(folder.names(), ElementsAre("out"));
  }
}

/// Makes this process see file systems such as NFS, where every file has a name.
void refuseUnnamedFiles() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(filter), filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    std::abort();
  }
}

void catchSignal(int number) {
  std::signal(number, SIG_DFL);
  SignalHold::installHandlers();
}

TEST_F(FilesTest, ASignalToAnyThreadLeavesNoPartialFileWhereFilesNeedNames) {
  const fs::path path = folder.write("out", "old");
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto interruptedWrite = [&] {
      refuseUnnamedFiles();
      catchSignal(number);
      errorOf([&] {
        const PendingFile first(path, "new");
        if (folder.names().size() != 2) std::abort();
        std::thread([&] { std::raise(number); }).join();
        writeFile(folder / "second", "new");
      });
    };
    EXPECT_EXIT(interruptedWrite(), testing::KilledBySignal(number), "");
    EXPECT_THAT(folder.names(), ElementsAre("out"));
    EXPECT_EQ(folder.read("out"), "old");
  }
  EXPECT_TRUE(succeedsInChild([&] {
    refuseUnnamedFiles();
    writeFile(path, "new");
    return folder.read("out") == "new" && folder.names().size() == 1;
  }));
}

TEST_F(FilesTest, ASignalDoesNotPartFilesThatBelongTogether) {
  const auto interruptedCommit = [&] {
    catchSignal(SIGTERM);
    PendingFile first(folder / "a", "new"), second(folder / "b", "new");
    const SignalHold together;
    first.commit();
    std::raise(SIGTERM);
    second.commit();
  };
  EXPECT_EXIT(interruptedCommit(), testing::KilledBySignal(SIGTERM), "");
  EXPECT_THAT(folder.names(), ElementsAre("a", "b"));
}

TEST(SignalHold, ASignalOutsideOneActsAsItDidBefore) {
  const auto signalled = [] {
    std::signal(SIGHUP, SIG_IGN);
    catchSignal(SIGINT);
    std::raise(SIGHUP);
    std::raise(SIGINT);
  };
  EXPECT_EXIT(signalled(), testing::KilledBySignal(SIGINT), "");
}

TEST_F(FilesTest, APendingFileReplacesNothingUntilItIsCommitted) {
  const fs::path path = folder.write("out", "old");
  EXPECT_ERROR(
      {
        const PendingFile first(path, "new");
        const PendingFile second(folder / "absent/out", "new");
      },
      "No such file");
  EXPECT_THAT(folder.names(), ElementsAre("out"));
  PendingFile file(path, "new");
  EXPECT_EQ(folder.read("out"), "old");
  file.commit();
  EXPECT_EQ(folder.read("out"), "new");
}

TEST_F(FilesTest, ReplacingKeepsLinksAndPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder.write("target", "old"), kPrivate);
  fs::create_symlink("target", folder / "link");
  writeFile(folder / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(folder.read("target"), "new");
  EXPECT_EQ(fs::status(folder / "target").permissions(), kPrivate);
}

}  // namespace
}  // namespace rnnc::test

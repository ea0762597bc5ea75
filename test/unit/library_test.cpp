#include "runtime/cuda/library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include "test/unit/support.h"

namespace rnnc::test {
namespace {

namespace fs = std::filesystem;

// The build's own NVRTC is always found, so a library that no machine has stands for it.
TEST(ToolkitLibrary, OneThatIsMissingIsNamedWithTheWaysToGetIt) {
  EXPECT_THAT(errorOf([] { cuda::openToolkitLibrary("librnnc-absent", "NVRTC"); }),
              testing::MatchesRegex("NVRTC .librnnc-absent.so.1[23].* was not found.*LD_LIBRARY_PATH.*CUDA_HOME.*"));
}

/// Lays out NVIDIA's wheels, with copies of a small library in place of theirs.
class Wheels : public testing::TestWithParam<const char*> {
 protected:
  ~Wheels() override { cuda::setPackageFolders({}); }

  /// Returns the stem, which is new each time since a library stays loaded.
  static std::string install(const fs::path& packages) {
    static int count = 0;
    const std::string stem = fmt::format("librnnc-wheel{}", ++count);
    const link_map* small = nullptr;
    dlinfo(dlopen("libdl.so.2", RTLD_NOW), RTLD_DI_LINKMAP, static_cast<void*>(&small));
    const fs::path place = packages / GetParam();
    fs::create_directories(place.parent_path());
    fs::copy_file(small->l_name, place.parent_path() / (stem + place.filename().string()));
    return stem;
  }

  static bool isFound(const std::string& stem) {
    try {
      return cuda::openToolkitLibrary(stem, "it") != nullptr;
    } catch (const Error&) {
      return false;
    }
  }

  const TemporaryFolder folder_;
};

TEST_P(Wheels, AreFoundAmongThisProcessesPackages) {
  const std::string stem = install(folder_ / "packages");
  EXPECT_FALSE(isFound(stem));
  cuda::setPackageFolders({folder_ / "packages"});
  EXPECT_TRUE(isFound(stem));
}

TEST_P(Wheels, AreFoundOnPythonsPathButNotByARelativeName) {
  const std::string stem = install(folder_ / "packages");
  const ScopedVariable relative("PYTHONPATH", fs::relative(folder_ / "packages"));
  EXPECT_FALSE(isFound(stem));
  const ScopedVariable absolute("PYTHONPATH", "/absent::" + (folder_ / "packages").string());
  EXPECT_TRUE(isFound(stem));
}

TEST_P(Wheels, AreFoundInTheEnvironmentOfAPythonOnThePath) {
  const std::string stem = install(folder_ / "venv/lib/python3.12/site-packages");
  fs::create_directories(folder_ / "venv/bin");
  const ScopedVariable path("PATH", folder_ / "venv/bin");
  EXPECT_FALSE(isFound(stem));
  folder_.write("venv/bin/python3", "");
  EXPECT_TRUE(isFound(stem));
}

INSTANTIATE_TEST_SUITE_P(Layouts, Wheels,
                         testing::Values("nvidia/cu13/lib/.so.13", "nvidia/cuda_nvrtc/lib/.so.12",
                                         "nvidia/cublas/lib/.so.12"));

}  // namespace
}  // namespace rnnc::test

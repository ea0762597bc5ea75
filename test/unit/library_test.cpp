#include "runtime/cuda/library.h"

#include "test/unit/support.h"

namespace rnnc::test {
namespace {

// The build's own NVRTC is always found, so a library that no machine has stands for it.
TEST(ToolkitLibrary, OneThatIsMissingIsNamedWithTheWaysToGetIt) {
  EXPECT_THAT(errorOf([] { cuda::openToolkitLibrary("librnnc-absent", "NVRTC"); }),
              testing::MatchesRegex("NVRTC .librnnc-absent.so.1[23].* was not found.*LD_LIBRARY_PATH.*CUDA_HOME.*"));
}

}  // namespace
}  // namespace rnnc::test

// NVIDIA's assembler says which instructions an architecture has.
#include <fmt/core.h>

#include <stdexcept>

#include "test/gpusim/tests/harness.h"

namespace gpusim::test {
namespace {

using Architecture = GpuTest;

bool assembles(const std::string& source) {
  try {
    compile(source);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

TEST_F(Architecture, InstructionsExistWherePtxasAcceptsThem) {
  for (const char* instruction : {
           "tanh.approx.f32 f, f",
           "max.NaN.f32 f, f, f",
           "min.f32 f, f, f, f",
           "max.relu.s32 r, r, r",
           "add.s16x2 r, r, r",
           "cvt.rn.bf16.f32 h, f",
           "cvt.f32.bf16 f, h",
           "cvt.rn.bf16.s32 h, r",
           "cvt.rni.s32.bf16 r, h",
           "cvt.rm.bf16.f32 h, f",
           "cvt.rn.f16x2.f32 r, f, f",
           "cvt.rn.relu.f16.f32 h, f",
           "cvt.rna.tf32.f32 r, f",
           "cvt.rn.tf32.f32 r, f",
           "add.f16x2 r, r, r",
           "add.bf16 h, h, h",
           "fma.rn.bf16x2 r, r, r, r",
           "min.f16 h, h, h",
           "ex2.approx.f16 h, h",
           "tanh.approx.bf16 h, h",
           "setp.lt.bf16 p, h, h",
           "redux.sync.add.s32 r, r, -1",
           "elect.sync r|p, -1",
           "cp.async.ca.shared.global [r], [a], 4",
           "ld.global.v4.b64 {a, a1, a2, a3}, [a]",
           "atom.global.add.noftz.bf16 h, [a], h",
           "ld.relaxed.gpu.global.b128 q, [a]",
           "mbarrier.init.shared.b64 [r], 1",
           "mbarrier.arrive.shared.b64 a, [r]",
           "mbarrier.arrive.shared.b64 a, [r], 2",
           "mbarrier.arrive.expect_tx.shared.b64 a, [r], 2",
           "mbarrier.test_wait.parity.shared.b64 p, [r], 0",
           "mbarrier.try_wait.parity.shared.b64 p, [r], 0",
           "fence.mbarrier_init.release.cluster",
           "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [r], r, [r]",
           "cvt.rn.bf16x2.f32 r, f, f",
           "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r}, [r]",
           "stmatrix.sync.aligned.m8n8.x1.shared.b16 [r], {r}",
           "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {r, r1}, {r, r}, {r}, {r, r}",
           "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {r, r1}, {r, r, r, r}, {r, r}, {r, r}",
       }) {
    const std::string source = fmt::format(
        R"(KERNEL k() {{ asm volatile("{{ .reg .pred p; .reg .b16 h; .reg .b32 r, r1; .reg .f32 f;"
                                      ".reg .b64 a, a1, a2, a3; .reg .b128 q; {}; }}"); }})",
        instruction);
    const std::string faults = faultsOf([&] { Module(compile(source, {}, Image::Ptx)).function("k"); });
    if (assembles(source)) {
      EXPECT_EQ(faults, "");
    } else {
      EXPECT_THAT(faults, testing::HasSubstr("needs sm_")) << instruction;
    }
  }
}

}  // namespace
}  // namespace gpusim::test

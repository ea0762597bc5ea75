#include "ir/kernel/kernel.h"
#include "passes/passes.h"

namespace rnnc {
#define GEN_PASS_DEF_FINDGROUPSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::schedule {
namespace {

struct FindGroupsPass : impl::FindGroupsPassBase<FindGroupsPass> {
  using Base::Base;

  void runOnOperation() override {}
};

}  // namespace
}  // namespace rnnc::schedule

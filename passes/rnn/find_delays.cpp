#include "passes/passes.h"

namespace rnnc {
#define GEN_PASS_DEF_FINDDELAYSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn {
namespace {

struct FindDelaysPass : impl::FindDelaysPassBase<FindDelaysPass> {
  using Base::Base;

  void runOnOperation() override {}
};

}  // namespace
}  // namespace rnnc::rnn

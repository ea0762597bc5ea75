#include "passes/passes.h"

namespace rnnc {
#define GEN_PASS_DEF_FORMPRODUCTSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn {
namespace {

struct FormProductsPass : impl::FormProductsPassBase<FormProductsPass> {
  using Base::Base;

  void runOnOperation() override {}
};

}  // namespace
}  // namespace rnnc::rnn

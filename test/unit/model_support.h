// What the tests of compiled models share.
#pragma once

#include "support/text.h"
#include "test/unit/support.h"

#define RNNC_ON_EVERY_DEVICE(Suite)                                                                  \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values(Device::Reference, Device::Cpu, Device::Cuda), \
                           [](const auto& info) { return std::string(kDeviceNames[info.param]); })

namespace rnnc::test {

/// Skips its CUDA instance where there is no GPU.
class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() == Device::Cuda) {
      REQUIRE_GPU();
    }
  }
};

/// Uniform from -bound to bound.
Tensor randomTensor(const Shape& shape, float bound, unsigned seed);
Tensors randomParams(const Program& program, float bound, unsigned seed = 0);

/// A forward and a backward call.
Tensors gradientsOf(Session& session, const Tensors& arguments, const Tensors& outputGrads);

}  // namespace rnnc::test

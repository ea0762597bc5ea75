// When a session makes the host or a stream wait. A pretend device, in host memory, writes down each request.
#include <fmt/core.h>

#include "runtime/core/binding.h"
#include "runtime/core/executable.h"
#include "test/unit/support.h"
#include "test/unit/toy_model.h"

namespace rnnc::test {
namespace {

using testing::ElementsAre;

class PretendDevice final : public Platform {
 public:
  Memory memory() const override { return Memory::Device; }
  Buffer allocate(size_t bytes) const override {
    ++allocations;
    return hostPlatform().allocate(bytes);
  }
  Buffer allocatePinned(size_t bytes) const override { return allocate(bytes); }
  const char* refusal(const void*, Memory) const override { return nullptr; }

  void copy(void* to, Memory toMemory, const void* from, Memory fromMemory, size_t bytes,
            Stream stream) const override {
    hostPlatform().copy(to, toMemory, from, fromMemory, bytes, stream);
  }

  void fill(void*, DType, double, size_t, Stream) const override {}
  void scanIntegers(const IntegerScan&, IntegerFault*, Stream stream) const override { note("scan", stream); }
  void synchronize(Stream stream) const override { note("synchronize", stream); }
  bool isCapturing(Stream) const override { return capturing; }
  std::unique_ptr<Fence> makeFence() const override { return std::make_unique<NotedFence>(*this); }

  void note(std::string_view request, Stream stream) const {
    requests_.push_back(fmt::format("{} {}", request, reinterpret_cast<intptr_t>(stream.handle)));
  }

  std::vector<std::string> takeRequests() { return std::exchange(requests_, {}); }

  bool capturing = false;
  mutable int allocations = 0;

 private:
  class NotedFence final : public Fence {
   public:
    explicit NotedFence(const PretendDevice& device) : device_(device) {}
    void record(Stream stream) override { device_.note("record", stream); }
    void holdBack(Stream stream) const override { device_.note("hold back", stream); }

   private:
    const PretendDevice& device_;
  };

  mutable std::vector<std::string> requests_;
};

/// Has a packing for each batch of 1 or 2.
class PretendCode final : public Executable {
 public:
  explicit PretendCode(const PretendDevice& device, Signature signature = toy::launchPlan().signature)
      : Executable(std::move(signature), Precision::F32, Device::Cuda, device), device_(device) {}

  size_t packingCount() const override { return 2; }
  int64_t packedBytes(size_t) const override { return 0; }
  void pack(size_t, void* const*, void*, Stream stream) const override { device_.note("pack", stream); }
  Needs needs(int64_t, int64_t batch, int) const override { return {.packing = static_cast<size_t>(batch - 1)}; }
  void run(const Call& call, const void*, void*) const override { device_.note("run", call.stream); }

 private:
  const PretendDevice& device_;
};

class StreamOrderTest : public testing::Test {
 protected:
  std::vector<std::string> call(Session& session, intptr_t stream, Memory floats, int64_t batch = 1) {
    const Tensors inputs = toy::inputs(2, batch);
    std::vector<Argument> arguments = toArguments(inputs);
    for (Argument& argument : arguments) {
      argument.view.memory = argument.view.dtype == DType::F32 ? floats : Memory::Device;
    }
    device.takeRequests();
    session.run(arguments, {}, {reinterpret_cast<void*>(stream)});
    return device.takeRequests();
  }

  PretendDevice device;
  Session session{Program(std::make_shared<PretendCode>(device)), toy::weights()};
};

// Each call has its tokens scanned, and records a fence at its end unless it waits.
TEST_F(StreamOrderTest, OnlyHostViewsMakeTheHostWait) {
  EXPECT_THAT(call(session, 1, Memory::Device),
              ElementsAre("pack 1", "record 1", "hold back 1", "run 1", "scan 1", "record 1"));
  EXPECT_THAT(call(session, 1, Memory::Device), ElementsAre("hold back 1", "run 1", "scan 1", "record 1"));
  EXPECT_THAT(call(session, 2, Memory::Host), ElementsAre("hold back 2", "run 2", "scan 2", "synchronize 2"));
  EXPECT_THAT(call(session, 1, Memory::Device), ElementsAre("run 1", "scan 1", "record 1"));
}

TEST_F(StreamOrderTest, EachPackingIsMadeOnceWhenFirstNeeded) {
  call(session, 1, Memory::Device);
  Session other(session.weights());
  EXPECT_THAT(call(other, 2, Memory::Device), ElementsAre("hold back 2", "run 2", "scan 2", "record 2"));
  EXPECT_THAT(call(other, 2, Memory::Device, 2), testing::Contains("pack 2"));
}

TEST_F(StreamOrderTest, AnUpdateFromDeviceMemoryOnlyQueuesItsWork) {
  call(session, 1, Memory::Device);
  const Tensor matrix = toy::weights().at("W");
  ConstView view = matrix;
  view.memory = Memory::Device;
  session.update({{"W", view}}, {reinterpret_cast<void*>(2)});
  EXPECT_THAT(device.takeRequests(), ElementsAre("hold back 2", "record 2", "pack 2", "record 2", "record 2"));
  session.update({{"W", matrix}}, {reinterpret_cast<void*>(2)});
  EXPECT_EQ(device.takeRequests().back(), "synchronize 2");
  device.capturing = true;
  EXPECT_ERROR(session.update({{"W", view}}), "cannot be captured");
}

TEST_F(StreamOrderTest, WarmTrainingCallsNeitherWaitNorAllocate) {
  Signature signature{"Pretend", {}, {{"x", Role::Input, {1}, true}, {"saved:x", Role::Output, {1}, true}}};
  const Program forward(std::make_shared<PretendCode>(device, signature));
  signature.tensors = {signature.tensors[0], {"saved:x", Role::Input, {1}, true}, {"grad:x", Role::Output, {1}, true}};
  Session trainer(Program(forward, Program(std::make_shared<PretendCode>(device, signature))), {});
  float x = 0, gradient = 0;
  Tape tape;
  const auto step = [&] {
    const Argument argument{"x", {&x, {1, 1, 1}, Memory::Device}};
    trainer.forward({argument}, {}, tape);
    trainer.backward(tape, {argument}, {}, {{"x", {&gradient, {1, 1, 1}, Memory::Device}}});
    return device.takeRequests();
  };
  step();
  const int allocations = device.allocations;
  EXPECT_THAT(step(), ElementsAre("hold back 0", "run 0", "record 0", "hold back 0", "run 0", "record 0"));
  EXPECT_EQ(device.allocations, allocations);
}

TEST_F(StreamOrderTest, ACapturedCallOnlyQueuesItsWork) {
  call(session, 1, Memory::Device);
  device.capturing = true;
  EXPECT_THAT(call(session, 1, Memory::Device), ElementsAre("run 1", "scan 1"));
  EXPECT_ERROR(call(session, 1, Memory::Host), "needs all its tensors in device memory");
  EXPECT_ERROR(call(session, 1, Memory::Device, 2), "must follow one of the same shape");
}

TEST_F(StreamOrderTest, AnyEarlierCallOfTheSameShapeMakesOneFitForCapture) {
  call(session, 1, Memory::Device, 1);
  call(session, 1, Memory::Device, 2);
  device.capturing = true;
  EXPECT_THAT(call(session, 2, Memory::Device, 1), ElementsAre("run 2", "scan 2"));
}

}  // namespace
}  // namespace rnnc::test

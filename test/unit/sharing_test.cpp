// What threads may share. These are also what the target `races` runs under ThreadSanitizer.
#include <thread>

#include "test/unit/model_support.h"

namespace rnnc::test {
namespace {

const Source kElman{"elman.rnn", R"(
cell Elman() {
  input x: [2]
  layer rnn = Rnn(2, 5)
  output y = rnn(x)
})"};

void onThreads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads(3);
  for (int i = 0; i < std::ssize(threads); ++i) threads[i] = std::jthread(work, i);
}

class SharingTest : public DeviceTest {
 protected:
  const Tensors inputs{{"x", randomTensor({3, 2, 2}, 1, 7)}};
};

RNNC_ON_EVERY_DEVICE(SharingTest);

TEST_P(SharingTest, ThreadsCompileOneModelThroughOneCache) {
  std::string results[3];
  onThreads([&](int i) {
    const Program program = compile(kElman, {.device = GetParam()});
    results[i] = dump(Session(program, randomParams(program, 0.5F)).run(inputs));
  });
  EXPECT_THAT(results, testing::Each(results[0]));
}

TEST_P(SharingTest, AnUpdateSparesThreadsThatStillRunTheOldWeights) {
  const Program program = compile(kElman, {.device = GetParam()});
  const Tensors old = randomParams(program, 0.5F, 1), updated = randomParams(program, 0.5F, 2);
  const std::string before = dump(Session(program, old).run(inputs)),
                    after = dump(Session(program, updated).run(inputs));
  Session owner(program, old);
  // The first update finds the reader still there. The second finds it gone, and so writes in place.
  for (const bool readerLeavesFirst : {false, true}) {
    owner.update(old);
    std::atomic<bool> isGone = false;
    const std::jthread reader([&, weights = owner.weights()]() mutable {
      EXPECT_EQ(dump(Session(std::move(weights)).run(inputs)), before);
      isGone.store(true, std::memory_order_relaxed);  // It orders nothing: the update must do that itself.
    });
    while (readerLeavesFirst && !isGone.load(std::memory_order_relaxed)) std::this_thread::yield();
    owner.update(updated);
    EXPECT_EQ(dump(owner.run(inputs)), after);
  }
}

}  // namespace
}  // namespace rnnc::test

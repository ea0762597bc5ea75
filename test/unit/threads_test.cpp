#include <sched.h>

#include <barrier>
#include <cfenv>
#include <limits>
#include <set>
#include <thread>

#include "runtime/cpu/cpu_quota.h"
#include "runtime/cpu/thread_team.h"
#include "runtime/programs.h"
#include "test/unit/support.h"

namespace rnnc::test {
namespace {

bool flushesDenormals() {
  volatile float tiny = std::numeric_limits<float>::min();
  tiny = tiny / 2;
  return tiny == 0;
}

TEST(ThreadTeam, WorkersRunAtOnceAndTheCallerIsTheFirst) {
  for (int workers : {2, 1, 17, 3}) {
    std::barrier barrier(workers);
    std::vector<std::thread::id> threads(workers);
    runOnTeam(workers, [&](int worker) {
      barrier.arrive_and_wait();
      threads[worker] = std::this_thread::get_id();
    });
    EXPECT_EQ(threads[0], std::this_thread::get_id());
    EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), workers);
  }
}

TEST(ThreadTeam, LosesNoCallWhetherWorkersSpinOrSleep) {
  std::vector<int> calls(3);
  for (int call = 0; call < 1000; ++call) {
    runOnTeam(3, [&](int worker) {
      if (call % 7 == worker) std::this_thread::sleep_for(std::chrono::microseconds(call % 400));
      ++calls[worker];
    });
    ASSERT_THAT(calls, testing::Each(call + 1));
  }
}

TEST(ThreadTeam, SetsTheFloatModeOnEveryWorkerAndRestoresTheCallers) {
  std::fesetround(FE_UPWARD);
  for (int workers : {1, 3}) {
    std::vector<int> right(workers);
    runOnTeam(workers, [&](int worker) {
      const volatile float small = 1e-10F;
      right[worker] = flushesDenormals() && 1 + small == 1;
    });
    EXPECT_THAT(right, testing::Each(1));
    const volatile float small = 1e-10F;
    EXPECT_GT(1 + small, 1);
    EXPECT_FALSE(flushesDenormals());
  }
  std::fesetround(FE_TONEAREST);
}

TEST(DefaultThreads, FollowsAffinity) {
  EXPECT_TRUE(succeedsInChild([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 && defaultThreads() == 1;
  }));
}

TEST(CpuQuota, BoundsTheThreads) {
  EXPECT_EQ(threadsFor(8, 2.5), 2);
  EXPECT_EQ(threadsFor(8, 0.5), 1);
  EXPECT_EQ(threadsFor(2, 8), 2);
  EXPECT_EQ(threadsFor(8, std::nullopt), 8);
}

TEST(CpuQuota, TakesTheTightestGroupOfVersion2) {
  const TemporaryFolder root;
  EXPECT_EQ(cpuQuota(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "0::/pod/app\n");
  root.write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(cpuQuota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(cpuQuota(root.path()), 2.5);
}

TEST(CpuQuota, ReadsVersion1) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1234\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpuQuota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cpuQuota(root.path()), 0.5);
}

}  // namespace
}  // namespace rnnc::test

// The scheduler's choices and the tuner, on graphs of made-up jobs and a made-up machine.
#include "driver/tune/tuner.h"
#include "runtime/cpu/call_history.h"
#include "runtime/cpu/tasks/batch_tiles.h"
#include "runtime/cpu/tasks/ring_slots.h"
#include "test/unit/support.h"

namespace rnnc::test {
namespace {

using namespace tasks;

/// Layers of a map and a scan, with the work of an LSTM of this size.
Graph stackOf(int layers, int64_t hidden, int64_t team = 1) {
  Graph graph{.jobs = {}, .chunkBytes = layers * 20 * hidden};
  for (int i = 0; i < 2 * layers; ++i) {
    const bool isScan = i % 2 == 1;
    graph.jobs.push_back({.label = std::to_string(i),
                          .isScan = isScan,
                          .inOrder = isScan,
                          .team = team,
                          .work = 4 * hidden * hidden,
                          .weightBytes = 16 * hidden * hidden});
    if (i == 0) continue;
    graph.jobs[i].after.push_back({i - 1, Wait::SameChunk, 4 * hidden});
    graph.jobs[i - 1].after.push_back({i, Wait::FreeSlot});
  }
  return graph;
}

TEST(Division, SuitsTheCall) {
  const Graph stack = stackOf(4, 128, 4), wide = stackOf(1, 1000, 32);
  EXPECT_EQ(divide(stack, {1, 1, 2}).workers(), 1);
  EXPECT_THAT(divide(stack, {2000, 1, 2}), testing::FieldsAre(2, 1, 1, testing::_, testing::Gt(1)));
  EXPECT_THAT(divide(stack, {2000, 64, 2}), testing::FieldsAre(2, 1, 2, testing::_, testing::_));
  EXPECT_THAT(divide(wide, {2000, 1, 2}), testing::FieldsAre(1, 2, 1, testing::_, 1));
  EXPECT_THAT(divide(wide, {6, 34, 2}), testing::FieldsAre(1, 2, 1, testing::_, 1));
}

TEST(Division, GivesEachThreadASequenceWhereMembersWouldShareNoWeights) {
  Graph heads = stackOf(1, 256, 8);
  heads.jobs[0].team = 1;
  heads.jobs[0].work /= 20;
  for (Job& job : heads.jobs) job.weightBytes = 0;
  EXPECT_THAT(divide(heads, {1000, 2, 2}), testing::FieldsAre(2, 1, 2, testing::_, testing::_));
}

TEST(Division, TakesAWavefrontsChunkFromASlab) {
  Graph longChunks = stackOf(4, 128, 4);
  longChunks.chunkRows = kMostChunkRows;
  EXPECT_GT(divideAmongTeams(longChunks, {200, 10'000, 1}, 1).chunk, 1);
}

TEST(Division, OffersAShortCallMoreMembersOnlyIfTheyKeepItsBits) {
  const auto members = [](const Graph& graph) { return membersIfAwake(graph, divide(graph, {1, 1, 4}), {1, 1, 4}); };
  Graph wide = stackOf(1, 256, 8), narrow = stackOf(1, 16, 8);
  EXPECT_EQ(members(wide), 1);
  wide.membersKeepBits = narrow.membersKeepBits = true;
  EXPECT_EQ(divide(wide, {1, 1, 4}).workers(), 1);
  EXPECT_EQ(members(wide), 4);
  EXPECT_EQ(members(narrow), 1);
}

/// Of 10,000 calls with these times in microseconds, how many are shared.
int sharedCalls(CallHistory& history, CallHistory::Time& now, int alone, int shared, int pause) {
  int count = 0;
  for (int call = 0; call < 10'000; ++call) {
    const CallHistory::Time began = now + std::chrono::microseconds(pause);
    const bool shares = history.sharesAt(began);
    now = began + std::chrono::microseconds(shares ? shared : alone);
    history.record(began, now);
    count += shares;
  }
  return count;
}

TEST(CallHistory, SharesShortCallsWhileThatGains) {
  CallHistory history;
  CallHistory::Time now;
  EXPECT_GT(sharedCalls(history, now, 40, 25, 5), 9'900);
  EXPECT_EQ(sharedCalls(history, now, 40, 25, 10'000), 0) << "threads sleep through such pauses";
  EXPECT_LT(sharedCalls(history, now, 40, 400, 5), 100) << "the other cores have become busy";
  EXPECT_GT(sharedCalls(history, now, 40, 25, 5), 9'000);
  EXPECT_LE(sharedCalls(history, now, 40, 10'000, 5), 3) << "each trial loses a time slice";
}

TEST(RingSlots, MoveOnOnlyWhenAJobRunsAhead) {
  const Graph graph = stackOf(1, 8);
  const Division division{2, 1, 1, 10, 3};
  Board board;
  RingSlots slots;
  board.reset(graph, division, 100, std::vector{1.0, 1.0}, {});
  slots.reset(graph, division, 100);
  const auto slotOfRun = [&](int job, int64_t chunk) {
    const Task task{job, 0, chunk};
    slots.settle(board, task);
    board.claim(task);
    board.finish(task);
    return slots.of(task);
  };
  const std::vector<int64_t> taken = {slotOfRun(0, 0), slotOfRun(1, 0), slotOfRun(0, 1), slotOfRun(0, 2),
                                      slotOfRun(0, 3), slotOfRun(1, 1), slotOfRun(0, 4), slotOfRun(1, 2)};
  EXPECT_THAT(taken, testing::ElementsAre(0, 0, 0, 1, 2, 0, 0, 1));
}

TEST(Board, KeepsAJobWithinTheRing) {
  const Graph graph = stackOf(1, 8);
  Board board;
  board.reset(graph, {2, 1, 1, 10, 3}, 100, std::vector{1.0, 1.0}, std::vector{0, 1});
  for (int chunk = 0; chunk < 3; ++chunk) {
    ASSERT_THAT(board.choose(0), testing::Optional(testing::FieldsAre(0, 0, chunk)));
    EXPECT_TRUE(board.claim({0, 0, chunk}));
    EXPECT_FALSE(board.claim({0, 0, chunk}));
  }
  board.finish({0, 0, 1});
  EXPECT_FALSE(board.choose(1)) << "the scan's first chunk is not written yet";
  board.finish({0, 0, 0});
  ASSERT_THAT(board.choose(0), testing::Optional(testing::FieldsAre(1, 0, 0))) << "an idle team takes another's task";
  board.claim({1, 0, 0});
  EXPECT_FALSE(board.choose(0)) << "the ring is full, and the scan's chunks go in order";
  board.finish({1, 0, 0});
  EXPECT_THAT(board.choose(0), testing::Optional(testing::FieldsAre(0, 0, 3)));
  EXPECT_THAT(board.choose(1), testing::Optional(testing::FieldsAre(1, 0, 1)));
}

TEST(Board, StartsWithTheCriticalPath) {
  Graph graph;
  graph.jobs = {{.label = "short"}, {.label = "head"}, {.label = "tail", .after = {{1, Wait::SameChunk}}}};
  Board board;
  board.reset(graph, {}, 1, std::vector{5.0, 1.0, 9.0}, {});
  EXPECT_EQ(board.choose(0)->job, 1);
  board.reset(graph, {}, 1, std::vector{5.0, 1.0, 3.0}, {});
  EXPECT_EQ(board.choose(0)->job, 0);
}

TEST(BatchTiles, HaveEqualStepsWithTheLongestFirst) {
  const std::vector<int64_t> lengths = {100, 60, 50, 10, 0};
  BatchTiles tiles;
  tiles.reset(2, 5, lengths.data());
  EXPECT_THAT(std::vector(tiles.order(), tiles.order() + 5), testing::ElementsAre(0, 3, 1, 2, 4));
  EXPECT_EQ(tiles.liveRows(0, 9), 2);
  EXPECT_EQ(tiles.liveRows(0, 10), 1);
  EXPECT_EQ(tiles.liveRows(1, 0), 2);
  EXPECT_EQ(tiles.liveRows(1, 60), 0);
}

TEST(Simulation, OverlapsLayersAndExtrapolates) {
  const Graph graph = stackOf(4, 128);
  const std::vector<double> factors(8, 1);
  const auto timeOf = [&](int teams, int64_t steps) {
    return simulate(graph, {{teams, 1, 1, 96, 4}}, {steps, 1, teams}, factors).call;
  };
  EXPECT_NEAR(timeOf(1, 2000) / timeOf(2, 2000), 1.9, 0.15);
  EXPECT_NEAR(timeOf(2, 4'000'000) / timeOf(2, 40'000), 100, 2);
}

/// Runs candidates by the simulation, on a clock that counts the calls.
struct FakeMachine {
  const Forecast model;
  /// How much longer each job of a candidate takes than the cost model says.
  std::function<double(const Candidate&, int job)> slowness;
  int calls = 0, mostCalls = 120;

  Outcome tune(uint64_t seed = 0) {
    Forecast forecast = model;
    return tuneDynamically(
        forecast, seed, [&] { return static_cast<double>(calls) / mostCalls; },
        [&](const Candidate& candidate, bool) {
          ++calls;
          std::vector<double> factors(model.graph(0).size());
          for (int job = 0; job < std::ssize(factors); ++job) factors[job] = slowness(candidate, job);
          return simulate(model.graph(0), candidate.placement, model.shape(), factors);
        });
  }
};

const Graph kLayer = stackOf(1, 256, 8);
const Forecast kForecast({&kLayer}, {400, 1, 2});

TEST(Tuner, FindsWhatTheCostModelCannotKnow) {
  ASSERT_EQ(defaultCandidate(kForecast).placement.division.members, 2);
  FakeMachine machine{kForecast, [](const Candidate& one, int) { return one.placement.division.members > 1 ? 4 : 1; }};
  const Outcome outcome = machine.tune();
  ASSERT_TRUE(outcome.winner);
  EXPECT_THAT(outcome.winner->placement.division, testing::FieldsAre(2, 1, 1, testing::_, testing::Gt(1)));
  EXPECT_LT(outcome.ratio, 0.6);
  EXPECT_LE(machine.calls, machine.mostCalls);
}

TEST(Tuner, AdaptsWhenTimesChange) {
  FakeMachine machine{kForecast, {}};
  machine.slowness = [&](const Candidate& one, int) {
    return machine.calls > 30 && one.placement.division.members > 1 ? 4 : 1;
  };
  const Outcome outcome = machine.tune();
  ASSERT_TRUE(outcome.winner);
  EXPECT_EQ(outcome.winner->placement.division.members, 1);
}

TEST(Tuner, KeepsTheDefaultUnlessTheWinnerHoldsUp) {
  // What looked fast during the search is not in the end.
  FakeMachine machine{kForecast, {}};
  machine.slowness = [&](const Candidate& one, int) {
    return machine.calls < 90 && one.placement.division.members > 1 ? 4 : 1;
  };
  const Outcome outcome = machine.tune();
  EXPECT_GE(outcome.pairs, 6);
  EXPECT_FALSE(outcome.winner);

  FakeMachine hurried{kForecast, machine.slowness, 0, 8};
  EXPECT_FALSE(hurried.tune().winner) << "too few pairs to tell";
}

TEST(Tuner, StaticSearchRepeatsAndNeverLoses) {
  // The default gives each team half the batch, and so all the weights to read.
  const Graph graph = stackOf(1, 250, 8);
  const Forecast forecast({&graph}, {8, 12, 2});
  const auto tune = [&](int turns) { return tuneStatically(forecast, 7, [&] { return turns-- > 0 ? 0.0 : 1.0; }); };
  EXPECT_FALSE(tune(0).winner);
  const Outcome outcome = tune(300);
  EXPECT_EQ(outcome.winner, tune(300).winner);
  const Candidate chosen = outcome.winner.value_or(defaultCandidate(forecast));
  EXPECT_LE(forecast.predict(chosen).call, forecast.predict(defaultCandidate(forecast)).call);
}

TEST(Search, ImprovesOnBadHomes) {
  const Graph graph = stackOf(2, 64);
  const Forecast forecast({&graph}, {400, 2, 4});
  const Candidate start{0, {{4, 1, 2, 12, 2}, Homes(8, 0)}};
  Search search(forecast, start, Search::Genes::Homes, 1);
  const double before = search.population().front().time;
  for (int i = 0; i < 300; ++i) search.breed();
  EXPECT_LT(search.population().front().time, before);
  EXPECT_EQ(search.population().front().candidate.placement.division, start.placement.division);
}

}  // namespace
}  // namespace rnnc::test

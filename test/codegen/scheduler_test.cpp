// Compiled models under the task scheduler.
#include "driver/tune/tuning.h"
#include "runtime/core/binding.h"
#include "support/trace.h"
#include "test/codegen/support.h"
#include "test/random/case.h"
#include "test/random/compare.h"
#include "test/random/placement.h"

namespace rnnc::test {
namespace {

using tasks::Division;

const Source kStack = {"stack.rnn", R"(cell Stack(H = 12) {
  input x: [H]
  layer low = Rnn(H, H)
  layer high = Rnn(H, H)
  output y = high(low(x))
})"};

// Several jobs, of both directions, add to the gradient of W.
const Source kTangle = {"tangle.rnn", R"(cell Tangle(H = 6) {
  input x: [H]
  param W: [H, H]
  layer ahead = Rnn(H, H)
  layer back = reverse Rnn(H, H)
  layer top = Rnn(H, H)
  both = W @ ahead(W @ x) + back(x)
  output y = W @ top(both)
  output end = last(both)
})"};

const Source kBothWays = {"both.rnn", R"(cell BothWays(H = 64) {
  input x: [8]
  layer ahead = Gru(8, H)
  layer back = reverse Gru(8, H)
  output y = concat(ahead(x), back(x))
})"};

const Program& stack() {
  static const Program program = compile(kStack, {.sizes = {{"H", 160}}, .device = Device::Cpu});
  return program;
}

int64_t detail(const trace::Event& event, const std::string& name) {
  return std::ranges::find(event.details, name, &std::pair<std::string, int64_t>::first)->second;
}

TEST(Scheduler, GivesTheSameBitsWhoeverRunsWhat) {
  const std::vector<int64_t> lengths = {23, 0, 1, 9, 22, 4, 15};
  const Program reference = compile(kTangle, {.device = Device::Reference, .grad = true});
  const Program program = compile(kTangle, {.device = Device::Cpu, .grad = true});
  const Tensors params = randomParams(reference.signature());
  const Tensors arguments = randomArguments(reference.signature(), lengths);
  Session exact(reference, params);
  const Tensors seeds = exact.run(arguments), expected = random::evaluate(exact, arguments, seeds);
  for (const auto& [tiles, chunk] : {std::pair(1, 2), std::pair(3, 5)}) {
    std::optional<Tensors> first;
    for (int seed = 0; seed < 12; ++seed) {
      const Division division{1 + seed % 3, 1, tiles, chunk, 1 + seed % 4};
      SCOPED_TRACE(tasks::describe(division, 23));
      Session session(random::placed(program, {23, 7, 3}, division, seed), params, {.threads = 3});
      const Tensors got = random::evaluate(session, arguments, seeds);
      if (!first) first = got;
      EXPECT_THAT(random::faultsOf(got, expected, arguments, random::toleranceOf(Precision::F32)), testing::IsEmpty());
      EXPECT_TRUE(haveSameBits(*first, got));
    }
  }
}

TEST(Scheduler, AWavefrontHasTheBitsOfOneThread) {
  const Weights weights(stack(), randomParams(stack().signature()));
  const Tensors arguments = randomArguments(stack().signature(), {601});
  const Tensors serial = Session(weights, {.threads = 1}).run(arguments);
  ASSERT_GT(tasks::divide(tasks::CpuExecutable::of(stack())->code().graph, {601, 1, 4}).teams, 1);
  EXPECT_TRUE(haveSameBits(serial, Session(weights, {.threads = 4}).run(arguments)));

  ASSERT_GT(tasks::CpuExecutable::of(stack())->code().graph.largestTeam(), 1);
  Session ofTeams(random::placed(stack(), {601, 1, 4}, {2, 2, 1, 48, 3}, 0), randomParams(stack().signature()),
                  {.threads = 4});
  EXPECT_TRUE(haveSameBits(serial, ofTeams.run(arguments)));
}

TEST(Scheduler, ScratchMemoryDoesNotGrowWithTime) {
  for (const int64_t batch : {1, 64}) {
    const auto bytes = [&](int64_t steps) { return stack().executable().needs(steps, batch, 4).scratchBytes; };
    EXPECT_EQ(bytes(100'000), bytes(10'000'000));
  }
}

TEST(Scheduler, ALargeBatchRunsInSlabsOfOneScratchMemory) {
  const Program program = compile(kTangle, {.device = Device::Cpu, .grad = true});
  const auto bytes = [&](int64_t batch) { return program.backward().executable().needs(100, batch, 2).scratchBytes; };
  EXPECT_LT(bytes(100'000), 2 * bytes(1000));

  std::vector<int64_t> lengths(701);
  for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = static_cast<int64_t>(i * 7 % 41);
  ASSERT_GT(tasks::slabsOf(tasks::CpuExecutable::of(program.backward())->code().graph, 2, 40, 701), 1);
  const Tensors params = randomParams(program.signature()), arguments = randomArguments(program.signature(), lengths);
  Session exact(compile(kTangle, {.device = Device::Reference, .grad = true}), params);
  const Tensors seeds = exact.run(arguments), expected = random::evaluate(exact, arguments, seeds);
  for (const int threads : {1, 2}) {
    Session session(program, params, {.threads = threads});
    EXPECT_THAT(random::faultsOf(random::evaluate(session, arguments, seeds), expected, arguments,
                                 random::toleranceOf(Precision::F32)),
                testing::IsEmpty());
  }
}

// The session makes two calls, which sweep the weights from opposite ends.
TEST(Scheduler, AShortCallHasTheSameBitsWithAnyMembers) {
  const tasks::Graph& graph = tasks::CpuExecutable::of(stack())->code().graph;
  ASSERT_TRUE(graph.membersKeepBits);
  const Tensors params = randomParams(stack().signature());
  for (const int64_t batch : {1, 3, 4}) {
    const Tensors arguments = randomArguments(stack().signature(), std::vector<int64_t>(batch, 1));
    const Tensors alone = Session(stack(), params, {.threads = 1}).run(arguments);
    const Division division{1, 3, 1, tasks::naturalChunk(graph, batch)};
    Session session(random::placed(stack(), {1, batch, 3}, division, 0), params, {.threads = 3});
    for (int call = 0; call < 2; ++call) EXPECT_TRUE(haveSameBits(alone, session.run(arguments)));
  }
}

// With more members than cores, those that run take many tiles and groups from those that wait.
TEST(Scheduler, MembersThatTakeEachOthersWorkKeepTheBits) {
  const Source source = {"claims.rnn", R"(cell Claims(H = 410) {
    input x: [H]
    layer wide = Gru(H, H)
    state S: [10, 41, 41]
    keys = reshape(wide(x), 10, 41)
    S' = tanh(S + outer(keys, keys))
    output y = S' @ keys
  })"};
  // With gradients, S is replayed beside the scan that reads it. In int8 each member has its own copy of an operand.
  for (const Precision precision : {Precision::F32, Precision::Int8}) {
    const Program program =
        compile(source, {.device = Device::Cpu, .precision = precision, .grad = precision == Precision::F32});
    const Tensors params = randomParams(program.signature());
    const Tensors arguments = randomArguments(program.signature(), std::vector<int64_t>(5, 20));
    const Tensors seeds = Session(program, params).run(arguments);
    const auto runWith = [&](int members, int64_t chunk) {
      Session session(random::placed(program, {20, 5, members}, {1, members, 1, chunk}, 0), params,
                      {.threads = members});
      return program.hasGradients() ? random::evaluate(session, arguments, seeds) : session.run(arguments);
    };
    // The generated loops take their own chunk, and the scheduler any other.
    for (const int64_t chunk : {tasks::naturalChunk(tasks::CpuExecutable::of(program)->code().graph, 5), int64_t{16}}) {
      const Tensors alone = runWith(1, chunk);
      for (const int members : {2, 3, 7}) EXPECT_TRUE(haveSameBits(alone, runWith(members, chunk))) << members;
    }
  }
}

TEST(Scheduler, KnowsThatMembersChangeTheBitsOfAReduction) {
  const Program program = compile({"norm.rnn", R"(cell Norm(H = 512) {
    input x: [H]
    param W: [H, H]
    output y = layer_norm(W @ x)
  })"},
                                  {.device = Device::Cpu});
  EXPECT_FALSE(tasks::CpuExecutable::of(program)->code().graph.membersKeepBits);
}

TEST(Scheduler, LeavesOutTheRowsThatHaveEnded) {
  Session session(stack(), randomParams(stack().signature()), {.threads = 1});
  const Tensors arguments = randomArguments(stack().signature(), {48, 480, 0, 96});
  trace::start();
  session.run(arguments);
  int64_t rows = 0;
  for (const trace::Event& event : trace::stop().events) {
    if (event.name == "scan high.h") rows += detail(event, "steps") * detail(event, "sequences");
  }
  EXPECT_EQ(rows, 48 + 480 + 96);
}

TEST(Scheduler, AWarmCallAllocatesNothing) {
  Session session(stack(), randomParams(stack().signature()), {.threads = 2});
  const Tensors arguments = randomArguments(stack().signature(), {200, 20, 90});
  Tensors results = session.run(arguments);
  const std::vector<Argument> views = toArguments(arguments);
  const std::vector<Result> into = {{"y", results.at("y")}};
  session.run(views, into);
  const size_t before = allocationCount();
  session.run(views, into);
  EXPECT_EQ(allocationCount(), before);
}

TEST(Scheduler, BothDirectionsCanRunAtOnce) {
  const Program program = compile(kBothWays, {.device = Device::Cpu});
  const tasks::Graph& graph = tasks::CpuExecutable::of(program)->code().graph;
  const Division division = tasks::divide(graph, {5000, 1, 4});
  tasks::Board board;
  board.reset(graph, division, 5000, std::vector<double>(graph.size(), 1), {});
  // With the maps all done, and no scan's first task finished, both scans must have started.
  int scans = 0;
  while (const std::optional<tasks::Task> task = board.choose(0)) {
    board.claim(*task);
    graph.jobs[task->job].isScan ? static_cast<void>(++scans) : board.finish(*task);
  }
  EXPECT_EQ(scans, 2);
}

}  // namespace
}  // namespace rnnc::test

#include "test/random/placement.h"

#include "runtime/cpu/cpu_program.h"
#include "test/random/random.h"

namespace rnnc::random {
namespace {

// Apart from the streams that draw a case.
constexpr uint32_t kDivisionStream = 1000, kPlacementStream = 1001;

Program placedAlone(const Program& program, const tasks::CallShape& shape, tasks::Division division, Random& random) {
  tasks::Code code = tasks::CpuExecutable::of(program)->code();
  division.chunk = code.graph.chunkFor(division.chunk);
  for (tasks::Job& job : code.graph.jobs) job.work = int64_t{1} << random.between(20, 28);
  if (shape.steps % 2 == 1) code.graph.slabRows = 2;
  tasks::Homes homes(division.tiles * code.graph.size());
  for (int& home : homes) home = static_cast<int>(random.between(0, division.teams - 1));
  const tasks::Tuning tuning{shape, {}, {{division, std::move(homes)}}};
  return Program(std::make_shared<tasks::CpuExecutable>(program.signature(), program.precision(), std::move(code),
                                                        tuning.placer(), std::make_shared<Program>(program)));
}

}  // namespace

tasks::Division drawDivision(int64_t steps, int64_t batch, uint64_t seed) {
  Random random(seed, kDivisionStream);
  tasks::Division division;
  division.members = random.chance(0.25) ? 2 : 1;
  division.teams = static_cast<int>(random.between(2, 4 / division.members));
  division.tiles = random.between(1, std::clamp<int64_t>(batch, 1, 3));
  division.chunk = std::max<int64_t>(steps / random.between(2, 12), 1);
  division.depth = random.between(1, 4);
  return division;
}

Program placed(const Program& program, const tasks::CallShape& shape, const tasks::Division& division, uint64_t seed) {
  Random random(seed, kPlacementStream);
  const Program forward = placedAlone(program, shape, division, random);
  return program.hasGradients() ? Program(forward, placedAlone(program.backward(), shape, division, random)) : forward;
}

}  // namespace rnnc::random

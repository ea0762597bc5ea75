#include "test/random/case.h"

#include <fmt/os.h>
#include <fmt/ranges.h>

#include <cmath>
#include <limits>
#include <regex>

#include "runtime/core/binding.h"
#include "support/text.h"
#include "test/random/axes.h"
#include "test/random/compare.h"
#include "test/random/generator.h"

namespace rnnc::random {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int kMaxRedraws = 100;
constexpr int64_t kOverlappingSteps = 2048;

/// Several times the rounding of one f32 operation.
constexpr double kPerturbation = 0x1p-20;
/// The part of the tolerance that the perturbation may use up.
constexpr double kPerturbationShare = 0.25;

// A back end may split a product and so have other scales than the reference, and a GPU leaves its operands in bf16.
// So in int8 its rounding errors are a fresh draw. A perturbation of half a step draws the reference's afresh too, and
// a model is kept only if the tolerance is 2.5 times as much as any such draw moves it, or leaving rounding out does.
constexpr double kInt8Perturbation = 0.5 / 127;
constexpr double kInt8Share = 0.4;

// Seeds take the kinds of shape in turn, so that a short run has them all.
void drawShape(Case& test, Random& random) {
  const bool onGpu = test.options.device == Device::Cuda;
  test.hidden = random.oneOf({2, 3, 4, 5, 7, 8, 12, 13, 16, 17, 24, 31, 32, 33, 48});
  test.steps = random.between(2, onGpu ? 6 : 12);
  test.batch = random.between(2, onGpu ? 10 : 20);
  switch (test.seed % 12) {
    case 0: (test.seed % 24 == 0 ? test.steps : test.batch) = 0; break;
    case 1: test.steps = 1; break;
    case 2: test.batch = 1; break;
    case 3: test.hidden = 1; break;
    case 4:  // Threads, or blocks, take tiles of the batch.
      test.hidden = onGpu ? random.oneOf({8, 16, 19}) : random.oneOf({256, 257, 272});
      test.batch = onGpu ? random.between(17, 40) : random.between(64, 75);
      test.steps = random.between(2, 4);
      break;
    case 5:  // Threads, or warps, take tiles of units.
      test.hidden = onGpu ? random.oneOf({64, 67, 96, 128}) : random.oneOf({256, 263, 320, 384});
      test.batch = test.seed % 24 == 5 ? 1 : random.between(1, 4);
      test.steps = onGpu ? 3 : random.between(8, 40);
      break;
    case 6:  // Time runs in several chunks.
      test.batch = random.oneOf({1, 1, 3, 8});
      test.steps = onGpu ? random.between(12, 24) : random.between(1600, 3300) / test.batch;
      if (onGpu && test.seed % 24 == 18) {  // Streams overlap.
        test.hidden = random.between(2, 5);
        test.batch = random.between(1, 2);
        test.steps = kOverlappingSteps + random.between(0, 100);
      }
      break;
    case 7:
      if (!onGpu) test.hidden = random.oneOf({61, 64, 96, 127, 128});
      break;
    default: break;
  }
}

// The elements of a state that is wide enough for checkpoints, or for groups too. T lies around their periods.
int64_t drawWideState(Case& test, Random& random) {
  const bool onGpu = test.options.device == Device::Cuda, hasGroups = test.seed % 12 == 8;
  if (!hasGroups && test.seed % 12 != 10) return 0;
  test.steps = onGpu ? random.oneOf({3, 16, 17, 20, 35}) : random.oneOf({3, 16, 17, 31, 32, 33, 50, 70});
  test.batch = random.between(1, hasGroups || onGpu ? 2 : 9);
  return !hasGroups ? random.oneOf({256, 512}) : onGpu ? 2048 : 4096;
}

void drawOptions(Case& test, Random& random) {
  CompileOptions& options = test.options;
  constexpr std::array kRounded = {Precision::Tf32, Precision::Bf16, Precision::F16, Precision::Int8};
  if (random.chance(0.55)) options.precision = random.oneOf(std::span(kRounded).first(options.grad ? 3 : 4));
  for (const char* pass : {"batch-time", "split-tasks", "tensor-layout"}) {
    if (random.chance(0.18)) options.disable.emplace_back(pass);
  }
  if (options.device == Device::Cuda) {
    constexpr std::array kOthers = {"", "grid", "cluster", "", "block", "grid", "lane"};
    options.schedule = random.chance(0.3) ? "stepwise" : kOthers[test.seed % kOthers.size()];
    options.gpuWavefront = test.steps >= kOverlappingSteps;
    if (options.gpuWavefront) options.schedule = "block";
    options.gpuUnpacked = test.seed % 3 == 0;
    // Chunks of a few steps. The command has no such option, so only the seed repeats this.
    if (!options.gpuWavefront && test.seed % 5 < 2) options.gpuScratchBytes = 30'000;
  } else {
    test.threads = test.hidden >= 256 ? random.oneOf({2, 3, 5}) : random.oneOf({1, 2, 3, 5});
  }
}

bool isPrime(int64_t number) {
  for (int64_t factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return false;
  }
  return number > 1;
}

void noteSettings(Case& test) {
  Coverage& coverage = test.coverage;
  coverage.note(fmt::format("T = {}", test.steps));
  coverage.note(fmt::format("B = {}", test.batch));
  coverage.note(isPrime(test.hidden) ? "prime H" : fmt::format("H = {}", test.hidden));
  coverage.note(kPrecisionNames[test.options.precision]);
  coverage.note(fmt::format("{} threads", test.threads));

  coverage.noteIf(test.options.disable.empty(), "all passes");
  for (const std::string& pass : test.options.disable) coverage.note("no " + pass);
  const bool isWide = test.hidden >= 256 && test.threads > 1;
  coverage.noteIf(isWide && test.batch >= 64, "H >= 256, B >= 64, on threads");
  coverage.noteIf(isWide && test.batch == 1, "H >= 256, B = 1, on threads");
  coverage.noteIf(test.steps * test.batch > 1500, "over 1500 rows");
}

std::vector<int64_t> drawLengths(Case& test, Random& random) {
  std::vector<int64_t> lengths(test.batch, test.steps);
  if (random.chance(0.3)) {
    test.coverage.note("no lengths");
    return lengths;
  }
  for (int64_t& length : lengths) {
    if (random.chance(0.75)) length = random.chance(0.1) ? 0 : random.between(0, test.steps);
  }
  // One sequence is long, or the case would test little.
  if (test.batch > 0) {
    const int64_t row = random.between(0, test.batch - 1);
    lengths[row] = random.between((test.steps + 1) / 2, test.steps);
  }
  for (const int64_t length : lengths) {
    test.coverage.noteIf(length == 0 && test.steps > 0, "empty sequence");
    test.coverage.noteIf(length != lengths.front(), "ragged lengths");
  }
  test.arguments["lengths"] = Tensor::ofIntegers({test.batch}, lengths);
  return lengths;
}

Tensor drawParam(const TensorSpec& spec, Precision precision, Random& random) {
  Tensor tensor(spec.shape);
  const bool isTable = spec.initializer == Initializer::Normal;
  const double bound = spec.shape.size() == 1 || isTable ? 1 : std::sqrt(2.0 / static_cast<double>(spec.shape.back()));
  for (float& number : tensor.floats()) number = static_cast<float>(bound * random.signedUnit());
  // Rows of one size would hide a scale that is taken from the wrong row.
  for (int64_t i = 0; precision == Precision::Int8 && i < tensor.shape().elements(); i += spec.shape.back()) {
    const float factor = random.oneOf({1.0F, 0.6F, 0.3F});
    for (float& number : tensor.floats().subspan(i, spec.shape.back())) number *= factor;
  }
  return tensor;
}

Tensor drawArgument(const TensorSpec& spec, const Case& test, const std::vector<int64_t>& lengths, Random& random) {
  Tensor tensor(shapeOf(spec, test.steps, test.batch), dtypeOf(spec));
  const int64_t width = elementsOf(spec.shape);
  const double gaps = spec.name.starts_with(kGappyPrefix) ? 0.3 : 0;
  for (int64_t i = 0; i < tensor.shape().elements(); ++i) {
    const int64_t row = i / width;
    const bool isPadding = spec.perStep && row / test.batch >= lengths[row % test.batch];
    if (spec.isToken) {
      tensor.integers()[i] = isPadding ? -1 : random.between(0, spec.tokenLimit - 1);
    } else {
      tensor.floats()[i] = isPadding || random.chance(gaps) ? kNan : static_cast<float>(1.5 * random.signedUnit());
    }
  }
  return tensor;
}

/// Each output and final state reaches the loss by chance, but one always does.
void drawOutputGrads(Case& test, const Signature& signature, const std::vector<int64_t>& lengths, double chance,
                     Random& random) {
  std::vector<const TensorSpec*> results;
  for (const TensorSpec& spec : signature.tensors) {
    if (isResult(spec) && !isSaved(spec) && !spec.isToken) results.push_back(&spec);
  }
  const TensorSpec* certain = random.oneOf(results);
  for (const TensorSpec* spec : results) {
    if (spec == certain || random.chance(chance)) {
      test.outputGrads[spec->name] = drawArgument(*spec, test, lengths, random);
    } else if (random.chance(0.7)) {
      test.options.unused.push_back(spec->name);
      test.coverage.note(fmt::format("unused {}", kRoleNames[spec->role]));
    } else {
      test.coverage.note("output gradient left out");
    }
  }
  test.coverage.noteIf(test.outputGrads.size() == results.size(), "every output gradient");
}

void drawFrozen(Case& test, const Signature& signature, Random& random) {
  const double chance = random.oneOf({0.0, 0.0, 0.2, 0.5, 0.8});
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role == Role::Output || spec.isToken || !random.chance(chance)) continue;
    test.options.frozen.push_back(spec.name);
    test.coverage.note(fmt::format("frozen {}", kRoleNames[spec.role]));
  }
  test.coverage.noteIf(test.options.frozen.empty(), "nothing frozen");
}

/// Returns the lengths.
std::vector<int64_t> drawTensors(Case& test, const Signature& signature, Random& random) {
  std::vector<int64_t> lengths = drawLengths(test, random);
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.role == Role::Output) continue;
    if (spec.role == Role::Param) {
      test.weights[spec.name] = drawParam(spec, test.options.precision, random);
      continue;
    }
    const bool isGiven = spec.role != Role::State || random.chance(0.5);
    test.coverage.noteIf(spec.role == Role::State, isGiven ? "state given" : "state left out");
    if (isGiven) test.arguments[spec.name] = drawArgument(spec, test, lengths, random);
  }
  return lengths;
}

Tensors perturbed(Tensors tensors, double amount, Random& random) {
  for (auto& [name, tensor] : tensors) {
    if (tensor.dtype() != DType::F32) continue;
    for (float& number : tensor.floats()) number = static_cast<float>(number * (1 + amount * random.signedUnit()));
  }
  return tensors;
}

// It knows nothing of what is frozen or unused, so that a fault in leaving work out cannot be on both sides.
Program compileReference(const Case& test, const Source& source, Precision precision) {
  return compile(source, {.device = Device::Reference, .precision = precision, .grad = test.options.grad});
}

// Perturbs the operand of each reduction. No change to the tensors shows that a sum cancels exactly, as that of a
// layer_norm does, or that the largest elements would tie in f32, as those at the top of a smooth hump do.
Source withRoughReductions(const Source& source) {
  static const std::regex kOverAxis(R"(\b(sum|mean|amax|amin|argmax|max_pool)\(([^()\n]+?), (axis|\[))"),
      kReduction(R"(\b(sum|mean|amax|argmax)\((?!rough))");
  std::string text = fmt::format("fn rough(v) = v * (1 + {} * stop_grad(sin(1e12 * v)))\n", kPerturbation);
  for (const char* name : {"sum", "mean", "amax", "argmax"})
    text += fmt::format("fn rough_{0}(v) = {0}(rough(v))\n", name);
  return {source.name, text + std::regex_replace(std::regex_replace(source.text, kOverAxis, "$1(rough($2), $3"),
                                                 kReduction, "rough_$1(")};
}

Tensors evaluateReference(const Case& test, const Program& reference, const Tensors& weights,
                          const Tensors& arguments) {
  Session session(reference, weights);
  Tensors results = evaluate(session, arguments, test.outputGrads);
  for (const std::string& name : test.options.frozen) results.erase(std::string(kGradientPrefix) + name);
  return results;
}

// Whether honest rounding can be trusted to stay within the tolerance. The two perturbations are opposites, so one of
// them crosses any jump that lies closer than their size.
bool isWellConditioned(const Case& test) {
  const double tolerance = toleranceOf(test.options.precision);
  const Program rough = compileReference(test, withRoughReductions(test.source), test.options.precision);
  const bool isInt8 = test.options.precision == Precision::Int8;
  const double size = isInt8 ? kInt8Perturbation : kPerturbation, share = isInt8 ? kInt8Share : kPerturbationShare;
  for (const double amount : {size, -size}) {
    Random random(test.seed, 0);
    const Tensors weights = perturbed(test.weights, amount, random);
    const Tensors results = evaluateReference(test, rough, weights, perturbed(test.arguments, amount, random));
    if (!(largestError(results, test.expected) <= share * tolerance)) return false;
  }
  if (test.options.precision == Precision::F32) return true;
  const Tensors exact =
      evaluateReference(test, compileReference(test, test.source, Precision::F32), test.weights, test.arguments);
  return largestError(exact, test.expected) <= (isInt8 ? share : 1) * tolerance;
}

}  // namespace

std::string Case::flags() const {
  std::string text =
      fmt::format("--device {} --precision {}", kDeviceNames[options.device], kPrecisionNames[options.precision]);
  if (options.device == Device::Cpu) text += fmt::format(" --threads {}", threads);
  if (!options.schedule.empty()) text += " --schedule " + options.schedule;
  if (options.gpuUnpacked) text += " --unpacked";
  if (options.gpuWavefront) text += " --wavefront";
  if (!options.disable.empty()) text += fmt::format(" --disable {}", fmt::join(options.disable, ","));
  return text;
}

Case drawCase(uint64_t seed, Device device, bool withGradients, bool hasAxes) {
  Random random(seed, withGradients ? 2 : 1);
  Case settings;
  settings.seed = seed;
  settings.options.device = device;
  settings.options.grad = withGradients;
  drawShape(settings, random);
  // Copies of a layer multiply the work of a long call.
  if (hasAxes && settings.steps > 100) settings.hidden = std::min<int64_t>(settings.hidden, 8);
  const int64_t wideState = hasAxes ? drawWideState(settings, random) : 0;
  drawOptions(settings, random);
  noteSettings(settings);
  const int64_t rows = settings.steps * settings.batch;
  // The reference runs each case up to four times, and the simulator is slower still. A term of a contraction costs the
  // reference several times as much as one of a param's product.
  const int64_t onCpu = hasAxes ? 15'000'000 : 150'000'000;
  const int64_t work =
      (device == Device::Cuda ? 1'000'000 : onCpu) / std::max<int64_t>(rows, 1) / (withGradients ? 4 : 1);
  const Profile profile{settings.hidden, rows,    work,     settings.options.precision == Precision::F32,
                        false,           hasAxes, wideState};
  for (; settings.redraws < kMaxRedraws; ++settings.redraws) {
    Case test = settings;
    test.source = {fmt::format("seed-{}.rnn", seed), generateModel(random, profile, test.coverage)};
    const Program reference = compileReference(test, test.source, test.options.precision);
    test.signature = reference.signature();
    const std::vector<int64_t> lengths = drawTensors(test, reference.signature(), random);
    if (withGradients) {
      drawOutputGrads(test, reference.signature(), lengths, random.oneOf({1.0, 1.0, 0.6, 0.2}), random);
      drawFrozen(test, reference.signature(), random);
    }
    test.expected = evaluateReference(test, reference, test.weights, test.arguments);
    if (!isWellConditioned(test)) continue;
    // A call without rows tests its shape, but none of the model's constructs.
    if (rows == 0) test.coverage = settings.coverage;
    return test;
  }
  throw Error(fmt::format("{} models in a row were ill-conditioned", kMaxRedraws));
}

Case drawCaseForDifferences(uint64_t seed, bool hasAxes) {
  Random random(seed, 3);
  Case test;
  test.seed = seed;
  test.options = {.device = Device::Reference, .grad = true};
  test.hidden = random.between(2, 5);
  test.steps = random.between(2, 4);
  test.batch = random.between(1, 3);
  const Profile profile{
      .hidden = test.hidden, .rows = test.steps * test.batch, .work = 1000, .hasTrueSlopes = true, .hasAxes = hasAxes};
  test.source = {fmt::format("seed-{}.rnn", seed), generateModel(random, profile, test.coverage)};
  const Signature signature = compile(test.source, {.device = Device::Reference}).signature();
  drawOutputGrads(test, signature, drawTensors(test, signature, random), 1, random);
  return test;
}

Tensors evaluate(Session& session, const Tensors& arguments, const Tensors& outputGrads) {
  if (!session.weights().program().hasGradients()) return session.run(arguments);
  Tape tape;
  Tensors results = session.forward(arguments, tape);
  for (auto& [name, gradient] : session.backward(tape, arguments, outputGrads)) {
    results[std::string(kGradientPrefix) + name] = std::move(gradient);
  }
  return results;
}

void save(const Case& test, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  std::string flags = test.flags();
  if (test.options.grad) {
    saveTensors(folder / "output_grads.safetensors", test.outputGrads);
    flags += fmt::format(
        " --output-grads output_grads.safetensors\n# The command chooses its own, but the case has\n"
        "#   frozen: {}\n#   unused: {}",
        fmt::join(test.options.frozen, " "), fmt::join(test.options.unused, " "));
  }
  fmt::output_file((folder / "model.rnn").string())
      .print("# rnnc run model.rnn -w weights.safetensors -i inputs.safetensors -o out.safetensors {}\n\n{}", flags,
             test.source.text);
  saveTensors(folder / "weights.safetensors", test.weights);
  saveTensors(folder / "inputs.safetensors", test.arguments);
  saveTensors(folder / "expected.safetensors", test.expected);
}

}  // namespace rnnc::random

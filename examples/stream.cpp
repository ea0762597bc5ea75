// Runs an LSTM over a signal one frame at a time, and checks that this equals one call over the whole signal.
//   rnnc-example-stream examples/lstm.rnn
#include <rnnc/rnnc.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

namespace {

constexpr int64_t kSteps = 50, kInputs = 16, kUnits = 32;

rnnc::Tensor randomTensor(const rnnc::Shape& shape, std::mt19937& random) {
  rnnc::Tensor tensor(shape);
  for (float& value : tensor.floats()) value = std::uniform_real_distribution<float>(-0.3F, 0.3F)(random);
  return tensor;
}

float largestDifference(const char* modelPath) {
  const rnnc::Program program = rnnc::compileFile(modelPath, {.sizes = {{"I", kInputs}, {"H", kUnits}}});

  // Trained weights would come from rnnc::loadTensors("weights.safetensors").
  std::mt19937 random(1);
  rnnc::Tensors weights;
  for (const rnnc::TensorSpec& spec : program.signature().tensors) {
    if (spec.role == rnnc::Role::Param) weights[spec.name] = randomTensor(spec.shape, random);
  }
  rnnc::Session session(program, weights);

  const rnnc::Tensor signal = randomTensor({kSteps, 1, kInputs}, random);
  rnnc::Tensor whole({kSteps, 1, kUnits});
  session.run({{"x", signal}}, {{"y", whole}});

  // Each call reads the states and leaves their next values in the same memory.
  rnnc::Tensor h({1, kUnits}), c({1, kUnits}), y({1, 1, kUnits});
  float largest = 0;
  for (int64_t step = 0; step < kSteps; ++step) {
    const rnnc::ConstView frame(&signal.floats()[step * kInputs], {1, 1, kInputs});
    session.run({{"x", frame}, {"h", h}, {"c", c}}, {{"y", y}, {"h", h}, {"c", c}});
    for (int64_t unit = 0; unit < kUnits; ++unit) {
      const float difference = std::abs(y.floats()[unit] - whole.floats()[step * kUnits + unit]);
      largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
    }
  }
  return largest;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s lstm.rnn\n", argv[0]);
    return 2;
  }
  try {
    const float difference = largestDifference(argv[1]);
    std::printf("Frame by frame and in one call, the outputs differ by at most %g.\n", difference);
    return difference < 1e-5F ? 0 : 1;
  } catch (const rnnc::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

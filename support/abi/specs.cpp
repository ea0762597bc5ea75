#include "support/abi/specs.h"

#include <cstring>

#include "support/text.h"

namespace rnnc {

Shape shapeOf(const TensorSpec& spec, int64_t steps, int64_t batch) {
  std::array<int64_t, Shape::kMaxRank> dimensions{};
  size_t rank = 0;
  if (!hasFixedShape(spec)) {
    if (spec.perStep) dimensions[rank++] = steps;
    dimensions[rank++] = batch;
  }
  for (int64_t dimension : spec.shape) dimensions.at(rank++) = dimension;
  return std::span<const int64_t>(dimensions.data(), rank);
}

const TensorSpec* findTensor(const Signature& signature, std::string_view name, std::string_view prefix) {
  for (const TensorSpec& spec : signature.tensors) {
    if (spec.name.starts_with(prefix) && std::string_view(spec.name).substr(prefix.size()) == name) return &spec;
  }
  return nullptr;
}

int64_t integerAt(const void* values, int64_t index) {
  int64_t value = 0;
  std::memcpy(&value, static_cast<const std::byte*>(values) + index * sizeof value, sizeof value);
  return value;
}

std::string describeBadLength(int64_t sequence, int64_t length, int64_t steps) {
  return fmt::format("lengths[{}] is {}, but a length must be from 0 to T = {}", sequence, length, steps);
}

void checkLengths(const void* lengths, int64_t steps, int64_t batch) {
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    const int64_t length = integerAt(lengths, sequence);
    if (length < 0 || length > steps) throw Error(describeBadLength(sequence, length, steps));
  }
}

}  // namespace rnnc

#include "support/abi/specs.h"

#include <cstring>

#include "support/text.h"

namespace rnnc {
namespace {

int64_t integerAt(const void* values, int64_t index) {
  int64_t value = 0;
  std::memcpy(&value, static_cast<const std::byte*>(values) + index * sizeof value, sizeof value);
  return value;
}

}  // namespace

Shape shapeOf(const TensorSpec& spec, int64_t steps, int64_t batch) {
  std::array<int64_t, Shape::kMaxRank> dimensions{};
  size_t rank = 0;
  if (!hasFixedShape(spec)) {
    if (spec.perStep) dimensions[rank++] = rowsOf(spec, steps);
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

std::string titleOf(const Signature& signature) {
  std::string title = signature.cell;
  for (const auto& [name, value] : signature.sizes) title += fmt::format(", {} = {}", name, value);
  return title;
}

std::string describe(const TensorSpec& spec, bool written) {
  if (spec.name == kLengthsName) return quote(spec.name);
  const auto plain = [&](std::string_view prefix) { return quote(std::string_view(spec.name).substr(prefix.size())); };
  if (isSaved(spec)) return "saved value " + plain(kSavedPrefix);
  if (isSeed(spec)) return "the gradient of output " + plain(kSeedPrefix);
  if (spec.name.starts_with(kGradPrefix)) {
    const std::string_view state = spec.role != Role::State ? "" : written ? "initial state " : "final state ";
    return fmt::format("the gradient of {}{}", state, plain(kGradPrefix));
  }
  const std::string_view stage = spec.role != Role::State ? "" : written ? "final " : "initial ";
  return fmt::format("{}{} {}", stage, kRoleNames[spec.role], quote(spec.name));
}

std::string symbolicShape(const TensorSpec& spec) {
  const std::string time = spec.period > 1 ? fmt::format("ceil(T / {}), ", spec.period) : spec.perStep ? "T, " : "";
  return fmt::format("[{}B{}{}]", time, spec.shape.empty() ? "" : ", ", fmt::join(spec.shape, ", "));
}

std::string shapeHint(const Shape& given, const Shape& expected) {
  std::vector<int64_t> a(given.begin(), given.end()), b(expected.begin(), expected.end());
  if (std::ranges::is_permutation(a, b)) return "; it looks transposed";
  std::erase(a, 1);
  std::erase(b, 1);
  return given.rank() != expected.rank() && a == b ? "; they differ only in axes of length 1, so reshape it" : "";
}

std::string describeBadLength(int64_t sequence, int64_t length, int64_t steps) {
  return fmt::format("lengths[{}] is {}, but a length must be from 0 to T = {}", sequence, length, steps);
}

std::string describeBadToken(const TensorSpec& spec, int64_t index, int64_t batch, int64_t token, bool hasLengths) {
  const int64_t row = index / widthOf(spec);
  const std::string place = spec.perStep         ? fmt::format("at step {} of", row / batch)
                            : spec.shape.empty() ? "for"
                                                 : fmt::format("in element {} of", index % widthOf(spec));
  return fmt::format("{} is {} {} sequence {}, but a token must be from 0 to {}{}", describe(spec), token, place,
                     row % batch, spec.tokenLimit - 1,
                     spec.perStep && !hasLengths && token < 0 ? "; if that is padding, give 'lengths'" : "");
}

void checkLengths(const void* lengths, int64_t steps, int64_t batch) {
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    const int64_t length = integerAt(lengths, sequence);
    if (length < 0 || length > steps) throw Error(describeBadLength(sequence, length, steps));
  }
}

void checkTokens(const TensorSpec& spec, const void* tokens, const void* lengths, int64_t steps, int64_t batch) {
  if (spec.tokenLimit == 0) return;
  const int64_t width = widthOf(spec), count = (spec.perStep ? steps : 1) * batch * width;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t token = integerAt(tokens, index);
    if (token >= 0 && token < spec.tokenLimit) continue;
    const int64_t row = index / width;
    if (spec.perStep && lengths && row / batch >= integerAt(lengths, row % batch)) continue;
    throw Error(describeBadToken(spec, index, batch, token, lengths != nullptr));
  }
}

}  // namespace rnnc

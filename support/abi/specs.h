// Questions about the tensors of a signature.
#pragma once

#include "rnnc/signature.h"
#include "rnnc/tensor.h"

namespace rnnc {

inline constexpr std::string_view kLengthsName = "lengths";

/// The length of a tensor's time axis.
inline int64_t rowsOf(const TensorSpec& spec, int64_t steps) {
  return spec.period == 1 ? steps : steps / spec.period + (steps % spec.period == 0 ? 0 : 1);
}

Shape shapeOf(const TensorSpec& spec, int64_t steps, int64_t batch);

inline DType dtypeOf(const TensorSpec& spec) { return spec.isToken ? DType::I64 : DType::F32; }

inline size_t elementBytes(DType dtype) { return dtype == DType::F32 ? sizeof(float) : sizeof(int64_t); }

/// The elements of one sequence at one step; or all of a param's.
inline int64_t widthOf(const TensorSpec& spec) { return Shape(spec.shape).elements(); }

inline bool isResult(const TensorSpec& spec) {
  return spec.role == Role::Output || spec.role == Role::State || spec.role == Role::Gradient;
}

/// Whether its shape depends on neither T nor B.
inline bool hasFixedShape(const TensorSpec& spec) { return spec.role == Role::Param || spec.role == Role::Gradient; }

inline bool isSaved(const TensorSpec& spec) { return spec.name.starts_with(kSavedPrefix); }
inline bool isSeed(const TensorSpec& spec) { return spec.name.starts_with(kSeedPrefix); }

/// An input that the model's source declares.
inline bool isModelInput(const TensorSpec& spec) { return spec.role == Role::Input && !isSaved(spec) && !isSeed(spec); }

/// The tensor whose name is `prefix` and then `name`, or null.
const TensorSpec* findTensor(const Signature& signature, std::string_view name, std::string_view prefix = {});

/// "Lstm, I = 3, H = 8".
std::string titleOf(const Signature& signature);

/// In the model's own names, without the prefixes that link a forward and a backward program. A state that is `written`
/// is the final one.
std::string describe(const TensorSpec& spec, bool written = false);

/// "[T, B, 24]".
std::string symbolicShape(const TensorSpec& spec);

/// What may be wrong with a shape, to end a message with; or "".
std::string shapeHint(const Shape& given, const Shape& expected);

std::string describeBadLength(int64_t sequence, int64_t length, int64_t steps);
/// `index` counts all the tensor's elements.
std::string describeBadToken(const TensorSpec& spec, int64_t index, int64_t batch, int64_t token, bool hasLengths);

/// These read host memory, which need not be aligned. For tokens, `lengths` may be null.
void checkLengths(const void* lengths, int64_t steps, int64_t batch);
void checkTokens(const TensorSpec& spec, const void* tokens, const void* lengths, int64_t steps, int64_t batch);

}  // namespace rnnc

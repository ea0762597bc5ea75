// Questions about the tensors of a signature.
#pragma once

#include "rnnc/signature.h"
#include "rnnc/tensor.h"

namespace rnnc {

inline constexpr std::string_view kLengthsName = "lengths";

Shape shapeOf(const TensorSpec& spec, int64_t steps, int64_t batch);

inline DType dtypeOf(const TensorSpec& spec) { return spec.isToken ? DType::I64 : DType::F32; }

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

std::string describeBadLength(int64_t sequence, int64_t length, int64_t steps);

/// These read host memory, which need not be aligned.
int64_t integerAt(const void* values, int64_t index);
void checkLengths(const void* lengths, int64_t steps, int64_t batch);

}  // namespace rnnc

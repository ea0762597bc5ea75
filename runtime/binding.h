// Matches the caller's tensors with a signature, and refuses those that do not fit.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "rnnc/session.h"
#include "runtime/platform.h"

namespace rnnc {

inline constexpr std::string_view kLengthsName = "lengths";

Shape shapeOf(const TensorSpec& spec, int64_t steps, int64_t batch);

inline DType dtypeOf(const TensorSpec& spec) { return spec.isToken ? DType::I64 : DType::F32; }

inline bool isResult(const TensorSpec& spec) { return spec.role == Role::Output || spec.role == Role::State; }

std::vector<Argument> toArguments(const Tensors& tensors);

/// `name` without the "_l0" that PyTorch gives the params of a module's first layer.
std::string_view withoutLayerSuffix(std::string_view name);

/// For each tensor of the signature, its view if it is a param, else null. The views stay the caller's.
std::vector<const ConstView*> bindParams(const Signature& signature, const Platform& platform,
                                         std::span<const Argument> params);

/// These read host memory, which need not be aligned. `lengths` may be null for checkTokens.
void checkLengths(const void* lengths, int64_t steps, int64_t batch);
void checkTokens(const TensorSpec& spec, const void* tokens, const void* lengths, int64_t steps, int64_t batch);

/// The tensors of one call. It checks all but their values, and allocates only to report an error.
class Binding {
 public:
  /// A tensor of the signature other than a param, or the lengths. The views stay the caller's; either may be null.
  struct Slot {
    const TensorSpec* spec;
    const ConstView* argument = nullptr;
    const View* result = nullptr;
  };

  Binding(const Signature& signature, const Platform& platform);

  void bind(std::span<const Argument> arguments, std::span<const Result> results);

  int64_t steps() const { return steps_; }
  int64_t batch() const { return batch_; }
  /// In the signature's order, with the lengths last.
  std::span<const Slot> slots() const { return slots_; }
  const Slot& lengths() const { return slots_.back(); }

 private:
  enum class Use { Read, Write };

  static bool allows(const TensorSpec& spec, Use use) {
    return use == Use::Read ? spec.role != Role::Output : isResult(spec);
  }

  Slot& findSlot(std::string_view name, Use use);
  [[noreturn]] void refuseName(std::string_view name, Use use) const;
  void findStepsAndBatch();
  void checkView(const TensorSpec& spec, const ConstView& view, Use use) const;
  void checkOverlaps() const;

  const Signature& signature_;
  const Platform& platform_;
  std::vector<Slot> slots_;
  /// The input that gave the steps and the batch.
  const TensorSpec* firstInput_ = nullptr;
  int64_t steps_ = 0, batch_ = 0;
};

}  // namespace rnnc

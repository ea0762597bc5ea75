// Matches the caller's tensors with a signature, and refuses those that do not fit.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rnnc/session.h"
#include "runtime/core/platform.h"
#include "support/abi/specs.h"

namespace rnnc {

std::vector<Argument> toArguments(const Tensors& tensors);
std::vector<Result> toResults(Tensors& tensors);

enum class ParamSet { All, Any };

/// For each tensor of the signature, its view if it is a param and is given, else null. The views stay the caller's.
std::vector<const ConstView*> bindParams(const Signature& signature, const Platform& platform,
                                         std::span<const Argument> params, ParamSet set = ParamSet::All);

/// The tensors of one call. It checks all but their values, and allocates only to report an error. Like a state, a seed
/// may be left out: the caller then stands zeros in for it.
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
    return use == Use::Read ? spec.role == Role::State || !isResult(spec) : isResult(spec);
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

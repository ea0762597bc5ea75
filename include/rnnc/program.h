// A compiled model.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "rnnc/error.h"
#include "rnnc/signature.h"

namespace rnnc {

/// Auto is the GPU if one can be used, else the CPU. Reference is the f64 interpreter.
enum class Device { Auto, Cpu, Cuda, Reference };

class Executable;

/// Code without weights, for any number of steps and sequences. It is immutable; copies are cheap, and any number of
/// threads may use one at once.
class Program {
 public:
  explicit Program(std::shared_ptr<const Executable> executable) : executable_(std::move(executable)) {}
  Program(const Program& forward, const Program& backward)
      : executable_(forward.executable_), backward_(backward.executable_) {}

  const Signature& signature() const;
  Precision precision() const;
  /// Never Auto.
  Device device() const;

  /// Whether it was compiled with `grad`. Its signature then ends in the outputs that it saves for backward().
  bool hasGradients() const { return backward_ != nullptr; }
  /// The program that computes the gradients. Throws if there is none.
  Program backward() const {
    if (!backward_) throw UsageError("the model was compiled without gradients");
    return Program(backward_);
  }

  /// The stateless calls under Session, for bindings that manage memory themselves. See runtime/core/executable.h.
  const Executable& executable() const { return *executable_; }

 private:
  std::shared_ptr<const Executable> executable_, backward_;
};

/// Reads a model.cu that rnnc wrote, to run on the GPU. A `schedule` forces the variant of that name.
Program loadProgram(const std::filesystem::path& path, const std::string& schedule = {});

}  // namespace rnnc

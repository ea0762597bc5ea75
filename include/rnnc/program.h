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

  const Signature& signature() const;
  Precision precision() const;
  /// Never Auto.
  Device device() const;

  /// The stateless calls under Session, for bindings that manage memory themselves. See runtime/executable.h.
  const Executable& executable() const { return *executable_; }

 private:
  std::shared_ptr<const Executable> executable_;
};

/// Reads a model.cu that rnnc wrote, to run on the GPU. A `schedule` forces the variant of that name.
Program loadProgram(const std::filesystem::path& path, const std::string& schedule = {});

}  // namespace rnnc

// Compiles a model ahead of time into an object file and a C header. Link rnnc::jit.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "rnnc/compile.h"
#include "rnnc/tensor.h"

namespace rnnc {

struct ObjectOptions {
  /// What the symbols begin with; by default the cell's name.
  std::string name = {};
  /// As LLVM spells it; by default this machine's.
  std::string triple = {};
  /// LLVM's name for a CPU, or "native", and then any features: "cortex-m7,-fp64". By default the triple's baseline,
  /// and on x86-64 the widest of SSE2, AVX2 and AVX-512 that the processor has when the code runs.
  std::string cpu = {};
  /// The most steps that a block takes together, for which the state has room. 0 leaves the choice to rnnc.
  int64_t chunkSteps = 0;
  /// The params to pack into the object. Without them it gets a function that packs them at run time.
  const Tensors* weights = nullptr;
  /// Whether a shared library that holds the object offers its functions to other programs and libraries.
  bool exported = false;
  /// The independent sequences that each call takes. With 0 it takes one, and tensors have no axis for it.
  int64_t channels = 0;
};

struct ObjectFiles {
  std::string object, header;
};

/// Whether it can be ObjectOptions::name: up to 64 ASCII letters, digits and underscores, a letter first.
bool isObjectName(std::string_view name);

/// How every header begins.
inline constexpr std::string_view kObjectHeaderMark = "/* Written by rnnc";

ObjectFiles compileObject(const Source& source, const CompileOptions& options = {}, const ObjectOptions& object = {});

}  // namespace rnnc

// The steps from LLVM IR to machine code, which the JIT and object files share. They throw rnnc::Error.
#pragma once

#include <string>

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/CodeGen.h"
#include "llvm/Support/Error.h"

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace rnnc::cpu {

/// The loops arrive tiled, unrolled and vectorised, so only their address arithmetic is left to tidy.
/// The second `instcombine` splits addresses into parts, which the last `licm` takes out of their loops again.
constexpr llvm::StringLiteral kTidyingPasses =
    "function(instcombine<no-verify-fixpoint>,early-cse,simplifycfg,loop-mssa(loop-rotate,licm),early-cse,"
    "instcombine<no-verify-fixpoint>,loop-mssa(licm),simplifycfg)";

void check(llvm::Error error);

template <typename T>
T valueOf(llvm::Expected<T> expected) {
  check(expected.takeError());
  return std::move(*expected);
}

/// Makes every architecture that this build has available.
void registerTargets();

/// By LLVM's name for it. A feature of another architecture is absent.
bool hasFeature(const llvm::TargetMachine& machine, llvm::StringRef name);

/// Otherwise the compiler's helpers do the arithmetic.
bool hasFloatUnit(const llvm::TargetMachine& machine);

void runPasses(llvm::Module& module, llvm::TargetMachine& machine, llvm::StringRef pipeline);

std::string emitFile(llvm::Module& module, llvm::TargetMachine& machine, llvm::CodeGenFileType type);

}  // namespace rnnc::cpu

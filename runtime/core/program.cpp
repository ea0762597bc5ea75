#include "rnnc/program.h"

#include "runtime/core/executable.h"
#include "runtime/core/load_plan.h"
#include "runtime/programs.h"

namespace rnnc {

const Signature& Program::signature() const { return executable_->signature(); }
Precision Program::precision() const { return executable_->precision(); }
Device Program::device() const { return executable_->device(); }

Program loadProgram(const std::filesystem::path& path, const std::string& schedule) {
  return makeCudaProgram(plan::readModelFile(path).text, schedule);
}

}  // namespace rnnc

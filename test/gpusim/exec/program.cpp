#include "test/gpusim/exec/program.h"

#include "test/gpusim/base/fault.h"
#include "test/gpusim/memory/address_map.h"

namespace gpusim {

uint64_t VariableTable::add(std::string_view name, uint64_t size, uint64_t alignment) {
  constexpr uint64_t kMaxBytes = 512 * 1024;
  if (size > kMaxBytes) fail(CUDA_ERROR_INVALID_PTX, "'{}' has {} bytes, more than any device allows", name, size);
  const uint64_t offset = (bytes + alignment - 1) / alignment * alignment;
  variables.push_back({std::string(name), variableAddress(variables.size(), alignment), size, offset});
  bytes = offset + size;
  return variables.back().address;
}

std::string Program::describeLine(uint32_t line) const {
  return fmt::format("kernel '{}', PTX line {} ({})", kernel->name, line, file->lineText(line));
}

}  // namespace gpusim
